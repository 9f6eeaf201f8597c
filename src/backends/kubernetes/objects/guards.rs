//! What a creation, update or replacement would lose, and the leases that it takes.

use k8s_openapi::api::apps::v1::{StatefulSet, StatefulSetSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;

use super::stored_fields;
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::kinds::{BuiltIn, KindName};
use crate::backends::kubernetes::api::object::{Collection, Object};
use crate::backends::kubernetes::cluster::discovery::{self, Served};
use crate::backends::kubernetes::cluster::{storage, view};
use crate::backends::kubernetes::rbd::embedded;
use crate::model::{ErrorKind, Loss, Plan, Result, unless_denied};

/// Adds to a plan the losses, leases and projection of writing `after` over `before`.
pub async fn check<Write>(
    context: &Context<'_>,
    collection: &Collection,
    before: Option<&Object>,
    after: &Object,
    plan: &mut Plan<Write>,
) -> Result<()> {
    match (collection.built_in(), before) {
        (BuiltIn::PersistentVolume, _) => {
            plan.losses.extend(storage::of_volume_write(context, before, after).await?);
            let is_reserved = |it: &Object| {
                it.parse::<Value>().is_ok_and(|it| it["spec"]["claimRef"].is_object())
            };
            if before.is_some_and(is_reserved) && !is_reserved(after) {
                plan.losses.push(Loss::own_data(
                    "without its claimRef, any claim that fits could take its data",
                ));
            }
        }
        (BuiltIn::StatefulSet, Some(before)) => plan.losses.extend(scaling_down(before, after)?),
        (BuiltIn::CustomResourceDefinition, Some(before)) => {
            plan.losses.extend(stored_fields::losses(context, before, after).await?)
        }
        _ => {}
    }
    plan.losses.extend(abandonment(context, collection, before, after).await?);
    embedded::reservations(context, collection, before, after).await?.add_to(plan);
    plan.projection = view::projection(after);
    Ok(())
}

/// The garbage collector deletes an object whose owners are all missing. That happens when one cluster's dump is applied to another.
async fn abandonment(
    context: &Context<'_>,
    collection: &Collection,
    before: Option<&Object>,
    after: &Object,
) -> Result<Option<Loss>> {
    let owners = &after.metadata().owner_references;
    if owners.is_empty() || before.is_some_and(|it| it.metadata().owner_references == *owners) {
        return Ok(None);
    }
    let is_storage =
        matches!(collection.built_in(), BuiltIn::PersistentVolume | BuiltIn::PersistentVolumeClaim);
    for owner in owners {
        match stays(context, owner, after.namespace()).await {
            Ok(false) => {}
            Err(error) if error.kind == ErrorKind::Denied && is_storage => {
                return Ok(Some(Loss::unseen(format!(
                    "its owner can't be seen: {}",
                    error.message
                ))));
            }
            seen => return unless_denied(seen).map(|_| None),
        }
    }
    let problem = "none of its ownerReferences has the uid of an object that stays, so the cluster would delete it";
    if before.is_some() || is_storage {
        return Ok(Some(Loss::own_data(problem)));
    }
    context.warnings.add(format!("{}: {problem}", collection.key(after.namespace(), after.name())));
    Ok(None)
}

async fn stays(
    context: &Context<'_>,
    owner: &OwnerReference,
    namespace: Option<&str>,
) -> Result<bool> {
    let kind = KindName::new(&owner.api_version, &owner.kind);
    let Some(Served { collection, namespaced }) = discovery::find(context, &kind).await? else {
        return Ok(false);
    };
    // The garbage collector never deletes a cluster-scoped object that names a namespaced owner.
    if namespaced && namespace.is_none() {
        return Ok(true);
    }
    let namespace = namespace.filter(|_| namespaced);
    let live = context.client.get(&collection, namespace, &owner.name).await?;
    let live = live.filter(|it| !it.is_terminating());
    Ok(live.is_some_and(|it| {
        it.metadata().uid == owner.uid && !view::is_leaving(context, &collection, &it)
    }))
}

/// With `whenScaled: Delete`, scaling down deletes the claims of the pods that are removed.
fn scaling_down(before: &Object, after: &Object) -> Result<Option<Loss>> {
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
        Loss::foreign(
            "whenScaled is Delete, so the claims of the pods that it gives up would be deleted",
        )
    }))
}
