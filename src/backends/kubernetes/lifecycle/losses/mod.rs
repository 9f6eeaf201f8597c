//! What the deletion of an object would lose: in itself, in what uses it, and in what goes with it.

mod along;
mod own;

use itertools::Itertools;
use serde_json::Value;

use self::own::{beyond_content, content};
use crate::backends::kubernetes::api::{
    BuiltIn, CLAIMS, Collection, Context, NAMESPACES, Object, PODS, Propagation, SELECTOR, tree,
};
use crate::backends::kubernetes::cluster::dependents::{self, Dependents, Gap};
use crate::backends::kubernetes::cluster::{storage, users};
use crate::model::{Error, ErrorKind, Loss, LossKind, Plan, Result, enumerate};

pub use self::along::is_scratch_space;
pub use self::own::{DATA, data_among, finalizers};

/// The kinds that a workload's controller makes from its template, owners first.
pub static ROLLOUT: [&Collection; 3] = [
    &Collection::new(["apps/v1", "ReplicaSet", "replicasets"], true),
    &Collection::new(["apps/v1", "ControllerRevision", "controllerrevisions"], true),
    &PODS,
];

/// The deletion of an object, which has to be sent with the plan's propagation.
pub async fn of_removal(context: &Context<'_>, object: &Object) -> Result<Plan<Propagation>> {
    let mut losses = beyond_content(context, object).await?;
    losses.extend(content(object)?);
    losses.extend(users::losses(context, object).await?);
    with_dependents(context, object, losses, dependents::of(context, object).await?).await
}

/// A replacement keeps the object's name, its content and what it owns. The plan holds the exception: pods that the
/// `new` workload may not adopt, and that would otherwise run on beside their successors.
pub async fn of_replacement(
    context: &Context<'_>,
    object: &Object,
    new: &Value,
) -> Result<Plan<Vec<Object>>> {
    let mut losses = beyond_content(context, object).await?;
    if object.is(&CLAIMS) {
        losses.extend(users::losses(context, object).await?);
    }
    let dependents = dependents::of(context, object).await?;
    if is_container(object) {
        return Ok(with_dependents(context, object, losses, dependents).await?.map(|_| Vec::new()));
    }
    let selects_others = tree::get(&object.value()?, SELECTOR) != tree::get(new, SELECTOR);
    let abandons =
        object.built_in() == BuiltIn::Job || (selects_others && !object.kind().is_custom());
    let (mut abandoned, mut orphans, mut parents) = (Vec::new(), Vec::new(), vec![object.uid()]);
    for child in dependents.going.iter().map(|it| &it.object) {
        let is_controlled = child.controller().is_some_and(|it| parents.contains(&&*it.uid));
        let is_rollout = ROLLOUT.contains(&child.collection());
        if abandons && is_controlled && (is_rollout || is_scratch_space(context, child).await?) {
            parents.push(child.uid());
            abandoned.push(child.clone());
        } else if child.metadata().owner_references.iter().any(|it| parents.contains(&&*it.uid)) {
            orphans.push(child.identity().to_string());
        }
    }
    if let Some(Gap { error, .. }) = dependents.gaps.first().filter(|_| abandons) {
        context.warnings.add(format!("old pods that can't be seen would stay: {}", error.message));
    }
    let step = enumerate("leave without an owner the object", orphans.iter().map(String::as_str));
    let mut plan = with_dependents(context, object, losses, Dependents::default()).await?;
    plan.cascade.extend(abandoned.iter().map(Object::identity));
    Ok(Plan { steps: Vec::from_iter(step), ..plan.map(|_| abandoned) })
}

fn is_container(object: &Object) -> bool {
    matches!(object.built_in(), BuiltIn::Namespace | BuiltIn::CustomResourceDefinition)
}

async fn with_dependents(
    context: &Context<'_>,
    object: &Object,
    losses: Vec<Loss>,
    dependents: Dependents,
) -> Result<Plan<Propagation>> {
    let Dependents { going, co_owners, gaps, propagation } = dependents;
    let cascade = going.iter().map(|it| it.object.identity()).collect();
    let mut plan = Plan { cascade, follows: co_owners, ..Plan::new(propagation, losses) };
    for claim in going.iter().map(|it| &it.object).chain([object]).filter(|it| it.is(&CLAIMS)) {
        plan.cascade.extend(storage::reclaimed_volume(context, claim).await?);
    }
    for dependent in &going {
        // What a container holds can also go with its owner, which may be removed first.
        let mut keys = if dependent.is_contained { dependent.owners.clone() } else { Vec::new() };
        keys.push(dependent.object.identity());
        let lost = along::of(context, object, dependent).await?;
        plan.losses.extend(lost.into_iter().map(|loss| loss.cleared_by(keys.clone())));
    }
    let own = object.identity();
    plan.losses.retain(|loss| !(loss.kind.is_use() && loss.cleared_by.contains(&own)));

    // One denial speaks for the rest, of which there may be hundreds.
    let cause = |it: &Gap| (it.error.kind != ErrorKind::Denied).then(|| it.error.message.clone());
    let gaps = gaps.into_iter().unique_by(|it| (it.matters, cause(it)));
    Ok(plan.losing(gaps.filter_map(|gap| unseen(context, object, gap))))
}

fn unseen(context: &Context<'_>, object: &Object, gap: Gap) -> Option<Loss> {
    let (Gap { error: Error { kind, message, .. }, matters, service }, own) = (gap, object.kind());
    if !matters {
        context.warnings.add(format!("something may go unseen with a removal: {message}"));
        return None;
    }
    let doubt = match object.is(&NAMESPACES) {
        true => format!("Tautline can't see all that it holds: {message}"),
        false => format!("what depends on it can't be seen: {message}"),
    };
    let owns_little = !own.is_custom() && own.rules().pod_spec.is_none() && !is_container(object);
    let kind =
        if owns_little && kind == ErrorKind::Denied { LossKind::Denied } else { LossKind::Unseen };
    Some(Loss::new(kind, doubt).cleared_by(service))
}
