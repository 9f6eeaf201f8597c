//! Replaces a PersistentVolume while its claim stays, and without exposing the data.
//!
//! Until the old volume is deleted, a replacement can be called off. From then on it can only be
//! finished, which any later run does from the [journal](super::journal).

use serde_json::{Value, json};

use super::backing::Backing;
use super::credentials::KeyWrite;
use super::journal::{Entry, Journal};
use super::removal;
use super::spec::{ReclaimPolicy, Spec};
use super::volume::Volume;
use super::{Context, persistent, write};
use crate::kubernetes::storage::{self, CLAIMS, PODS, VOLUMES};
use crate::kubernetes::{Object, client};
use crate::resource::{Change, Changes, Error, ErrorKind, Plan, Result};
use crate::wait::{self, Progress};

/// Finalizers that Kubernetes' own controllers lift from a retained, unused volume.
const PASSING_FINALIZERS: [&str; 3] =
    ["kubernetes.io/pv-", "external-provisioner.volume.kubernetes.io/", "external-attacher/"];

/// A planned replacement.
pub struct Replacement {
    old: Volume,
    entry: Entry,
    key: Option<KeyWrite>,
}

pub async fn plan(context: &Context<'_>, spec: &Spec, old: &Volume) -> Result<Plan<Replacement>> {
    if let Some(finalizer) = old
        .metadata()
        .finalizers
        .iter()
        .find(|name| !PASSING_FINALIZERS.iter().any(|known| name.starts_with(known)))
    {
        return Err(Error::refused(format!(
            "its finalizer {finalizer} would block the replacement halfway"
        ))
        .hint("Have its owner lift it first"));
    }
    let mut changes = Changes::default();
    persistent::compare_backing(context, spec, old, &mut changes).await?;
    if old.backing.csi.as_ref().is_some_and(|csi| !csi.is_static)
        && let Some(fixed) = changes.first_of(&["image", "pool", "cluster_id", "csi_driver"])
    {
        return Err(Error::refused(format!(
            "ceph-csi provisioned it, and finds its {fixed} by its own records"
        )));
    }
    let claim = spec.reservation().unwrap_or_else(|| old.claim());
    let spec = &Spec { read_only: spec.read_only.or(Some(old.is_read_only())), ..spec.clone() };
    let backing = Backing::declared(context, spec, Some(&old.backing), claim.as_ref()).await?;
    let doubt = old.backing.check_move(&backing)?;
    let becomes_static = backing.csi.is_some() && old.backing.csi.is_none();
    let spec = &Spec {
        reclaim_policy: spec.reclaim_policy.or(becomes_static.then_some(ReclaimPolicy::Retain)),
        ..spec.clone()
    };

    let mut volume = old.template()?;
    json_patch::merge(&mut volume, &old.compare(spec, &mut changes));
    let (volume, new) = persistent::complete_new(context, spec, volume, backing).await?;
    persistent::warn_of_lower_capacity(context, spec, old);
    let attribute = changes.first_of(&["image", "pool", "cluster_id", "fs_type", "volume_mode"]);
    let attribute = attribute.or((old.backing.driver() == new.backing.driver()
        && old.backing.csi.is_some()
        && !old.backing.image().may_be(&new.backing.image()))
    .then_some("csi_driver"));
    old.backing.looked_up_changes(&new.backing, &mut changes);
    if let (Some(old), Some(new)) = (&old.backing.csi, &new.backing.csi) {
        changes.compare("volume_handle", Some(&old.handle), Some(&new.handle));
    }
    if changes.first_of(&["read_only"]).is_none() {
        changes.compare("read_only", Some(&old.is_read_only()), Some(&new.is_read_only()));
    }
    let key = KeyWrite::plan(context, spec, &new).await?;
    changes.0.extend(key.iter().map(|key| key.change.clone()));

    let mut hazards = persistent::hazards(context, old, spec, &changes).await?;
    let bound = removal::bound_claim(context, old).await?;
    if let Some(claim) = &bound {
        let pods = pods_using(context, old).await?;
        hazards.extend(
            (!pods.is_empty()).then(|| format!("claim {claim} is used by pod {}", pods.join(", "))),
        );
        hazards.extend(doubt);
        hazards.extend(attribute.map(|attribute| {
            format!("another {attribute} would change the data that claim {claim} sees")
        }));
    }

    let entry = Entry::new(old.metadata().uid.clone(), old.policy(), volume);
    let holder = entry.holder(old.object.name())?;
    let steps = [
        Some("have the server check the new volume".into()),
        Some(format!(
            "save it in the placeholder volume {}",
            holder["metadata"]["name"].as_str().unwrap_or_default()
        )),
        (old.policy() != ReclaimPolicy::Retain).then(|| "set the old volume to Retain".into()),
        Some("delete the old volume, then lift its protection".into()),
        key.as_ref().map(|_| "write the key to its Secret".into()),
        Some(format!(
            "create the new volume on the image {}{}{}",
            new.backing.image(),
            (new.backing.csi.iter())
                .map(|csi| format!(" of cluster '{}', under {}", csi.cluster_id, csi.driver))
                .collect::<String>(),
            bound.iter().map(|claim| format!(", bound to claim {claim}")).collect::<String>(),
        )),
        bound.map(|claim| format!("wait until claim {claim} is Bound again")),
        Some("restore the reclaim policy, and delete the placeholder".into()),
    ];
    let steps = steps.into_iter().flatten().collect();
    Ok(Plan {
        changes: changes.0,
        hazards,
        steps,
        ..Plan::new(Replacement { old: old.clone(), entry, key })
    })
}

/// The plan for a replacement that is past calling off.
pub fn plan_to_finish(journal: &Journal) -> Plan<Journal> {
    Plan {
        changes: vec![Change::new("replacement", "interrupted", "finished")],
        ..Plan::new(journal.clone())
    }
}

impl Replacement {
    /// Has the server check both halves, before anything is touched.
    pub async fn rehearse(&self, context: &Context<'_>) -> Result<()> {
        match write(context, &client::dry_run(client::create(&VOLUMES, None, &self.entry.volume)))
            .await
        {
            // The name is looked at last, so a conflict means that all else is valid.
            Err(error) if error.kind != ErrorKind::Conflict => {
                return Err(error.during("checking the new volume"));
            }
            _ => {}
        }
        if let Some(key) = &self.key {
            key.dry_run(context).await?;
        }
        context
            .client
            .remove(&client::dry_delete(&VOLUMES, &self.old.object), context.warnings)
            .await
    }

    pub async fn apply(self, context: &Context<'_>, spec: &Spec) -> Result<Object> {
        self.rehearse(context).await?;
        let journal =
            Journal::save(context, self.old.object.name(), self.entry, self.old.journal.as_ref())
                .await?;
        let retained = set_policy(context, self.old.object, ReclaimPolicy::Retain).await?;
        context.client.remove(&client::delete(&VOLUMES, &retained), context.warnings).await?;
        finish(context, spec, retained.name(), &journal).await
    }
}

/// Takes a replacement from the old volume's deletion to its end, from whichever step it is at.
pub async fn finish(
    context: &Context<'_>,
    spec: &Spec,
    name: &str,
    journal: &Journal,
) -> Result<Object> {
    let resumable = |error: Error| match error.kind {
        ErrorKind::Timeout | ErrorKind::Unreachable => {
            error.hint("The data is safe, and the next run finishes the replacement")
        }
        _ => error,
    };
    let volume = recreate(context, spec, name, &journal.entry).await.map_err(resumable)?;
    let released = !await_claim(context, &Volume::require(&volume)?).await.map_err(resumable)?;

    let policy = Volume::unsaved(&journal.entry.volume)?.policy();
    let mut volume = context.client.get(&VOLUMES, None, name).await?.unwrap_or(volume);
    if released && policy != ReclaimPolicy::Retain {
        context.warnings.add(format!(
            "the claim of volume '{name}' is gone, so the volume stays Retain and keeps its data"
        ));
    } else {
        volume = set_policy(context, volume, policy).await?;
    }
    journal.remove(context).await?;
    Ok(volume)
}

async fn recreate(context: &Context<'_>, spec: &Spec, name: &str, entry: &Entry) -> Result<Object> {
    match context.client.get(&VOLUMES, None, name).await? {
        Some(old) if old.metadata().uid == entry.old_uid => {
            removal::await_removal(context, &old).await?
        }
        Some(new)
            if Volume::require(&new)?.backing.source.image
                == Volume::unsaved(&entry.volume)?.backing.source.image =>
        {
            return Ok(new);
        }
        Some(_) => {
            return Err(Error::refused("another volume took its name during the replacement")
                .hint("Remove that one"));
        }
        None => {}
    }
    // Only now that no volume is there can the Secret change its form for the other driver.
    if let Some(key) = KeyWrite::plan(context, spec, &Volume::unsaved(&entry.volume)?).await? {
        key.apply(context).await?;
    }
    let mut retained = entry.volume.clone();
    json_patch::merge(&mut retained, &policy_patch(ReclaimPolicy::Retain));
    write(context, &client::create(&VOLUMES, None, &retained)).await
}

/// Waits until the volume and its claim are Bound again. `false` means that the claim is gone.
async fn await_claim(context: &Context<'_>, volume: &Volume) -> Result<bool> {
    let Some(claim) = volume.settings.claim_ref.as_ref().filter(|claim| claim.uid.is_some()) else {
        return Ok(true);
    };
    let is_bound =
        |object: &Object| Ok::<_, Error>(object.parse::<Value>()?["status"]["phase"] == "Bound");
    wait::until("the claim to bind again", context.timeout, || async {
        // The claim can still read Bound from before, so the volume is asked first.
        let now = context.client.get(&VOLUMES, None, volume.object.name()).await?;
        let live = context.client.get(&CLAIMS, Some(&claim.namespace), &claim.name).await?;
        Ok(match (now, live.filter(|live| Some(&live.metadata().uid) == claim.uid.as_ref())) {
            (_, None) => Progress::Done(false),
            (Some(now), Some(live)) if is_bound(&now)? && is_bound(&live)? => Progress::Done(true),
            _ => Progress::Waiting(format!("claim {} is not Bound", claim.reference())),
        })
    })
    .await
}

pub fn policy_patch(policy: ReclaimPolicy) -> Value {
    json!({ "spec": { "persistentVolumeReclaimPolicy": policy } })
}

async fn set_policy(
    context: &Context<'_>,
    volume: Object,
    policy: ReclaimPolicy,
) -> Result<Object> {
    if Volume::require(&volume)?.policy() == policy {
        return Ok(volume);
    }
    // The old volume's warning about its driver is of no use now.
    context
        .client
        .write(&client::merge_patch(&VOLUMES, &volume, policy_patch(policy)), &Default::default())
        .await
}

async fn pods_using(context: &Context<'_>, volume: &Volume) -> Result<Vec<String>> {
    let Some(claim) = &volume.settings.claim_ref else { return Ok(Vec::new()) };
    let mut users = Vec::new();
    for pod in context.client.list(&PODS, Some(&claim.namespace)).await? {
        if storage::uses_claim(&pod, &claim.name)? {
            users.push(pod.name().to_owned());
        }
    }
    Ok(users)
}
