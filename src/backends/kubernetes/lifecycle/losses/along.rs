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
use crate::model::{Key, Loss, LossKind, OnPurge, Ownership, Result, unless_denied};

/// ConfigMaps that a cluster puts into every namespace.
const INJECTED_MAPS: [&str; 3] =
    ["kube-root-ca.crt", "istio-ca-root-cert", "openshift-service-ca.crt"];

/// What is lost with something that goes along with an object of the kind `root`.
pub async fn of_dependent(
    context: &Context<'_>,
    root: &Collection,
    dependent: &Dependent,
) -> Result<Vec<Loss>> {
    let Dependent { collection, object, key, is_contained, .. } = dependent;
    if *is_contained && root.built_in() == BuiltIn::CustomResourceDefinition {
        return Ok(vec![
            Loss::foreign("it would take with it the object")
                .of(key.path())
                .hint(declare_absent(key)),
        ]);
    }
    let ownership = managers::ownership(collection, object)?;
    let is_token = *collection == SECRETS
        && object.metadata().annotations.contains_key(TOKEN_ACCOUNT)
        && whole(context, dependent)
            .await?
            .is_some_and(|it| it.parse::<Value>().is_ok_and(|it| it["type"] == TOKEN));
    let mut losses = held(context, dependent, &ownership);
    if !is_token {
        losses.extend(data(context, root, dependent).await?);
    }
    if losses.is_empty() && !is_token && !is_standard(collection, object) {
        losses = undeclared(context, dependent, &ownership).await?;
    }
    if !is_contained && *collection != CLAIMS {
        losses.extend(
            users::losses(context, collection, object).await?.into_iter().map(|it| retold(key, it)),
        );
    }
    Ok(losses)
}

fn lost(
    Dependent { collection, key, is_contained, .. }: &Dependent,
    kind: LossKind,
    what: &str,
) -> Loss {
    let verb = if *is_contained { "it holds" } else { "it would take along" };
    Loss::new(kind, format!("{verb} {what}")).of(format!("{} ({})", key.path(), collection.kind))
}

/// A loss that was worded for the dependent's own removal.
fn retold(key: &Key, loss: Loss) -> Loss {
    Loss { clause: format!("{key} would go with it, and {}", loss.clause), ..loss }
}

/// The data that a dependent stands for, whoever made it.
async fn data(
    context: &Context<'_>,
    root: &Collection,
    dependent: &Dependent,
) -> Result<Option<Loss>> {
    let Dependent { collection, object, key, is_contained, owners } = dependent;
    let foreign = |what| lost(dependent, LossKind::Foreign, what);
    let operated =
        |what| match owners.iter().chain([key]).rfind(|it| KindName::parse(&it.kind).is_custom()) {
            // Naming a custom resource consents to what its operator has made for it.
            _ if !is_contained && KindName::of(root).is_custom() => {
                lost(dependent, LossKind::OwnData, what)
            }
            Some(custom) => foreign(what).hint(declare_absent(custom)),
            None => foreign(what),
        };
    Ok(match collection.built_in() {
        BuiltIn::PersistentVolumeClaim
            if storage::is_bound(object)?
                && (*is_contained || !is_scratch_space(context, object).await?) =>
        {
            Some(foreign("the bound claim").of(key.path()))
        }
        BuiltIn::PersistentVolume => Some(foreign("the volume")),
        BuiltIn::Namespace | BuiltIn::CustomResourceDefinition => {
            Some(foreign("all that is in the object"))
        }
        BuiltIn::Secret => Some(operated("the values in the object")),
        _ if is_snapshot(collection) => Some(foreign("the data in the object")),
        _ => operators_finalizers(collection, object)
            .next()
            .map(|_| operated("what an operator manages for the object")),
    })
}

/// What those lose who have marked a dependent as theirs, or as one to keep.
fn held(context: &Context<'_>, dependent: &Dependent, ownership: &Ownership) -> Vec<Loss> {
    let Dependent { collection, object, .. } = dependent;
    // A controller copies marks to what it derives: from a template to pods, and from a Service to its Endpoints.
    let has_own_marks = !(users::controller(object).is_some()
        || collection.built_in() == BuiltIn::Endpoints)
        || KindName::of(collection).is_custom()
        || [&SECRETS, &CONFIG_MAPS, &CLAIMS].contains(&collection);
    let others = ownership.owners().into_iter().filter(|owner| Some(*owner) != context.owner());
    let others = others.map(|owner| (LossKind::Held, format!("what the owner '{owner}' declares")));
    let kept = ownership.is_kept.then(|| (LossKind::Foreign, "what is marked to be kept".into()));
    let tool = ownership
        .is_other_tools
        .then(|| (LossKind::Held, "what another tool's ApplySet has".into()));
    let all = others.chain(kept.into_iter().chain(tool).filter(|_| has_own_marks));
    all.map(|(kind, what)| lost(dependent, kind, &format!("{what}, the object"))).collect()
}

/// What neither the declarant nor a controller could write again of a dependent: a stranger's part, or all of it.
async fn undeclared(
    context: &Context<'_>,
    dependent: &Dependent,
    ownership: &Ownership,
) -> Result<Vec<Loss>> {
    let Dependent { collection, object, key, .. } = dependent;
    let is_derived = users::controller(object).is_some()
        || (!object.metadata().owner_references.is_empty() && *collection != CONFIG_MAPS);
    let whose = match ownership.on_purge(context.declarant) {
        OnPurge::Delete => {
            let has_strangers_part =
                !strangers_content(&Managers::of(&object.parse()?, None)).is_leaf();
            let whole = if has_strangers_part { whole(context, dependent).await? } else { None };
            let own =
                whole.map_or(Ok(Vec::new()), |whole| content(collection, &whole))?.into_iter();
            let own = own.filter(|it| it.kind == LossKind::OwnData);
            return Ok(own.map(|it| retold(key, Loss { kind: LossKind::Foreign, ..it })).collect());
        }
        _ if is_derived && !ownership.is_tracked() => return Ok(Vec::new()),
        OnPurge::Release(_) if !ownership.is_created => "what Tautline didn't create, the",
        _ if context.declarant.membership.is_some() => "what is no member, the",
        _ => "someone else's",
    };
    Ok(vec![
        lost(dependent, LossKind::Foreign, &format!("{whose} object")).hint(declare_absent(key)),
    ])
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
