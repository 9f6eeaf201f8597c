//! Plans what a PersistentVolume can change in place.

use serde_json::{Value, json};

use super::key::KeyWrite;
use super::persistent::Write;
use super::spec::Spec;
use super::usage::ImageRequirements;
use super::volume::{ClaimRef, Volume};
use super::volume_index::{self, Reservations, Use, VolumeIndex};
use super::{IMMUTABLE, access, following, read_only, rebind, reservation};
use crate::backends::kubernetes::api::{Context, tree};
use crate::backends::kubernetes::cluster::storage;
use crate::backends::kubernetes::lifecycle::removal;
use crate::backends::kubernetes::lifecycle::replacement::{Journal, Replacement};
use crate::model::{Change, Changes, ErrorKind, Plan, Result, Verdict};
use crate::support::cache::Age;
use crate::support::quantity::Size;

pub async fn plan(context: &Context<'_>, spec: &Spec, stored: &Volume) -> Result<Verdict<Write>> {
    if let Some(journal) = stored.live().committed() {
        let mut saved = Volume::unsaved(&journal.record.object)?;
        saved.backing.complete(context).await?;
        let plan = Replacement::finish(&stored.live(), journal, journal.record.object.clone())?;
        let mut changes = Changes(plan.changes.clone());
        changes.0.extend(
            KeyWrite::plan(context, spec, &saved).await?.into_iter().flat_map(|it| it.changes),
        );
        // What the declaration asks of the new volume is shown now, but judged and done afterwards.
        if compare_backing(context, spec, &saved, &mut changes).await.is_ok() {
            saved.compare(context, spec, &mut changes);
        }
        changes
            .0
            .iter_mut()
            .for_each(|it| it.immutable |= !it.is_separate && IMMUTABLE.contains(&it.attribute()));
        return Ok(plan.map(|it| Write::Replace(it.into())).changing(changes.0));
    }
    if stored.journal.is_none() && stored.object.is_terminating() {
        return Ok(removal::under_way(&stored.object));
    }
    let live = &stored.as_before_replacement()?;
    let mut changes = Changes::default();
    compare_backing(context, spec, live, &mut changes).await?;
    let mut patch = live.compare(context, spec, &mut changes);
    let rebinding = rebind::plan(context, spec, live).await?;
    rebinding.iter().for_each(|it| it.add_to(&mut patch, &mut changes));
    changes.0.extend(shared_handle(context, live).await?);
    if changes.first_of(&IMMUTABLE).is_some() || changes.0.iter().any(|change| change.immutable) {
        changes.0.extend(live.journal.iter().map(|_| Journal::change("begun anew")));
        following::mark(context, spec, live, &mut changes).await?;
        return Ok(Verdict::NeedsReplacement(changes.0));
    }
    let requirements = ImageRequirements::new(&live.backing, spec.capacity.as_ref());
    match changes.first_of(&["capacity"]) {
        Some(_) => requirements.check_live(context).await?,
        None => requirements.check_declared(context)?,
    }
    warn(context, spec, live);
    let (others, had) = (VolumeIndex::beside(context, live.name()), Use::of(live));
    others.warn_of_rivals(&had).await?;
    if let Some(mut plan) = Replacement::call_off(&stored.live()) {
        plan.changes.extend(changes.0);
        return Ok(plan.map(|it| Write::Replace(it.into())).into());
    }
    json_patch::merge(&mut patch, &reservation::revised(context, spec, live, &mut changes).await?);

    let mends = spec.read_only == Some(true) && live.is_writable();
    let key = KeyWrite::plan(context, spec, live).await?.map(Box::new);
    let old = Some(live.object.clone());
    let key_changes = key.as_ref().map(|key| key.changes.clone()).unwrap_or_default();
    let key_losses = match &key {
        Some(key) => {
            [access::prove(context, spec, live).await?, key.losses(context, live).await?].concat()
        }
        None => Vec::new(),
    };
    let completes = read_only::is_to_be_completed(live, spec, &changes);
    if !mends && !completes && changes.0.is_empty() {
        let plan = Plan::new(Write::Send { old, request: None, key }, key_losses);
        let projection = live.object.projection();
        return Ok(Plan { projection, ..plan }.changing(key_changes));
    }

    let patched = |patch: &Value| Volume::require(&stored.object.patched(patch)?);
    if mends || completes {
        let enforcement = read_only::enforce(&patched(&patch)?, spec)?;
        json_patch::merge(&mut patch, &enforcement);
    } else if changes.first_of(&["mount_options"]).is_none() {
        tree::take(&mut patch, &["spec", "mountOptions"]);
    }
    if mends {
        changes.0.push(Change::new("read_only", false, true));
        context.warnings.add(format!(
            "a pod that has volume '{}' mounted can write to it until it is restarted",
            live.name()
        ));
    }
    let changed = patched(&patch)?;
    if !mends {
        read_only::report_completion(live, &changed, &mut changes);
    }
    // Checked only if these change, so that an existing fault doesn't block other updates.
    if changes.first_of(&["access_modes", "reclaim_policy"]).is_some() {
        changed.check_mountable()?;
    }
    if changed.capacity().map(Size::value) > live.capacity().map(Size::value) {
        // Only for its warning of a smaller image: no fault is made worse by a capacity.
        let _ = access::prove(context, spec, &changed).await;
    }
    let mut reservations = Reservations::default();
    if changed.is_writable() != live.is_writable() {
        let own = Use { role: Use::of(&changed).role, ..had };
        others.claim_image(&own, &mut reservations).await?;
    }
    let write = Write::Send { old, request: Some(live.object.patch(patch).into()), key };
    let mut plan = Plan::new(write, storage::provisioned(&live.object)?)
        .losing(live.conflicts(context, &changes))
        .losing(key_losses);
    plan.losses.extend(match rebinding {
        Some(rebinding) => rebinding.losses,
        None => storage::of_volume_write(context, Some(&stored.object), &changed.object).await?,
    });
    plan.projection = changed.object.projection();
    changes.0.extend(key_changes);
    Ok(reservations.added_to(plan).changing(changes.0))
}

/// Lists what differs in the source. Where `readOnly` is set but has no effect, that is mended in place.
pub async fn compare_backing(
    context: &Context<'_>,
    spec: &Spec,
    live: &Volume,
    changes: &mut Changes,
) -> Result<()> {
    let is_unenforced = live.backing.source.read_only && live.is_writable();
    let mut spec = Spec { read_only: spec.read_only.filter(|_| !is_unenforced), ..spec.clone() };
    // The in-tree driver looks for a Secret without a namespace beside the claim, so naming that one is no change.
    let keeps_claim = spec.reservation().is_none_or(|claim| claim == live.claim());
    if live.backing.csi.is_none() && keeps_claim && spec.secret_ref == live.secret() {
        spec.secret_ref = None;
    }
    live.backing.compare(context, &spec, changes).await
}

/// Warns of a handle that another volume has too, or that ceph-csi fails on. With `replace`, it is a change instead.
async fn shared_handle(context: &Context<'_>, live: &Volume) -> Result<Option<Change>> {
    let (name, Some(csi)) = (live.name(), &live.backing.csi) else { return Ok(None) };
    let change =
        Change { immutable: true, ..Change::new("volume_handle", &csi.handle, "one of its own") };
    if let Err(error) = csi.check_handle(&live.backing.source.image) {
        if context.replace && csi.is_static {
            return Ok(Some(change));
        }
        context.warnings.add(format!("volume '{name}': {error}"));
    }
    let others = VolumeIndex::beside(context, name).aged(Age::Any);
    let mut names = match others.sharing_handle(&live.backing).await {
        Err(error) if error.kind == ErrorKind::Denied => {
            context.warnings.add(format!("shared volume handles can't be seen: {}", error.message));
            return Ok(None);
        }
        Ok(others) if others.is_empty() => return Ok(None),
        others => others?,
    };
    if context.replace && csi.is_static {
        return Ok(Some(change));
    }
    names.push(name.into());
    names.sort();
    context.warnings.add(volume_index::shared_handle_warning(&names, &csi.handle));
    Ok(None)
}

/// Warns of what may surprise about a volume that stays.
fn warn(context: &Context<'_>, spec: &Spec, live: &Volume) {
    let name = live.name();
    live.backing.warn_of_unused(context, name, spec);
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
        let (name, claim) = (live.name(), claim.reference());
        let (from, to) = (json!(from), json!(to));
        context.warnings.add(format!(
            "lowering the capacity of volume '{name}' from {from} to {to} shrinks neither its image nor what claim {claim} shows"
        ));
    }
}
