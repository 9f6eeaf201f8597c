//! Reads, plans and writes a source that is held by a PersistentVolume.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::backing::Backing;
use super::cache::unless_denied;
use super::credentials::KeyWrite;
use super::journal::{self, Journal};
use super::replace::{self, Replacement};
use super::spec::{AccessMode, ReclaimPolicy, Spec, VolumeMode};
use super::volume::{self, ClaimRef, Volume};
use super::{Context, census, read_only, removal, write};
use crate::http::Request;
use crate::kubernetes::storage::{self, VOLUMES};
use crate::kubernetes::{Object, client};
use crate::resource::{Change, Changes, Error, ErrorKind, Found, Plan, Result, Transition};

/// A planned write.
pub enum Write {
    /// The key, then a creation or a patch. A journal is of a replacement that is called off.
    Send(Option<Box<KeyWrite>>, Request, Option<Journal>),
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
    census::offer(context, &all);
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
            let (volume, new) =
                complete_new(context, spec, volume::build(name, spec), backing).await?;
            let key = KeyWrite::plan(context, spec, &new).await?.map(Box::new);
            Plan::new(Write::Send(key, client::create(&VOLUMES, None, &volume), None))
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
    compare_backing(context, spec, live, &mut changes).await?;
    let mut patch = live.compare(spec, &mut changes);
    if changes.first_of(&super::IMMUTABLE).is_some() {
        // The engine refuses this, or asks for a replacement, which is checked as a whole.
        let request = client::merge_patch(&VOLUMES, &live.object, patch);
        return Ok(Plan::update(changes.0, Write::Send(None, request, None)));
    }
    if let Some(change) = shared_handle(context, live).await? {
        let request = client::merge_patch(&VOLUMES, &live.object, patch);
        changes.0.push(change);
        return Ok(Plan::update(changes.0, Write::Send(None, request, None)));
    }
    warn(context, spec, live);
    if live.journal.is_some() {
        changes.0.push(Change::new("replacement", "interrupted", "called off"));
        json_patch::merge(
            &mut patch,
            &replace::policy_patch(spec.reclaim_policy.unwrap_or(live.policy())),
        );
    }
    let mends = spec.read_only == Some(true) && live.is_writable();
    // What was wrong before is left to its owner.
    if mends || !changes.0.is_empty() {
        let patched = |patch: &Value| {
            let mut volume = live.template()?;
            json_patch::merge(&mut volume, patch);
            Volume::unsaved(&volume)
        };
        if mends || live.is_read_only() {
            let enforcement = read_only::enforce(&patched(&patch)?, spec)?;
            json_patch::merge(&mut patch, &enforcement);
        }
        let changed = patched(&patch)?;
        if changes.first_of(&["access_modes", "reclaim_policy"]).is_some() {
            check_mountable(&changed)?;
        }
        if changed.is_writable() && !live.is_writable() {
            census::reserve_image(context, live.object.name(), &live.backing.image()).await?;
        }
    }
    if mends {
        changes.0.push(Change::new("read_only", false, true));
        context.warnings.add(format!(
            "pods that have volume '{}' mounted can write to it until they have all stopped",
            live.object.name()
        ));
    }
    let key = KeyWrite::plan(context, spec, live).await?.map(Box::new);
    changes.0.extend(key.iter().map(|key| key.change.clone()));
    if changes.0.is_empty() {
        return Ok(None);
    }
    let hazards = hazards(context, live, spec, &changes).await?;
    let request = client::merge_patch(&VOLUMES, &live.object, patch);
    let plan = Plan::new(Write::Send(key, request, live.journal.clone()));
    Ok(Some(Plan { changes: changes.0, hazards, all_in_place: true, ..plan }))
}

/// Lists what differs in the source. Where `readOnly` is set but has no effect, that is mended in place.
pub async fn compare_backing(
    context: &Context<'_>,
    spec: &Spec,
    live: &Volume,
    changes: &mut Changes,
) -> Result<()> {
    let is_unenforced = live.backing.source.read_only && live.is_writable();
    let spec = Spec { read_only: spec.read_only.filter(|_| !is_unenforced), ..spec.clone() };
    live.backing.compare(context, &spec, changes).await
}

/// Warns of a handle that another volume has too. With `replace`, it is a change instead.
async fn shared_handle(context: &Context<'_>, live: &Volume) -> Result<Option<Change>> {
    let (name, Some(csi)) = (live.object.name(), &live.backing.csi) else { return Ok(None) };
    let others = unless_denied(census::sharing_handle(context, name, &live.backing).await)?;
    let Some(mut names) = others.filter(|others| !others.is_empty()) else { return Ok(None) };
    if context.replace && csi.is_static {
        let change = Change::new("volume_handle", &csi.handle, "one of its own");
        return Ok(Some(Change { immutable: true, ..change }));
    }
    names.push(name.into());
    names.sort();
    context.warnings.add(census::shared_handle_warning(&names, &csi.handle));
    Ok(None)
}

/// Warns of what may surprise about a volume that stays.
fn warn(context: &Context<'_>, spec: &Spec, live: &Volume) {
    let name = live.object.name();
    live.backing.warn_of_unused(context, name, spec);
    if spec.reservation().is_some_and(|claim| claim == live.claim())
        && live.phase.as_deref() == Some("Released")
    {
        context.warnings.add(format!(
            "volume '{name}' is Released, so a new claim of the same name can't bind it. To allow that, remove spec.claimRef.uid from it"
        ));
    }
    if spec.read_only.is_none() && live.backing.source.read_only && live.is_writable() {
        context.warnings.add(format!(
            "volume '{name}' is marked readOnly, but pods can write to it. Declare read_only"
        ));
    }
    warn_of_lower_capacity(context, spec, live);
}

pub fn warn_of_lower_capacity(context: &Context<'_>, spec: &Spec, live: &Volume) {
    if let (Some(from), Some(to), Some(claim @ ClaimRef { uid: Some(_), .. })) =
        (live.capacity(), &spec.capacity, &live.settings.claim_ref)
        && to.value() < from.value()
    {
        context.warnings.add(format!(
            "lowering the capacity of volume '{}' from {} to {} shrinks neither its image nor what claim {} shows",
            live.object.name(),
            json!(from),
            json!(to),
            claim.reference()
        ));
    }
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

/// Puts a backing into a volume that is to be created. Refuses one that can't mount or would corrupt
/// data: the server accepts them all.
pub async fn complete_new(
    context: &Context<'_>,
    spec: &Spec,
    mut volume: Value,
    mut backing: Backing,
) -> Result<(Value, Volume)> {
    let name = volume["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    census::choose_handle(context, &name, &mut backing).await?;
    json_patch::merge(&mut volume, &backing.patch());
    if backing.source.read_only {
        let enforcement = read_only::enforce(&Volume::unsaved(&volume)?, spec)?;
        json_patch::merge(&mut volume, &enforcement);
    }
    let new = Volume { backing, ..Volume::unsaved(&volume)? };
    check_mountable(&new)?;
    new.backing.warn_of_unused(context, &name, spec);
    let image = new.backing.image();
    if new.is_writable() {
        census::reserve_image(context, &name, &image).await?;
    }
    census::warn_of_namesakes(context, &name, &image).await?;
    Ok((volume, new))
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
        Write::Send(key, request, _) => {
            if let Some(key) = key {
                key.dry_run(context).await?;
            }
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
        Write::Send(key, request, journal) => {
            if let Some(key) = key {
                key.apply(context).await?;
            }
            (Some(write(context, &request).await?), journal)
        }
        Write::Replace(replacement) => (Some(replacement.apply(context, spec).await?), None),
        Write::Finish(journal) => {
            (Some(replace::finish(context, spec, name, &journal).await?), None)
        }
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
