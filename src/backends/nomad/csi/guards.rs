//! Who else relies on a CSI volume, its name or its storage.

use std::collections::BTreeSet;

use super::journal::Journal;
use super::live::Live;
use super::volume::{self, Stub, Volume};
use super::{ceph, disks, usage};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::workflow::{Kind, Workflow};
use crate::backends::nomad::{jobs, namespace};
use crate::model::{Effect, Error, Inquiry, Lease, Loss, Result};
use crate::support::rbd::{self, Mount};

/// Reserves a new volume's display name. The storage system identifies disks by that name, so a second
/// volume with the same name would get the first one's disk.
pub async fn name_lease(context: &Context<'_>, new: &Volume) -> Result<Lease> {
    let others = others(context, new, ("Name", &new.name)).await?;
    match others.iter().find(|other| other.name == new.name && other.plugin_id == new.plugin_id) {
        Some(namesake) => Err(name_is_taken(new, namesake)),
        None => Ok(lease(new)),
    }
}

fn name_is_taken(new: &Volume, namesake: &Stub) -> Error {
    lease(new).refusal(&format!("display_name: volume {namesake}"))
}

fn lease(new: &Volume) -> Lease {
    Lease {
        key: volume::name_key(&new.name),
        facets: vec![BTreeSet::from([new.plugin_id.clone()])],
        holder: format!("display_name: volume {}/{}", new.namespace, new.id),
        conflict: format!("is also called '{}', so the two would share one disk", new.name),
        hint: "Declare another display_name",
    }
}

pub async fn named_by_jobs(
    context: &Context<'_>,
    how: Workflow,
    live: &Volume,
) -> Result<Vec<Loss>> {
    jobs::losses(context, how, Kind::Csi, &live.namespace, &live.id).await
}

/// What is lost with a volume's storage. A claimed volume is refused even with `force`: Nomad
/// would destroy the storage first, and then refuse to remove the volume.
pub async fn destruction(context: &Context<'_>, live: &Live) -> Result<Vec<Loss>> {
    let Live { volume, record, .. } = live;
    if let Some(claims) = volume.claims() {
        let hint = "Stop that job first, or release a stale claim with `nomad volume detach`. \
                    force can't help: Nomad would destroy the storage and keep the volume";
        return Err(Error::refused(format!("refusing to destroy it: {claims}")).hint(hint));
    }
    let trial = record.journal::<Journal>()?.map(|journal| journal.trial);
    // A second instance of a plugin may serve the same storage system.
    let mut twins = others(context, volume, ("ExternalID", &volume.external_id)).await?;
    twins.retain(|it| it.external_id == volume.external_id && Some(&it.id) != trial.as_ref());
    let mut losses = Vec::from_iter(twins.iter().map(|twin| {
        let key = volume::key(Some(&twin.namespace), &twin.id);
        Loss::in_use(format!("volume {twin} has the same storage")).cleared_by([key])
    }));
    losses.extend(image_users(context, volume, &twins).await?);
    losses.extend(declared_users(context, volume).await?);
    losses.extend(named_by_jobs(context, Workflow::Create, volume).await?);
    losses.extend(record.destruction());
    if let Some(facts) = record.facts().filter(|it| it.origin == Some(Workflow::Create))
        && (facts.may_be_inherited || disks::is_inherited(context, volume).await?)
    {
        let doubt = Loss::unseen("its storage may hold the data of an earlier volume");
        losses.push(doubt.hint("Check that its data is no longer needed"));
    }
    Ok(losses)
}

/// The other volumes, live or declared, that offer the RBD image of this one by its name.
async fn image_users(context: &Context<'_>, own: &Volume, twins: &[Stub]) -> Result<Vec<Loss>> {
    let Some(image) = ceph::image(&own.external_id, &own.context) else { return Ok(Vec::new()) };
    let subject = rbd::lease_key(&image.name);
    let usages =
        usage::find(context, Inquiry { subject: Some(&subject), is_for_destruction: true }).await?;
    let known = twins.iter().map(|it| (&it.namespace, &it.id)).chain([(&own.namespace, &own.id)]);
    let known = Vec::from_iter(known.map(|(namespace, id)| volume::key(Some(namespace), id)));
    let live = usages.items.into_iter().filter(|usage| {
        let mount = usage.details.downcast_ref::<Mount>();
        mount.is_some_and(|it| it.image.is_namesake_of(&image))
            && !usage.keys.iter().any(|it| known.contains(it))
    });
    let live = live
        .map(|it| Loss::in_use("its image is offered by the volume").of(&it).cleared_by(it.keys));
    let declared = context.ledger.users(&ceph::alias(&image)).into_iter();
    Ok(live
        .chain(declared.map(|it| Loss::in_use("its image is named by the declaration").of(it)))
        .collect())
}

/// The run's declarations that register this storage, or have yet to copy it.
async fn declared_users(context: &Context<'_>, live: &Volume) -> Result<Vec<Loss>> {
    let registrations = context.ledger.users(&volume::storage_key(&live.external_id));
    let named = |key| Loss::in_use("its storage is named by the declaration").of(key);
    let mut losses = Vec::from_iter(registrations.into_iter().map(named));
    for clone in context.ledger.users(&volume::source_key(&live.external_id)) {
        let namespace = namespace::or_default(context.client, clone.namespace());
        if context.ledger.step(&clone).is_none()
            && volume::get(context.client, namespace, &clone.name).await?.is_none()
        {
            losses.push(Loss::in_use(format!("{clone} has yet to be cloned from it")));
        }
    }
    Ok(losses)
}

/// The plugin's other volumes with the same storage.
pub async fn twins(context: &Context<'_>, own: &Volume) -> Result<Vec<Stub>> {
    let mut others = others(context, own, ("ExternalID", &own.external_id)).await?;
    others.retain(|other| other.external_id == own.external_id && other.plugin_id == own.plugin_id);
    Ok(others)
}

/// The other volumes, in any namespace. `likely` is a field and a value to filter
/// by, but callers must still check each item.
async fn others(context: &Context<'_>, own: &Volume, likely: (&str, &str)) -> Result<Vec<Stub>> {
    let mut stubs = volume::stubs(context.client, namespace::ALL, Some(likely)).await?;
    stubs.retain(|stub| {
        let step = context.ledger.simulated(&volume::key(Some(&stub.namespace), &stub.id));
        !matches!(step, Some(Effect::Removed))
            && (&stub.namespace, &stub.id) != (&own.namespace, &own.id)
    });
    Ok(stubs)
}
