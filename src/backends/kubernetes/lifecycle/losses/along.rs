//! What is lost with an object that another takes along.

use serde_json::Value;

use super::own::{TOKEN, content, is_snapshot, operators_finalizers, strangers_content};
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::kinds::{BuiltIn, KindName, OBJECT_TYPE};
use crate::backends::kubernetes::api::object::{
    CLAIMS, CONFIG_MAPS, Collection, Object, PODS, SECRETS,
};
use crate::backends::kubernetes::cluster::dependents::Dependent;
use crate::backends::kubernetes::cluster::references::TOKEN_ACCOUNT;
use crate::backends::kubernetes::cluster::{storage, users, view};
use crate::backends::kubernetes::ownership::managers::{self, Managers};
use crate::model::{Key, Loss, LossKind, OnPurge, Result, unless_denied};

/// ConfigMaps that a cluster puts into every namespace.
const INJECTED_MAPS: [&str; 3] =
    ["kube-root-ca.crt", "istio-ca-root-cert", "openshift-service-ca.crt"];

/// What is lost with something that goes along with an object of the kind `root`.
pub async fn of_dependent(
    context: &Context<'_>,
    root: &Collection,
    dependent: &Dependent,
) -> Result<Vec<Loss>> {
    let Dependent { collection, object, key, is_contained, owners } = dependent;
    let verb = if *is_contained { "it holds" } else { "it would take along" };
    let lost = |kind, what: &str| {
        Loss::new(kind, format!("{verb} {what}")).of(format!(
            "{} ({})",
            key.path(),
            collection.kind
        ))
    };
    if *is_contained && root.built_in() == BuiltIn::CustomResourceDefinition {
        return Ok(vec![
            Loss::foreign("it would take with it the object")
                .of(key.path())
                .hint(declare_absent(key)),
        ]);
    }
    // Naming a custom resource consents to what its operator has made for it.
    let is_its_own = !is_contained && KindName::of(root).is_custom();
    let operated = |what: &str| match owners
        .iter()
        .chain([key])
        .rfind(|it| KindName::parse(&it.kind).is_custom())
    {
        _ if is_its_own => lost(LossKind::OwnData, what),
        Some(custom) => lost(LossKind::Foreign, what).hint(declare_absent(custom)),
        None => lost(LossKind::Foreign, what),
    };
    let along = |loss: Loss| Loss {
        clause: format!("{key} would go with it, and {}", loss.clause),
        ..loss
    };
    let is_token = *collection == SECRETS
        && object.metadata().annotations.contains_key(TOKEN_ACCOUNT)
        && whole(context, dependent)
            .await?
            .is_some_and(|it| it.parse::<Value>().is_ok_and(|it| it["type"] == TOKEN));
    let mut losses = Vec::from_iter(match collection.built_in() {
        BuiltIn::PersistentVolumeClaim
            if storage::is_bound(object)?
                && (*is_contained || !is_scratch_space(context, object).await?) =>
        {
            Some(Loss::foreign(format!("{verb} the bound claim")).of(key.path()))
        }
        BuiltIn::PersistentVolume => Some(lost(LossKind::Foreign, "the volume")),
        BuiltIn::Namespace | BuiltIn::CustomResourceDefinition => {
            Some(lost(LossKind::Foreign, "all that is in the object"))
        }
        BuiltIn::Secret if !is_token => Some(operated("the values in the object")),
        _ if is_snapshot(collection) => Some(lost(LossKind::Foreign, "the data in the object")),
        _ => operators_finalizers(collection, object)
            .next()
            .map(|_| operated("what an operator manages for the object")),
    });
    if !is_contained && *collection != CLAIMS {
        let used = users::losses(context, collection, object).await?.into_iter();
        losses.extend(used.map(along));
    }

    let ownership = managers::ownership(collection, object)?;
    let is_controlled = users::controller(object).is_some();
    // A controller copies marks to what it derives: from a template to pods, and from a Service to its Endpoints.
    let has_own_marks = !(is_controlled || collection.built_in() == BuiltIn::Endpoints)
        || KindName::of(collection).is_custom()
        || [&SECRETS, &CONFIG_MAPS, &CLAIMS].contains(&collection);
    let is_derived = is_controlled
        || (!object.metadata().owner_references.is_empty() && *collection != CONFIG_MAPS);
    let others = ownership.owners().into_iter().filter(|owner| Some(*owner) != context.owner());
    let held = Vec::from_iter(others.map(|owner| {
        lost(LossKind::Held, &format!("what the owner '{owner}' declares, the object"))
    }));
    if has_own_marks && ownership.is_kept {
        losses.push(lost(LossKind::Foreign, "what is marked to be kept, the object"));
    } else if has_own_marks && ownership.is_other_tools {
        losses.push(lost(LossKind::Held, "what another tool's ApplySet has, the object"));
    } else if !held.is_empty() {
        losses.extend(held);
    } else if losses.is_empty() && ownership.on_purge(context.declarant) == OnPurge::Delete {
        let has_strangers_part =
            !strangers_content(&Managers::of(&object.parse()?, None)).is_leaf();
        if has_strangers_part && let Some(whole) = whole(context, dependent).await? {
            let own =
                content(collection, &whole)?.into_iter().filter(|it| it.kind == LossKind::OwnData);
            losses.extend(own.map(|it| along(Loss { kind: LossKind::Foreign, ..it })));
        }
    } else if losses.is_empty()
        && !is_token
        && !is_standard(collection, object)
        && (ownership.is_tracked() || !is_derived)
    {
        let whose =
            if !ownership.is_created && ownership.on_purge(context.declarant) != OnPurge::Leave {
                "what Tautline didn't create, the"
            } else if context.declarant.membership.is_some() {
                "what is no member, the"
            } else {
                "someone else's"
            };
        losses.push(lost(LossKind::Foreign, &format!("{whose} object")).hint(declare_absent(key)));
    }
    Ok(losses)
}

fn declare_absent(key: &Key) -> String {
    format!("Declare {OBJECT_TYPE}[{}/{}] absent first", key.kind, key.path())
}

/// A dependent with more than its metadata.
async fn whole(
    context: &Context<'_>,
    Dependent { collection, object, .. }: &Dependent,
) -> Result<Option<Object>> {
    view::get(context, collection, object.namespace(), object.name()).await
}

/// Whether the cluster makes it by itself, though without an owner.
fn is_standard(collection: &Collection, object: &Object) -> bool {
    match collection.built_in() {
        BuiltIn::ServiceAccount => object.name() == "default",
        BuiltIn::ConfigMap => INJECTED_MAPS.contains(&object.name()),
        BuiltIn::Endpoints => true,
        _ => KindName::of(collection).to_string() == "Lease.coordination.k8s.io",
    }
}

/// Whether a claim is one of a pod's ephemeral volumes, which are meant to end with it.
async fn is_scratch_space(context: &Context<'_>, claim: &Object) -> Result<bool> {
    let Some(owner) = users::controller(claim).filter(|it| it.kind == "Pod") else {
        return Ok(false);
    };
    let pod =
        unless_denied(view::get(context, &PODS, claim.namespace(), &owner.name).await)?.flatten();
    pod.map_or(Ok(false), |pod| storage::is_scratch_space_of(&pod, claim.name()))
}
