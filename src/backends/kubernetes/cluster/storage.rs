//! What a write to a volume or a claim would lose. Every type that writes one asks here.

use std::collections::BTreeMap;

use derive_more::Display;
use serde_json::Value;

use super::view;
use crate::backends::kubernetes::api::fields::{
    ObjectReference, PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec, StatefulSet,
    StatefulSetSpec,
};
use crate::backends::kubernetes::api::{CLAIMS, Context, Object, VOLUMES};
use crate::model::{Intent, Key, Loss, Result, unless_denied};

pub const RETAIN: &str = "Retain";
/// The annotation of a volume that wasn't reserved for its claim, or of a claim that didn't name its volume.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

/// The claim that a volume was bound to. A `claimRef` without a `uid` is only a reservation, and doesn't count.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
#[display("{namespace}/{name}")]
pub struct Binding {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Binding {
    pub fn of(volume: &Object) -> Result<Option<Self>> {
        let ObjectReference { namespace, name, uid, .. } =
            spec_of(volume)?.claim_ref.unwrap_or_default();
        let (namespace, name) = (namespace.unwrap_or_default(), name.unwrap_or_default());
        Ok(uid.filter(|uid| !uid.is_empty()).map(|uid| Self { namespace, name, uid }))
    }

    pub fn key(&self) -> Key {
        CLAIMS.identity(Some(&self.namespace), &self.name)
    }

    /// The claim, if it is still there. A volume's phase lags behind its claim's creation and deletion.
    pub async fn claim(&self, context: &Context<'_>) -> Result<Option<Object>> {
        let claim = view::get(context, &CLAIMS, (Some(&self.namespace), &self.name)).await?;
        Ok(claim.filter(|claim| claim.metadata().uid == self.uid))
    }
}

fn spec_of(volume: &Object) -> Result<PersistentVolumeSpec> {
    Ok(volume.parse::<PersistentVolume>()?.spec.unwrap_or_default())
}

pub fn reclaim_policy(volume: &Object) -> Result<String> {
    Ok(spec_of(volume)?.persistent_volume_reclaim_policy.unwrap_or_else(|| RETAIN.into()))
}

/// Whether these attributes mark a static ceph-csi volume. The spellings are those of Go's `ParseBool`.
pub fn is_static(attributes: &BTreeMap<String, String>) -> bool {
    let spellings = ["1", "t", "T", "true", "True", "TRUE"];
    attributes.get("staticVolume").is_some_and(|flag| spellings.contains(&flag.as_str()))
}

/// The provisioner of a dynamically provisioned volume. The annotation alone can't tell: a volume that
/// moved to ceph-csi is static but may still carry it, and a provisioned one may lack it.
pub fn provisioner(volume: &Object) -> Result<Option<String>> {
    let annotated = volume.metadata().annotations.get("pv.kubernetes.io/provisioned-by").cloned();
    let csi = spec_of(volume)?.csi.unwrap_or_default();
    Ok(match csi.volume_attributes.unwrap_or_default() {
        attributes if is_static(&attributes) => None,
        attributes if attributes.contains_key("clusterID") => annotated.or(Some(csi.driver)),
        _ => annotated,
    })
}

/// What touching a dynamically provisioned volume takes from its provisioner.
pub fn provisioned(volume: &Object) -> Result<Option<Loss>> {
    Ok(provisioner(volume)?
        .map(|name| Loss::foreign(format!("it was provisioned dynamically, by {name}"))))
}

/// The claim that is bound to the volume.
pub async fn bound_claim(context: &Context<'_>, volume: &Object) -> Result<Option<Binding>> {
    let Some(binding) = Binding::of(volume)? else { return Ok(None) };
    let is_bound = match unless_denied(binding.claim(context).await)? {
        Some(claim) => claim.is_some(),
        None => !is_released(volume)?,
    };
    Ok(is_bound.then_some(binding))
}

/// Whether a volume's phase says that its claim is gone.
pub fn is_released(volume: &Object) -> Result<bool> {
    let phase = volume.parse::<PersistentVolume>()?.status.and_then(|it| it.phase);
    Ok(matches!(phase.as_deref(), Some("Released" | "Failed")))
}

pub async fn of_volume_removal(context: &Context<'_>, volume: &Object) -> Result<Vec<Loss>> {
    let loss =
        |it: Binding| Loss::in_use(format!("it is bound to claim {it}")).cleared_by([it.key()]);
    let bound = bound_claim(context, volume).await?.map(loss);
    Ok(bound.into_iter().chain(provisioned(volume)?).collect())
}

/// What writing the volume `after` would lose. `before` is the one that it changes or replaces, if any.
pub async fn of_volume_write(
    context: &Context<'_>,
    before: Option<&Object>,
    after: &Object,
) -> Result<Vec<Loss>> {
    let (old, new) = (before.map(Binding::of).transpose()?.flatten(), Binding::of(after)?);
    let mut losses = Vec::new();
    if let Some(old) = old.as_ref().filter(|_| old != new) {
        losses.push(Loss::own_data(format!("it holds the data of claim {old}")));
    }
    let policy = reclaim_policy(after)?;
    let is_as_before =
        old == new && before.map(reclaim_policy).transpose()? == Some(policy.clone());
    let at_risk = new.filter(|_| policy != RETAIN && !is_as_before);
    let Some(binding) = at_risk else { return Ok(losses) };
    // The run's intent counts too, not just its finished steps: the claim's removal may run concurrently or later.

    let fate = match unless_denied(binding.claim(context).await)? {
        Some(Some(claim)) if !view::is_leaving(context, &claim) => return Ok(losses),
        Some(Some(_)) => "is being removed",
        Some(None) if old.is_none() => "doesn't exist with the uid that spec.claimRef names",
        Some(None) => "is gone",
        None => "can't be read",
    };
    let clause = format!("claim {binding} {fate}, so that policy would destroy its data");
    losses.push(Loss::own_data(clause));
    Ok(losses)
}

/// Whether a claim is bound. Its phase alone can't tell: that lags, and is Lost while the volume is being replaced.
pub fn is_bound(claim: &Object) -> Result<bool> {
    let phase = claim.parse::<PersistentVolumeClaim>()?.status.and_then(|status| status.phase);
    Ok(claim.annotation("pv.kubernetes.io/bind-completed").is_some()
        || phase.as_deref() == Some("Bound"))
}

/// The name of the volume that a claim has, or asks for.
pub fn volume_name(claim: &Object) -> Result<Option<String>> {
    let spec = claim.parse::<PersistentVolumeClaim>()?.spec;
    Ok(spec.and_then(|spec| spec.volume_name).filter(|name| !name.is_empty()))
}

pub async fn of_claim_removal(context: &Context<'_>, claim: &Object) -> Result<Vec<Loss>> {
    let data = is_bound(claim)?.then(|| Loss::own_data("it is a bound claim, which holds data"));
    let mut losses = Vec::from_iter(data);
    let Some(volume) = bound_volume(context, claim).await? else { return Ok(losses) };
    let (name, policy) = (volume.name(), reclaim_policy(&volume)?);
    let key = VOLUMES.identity(None, name);
    // Such a volume needn't keep this claim, as it passes with its data to the next.
    let rebinds = Value::from(context.ledger.to_be_applied(&key))["rebind"] == true;
    if policy != RETAIN {
        losses.push(Loss::foreign(format!(
            "it is bound to volume {name}, whose reclaim policy {policy} destroys the data"
        )));
    } else if !rebinds && context.ledger.intent(&key) != Some(Intent::Remove) {
        let loss = Loss::in_use(format!("it is bound to volume {name}"));
        losses.push(loss.hint("Declare both the claim and its volume absent"));
    }
    Ok(losses)
}

/// The claim's volume, if its reclaim policy deletes it with the claim and the run doesn't remove it anyway.
pub async fn reclaimed_volume(context: &Context<'_>, claim: &Object) -> Result<Option<Key>> {
    let volume = unless_denied(bound_volume(context, claim).await)?.flatten();
    let Some(volume) = volume else { return Ok(None) };
    let goes = reclaim_policy(&volume)? == "Delete" && !view::is_leaving(context, &volume);
    Ok(goes.then(|| volume.identity()))
}

/// The volume that the claim is bound to.
async fn bound_volume(context: &Context<'_>, claim: &Object) -> Result<Option<Object>> {
    let Some(name) = volume_name(claim)? else { return Ok(None) };
    let Some(volume) = view::get(context, &VOLUMES, (None, &name)).await? else { return Ok(None) };
    let is_bound = Binding::of(&volume)?.is_some_and(|binding| binding.uid == claim.metadata().uid);
    Ok(is_bound.then_some(volume))
}

/// With `whenScaled: Delete`, scaling down deletes the claims of the pods that are removed.
pub fn of_scaling(before: &Object, after: &Object) -> Result<Option<Loss>> {
    let spec = |object: &Object| object.parse().map(|it: StatefulSet| it.spec.unwrap_or_default());
    let ordinals = |spec: &StatefulSetSpec| {
        let start = spec.ordinals.as_ref().and_then(|ordinals| ordinals.start).unwrap_or(0);
        start..start.saturating_add(spec.replicas.unwrap_or(1))
    };
    let (old, new) = (spec(before)?, spec(after)?);
    let (had, has) = (ordinals(&old), ordinals(&new));
    let policy = new.persistent_volume_claim_retention_policy.and_then(|policy| policy.when_scaled);
    let loses_pods = !had.is_empty() && (has.start > had.start || has.end < had.end);
    let has_claims = old.volume_claim_templates.is_some_and(|templates| !templates.is_empty());
    let clause =
        "whenScaled is Delete, so the claims of the pods that it gives up would be deleted";
    Ok((loses_pods && has_claims && policy.as_deref() == Some("Delete"))
        .then(|| Loss::foreign(clause)))
}
