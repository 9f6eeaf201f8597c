//! Volumes and claims: what both the RBD type and the object types know of them.

use serde_json::{Value, json};

use super::{Collection, Context, Object, client};
use crate::resource::{Ensure, ErrorKind, Result, Warnings};
use crate::wait::{self, Progress};

pub const VOLUMES: Collection = Collection::new("v1", "PersistentVolume", "persistentvolumes");
pub const CLAIMS: Collection =
    Collection::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const PODS: Collection = Collection::new("v1", "Pod", "pods");

/// The finalizers that keep a bound volume and a claim in use, which is what `force` overrides.
const PROTECTIONS: [&str; 2] = ["kubernetes.io/pv-protection", "kubernetes.io/pvc-protection"];

/// Whether the claim that a volume was bound to is still there when its turn comes. The volume's
/// phase lags behind its claim's creation and deletion, so the claim itself is asked for.
pub async fn claim_remains(
    context: &Context<'_>,
    namespace: &str,
    name: &str,
    uid: &str,
) -> Result<bool> {
    let claim = context.client.get(&CLAIMS, Some(namespace), name).await?;
    Ok(claim.is_some_and(|claim| claim.metadata().uid == uid)
        && !context.would_have_removed(&CLAIMS.key(Some(namespace), name)))
}

/// Why a policy other than Retain would destroy the data of a volume that was bound to this claim.
pub async fn reclaim_hazard(
    context: &Context<'_>,
    namespace: &str,
    name: &str,
    uid: &str,
) -> Result<Option<String>> {
    // In any order: the claim's removal may be under way at this moment.
    let leaves = context.declared(&CLAIMS.key(Some(namespace), name)) == Some(Ensure::Absent);
    let fate = match context.client.get(&CLAIMS, Some(namespace), name).await {
        Err(error) if error.kind == ErrorKind::Denied => "can't be read",
        claim => match claim?.filter(|claim| claim.metadata().uid == uid) {
            Some(claim) if claim.metadata().deletion_timestamp.is_none() && !leaves => {
                return Ok(None);
            }
            Some(_) => "is being removed",
            None => "is gone",
        },
    };
    Ok(Some(format!("claim {namespace}/{name} {fate}, so that policy would destroy its data")))
}

/// Whether a pod that hasn't ended has the claim among its volumes.
pub fn uses_claim(pod: &Object, claim: &str) -> Result<bool> {
    let fields: Value = pod.parse()?;
    let is_claim = |volume: &Value| match (volume.get("ephemeral"), volume["name"].as_str()) {
        (Some(_), Some(name)) => format!("{}-{name}", pod.name()) == claim,
        _ => volume["persistentVolumeClaim"]["claimName"] == claim,
    };
    let ended = matches!(fields["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    Ok(!ended
        && fields["spec"]["volumes"].as_array().is_some_and(|volumes| volumes.iter().any(is_claim)))
}

/// Lifts the protection of a deleted volume or claim. Before the deletion, the controller would put it back.
pub async fn unprotect(
    context: &Context<'_>,
    collection: &Collection,
    deleted: &Object,
) -> Result<()> {
    wait::until("the deletion", context.timeout, || async {
        let now = context.client.get(collection, deleted.namespace(), deleted.name()).await?;
        let Some(now) = now.filter(|now| now.metadata().uid == deleted.metadata().uid) else {
            return Ok(Progress::Done(()));
        };
        let (protections, others): (Vec<_>, Vec<_>) =
            now.metadata().finalizers.iter().partition(|name| PROTECTIONS.contains(&name.as_str()));
        if protections.is_empty() || now.metadata().deletion_timestamp.is_none() {
            return Ok(Progress::Done(()));
        }
        let patch =
            client::merge_patch(collection, &now, json!({ "metadata": { "finalizers": others } }));
        // Warnings about an object that is going away are of no use.
        match context.client.write(&patch, &Warnings::default()).await {
            Err(error) if matches!(error.kind, ErrorKind::Conflict | ErrorKind::Uncertain) => {
                Ok(Progress::Waiting(error.message))
            }
            written => written.map(|_| Progress::Done(())),
        }
    })
    .await
}
