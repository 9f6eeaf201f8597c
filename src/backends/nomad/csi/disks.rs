//! Notes of the disks that volumes have had, which outlive a deregistration. A plugin answers a creation with the disk
//! that already has that name, and doesn't say so. A note that is older than a volume shows that its disk is too.

use std::collections::HashSet;
use std::sync::Arc;

use itertools::Itertools;

use super::ceph;
use super::volume::Volume;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::lock::SHARED_NAMESPACE;
use crate::backends::nomad::variables::{self, Variable};
use crate::backends::nomad::wire::Map;
use crate::model::{Result, unless_denied};
use crate::support::cache::{Age, CachedBy};
use crate::transport::Tally;

const FOLDER: &str = "disks";

/// Where a note may be, best first. Storage has no namespace, and a note keeps any but the default one from being
/// deleted. But a token may have rights only in its own.
fn places(volume: &Volume) -> Vec<&str> {
    [SHARED_NAMESPACE, &volume.namespace].into_iter().dedup().collect()
}

pub fn path(volume: &Volume) -> String {
    variables::path(FOLDER, &volume.external_id)
}

async fn notes(context: &Context<'_>, volume: &Volume) -> Result<Vec<Variable>> {
    let mut notes = Vec::new();
    for namespace in places(volume) {
        let read = variables::get(context.client, namespace, &path(volume)).await;
        notes.extend(unless_denied(read)?.flatten());
    }
    Ok(notes)
}

/// An earlier note stays as it is. It changes no volume, so it doesn't count as a write.
pub async fn note(context: &Context<'_>, volume: &Volume) -> Result<()> {
    // No creation is ever answered with a static image.
    if ceph::is_static(&volume.context) {
        return Ok(());
    }
    for namespace in places(volume) {
        let items = Map::from([("storage".into(), volume.external_id.clone())]);
        let put =
            Tally::of(variables::put(context.client, namespace, &path(volume), 0, items)).await;
        if unless_denied(put.0)?.is_some() {
            break;
        }
    }
    Ok(())
}

/// The paths of each namespace's notes, as first listed in this run.
#[derive(Default)]
struct Listed(CachedBy<String, Option<Arc<HashSet<String>>>>);

/// As [`note`], for a volume that every run comes by. All of those share a list, which spares the write.
pub async fn note_adopted(context: &Context<'_>, volume: &Volume) -> Result<()> {
    let (listed, mut is_visible) = (context.memo.get::<Listed>(), false);
    for namespace in places(volume).into_iter().filter(|_| !ceph::is_static(&volume.context)) {
        let list = async {
            unless_denied(variables::paths(context.client, namespace, FOLDER).await.map(Arc::new))
        };
        let Some(paths) = listed.0.of(namespace).get(Age::Any, list).await? else { continue };
        if paths.contains(&path(volume)) {
            return Ok(());
        }
        is_visible = true;
    }
    if is_visible { note(context, volume).await } else { Ok(()) }
}

/// Whether a volume's storage was noted before the volume was made.
pub async fn is_inherited(context: &Context<'_>, volume: &Volume) -> Result<bool> {
    Ok(notes(context, volume).await?.iter().any(|it| it.modify_index < volume.create_index))
}

/// For storage that has been destroyed. A note that stays only errs on the safe side.
pub async fn forget(context: &Context<'_>, volume: &Volume) {
    for note in notes(context, volume).await.unwrap_or_default() {
        let Variable { namespace, path, modify_index, .. } = &note;
        let _ = Tally::of(variables::delete(context.client, namespace, path, *modify_index)).await;
    }
}
