//! What a creation, update or replacement would lose, and the leases that it takes.

use super::stored_fields;
use crate::backends::kubernetes::api::fields::OwnerReference;
use crate::backends::kubernetes::api::{BuiltIn, CLAIMS, Context, KindName, Object, VOLUMES};
use crate::backends::kubernetes::cluster::{discovery, storage, view};
use crate::backends::kubernetes::rbd::{access, embedded};
use crate::backends::kubernetes::restore::hold;
use crate::model::{Error, ErrorKind, Loss, Plan, Result, unless_denied};

/// Adds to a plan the losses, leases and projection of writing `after` over `before`.
pub async fn check<Write>(
    context: &Context<'_>,
    before: Option<&Object>,
    after: &Object,
    mut plan: Plan<Write>,
) -> Result<Plan<Write>> {
    let Plan { losses, .. } = &mut plan;
    match (after.built_in(), before) {
        (BuiltIn::PersistentVolume, _) => {
            losses.extend(storage::of_volume_write(context, before, after).await?);
            let is_reserved =
                |it: &Object| it.value().is_ok_and(|it| it["spec"]["claimRef"].is_object());
            let open =
                Loss::own_data("without its claimRef, any claim that fits could take its data");
            losses.extend((before.is_some_and(is_reserved) && !is_reserved(after)).then_some(open));
        }
        (BuiltIn::StatefulSet, Some(before)) => losses.extend(storage::of_scaling(before, after)?),
        (BuiltIn::CustomResourceDefinition, Some(before)) => {
            losses.extend(stored_fields::losses(context, before, after).await?)
        }
        _ => {}
    }
    if let Some(before) = before {
        losses.extend(hold::loss(before, after)?);
    }
    let owners = |it: &Object| it.metadata().owner_references.clone();
    if !owners(after).is_empty() && before.map(owners) != Some(owners(after)) {
        losses.extend(abandonment(context, after, before.is_none()).await?);
    }
    let plan = embedded::reservations(context, before, after).await?.added_to(plan);
    let plan = plan.losing(access::prove_object(context, before, after).await?);
    Ok(Plan { projection: after.projection(), ..plan })
}

/// The garbage collector deletes an object whose owners are all missing. That happens when one cluster's dump is
/// applied to another.
async fn abandonment(context: &Context<'_>, after: &Object, is_new: bool) -> Result<Option<Loss>> {
    let is_storage = after.is(&VOLUMES) || after.is(&CLAIMS);
    for owner in &after.metadata().owner_references {
        match stays(context, owner, after).await {
            Ok(false) => {}
            Err(Error { kind: ErrorKind::Denied, message, .. }) if is_storage => {
                return Ok(Some(Loss::unseen(format!("its owner can't be seen: {message}"))));
            }
            seen => return unless_denied(seen).map(|_| None),
        }
    }
    let problem = "none of its ownerReferences has the uid of an object that stays, so the cluster would delete it";
    if !is_new || is_storage {
        return Ok(Some(Loss::own_data(problem)));
    }
    context.warnings.add(format!("{}: {problem}", after.key()));
    Ok(None)
}

async fn stays(context: &Context<'_>, owner: &OwnerReference, dependent: &Object) -> Result<bool> {
    let served = discovery::find(context, &KindName::of_owner(owner)).await?;
    let Some(kind) = served else { return Ok(false) };
    // The garbage collector never deletes a cluster-scoped object that names a namespaced owner.
    if kind.namespaced && dependent.namespace().is_none() {
        return Ok(true);
    }
    let live = context.client.get(&kind, (dependent.namespace(), &owner.name)).await?;
    Ok(live.is_some_and(|it| it.uid() == owner.uid && !view::is_leaving(context, &it)))
}
