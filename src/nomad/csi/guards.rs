//! What must be true before a CSI volume is written or removed.

use std::collections::HashMap;
use std::sync::Mutex;

use super::volume::{self, Stub, Volume};
use super::wanted::Wanted;
use crate::nomad::{Client, Context, namespace};
use crate::resource::{Error, Result, lock};

/// The volumes that this run means to create, by plugin and display name. Two of them may be
/// planned before either exists.
#[derive(Default)]
struct Reserved(Mutex<HashMap<(String, String), String>>);

/// The display name is the storage system's key: asked for one that it has, it hands out that disk.
pub async fn reserve_name(context: &Context<'_>, new: &Volume) -> Result<()> {
    let namesakes = others(context.client, new, "Name", &new.name, |stub| &stub.name).await?;
    let own = format!("{}/{}", new.namespace, new.id);
    let holder = namesakes.into_iter().next().unwrap_or_else(|| {
        let reserved = context.memo.get::<Reserved>();
        let key = (new.plugin_id.clone(), new.name.clone());
        lock(&reserved.0).entry(key).or_insert_with(|| own.clone()).clone()
    });
    if holder == own {
        return Ok(());
    }
    Err(Error::refused(format!(
        "display_name: volume {holder} is also called '{}', so the two would share one disk",
        new.name
    ))
    .hint("Declare another display_name"))
}

/// The hazards of destroying a volume's storage. A claim is no mere hazard: Nomad would destroy
/// the storage first, and then refuse to remove the volume.
pub async fn check_destruction(client: &Client, live: &Volume) -> Result<Vec<String>> {
    if let Some(claims) = live.claims() {
        return Err(Error::refused(format!("refusing to destroy it: {claims}")).hint(
            "Stop that job first, or release a stale claim with `nomad volume detach`. \
             force can't help: Nomad would destroy the storage and keep the volume",
        ));
    }
    let sharers = others(client, live, "ExternalID", &live.external_id, |stub| &stub.external_id);
    Ok(sharers.await?.iter().map(|other| format!("volume {other} has the same storage")).collect())
}

/// The same plugin's other volumes, in any namespace, whose `field` is `text`.
async fn others(
    client: &Client,
    volume: &Volume,
    field: &str,
    text: &str,
    value: fn(&Stub) -> &String,
) -> Result<Vec<String>> {
    let stubs = volume::stubs(client, namespace::ALL, Some((field, text))).await?;
    let others = stubs.iter().filter(|stub| {
        value(stub) == text
            && stub.plugin_id == volume.plugin_id
            && (&stub.namespace, &stub.id) != (&volume.namespace, &volume.id)
    });
    Ok(others.map(|stub| format!("{}/{}", stub.namespace, stub.id)).collect())
}

/// A write erases the mount flags and secrets that it omits. Nomad shows whether a volume has
/// flags, but not even whether it has secrets.
pub fn check_hidden_values(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<()> {
    if !live.mount_options.hidden_flags.is_empty() && wanted.mount_flags().is_none() {
        return Err(Error::refused(
            "this change would erase its mount flags, which Nomad doesn't show",
        )
        .hint("Declare them as mount_flags in mount_options, or [] to drop them"));
    }
    if wanted.declared.common.secrets.is_none() {
        context.warnings.add(
            "changing a CSI volume erases any secrets that it has. Declare them, or secrets => {}",
        );
    }
    Ok(())
}
