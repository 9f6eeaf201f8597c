//! Reads, plans and writes a source that is held by a PersistentVolume.

use std::collections::HashMap;

use serde_json::Value;

use super::backing::Backing;
use super::journal::{self, Journal};
use super::replace::{self, Replacement};
use super::spec::{AccessMode, ReclaimPolicy, Spec, VolumeMode};
use super::volume::{self, ClaimRef, Volume};
use super::{Context, images, removal, write};
use crate::http::Request;
use crate::kubernetes::storage::{self, VOLUMES};
use crate::kubernetes::{Object, client};
use crate::resource::{Change, Changes, Error, ErrorKind, Found, Plan, Result, Transition};

/// A planned write.
pub enum Write {
    /// A creation or a patch. A journal beside it is of a replacement that is called off.
    Send(Request, Option<Journal>),
    Replace(Box<Replacement>),
    Finish(Journal),
    Remove(Box<Volume>),
}

pub async fn read(context: &Context<'_>, name: &str) -> Result<Option<Volume>> {
    // In this order: a journal is written before its volume goes, and removed after it is back.
    let object = context.client.get(&VOLUMES, None, name).await?;
    let holder = match journal::name(name) {
        Some(name) => context.client.get(&VOLUMES, None, &name).await?,
        None => None,
    };
    completed(context, assemble(object.as_ref(), holder.as_ref())?).await
}

pub async fn read_many(context: &Context<'_>, names: &[&str]) -> Result<Vec<Found<Volume>>> {
    let Some(all) = context.client.list_for(&VOLUMES, None, names.len()).await? else {
        return Ok(vec![Found::Unknown; names.len()]);
    };
    let by_name: HashMap<&str, &Object> =
        all.iter().map(|object| (object.name(), object)).collect();
    let mut found = Vec::with_capacity(names.len());
    for name in names {
        let holder = journal::name(name).and_then(|name| by_name.get(name.as_str()).copied());
        found.push(match assemble(by_name.get(name).copied(), holder) {
            Ok(volume) => completed(context, volume).await?.into(),
            Err(_) => Found::Unknown,
        });
    }
    Ok(found)
}

pub async fn list(context: &Context<'_>) -> Result<Vec<Volume>> {
    let mut volumes = recognise_all(&context.client.list(&VOLUMES, None).await?)?;
    for volume in &mut volumes {
        volume.backing.complete(context).await?;
    }
    Ok(volumes)
}

/// The RBD volumes in a list, with those that are between deletion and recreation.
pub fn recognise_all(all: &[Object]) -> Result<Vec<Volume>> {
    let mut holders: HashMap<&str, &Object> =
        all.iter().filter_map(|object| Some((journal::subject(object)?, object))).collect();
    let mut volumes = Vec::new();
    for object in all {
        let journal = holders.remove(object.name()).map(Journal::parse).transpose()?;
        volumes.extend(Volume::recognise(object)?.map(|volume| Volume { journal, ..volume }));
    }
    for holder in holders.into_values() {
        volumes.extend(assemble(None, Some(holder))?);
    }
    Ok(volumes)
}

fn assemble(object: Option<&Object>, holder: Option<&Object>) -> Result<Option<Volume>> {
    let journal = holder
        .filter(|holder| journal::subject(holder).is_some())
        .map(Journal::parse)
        .transpose()?;
    let volume = match (object, &journal) {
        (Some(object), _) => Volume::require(object)?,
        (None, Some(journal)) => Volume::unsaved(&journal.entry.volume)?,
        (None, None) => return Ok(None),
    };
    Ok(Some(Volume { journal, ..volume }))
}

async fn completed(context: &Context<'_>, mut volume: Option<Volume>) -> Result<Option<Volume>> {
    if let Some(volume) = &mut volume {
        volume.backing.complete(context).await?;
    }
    Ok(volume)
}

pub async fn plan(
    context: &Context<'_>,
    name: &str,
    spec: &Spec,
    transition: Transition<'_, Volume>,
) -> Result<Option<Plan<Write>>> {
    Ok(Some(match transition {
        Transition::Create => {
            let backing =
                Backing::declared(context, spec, None, spec.reservation().flatten().as_ref())
                    .await?;
            let mut volume = volume::build(name, spec);
            json_patch::merge(&mut volume, &backing.patch(None));
            check_new(context, &volume, backing).await?;
            Plan::new(Write::Send(client::create(&VOLUMES, None, &volume), None))
        }
        Transition::Update(live) => return plan_update(context, spec, live).await,
        Transition::Replace(live) => replace::plan(context, spec, &live.as_before_replacement())
            .await?
            .map(|planned| Write::Replace(planned.into())),
        Transition::Delete(live) => {
            let bound = removal::bound_claim(context, live)
                .await?
                .map(|claim| format!("it is bound to claim {claim}"));
            Plan::new(Write::Remove(live.clone().into())).hazards(bound).hazards(live.provisioned())
        }
    }))
}

async fn plan_update(
    context: &Context<'_>,
    spec: &Spec,
    live: &Volume,
) -> Result<Option<Plan<Write>>> {
    let terminating = live.metadata().deletion_timestamp.is_some();
    match &live.journal {
        Some(journal) if terminating || live.metadata().uid != journal.entry.old_uid => {
            return Ok(Some(replace::plan_to_finish(journal).map(Write::Finish)));
        }
        None if terminating => {
            return Err(
                Error::refused("it is being deleted").hint("It is created anew once it is gone")
            );
        }
        _ => {}
    }
    let live = &live.as_before_replacement();
    let mut changes = Changes::default();
    live.backing.compare(context, spec, &mut changes).await?;
    let mut patch = live.compare(spec, &mut changes);
    if spec.claim.is_some()
        && changes.first_of(&["claim"]).is_none()
        && live.phase.as_deref() == Some("Released")
    {
        context.warnings.add(format!(
            "volume '{}' is Released, so a new claim of the same name can't bind it. To allow that, remove spec.claimRef.uid from it",
            live.object.name()
        ));
    }
    if live.journal.is_some() {
        changes.0.push(Change::new("replacement", "interrupted", "called off"));
        json_patch::merge(
            &mut patch,
            &replace::policy_patch(spec.reclaim_policy.unwrap_or(live.policy())),
        );
    }
    // A replacement is checked as a whole, and what was wrong before is left to its owner.
    if changes.first_of(&["access_modes", "reclaim_policy"]).is_some()
        && changes.first_of(&super::IMMUTABLE).is_none()
    {
        let mut volume = live.template()?;
        json_patch::merge(&mut volume, &patch);
        let changed = Volume::unsaved(&volume)?;
        check_mountable(&changed)?;
        if changed.is_writable() && !live.is_writable() {
            images::reserve(context, live.object.name(), &live.backing).await?;
        }
    }
    let hazards = hazards(context, live, spec, &changes).await?;
    let write =
        || Write::Send(client::merge_patch(&VOLUMES, &live.object, patch), live.journal.clone());
    Ok((!changes.0.is_empty()).then(|| Plan { changes: changes.0, hazards, ..Plan::new(write()) }))
}

/// What makes changing a volume's settings dangerous.
pub async fn hazards(
    context: &Context<'_>,
    live: &Volume,
    spec: &Spec,
    changes: &Changes,
) -> Result<Vec<String>> {
    let changed = |attribute| changes.first_of(&[attribute]).is_some();
    let mut hazards = Vec::from_iter(live.provisioned());
    let Some(claim @ ClaimRef { uid: Some(uid), .. }) = &live.settings.claim_ref else {
        return Ok(hazards);
    };
    if changed("claim") {
        hazards.push(format!("it holds the data of claim {}", claim.reference()));
    }
    if changed("reclaim_policy") && spec.reclaim_policy != Some(ReclaimPolicy::Retain) {
        hazards.extend(storage::reclaim_hazard(context, &claim.namespace, &claim.name, uid).await?);
    }
    Ok(hazards)
}

/// Refuses a volume that can't mount or would corrupt data. The server accepts them all.
pub async fn check_new(context: &Context<'_>, volume: &Value, mut backing: Backing) -> Result<()> {
    let volume = Volume::unsaved(volume)?;
    check_mountable(&volume)?;
    if !volume.is_writable() {
        return Ok(());
    }
    if backing.source.monitors.is_empty() {
        backing.complete_monitors(context).await?;
    }
    images::reserve(context, volume.object.name(), &backing).await
}

fn check_mountable(volume: &Volume) -> Result<()> {
    let settings = &volume.settings;
    if settings.access_modes.contains(&AccessMode::ReadWriteMany)
        && settings.volume_mode == VolumeMode::Filesystem
    {
        return Err(Error::refused("ReadWriteMany would let several nodes corrupt the filesystem")
            .hint("Use ReadWriteOnce, or volume_mode => 'Block'"));
    }
    if volume.backing.csi.as_ref().is_some_and(|csi| csi.is_static)
        && volume.policy() != ReclaimPolicy::Retain
    {
        return Err(Error::refused("ceph-csi can't reclaim an image that it didn't create")
            .hint("Use reclaim_policy => 'Retain'"));
    }
    Ok(())
}

pub async fn rehearse(context: &Context<'_>, planned: &Write) -> Result<()> {
    match planned {
        Write::Send(request, _) => {
            write(context, &client::dry_run(request.clone())).await.map(drop)
        }
        Write::Replace(replacement) => replacement.rehearse(context).await,
        Write::Remove(volume) if volume.is_saved() => {
            context
                .client
                .remove(&client::dry_delete(&VOLUMES, &volume.object), context.warnings)
                .await
        }
        Write::Remove(_) | Write::Finish(_) => Ok(()),
    }
}

pub async fn apply(
    context: &Context<'_>,
    name: &str,
    spec: &Spec,
    planned: Write,
) -> Result<Option<Volume>> {
    let resuming = matches!(planned, Write::Finish(_));
    let (object, obsolete) = match planned {
        Write::Send(request, journal) => (Some(write(context, &request).await?), journal),
        Write::Replace(replacement) => (Some(replacement.apply(context).await?), None),
        Write::Finish(journal) => (Some(replace::finish(context, name, &journal).await?), None),
        Write::Remove(volume) => {
            if volume.is_saved() {
                context
                    .client
                    .remove(&client::delete(&VOLUMES, &volume.object), context.warnings)
                    .await?;
                removal::await_removal(context, &volume.object).await?;
            }
            (None, volume.journal)
        }
    };
    if let Some(journal) = obsolete {
        journal.remove(context).await?;
    }
    let volume = completed(context, assemble(object.as_ref(), None)?).await?;
    if let Some(volume) = volume.as_ref().filter(|_| resuming)
        && plan_update(context, spec, volume).await?.is_some()
    {
        return Err(Error::new(
            ErrorKind::Conflict,
            "the declaration changed while its replacement was interrupted",
        ));
    }
    Ok(volume)
}
