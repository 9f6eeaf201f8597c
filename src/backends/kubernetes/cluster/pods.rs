//! Which pods use a claim.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;

use super::storage::PODS;
use crate::backends::kubernetes::{Context, Object};
use crate::model::{Effect, Result, Step};
use crate::support::cache::{Age, CachedBy};

/// How old the list of pods may be when a claim is removed. A newer pod keeps the claim until it ends,
/// through the `pvc-protection` finalizer.
pub const SHARED: Age = Age::UpTo(Duration::from_secs(10));

/// A namespace's pods, by the claims that they use.
struct Users {
    by_claim: HashMap<String, Vec<Object>>,
    requested_at: Instant,
}

/// The cached pods of each namespace.
#[derive(Default)]
struct Lists(CachedBy<String, Arc<Users>>);

/// The pods that use the claim and haven't ended. They come from a list that is at most `age` old,
/// corrected for the pods that this run has written or removed.
pub async fn using(
    context: &Context<'_>,
    namespace: &str,
    claim: &str,
    age: Age,
) -> Result<Vec<Object>> {
    let slot = context.memo.get::<Lists>().0.of(namespace);
    let listed = slot.get(age, index(context, namespace)).await?;
    let mut users = listed.by_claim.get(claim).cloned().unwrap_or_default();
    let key = |pod: &Object| PODS.identity(Some(namespace), pod.name());
    let is_news = |step: &Step| step.is_missing_from_list(listed.requested_at);
    users.retain(|pod| {
        let step = context.ledger.step(&key(pod)).filter(is_news);
        step.is_none_or(|step| matches!(step.effect, Effect::Written(None)))
    });
    let kind = PODS.identity(None, "");
    for (written, step) in context.ledger.steps(kind.backend, &kind.kind) {
        if let Some(pod) = step.effect.projection().filter(|_| is_news(&step))
            && written == key(pod)
            && claims_of(pod)?.contains(claim)
        {
            users.push(pod.clone());
        }
    }
    Ok(users)
}

async fn index(context: &Context<'_>, namespace: &str) -> Result<Arc<Users>> {
    let mut users = Users { by_claim: HashMap::new(), requested_at: Instant::now() };
    for pod in context.client.list(&PODS, Some(namespace)).await? {
        for claim in claims_of(&pod)? {
            users.by_claim.entry(claim).or_default().push(pod.clone());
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
