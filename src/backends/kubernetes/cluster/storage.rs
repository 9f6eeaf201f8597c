//! When a write to a volume or a claim needs `force`. Every type that writes one asks here.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    ObjectReference, PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec, Pod,
};

use super::{discovery, pods, view};
use crate::backends::kubernetes::api::kinds::KindName;
use crate::backends::kubernetes::{Collection, Context, Object};
use crate::model::{Intent, Result, enumerate, unless_denied};

pub static VOLUMES: Collection = Collection::new("v1", "PersistentVolume", "persistentvolumes");
pub static CLAIMS: Collection =
    Collection::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub static PODS: Collection = Collection::new("v1", "Pod", "pods");

pub const RETAIN: &str = "Retain";
/// How many owner references lead from a pod to its CronJob or Deployment.
const OWNER_LEVELS: usize = 2;

/// The claim that a volume was bound to. A `claimRef` without a `uid` is only a reservation, and doesn't count.
#[derive(Clone, Debug, PartialEq, Eq)]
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

    /// The claim, if it is still there. A volume's phase lags behind its claim's creation and deletion.
    async fn claim(&self, context: &Context<'_>) -> Result<Option<Object>> {
        let claim = view::get(context, &CLAIMS, Some(&self.namespace), &self.name).await?;
        Ok(claim.filter(|claim| claim.metadata().uid == self.uid))
    }
}

impl std::fmt::Display for Binding {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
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

/// The hazard of touching a dynamically provisioned volume.
pub fn provisioned(volume: &Object) -> Result<Option<String>> {
    Ok(provisioner(volume)?.map(|name| format!("it was provisioned dynamically, by {name}")))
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

pub async fn of_volume_removal(context: &Context<'_>, volume: &Object) -> Result<Vec<String>> {
    let bound = bound_claim(context, volume).await?.map(|it| format!("it is bound to claim {it}"));
    Ok(bound.into_iter().chain(provisioned(volume)?).collect())
}

/// The hazards of writing the volume `after`. `before` is the one that it changes or replaces, if any.
pub async fn of_volume_write(
    context: &Context<'_>,
    before: Option<&Object>,
    after: &Object,
) -> Result<Vec<String>> {
    let (old, new) = (before.map(Binding::of).transpose()?.flatten(), Binding::of(after)?);
    let mut hazards = Vec::new();
    if let Some(old) = old.as_ref().filter(|_| old != new) {
        hazards.push(format!("it holds the data of claim {old}"));
    }
    let policy = reclaim_policy(after)?;
    let is_as_before =
        old == new && before.map(reclaim_policy).transpose()? == Some(policy.clone());
    let Some(binding) = new.filter(|_| policy != RETAIN && !is_as_before) else {
        return Ok(hazards);
    };
    // The run's intent counts too, not just its finished steps: the claim's removal may run concurrently or later.
    let leaves = |claim: &Object| {
        claim.metadata().deletion_timestamp.is_some() || CLAIMS.is_leaving(context, claim)
    };
    let fate = match unless_denied(binding.claim(context).await)? {
        Some(Some(claim)) if !leaves(&claim) => return Ok(hazards),
        Some(Some(_)) => "is being removed",
        Some(None) if old.is_none() => "doesn't exist with the uid that spec.claimRef names",
        Some(None) => "is gone",
        None => "can't be read",
    };
    hazards.push(format!("claim {binding} {fate}, so that policy would destroy its data"));
    Ok(hazards)
}

/// Whether a claim is bound. Its phase alone can't tell: that lags, and is Lost while the volume is being replaced.
pub fn is_bound(claim: &Object) -> Result<bool> {
    let phase = claim.parse::<PersistentVolumeClaim>()?.status.and_then(|status| status.phase);
    Ok(claim.metadata().annotations.contains_key("pv.kubernetes.io/bind-completed")
        || phase.as_deref() == Some("Bound"))
}

/// The name of the volume that a claim has, or asks for.
pub fn volume_name(claim: &Object) -> Result<Option<String>> {
    let spec = claim.parse::<PersistentVolumeClaim>()?.spec;
    Ok(spec.and_then(|spec| spec.volume_name).filter(|name| !name.is_empty()))
}

pub async fn of_claim_removal(context: &Context<'_>, claim: &Object) -> Result<Vec<String>> {
    let namespace = claim.namespace().unwrap_or_default();
    let mut users = Vec::new();
    for pod in pods::using(context, namespace, claim.name(), pods::SHARED).await? {
        if !is_on_its_way_out(context, &pod).await? {
            users.push(format!("{namespace}/{}", pod.name()));
        }
    }
    let mut hazards =
        Vec::from_iter(enumerate("it is used by the pod", users.iter().map(|it| &**it)));

    let Some(volume) = bound_volume(context, claim).await? else { return Ok(hazards) };
    let (name, policy) = (volume.name(), reclaim_policy(&volume)?);
    if policy != RETAIN {
        hazards.push(format!(
            "it is bound to volume {name}, whose reclaim policy {policy} destroys the data"
        ));
    } else if context.ledger.intent(&VOLUMES.identity(None, name)) != Some(Intent::Remove) {
        hazards.push(format!("it is bound to volume {name}"));
    }
    Ok(hazards)
}

/// The volume that the claim is bound to.
pub async fn bound_volume(context: &Context<'_>, claim: &Object) -> Result<Option<Object>> {
    let Some(name) = volume_name(claim)? else { return Ok(None) };
    let Some(volume) = view::get(context, &VOLUMES, None, &name).await? else { return Ok(None) };
    let is_bound = Binding::of(&volume)?.is_some_and(|binding| binding.uid == claim.metadata().uid);
    Ok(is_bound.then_some(volume))
}

/// Whether the claim is one of the pod's ephemeral volumes, which are meant to end with it.
pub fn is_scratch_space_of(pod: &Object, claim: &str) -> Result<bool> {
    let Some(name) = claim.strip_prefix(pod.name()).and_then(|rest| rest.strip_prefix('-')) else {
        return Ok(false);
    };
    let volumes = pod.parse::<Pod>()?.spec.and_then(|spec| spec.volumes).unwrap_or_default();
    Ok(volumes.iter().any(|volume| volume.name == name && volume.ephemeral.is_some()))
}

/// Whether a pod is being deleted, or soon will be because its workload is gone.
async fn is_on_its_way_out(context: &Context<'_>, pod: &Object) -> Result<bool> {
    let mut dependent = pod.clone();
    for _ in 0..OWNER_LEVELS {
        let [owner] = dependent.metadata().owner_references.as_slice() else { break };
        let kind = KindName::new(&owner.api_version, &owner.kind);
        let Some(served) = discovery::find(context, &kind).await? else { break };
        let namespace = pod.namespace().filter(|_| served.namespaced);
        let found = view::get(context, &served.collection, namespace, &owner.name).await?;
        match found.filter(|found| found.metadata().uid == owner.uid) {
            Some(found) => dependent = found,
            None => return Ok(true),
        }
    }
    Ok(pod.metadata().deletion_timestamp.is_some())
}
