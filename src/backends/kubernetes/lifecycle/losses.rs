//! What the deletion of an object would lose: in itself, in what uses it, and in what goes with it.

use k8s_openapi::api::apps::v1::StatefulSet;
use serde_json::{Value, json};

use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::kinds::{BuiltIn, KindName, group_of};
use crate::backends::kubernetes::api::object::{
    CLAIMS, CONFIG_MAPS, Collection, NAMESPACES, Object, PODS, SECRETS,
};
use crate::backends::kubernetes::api::tree;
use crate::backends::kubernetes::cluster::dependents::{self, Dependent, Dependents, Gap};
use crate::backends::kubernetes::cluster::references::TOKEN_ACCOUNT;
use crate::backends::kubernetes::cluster::{storage, users, view};
use crate::backends::kubernetes::ownership::managers::{self, Managers};
use crate::model::{ErrorKind, Key, Loss, LossKind, OnPurge, Result, unless_denied};

/// The fields that hold a Secret's or a ConfigMap's entries.
pub const DATA: [&str; 2] = ["data", "binaryData"];
/// Entries that a cluster injects into a ConfigMap which asks for them.
const INJECTED_KEYS: [&str; 2] = ["service-ca.crt", "ca-bundle.crt"];
/// ConfigMaps that a cluster puts into every namespace.
const INJECTED_MAPS: [&str; 3] =
    ["kube-root-ca.crt", "istio-ca-root-cert", "openshift-service-ca.crt"];
/// The finalizers of the garbage collector. Any other is some controller's.
const COLLECTORS: [&str; 2] = ["foregroundDeletion", "orphan"];

#[derive(Default)]
pub struct Impact {
    pub losses: Vec<Loss>,
    pub cascade: Vec<Key>,
    /// The other owners of what it owns.
    pub co_owners: Vec<Key>,
    /// What a replacement leaves without an owner.
    pub orphans: Vec<Key>,
}

pub async fn of_removal(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
) -> Result<Impact> {
    let mut losses = beyond_content(context, collection, object).await?;
    losses.extend(content(collection, object)?);
    losses.extend(users::losses(context, collection, object).await?);
    let dependents = dependents::of(context, collection, object).await?;
    impact(context, collection, object, losses, dependents).await
}

/// A replacement keeps the object's name, its content and what it owns.
pub async fn of_replacement(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
) -> Result<Impact> {
    let mut losses = beyond_content(context, collection, object).await?;
    if *collection == CLAIMS {
        losses.extend(users::losses(context, collection, object).await?);
    }
    let Dependents { going, mut gaps, .. } = dependents::of(context, collection, object).await?;
    gaps.retain(|_| is_container(collection));
    let (going, mut owned): (Vec<_>, Vec<_>) =
        going.into_iter().partition(|_| is_container(collection));
    owned.retain(|it| {
        it.object.metadata().owner_references.iter().any(|owner| owner.uid == object.metadata().uid)
    });
    let impact = impact(
        context,
        collection,
        object,
        losses,
        Dependents { going, gaps, co_owners: Vec::new() },
    )
    .await?;
    Ok(Impact { orphans: owned.into_iter().map(|it| it.key).collect(), ..impact })
}

fn is_container(collection: &Collection) -> bool {
    matches!(collection.built_in(), BuiltIn::Namespace | BuiltIn::CustomResourceDefinition)
}

async fn impact(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
    mut losses: Vec<Loss>,
    Dependents { going, co_owners, gaps }: Dependents,
) -> Result<Impact> {
    let mut cascade = Vec::from_iter(going.iter().map(|it| it.key.clone()));
    let everything =
        going.iter().map(|it| (&it.collection, &it.object)).chain([(collection, object)]);
    for (_, claim) in everything.filter(|(kind, _)| **kind == CLAIMS) {
        cascade.extend(storage::reclaimed_volume(context, claim).await?);
    }
    for dependent in &going {
        let Dependent { key, is_contained, owners, .. } = dependent;
        // What a container holds can also go with its owner, which may be removed first.
        let cleared_by = || owners.iter().filter(|_| *is_contained).chain([key]).cloned();
        let lost = of_dependent(context, collection, dependent).await?;
        losses.extend(lost.into_iter().map(|loss| loss.cleared_by(cleared_by())));
    }
    let own = collection.identity_of(object);
    losses.retain(|loss| {
        !(matches!(loss.kind, LossKind::InUse | LossKind::Rollout)
            && loss.cleared_by.contains(&own))
    });

    let kind = KindName::of(collection);
    let owns_little =
        !kind.is_custom() && kind.rules().pod_spec.is_none() && !is_container(collection);
    for Gap { error, matters, service } in gaps {
        let doubt = match *collection == NAMESPACES {
            true => format!("Tautline can't see all that it holds: {}", error.message),
            false => format!("what depends on it can't be seen: {}", error.message),
        };
        match (matters, owns_little && error.kind == ErrorKind::Denied) {
            (false, _) => context.warnings.add(format!("{own}: {doubt}")),
            (true, true) => losses.push(Loss::new(LossKind::Denied, doubt)),
            (true, false) => losses.push(Loss::unseen(doubt).cleared_by(service)),
        }
    }
    Ok(Impact { losses, cascade, co_owners, orphans: Vec::new() })
}

/// What is lost even if the object is made again as it was.
async fn beyond_content(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
) -> Result<Vec<Loss>> {
    let losses = match collection.built_in() {
        BuiltIn::PersistentVolume => storage::of_volume_removal(context, object).await,
        BuiltIn::PersistentVolumeClaim => storage::of_claim_removal(context, object).await,
        _ if is_snapshot(collection) => {
            Ok(vec![Loss::own_data("it is a snapshot, which holds data")])
        }
        _ => {
            let loss = |name| {
                Loss::own_data("its operator may destroy what it manages, by the finalizer")
                    .of(name)
            };
            Ok(operators_finalizers(collection, object).map(loss).collect())
        }
    };
    losses.or_else(|error| match error.kind {
        ErrorKind::Denied => {
            Ok(vec![Loss::unseen(format!("what depends on it can't be seen: {}", error.message))])
        }
        _ => Err(error),
    })
}

fn is_snapshot(collection: &Collection) -> bool {
    group_of(&collection.api_version).ends_with("snapshot.storage.k8s.io")
        && !collection.kind.ends_with("Class")
}

fn operators_finalizers<'a>(
    collection: &Collection,
    object: &'a Object,
) -> impl Iterator<Item = &'a String> {
    let is_operated = collection.built_in() == BuiltIn::Other;
    object
        .metadata()
        .finalizers
        .iter()
        .filter(move |it| is_operated && !COLLECTORS.contains(&it.as_str()))
}

fn is_token(collection: &Collection, object: &Object) -> bool {
    *collection == SECRETS && object.metadata().annotations.contains_key(TOKEN_ACCOUNT)
}

/// What no declaration could write again, of all that the object itself says.
fn content(collection: &Collection, object: &Object) -> Result<Vec<Loss>> {
    let whole: Value = object.parse()?;
    let (managers, mut losses) = (Managers::of(&whole, None), Vec::new());
    match collection.built_in() {
        BuiltIn::Secret if whole["type"] == "kubernetes.io/service-account-token" => {}
        kind @ (BuiltIn::Secret | BuiltIn::ConfigMap) => {
            let ours = managers.by_tautline();
            let entries =
                Vec::from_iter(DATA.iter().flat_map(|field| {
                    tree::entries(&whole[field]).map(move |(key, _)| [*field, key])
                }));
            let theirs = entries
                .iter()
                .filter(|path| ours.at(*path).is_none() && !INJECTED_KEYS.contains(&path[1]));
            losses.extend(
                theirs.map(|[_, key]| Loss::own_data("it holds someone else's key").of(key)),
            );
            if kind == BuiltIn::Secret && !entries.is_empty() {
                losses.push(Loss::new(
                    LossKind::SecretValue,
                    "it may have the only copy of its values",
                ));
            }
        }
        BuiltIn::StatefulSet => {
            let spec = object.parse::<StatefulSet>()?.spec.unwrap_or_default();
            let policy =
                spec.persistent_volume_claim_retention_policy.and_then(|it| it.when_deleted);
            if spec.volume_claim_templates.is_some_and(|all| !all.is_empty())
                && policy.as_deref() == Some("Delete")
            {
                losses.push(Loss::foreign("its claims would be deleted with it"));
            }
        }
        BuiltIn::Node => losses.push(Loss::own_data("it is a node")),
        _ if KindName::of(collection).is_custom()
            && says_something(&managers.by_strangers().part_of(&whole)["spec"]) =>
        {
            losses.push(Loss::own_data("someone else has written a part of its spec"));
        }
        _ => {}
    }
    Ok(losses)
}

/// An operator that saves an object fills in the zero values of its own types, which say nothing.
fn says_something(value: &Value) -> bool {
    match value {
        Value::Object(entries) => entries.values().any(says_something),
        Value::Array(items) => !items.is_empty(),
        _ => ![json!(null), json!(false), json!(0), json!("")].contains(value),
    }
}

/// What is lost with something that goes along with an object of the kind `root`.
async fn of_dependent(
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
        return Ok(vec![Loss::foreign("it would take with it the object").of(key.path())]);
    }
    // Naming a custom resource consents to what its operator has made for it.
    let is_its_own = !is_contained && KindName::of(root).is_custom();
    let operated = |what: &str| match owners
        .iter()
        .chain([key])
        .rfind(|it| KindName::parse(&it.kind).is_custom())
    {
        _ if is_its_own => lost(LossKind::OwnData, what),
        Some(custom) => {
            lost(LossKind::Foreign, what).hint(format!("Declare {custom} absent first"))
        }
        None => lost(LossKind::Foreign, what),
    };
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
        BuiltIn::Secret if !is_token(collection, object) => {
            Some(operated("the values in the object"))
        }
        _ if is_snapshot(collection) => Some(lost(LossKind::Foreign, "the data in the object")),
        _ => operators_finalizers(collection, object)
            .next()
            .map(|_| operated("what an operator manages for the object")),
    });
    if *collection == SECRETS && !is_contained {
        let used = users::losses(context, collection, object).await?.into_iter();
        losses.extend(
            used.map(|it| Loss {
                clause: format!("{key} would go with it, and {}", it.clause),
                ..it
            }),
        );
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
    } else if losses.is_empty()
        && ownership.on_purge(context.declarant) != OnPurge::Delete
        && (ownership.is_tracked() || !(is_derived || is_standard(collection, object)))
    {
        let whose = if context.declarant.membership.is_some() {
            "what is no member, the"
        } else {
            "someone else's"
        };
        losses.push(lost(LossKind::Foreign, &format!("{whose} object")));
    }
    Ok(losses)
}

/// Whether the cluster makes it by itself, though without an owner.
fn is_standard(collection: &Collection, object: &Object) -> bool {
    match collection.built_in() {
        BuiltIn::ServiceAccount => object.name() == "default",
        BuiltIn::ConfigMap => INJECTED_MAPS.contains(&object.name()),
        BuiltIn::Endpoints => true,
        _ => {
            is_token(collection, object)
                || KindName::of(collection).to_string() == "Lease.coordination.k8s.io"
        }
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
