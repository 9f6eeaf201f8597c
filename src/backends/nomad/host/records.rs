//! Where a host volume's record is kept, and which lock covers it.
//!
//! A record is kept under the volume's name and node. If Nomad chooses the node, the record has to be written
//! before that is known, and so stays under the name alone.

use super::volume::Volume;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::lock::Lock;
use crate::backends::nomad::record::{Instance, Read, Record, Subject};
use crate::backends::nomad::workflow::Kind;
use crate::model::Result;

/// The record of a live volume. If it has none, the place for one.
pub async fn of(context: &Context<'_>, volume: &Volume, how: Read) -> Result<Record> {
    let instance = volume.instance();
    let own = at(context, volume, &volume.node_id, Some(&instance), how).await?;
    if own.facts().is_some() || own.is_hidden() {
        return Ok(own);
    }
    let placed = at(context, volume, "", Some(&instance), how).await?;
    Ok(if placed.facts().is_some() { placed } else { own })
}

/// What is kept under a volume's name and this node, which is empty if Nomad is to choose it.
pub async fn at(
    context: &Context<'_>,
    volume: &Volume,
    node_id: &str,
    instance: Option<&Instance>,
    how: Read,
) -> Result<Record> {
    Record::read(context, subject(volume, node_id), instance, how).await
}

/// For a volume that is only shown.
pub fn unread(volume: &Volume) -> Record {
    Record::unread(subject(volume, &volume.node_id))
}

fn subject(volume: &Volume, node_id: &str) -> Subject {
    let (namespace, name) = (volume.namespace.clone(), format!("{}@{node_id}", volume.name));
    Subject { kind: Kind::Host, namespace, name }
}

/// The lock for writing to a volume's node. One for each volume would double the requests of a large run.
pub fn node_lock(volume: &Volume) -> Lock {
    Lock::new(&volume.namespace, format!("the host volumes of node {}", volume.node_id))
}

/// The lock for making a volume that must be the only one of its name, on any node. It is taken first.
pub fn placement_lock(volume: &Volume) -> Lock {
    Lock::new(&volume.namespace, "the placement of host volumes")
}
