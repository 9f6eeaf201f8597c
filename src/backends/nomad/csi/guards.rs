//! What must be true before a CSI volume is written or removed.

use std::collections::BTreeSet;

use super::volume::{self, Stub, Volume};
use super::wanted::Wanted;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::{DESTRUCTION, key, namespace};
use crate::model::{Effect, Error, Key, Lease, Loss, Result};

pub fn name_key(display_name: &str) -> Key {
    key("CSI display name", display_name)
}

/// Reserves a new volume's display name. The storage system identifies disks by that name, so a second
/// volume with the same name would get the first one's disk.
pub async fn name_lease(context: &Context<'_>, new: &Volume) -> Result<Lease> {
    let holder = |volume: &str| format!("display_name: volume {volume}");
    let lease = Lease {
        key: name_key(&new.name),
        facets: vec![BTreeSet::from([new.plugin_id.clone()])],
        holder: holder(&format!("{}/{}", new.namespace, new.id)),
        conflict: format!("is also called '{}', so the two would share one disk", new.name),
        hint: "Declare another display_name",
    };
    match others(context, new, "Name", &new.name, |stub| &stub.name).await?.first() {
        Some(namesake) => Err(lease.refusal(&holder(namesake))),
        None => Ok(lease),
    }
}

/// What is lost with a volume's storage. A claimed volume is refused even with `force`: Nomad
/// would destroy the storage first, and then refuse to remove the volume.
pub async fn check_destruction(context: &Context<'_>, live: &Volume) -> Result<Vec<Loss>> {
    if let Some(claims) = live.claims() {
        return Err(Error::refused(format!("refusing to destroy it: {claims}")).hint(
            "Stop that job first, or release a stale claim with `nomad volume detach`. \
             force can't help: Nomad would destroy the storage and keep the volume",
        ));
    }
    let sharers = others(context, live, "ExternalID", &live.external_id, |stub| &stub.external_id);
    let shared = |other: String| {
        let key = other.split_once('/').map(|(namespace, id)| volume::key(Some(namespace), id));
        Loss::in_use(format!("volume {other} has the same storage")).cleared_by(key)
    };
    Ok(sharers.await?.into_iter().map(shared).chain([Loss::own_data(DESTRUCTION)]).collect())
}

/// The same plugin's other volumes, in any namespace, whose `field` is `text`.
async fn others(
    context: &Context<'_>,
    volume: &Volume,
    field: &str,
    text: &str,
    value: fn(&Stub) -> &String,
) -> Result<Vec<String>> {
    let stubs = volume::stubs(context.client, namespace::ALL, Some((field, text))).await?;
    let others = stubs.iter().filter(|stub| {
        let step = context.ledger.simulated(&volume::key(Some(&stub.namespace), &stub.id));
        value(stub) == text
            && !matches!(step, Some(Effect::Removed))
            && stub.plugin_id == volume.plugin_id
            && (&stub.namespace, &stub.id) != (&volume.namespace, &volume.id)
    });
    Ok(others.map(|stub| format!("{}/{}", stub.namespace, stub.id)).collect())
}

/// A write erases the mount flags and secrets that it omits. Nomad shows whether a volume has flags, so
/// losing them is refused. It doesn't show whether there are secrets, so that only gets a warning, and
/// the step that is returned.
pub fn check_hidden_values(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Volume,
) -> Result<Option<String>> {
    if !live.mount_options.hidden_flags.is_empty() && wanted.mount_flags().is_none() {
        return Err(Error::refused(
            "this change would erase its mount flags, which Nomad doesn't show",
        )
        .hint("Declare them as mount_flags in mount_options, or [] to drop them"));
    }
    if wanted.declared.common.secrets.is_some() {
        return Ok(None);
    }
    context.warnings.add(format!(
        "changing CSI volume '{}' erases any secrets that it has. Declare them, or secrets => {{}}",
        live.id
    ));
    Ok(Some("erase any secrets that it has, as none are declared".into()))
}
