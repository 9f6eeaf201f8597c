//! The guards on RBD sources, for the types that write a volume or a workload as a whole object.

use serde::Deserialize;
use serde_json::Value;

use super::backing::Backing;
use super::credentials;
use super::race::{self, Holdings};
use super::usage::{self, ImageRequirements};
use super::volume::Volume;
use super::volume_index::{Reservations, VolumeIndex};
use crate::backends::kubernetes::api::{Context, Object, VOLUMES, tree};
use crate::model::{Intent, Key, Loss, Result};
use crate::support::rbd;

/// The backing in a PersistentVolume's `spec`, or in one of a pod's `volumes`.
fn backing(holder: &Value) -> Option<Backing> {
    let field = |name| holder.get(name).filter(|field: &&Value| field.is_object());
    let rbd = field("rbd").and_then(|rbd| Deserialize::deserialize(rbd).ok());
    let csi = field("csi").and_then(|csi| Deserialize::deserialize(csi).ok());
    Backing::recognise(rbd, csi)
}

/// The keys of the leases that a PersistentVolume with this `spec` is likely to hold.
pub fn lease_keys(spec: &Value) -> Vec<Key> {
    Vec::from_iter(backing(spec).map(|backing| rbd::lease_key(&backing.source.image)))
}

/// The keys of the images and the users that a `spec` names, at any depth.
pub fn needs(spec: &Value) -> Vec<Key> {
    let inner = tree::entries(spec).map(|(_, value)| value).chain(tree::items(spec));
    let Some(backing) = backing(spec) else { return inner.flat_map(needs).collect() };
    usage::needs(&backing.attributes())
}

/// Labels a PersistentVolume that is about to be written, if its source is RBD: see [`race`].
pub fn label(fields: &mut Value) {
    if let Some(backing) = backing(&fields["spec"]) {
        json_patch::merge(fields, &race::label(&backing));
    }
}

/// Readies the fields of a new PersistentVolume.
pub fn prepare_creation(context: &Context<'_>, name: &str, fields: &mut Value) {
    let spec = &fields["spec"];
    let is_open = spec["claimRef"].is_null() && tree::text(&spec["storageClassName"]).is_empty();
    let is_unclaimed = || context.ledger.users(&VOLUMES.identity(None, name)).is_empty();
    if is_open && backing(spec).is_some() && is_unclaimed() {
        context.warnings.add(format!(
            "any claim that fits can take volume '{name}' and its data. Declare spec.claimRef"
        ));
    }
    label(fields);
}

/// Whether a Secret that only follows its volumes may go with them: it holds nothing but their key, and nothing
/// that stays uses it.
pub fn is_spent(context: &Context<'_>, secret: &Object, losses: &[Loss]) -> Result<bool> {
    let goes = |key: &Key| context.ledger.intent(key) > Some(Intent::Keep);
    if losses.iter().any(|it| it.kind.is_use() && !it.cleared_by.iter().any(goes)) {
        return Ok(false);
    }
    let has_more = credentials::has_more_than_a_key(secret)?;
    if has_more {
        context.warnings.add(format!(
            "{} stays, as it holds more than a volume's key. To remove it, declare it absent yourself",
            secret.key()
        ));
    }
    Ok(!has_more)
}

/// The leases on the images and the handle that `after` uses and `before` didn't. Refuses any that another
/// volume has.
pub async fn reservations(
    context: &Context<'_>,
    before: Option<&Object>,
    after: &Object,
) -> Result<Reservations> {
    if let Some(new) = Volume::located(context, after).await? {
        ImageRequirements::of(&new).check_live(context).await?;
        let old = before.map(Volume::recognise).transpose()?.flatten();
        if old.as_ref().is_none_or(|old| old.check_mountable().is_ok()) {
            new.check_mountable()?;
        }
        if old.is_none_or(|old| old.check_source().is_ok()) {
            new.check_source()?;
        }
    }
    let Holdings { images, handle } = Holdings::gained(context, before, after).await?;
    let mut reservations = Reservations::default();
    if let Some(backing) = handle {
        reservations = VolumeIndex::beside(context, after.name()).claim_handle(&backing).await?;
    }
    for own in images {
        VolumeIndex::beside(context, &own.volume).claim_image(&own, &mut reservations).await?;
    }
    Ok(reservations)
}
