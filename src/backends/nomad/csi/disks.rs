//! Notes of the disks that volumes have had, which outlive a deregistration. A plugin answers a creation with the disk
//! that already has that name, and doesn't say so. A note that is older than a volume shows that its disk is too.

use itertools::Itertools;

use super::ceph;
use super::volume::Volume;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::lock::SHARED_NAMESPACE;
use crate::backends::nomad::variables::{self, Variable};
use crate::backends::nomad::wire::Map;
use crate::model::{Result, unless_denied};
use crate::transport::Tally;

/// Where a note may be, best first. Storage has no namespace, and a note keeps any but the default one from being
/// deleted. But a token may have rights only in its own.
fn places(volume: &Volume) -> Vec<&str> {
    [SHARED_NAMESPACE, &volume.namespace].into_iter().dedup().collect()
}

pub fn path(volume: &Volume) -> String {
    variables::path("disks", &volume.external_id)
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
