//! Which pods use a claim.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;

use super::cache::{Age, Cached};
use super::storage::PODS;
use super::{Context, Object};
use crate::resource::{Effect, Result, Step, lock};

/// How old the list of pods may be when a claim is removed. If a newer pod uses the claim, the
/// `pvc-protection` finalizer still blocks an unforced removal.
pub const SHARED: Age = Age::UpTo(Duration::from_secs(10));

/// A namespace's pods, by the claims that they use.
type Users = HashMap<String, Vec<Object>>;

/// The cached pods of each namespace.
#[derive(Default)]
struct Lists(Mutex<HashMap<String, Arc<Cached<Arc<Users>>>>>);

/// The pods that use the claim and haven't ended. They come from a list that is at most `age` old,
/// corrected for the pods that this run has written or removed.
pub async fn using(
    context: &Context<'_>,
    namespace: &str,
    claim: &str,
    age: Age,
) -> Result<Vec<Object>> {
    let slot =
        Arc::clone(lock(&context.memo.get::<Lists>().0).entry(namespace.into()).or_default());
    let listed = slot.get(age, index(context, namespace)).await?;
    let mut users = listed.get(claim).cloned().unwrap_or_default();
    let key = |pod: &Object| PODS.identity(Some(namespace), pod.name());
    // A pod that the run removed counts only if a fresh list shows it, as it may have been recreated.
    users.retain(|pod| match context.ledger.step(&key(pod)) {
        None | Some(Step { effect: Effect::Written(None), .. }) => true,
        Some(Step { effect: Effect::Removed, is_simulated }) => {
            !is_simulated && matches!(age, Age::Now)
        }
        Some(_) => false,
    });
    for (written, projection) in context.ledger.projections() {
        if let Some(pod) = projection.downcast_ref::<Object>()
            && written == key(pod)
            && claims_of(pod)?.contains(claim)
        {
            users.push(pod.clone());
        }
    }
    Ok(users)
}

async fn index(context: &Context<'_>, namespace: &str) -> Result<Arc<Users>> {
    let mut users = Users::new();
    for pod in context.client.list(&PODS, Some(namespace)).await? {
        for claim in claims_of(&pod)? {
            users.entry(claim).or_default().push(pod.clone());
        }
    }
    Ok(users.into())
}

/// The claims that a pod uses, which are none once it has ended. An ephemeral volume's claim is named `POD-VOLUME`.
fn claims_of(object: &Object) -> Result<BTreeSet<String>> {
    let Pod { spec, status, .. } = object.parse()?;
    let phase = status.and_then(|status| status.phase);
    let is_running = !matches!(phase.as_deref(), Some("Succeeded" | "Failed"));
    let volumes = spec.and_then(|spec| spec.volumes).filter(|_| is_running).unwrap_or_default();
    let claims = volumes.into_iter().filter_map(|volume| {
        let ephemeral = volume.ephemeral.map(|_| format!("{}-{}", object.name(), volume.name));
        volume.persistent_volume_claim.map(|it| it.claim_name).or(ephemeral)
    });
    Ok(claims.collect())
}
