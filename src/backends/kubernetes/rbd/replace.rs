//! Replacing an RBD volume, so that its claim goes on seeing the same image.

use async_trait::async_trait;

use super::backing::Backing;
use super::csi::Csi;
use super::key::KeyWrite;
use super::spec::{ReclaimPolicy, Spec};
use super::volume::Volume;
use super::{access, following, growth, handover, persistent, race, read_only, rebind, update};
use crate::backends::kubernetes::api::{Context, Object, PODS, VOLUMES};
use crate::backends::kubernetes::cluster::{storage, users};
use crate::backends::kubernetes::lifecycle::replacement::{
    Journal, Planned, Record, Replacement, Saving, Strategy,
};
use crate::model::{Changes, Error, Loss, Plan, Result};
use crate::support::cache::Age;

/// Finalizers that Kubernetes' own controllers lift from a retained, unused volume.
const PASSING_FINALIZERS: [&str; 3] =
    ["kubernetes.io/pv-", "external-provisioner.volume.kubernetes.io/", "external-attacher/"];

pub async fn plan(context: &Context<'_>, spec: &Spec, live: &Volume) -> Result<Plan<Replacement>> {
    let old = &live.as_before_replacement()?;
    let mut changes = Changes::default();
    update::compare_backing(context, spec, old, &mut changes).await?;
    check_replaceable(old, &changes)?;

    let claim = spec.reservation().unwrap_or_else(|| old.claim());
    let spec = Spec { read_only: spec.read_only.or(Some(old.is_read_only())), ..spec.clone() };
    let backing = Backing::declared(context, &spec, Some(&old.backing), claim.as_ref()).await?;
    let doubt = old.backing.check_move(&backing)?;
    let becomes_static = backing.csi.is_some() && old.backing.csi.is_none();
    let reclaim_policy = spec.reclaim_policy.or(becomes_static.then_some(ReclaimPolicy::Retain));
    let spec = &Spec { reclaim_policy, ..spec };
    let mut body = old.template()?;
    json_patch::merge(&mut body, &old.compare(context, spec, &mut changes));
    let rebinding = rebind::plan(context, spec, old).await?;
    rebinding.iter().for_each(|it| it.add_to(&mut body, &mut changes));
    let (new, reservations) = persistent::prepare(context, spec, body, backing).await?;
    let new = growth::carry_over(context, old, new).await?;
    let is_freed = old.is_read_only() && spec.read_only == Some(false);
    if is_freed && spec.access_modes.is_none() && read_only::is_mapped_read_only(&new) {
        return Err(Error::refused("its access mode ReadOnlyMany would keep it read-only")
            .hint("Declare access_modes too"));
    }
    update::warn_of_lower_capacity(context, spec, old);

    let declared = changes.0.len();
    add_implied_changes(old, &new, &mut changes);
    following::mark(context, spec, old, &mut changes).await?;
    let unexplained = changes.0.iter().take(declared).filter(|it| !it.is_implied);
    let other_data = other_data(old, &new, &Changes(unexplained.cloned().collect()));
    let key = KeyWrite::plan(context, spec, &new).await?;
    let key_changes = key.iter().flat_map(|key| key.changes.clone());
    // An in-tree volume names its user itself.
    let key_changes =
        Vec::from_iter(key_changes.filter(|new| changes.0.iter().all(|it| it.path != new.path)));
    changes.0.extend(key_changes);

    let mut losses = Vec::from_iter(storage::provisioned(&old.object)?);
    losses.extend(old.conflicts(context, &changes));
    losses.extend(access::prove_successor(context, spec, [old, &new]).await?);
    if let Some(key) = &key {
        losses.extend(key.losses(context, &new).await?);
    }
    let before = Object::new(&VOLUMES, &old.template()?)?;
    losses.extend(match rebinding {
        Some(rebinding) => rebinding.losses,
        None => storage::of_volume_write(context, Some(&before), &new.object).await?,
    });
    let bound = storage::bound_claim(context, &old.object).await?;
    if let Some(claim) = &bound {
        let pods = users::among(context, &PODS, &claim.key(), Age::Now).await?;
        losses.extend(pods.iter().map(|pod| handover::used_by(claim, pod)));
        losses.extend(doubt.map(Loss::unseen));
        losses.extend(other_data.map(|it| {
            Loss::foreign(format!("another {it} would change the data that claim {claim} sees"))
        }));
    }

    let record =
        Record::new(&old.object, Some(storage::reclaim_policy(&before)?), new.object.value()?);
    let plan = Planned::plan(context, old.live(), record, Saving::Needed).await?.losing(losses);
    if let Some(key) = &key {
        key.dry_run(context).await?;
    }
    let mut place = new.backing.image().to_string();
    if let Some(Csi { cluster_id, driver, .. }) = &new.backing.csi {
        place += &format!(" of cluster '{cluster_id}', under {driver}");
    }
    let bound = bound.filter(|_| new.claim() == old.claim());
    let tie = if bound.is_some() { "bound to" } else { "reserved for" };
    place.extend(new.claim().map(|claim| format!(", {tie} claim {claim}")));
    let mut creation = Vec::from_iter(key.iter().map(|_| "write the key to its Secret".into()));
    creation.push(format!("create the new volume on the image {place}"));
    let steps = plan.write.steps(creation, bound.as_ref());
    let plan = Plan { changes: changes.0, steps, projection: new.object.projection(), ..plan };
    Ok(reservations.added_to(plan.map(Replacement::Begin)))
}

fn check_replaceable(old: &Volume, changes: &Changes) -> Result<()> {
    let is_passing = |name: &str| PASSING_FINALIZERS.iter().any(|known| name.starts_with(known));
    if let Some(finalizer) = old.object.metadata().finalizers.iter().find(|it| !is_passing(it)) {
        let problem = format!("its finalizer {finalizer} would block the replacement halfway");
        return Err(Error::refused(problem).hint("Have its owner lift it first"));
    }
    if old.backing.csi.as_ref().is_some_and(|csi| !csi.is_static)
        && let Some(fixed) = changes.first_of(&["image", "pool", "cluster_id", "csi_driver"])
    {
        let problem = format!("ceph-csi provisioned it, and finds its {fixed} by its own records");
        return Err(Error::refused(problem));
    }
    Ok(())
}

/// The attribute whose change gives the claim other data.
fn other_data(old: &Volume, new: &Volume, changes: &Changes) -> Option<&'static str> {
    let is_elsewhere = !old.backing.image().matches(&new.backing.image());
    let direct = changes.first_of(&["image", "pool", "cluster_id", "fs_type", "volume_mode"]);
    direct.or(changes.first_of(&["csi_driver"]).filter(|_| is_elsewhere))
}

/// Adds what changes without being declared.
fn add_implied_changes(old: &Volume, new: &Volume, changes: &mut Changes) {
    old.backing.looked_up_changes(&new.backing, changes);
    if let (Some(old), Some(new)) = (&old.backing.csi, &new.backing.csi) {
        changes.compare("volume_handle", Some(&old.handle), Some(&new.handle));
    }
    if changes.first_of(&["read_only"]).is_none() {
        changes.compare("read_only", Some(&old.is_read_only()), Some(&new.is_read_only()));
    }
    read_only::report_modes(old, new, changes);
    changes.0.extend(old.journal.iter().map(|_| Journal::change("begun anew")));
}

/// The strategy for a volume whose declaration may have a `key`.
pub struct WithKey<'a>(pub &'a Spec);

#[async_trait(?Send)]
impl Strategy for WithKey<'_> {
    async fn confirm(&self, context: &Context<'_>, old: &Object, journal: &Journal) -> Result<()> {
        race::confirm_journal(context, old, journal).await
    }

    /// Only now that the old volume is gone can the Secret change its form for the other driver.
    async fn prepare(&self, context: &Context<'_>, new: &Object) -> Result<()> {
        let key = KeyWrite::plan(context, self.0, &Volume::require(new)?).await?;
        if let Some(key) = key { key.apply(context).await } else { Ok(()) }
    }
}
