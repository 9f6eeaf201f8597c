//! What a creation, update or replacement holds, and why it needs `force`.

use k8s_openapi::api::apps::v1::{StatefulSet, StatefulSetSpec};

use super::Context;
use crate::kubernetes::kinds::BuiltIn;
use crate::kubernetes::rbd::embedded;
use crate::kubernetes::{Collection, Object, storage, view};
use crate::resource::{Plan, Result};

/// Adds to a plan what follows from `after` taking the place of `before`.
pub async fn guard<Write>(
    context: &Context<'_>,
    collection: &Collection,
    before: Option<&Object>,
    after: &Object,
    plan: &mut Plan<Write>,
) -> Result<()> {
    match (collection.built_in(), before) {
        (BuiltIn::PersistentVolume, _) => {
            plan.hazards.extend(storage::of_volume_write(context, before, after).await?);
        }
        (BuiltIn::StatefulSet, Some(before)) => plan.hazards.extend(scaling_down(before, after)?),
        _ => {}
    }
    embedded::holdings(context, collection, before, after).await?.add_to(plan);
    plan.projection = view::projection(after);
    Ok(())
}

/// With `whenScaled: Delete`, the controller deletes the claims of each pod that it gives up.
fn scaling_down(before: &Object, after: &Object) -> Result<Option<String>> {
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
    Ok((loses_pods && has_claims && policy.as_deref() == Some("Delete")).then(|| {
        "whenScaled is Delete, so the claims of the pods that it gives up would be deleted".into()
    }))
}
