//! What an object has to lose in itself.

use k8s_openapi::api::apps::v1::StatefulSet;
use serde_json::{Value, json};

use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::kinds::{BuiltIn, KindName, group_of};
use crate::backends::kubernetes::api::object::{Collection, Metadata, Object};
use crate::backends::kubernetes::api::tree;
use crate::backends::kubernetes::cluster::storage;
use crate::backends::kubernetes::ownership::fields::Fields;
use crate::backends::kubernetes::ownership::managers::Managers;
use crate::model::{ErrorKind, Loss, LossKind, Result};

/// The fields that hold a Secret's or a ConfigMap's entries.
pub const DATA: [&str; 2] = ["data", "binaryData"];

/// The label and the annotation by which a ConfigMap asks OpenShift to inject certificates.
const INJECTIONS: [&str; 2] =
    ["config.openshift.io/inject-trusted-cabundle", "service.beta.openshift.io/inject-cabundle"];

/// The type of a Secret that the cluster fills, and can fill again.
pub const TOKEN: &str = "kubernetes.io/service-account-token";

/// The finalizers of the garbage collector. Any other is some controller's.
const COLLECTORS: [&str; 2] = ["foregroundDeletion", "orphan"];

/// What is lost even if the object is made again as it was.
pub async fn beyond_content(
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

pub fn is_snapshot(collection: &Collection) -> bool {
    group_of(&collection.api_version).ends_with("snapshot.storage.k8s.io")
        && !collection.kind.ends_with("Class")
}

pub fn operators_finalizers<'a>(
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

/// What no declaration could write again, of all that the object itself says.
pub fn content(collection: &Collection, object: &Object) -> Result<Vec<Loss>> {
    let whole: Value = object.parse()?;
    let (managers, mut losses) = (Managers::of(&whole, None), Vec::new());
    match collection.built_in() {
        BuiltIn::Secret if whole["type"] == TOKEN => {}
        kind @ (BuiltIn::Secret | BuiltIn::ConfigMap) => {
            let ours = managers.by_tautline();
            let entries =
                Vec::from_iter(DATA.iter().flat_map(|field| {
                    tree::entries(&whole[field]).map(move |(key, _)| [*field, key])
                }));
            let Metadata { labels, annotations, .. } = object.metadata();
            let is_injected = INJECTIONS
                .iter()
                .any(|key| labels.contains_key(*key) || annotations.contains_key(*key));
            let theirs = entries.iter().filter(|path| {
                ours.at(*path).is_none() && !(is_injected && path[1].ends_with(".crt"))
            });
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
            && says_something(&strangers_content(&managers).part_of(&whole)) =>
        {
            losses.push(Loss::own_data("someone else has written a part of its spec"));
        }
        _ => {}
    }
    Ok(losses)
}

pub fn strangers_content(managers: &Managers) -> Fields {
    let mut fields = managers.by_strangers();
    fields.keys.retain(|field, _| !["metadata", "status"].contains(&field.as_str()));
    fields
}

/// An operator that saves an object fills in the zero values of its own types, which say nothing.
fn says_something(value: &Value) -> bool {
    match value {
        Value::Object(entries) => entries.values().any(says_something),
        Value::Array(items) => !items.is_empty(),
        _ => ![json!(null), json!(false), json!(0), json!("")].contains(value),
    }
}
