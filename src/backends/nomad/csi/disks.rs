//! Notes of the disks that volumes have had, which outlive a deregistration. A plugin answers a creation with the disk
//! that already has that name, and doesn't say so. A note that is older than a volume shows that its disk is too.

use itertools::Itertools;

use super::ceph;
use super::volume::Volume;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::listed::{Address, Presence};
use crate::backends::nomad::lock::SHARED_NAMESPACE;
use crate::backends::nomad::record::Record;
use crate::backends::nomad::variables::{self, Variable};
use crate::backends::nomad::wire::Map;
use crate::model::{Result, unless_denied};
use crate::support::cache::Age;
use crate::transport::Tally;

const FOLDER: &str = "disks";

/// Where a note may be, best first. Storage has no namespace, and a note keeps any but the default one from being
/// deleted. But a token may have rights only in its own.
fn places(volume: &Volume) -> Vec<Address<'_>> {
    let address = |namespace| Address { namespace, folder: FOLDER, name: &volume.external_id };
    [SHARED_NAMESPACE, &volume.namespace].into_iter().dedup().map(address).collect()
}

/// No creation is ever answered with a static image.
fn needs_note(volume: &Volume) -> bool {
    !ceph::is_static(&volume.context)
}

pub fn path(volume: &Volume) -> String {
    variables::path(FOLDER, &volume.external_id)
}

async fn notes(context: &Context<'_>, volume: &Volume) -> Result<Vec<Variable>> {
    let mut notes = Vec::new();
    for place in places(volume) {
        let read = variables::get(context.client, place.namespace, &place.path()).await;
        notes.extend(unless_denied(read)?.flatten());
    }
    Ok(notes)
}

/// An earlier note stays as it is. It changes no volume, so it doesn't count as a write.
pub async fn note(context: &Context<'_>, volume: &Volume) -> Result<()> {
    if !needs_note(volume) {
        return Ok(());
    }
    for place in places(volume) {
        let items = Map::from([("storage".into(), volume.external_id.clone())]);
        if unless_denied(Tally::of(place.put(context, 0, items)).await.0)?.is_some() {
            break;
        }
    }
    Ok(())
}

/// Notes the disk of a volume that someone else made. Every run comes by such volumes, so a list spares the write.
pub async fn adopt(context: &Context<'_>, volume: &Volume, record: &Record) -> Result<()> {
    if !needs_note(volume) || record.facts().is_some_and(|it| it.origin.is_some()) {
        return Ok(());
    }
    let mut is_visible = false;
    for place in places(volume) {
        match place.presence(context, Age::Any).await? {
            Presence::Present => return Ok(()),
            presence => is_visible |= presence != Presence::Hidden,
        }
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
