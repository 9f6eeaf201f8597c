//! What is in use: named by a workload, running or not, or by a volume.

use std::collections::HashSet;

use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;

use super::discovery::{self, Served};
use super::references::{PRIORITY_CLASS, References};
use super::view::{self, Filter, Index};
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::kinds::{BuiltIn, KINDS, Kind, KindName};
use crate::backends::kubernetes::api::object::{CLAIMS, Collection, NAMESPACES, Object, VOLUMES};
use crate::backends::kubernetes::api::tree;
use crate::model::{ErrorKind, Key, Loss, LossKind, Result, unless_denied};
use crate::support::cache::Age;

/// How many controllers lead from a pod to what a person declared.
const MAX_DEPTH: usize = 8;

/// By the key of each object that an object needs.
static NAMES: Index = Index { name: "names", terms: names };

fn names(collection: &Collection, object: &Object) -> Vec<String> {
    let (kind, whole) = (collection.built_in(), object.parse::<Value>().unwrap_or_default());
    let (spec, status) = (&whole["spec"], &whole["status"]);
    let is_final =
        |it: &Value| it["status"] == "True" && (it["type"] == "Complete" || it["type"] == "Failed");
    let has_ended = match kind {
        BuiltIn::Pod => status["phase"] == "Succeeded" || status["phase"] == "Failed",
        BuiltIn::Job => tree::items(&status["conditions"]).iter().any(is_final),
        // A Deployment speaks for its current ReplicaSet, and their pods for the superseded ones.
        BuiltIn::ReplicaSet => controller(object).is_some_and(|it| it.kind == "Deployment"),
        _ => false,
    };
    let claim = |name: String| CLAIMS.identity(object.namespace(), &name);
    let name = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let scratch = tree::items(&spec["volumes"]).iter().filter(|it| it.get("ephemeral").is_some());
    let scratch = scratch.map(|it| claim(format!("{}-{}", object.name(), name(&it["name"]))));
    let templates = tree::items(&spec["volumeClaimTemplates"]).iter();
    let numbered =
        templates.map(|it| claim(format!("{}-{}-", name(&it["metadata"]["name"]), object.name())));
    let needed = References::of(kind, object.namespace(), &whole).needed.into_iter();
    needed
        .chain(scratch)
        .chain(numbered)
        .filter(|_| !has_ended)
        .map(|key| key.to_string())
        .collect()
}

pub fn controller(object: &Object) -> Option<&OwnerReference> {
    object.metadata().owner_references.iter().find(|owner| owner.controller == Some(true))
}

/// The kinds whose objects may name one of this kind.
fn askers(kind: &KindName) -> Vec<&'static Kind> {
    use BuiltIn::*;
    let (by_workloads, others): (_, &[BuiltIn]) = match kind.built_in() {
        Secret => (true, &[ServiceAccount, Ingress, PersistentVolume, StorageClass]),
        ConfigMap | PersistentVolumeClaim | ServiceAccount => (true, &[]),
        StorageClass => (false, &[PersistentVolume, StatefulSet]),
        CSIDriver => (false, &[PersistentVolume]),
        _ => (kind.to_string() == PRIORITY_CLASS, &[]),
    };
    let asks =
        |it: &&Kind| (by_workloads && it.rules.pod_spec.is_some()) || others.contains(&it.built_in);
    KINDS.iter().filter(asks).collect()
}

/// The objects of one kind that name the given one.
pub async fn among(
    context: &Context<'_>,
    collection: &Collection,
    namespace: Option<&str>,
    key: &Key,
    age: Age,
) -> Result<Vec<Object>> {
    let table = view::around(context, collection, namespace, Filter::All, age).await?;
    let (term, mut users) = (key.to_string(), Vec::new());
    // A StatefulSet's claims end in a number.
    let stem = term.trim_end_matches(|c: char| c.is_ascii_digit());
    users.extend(table.find(&NAMES, &term));
    users.extend(table.find(&NAMES, stem).into_iter().filter(|_| stem.ends_with('-')));
    Ok(users)
}

/// What loses an object that it names, if that is removed.
pub async fn losses(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
) -> Result<Vec<Loss>> {
    let (key, age) = (collection.identity_of(object), view::for_destruction(context));
    let kinds = askers(&KindName::of(collection));
    let lists = kinds.iter().map(|it| {
        among(context, &it.collection, object.namespace().filter(|_| it.namespaced), &key, age)
    });
    let (mut losses, mut found) = (Vec::new(), Vec::new());
    for (kind, users) in kinds.iter().zip(join_all(lists).await) {
        let error = match users {
            Ok(users) => {
                found.extend(users.into_iter().map(|user| (&kind.collection, user)));
                continue;
            }
            Err(error) if error.kind == ErrorKind::Denied => error,
            Err(error) => return Err(error),
        };
        let doubt = format!("what uses it can't be seen: {}", error.message);
        match (collection.built_in(), kind.built_in) {
            (BuiltIn::PersistentVolumeClaim, BuiltIn::Pod) => losses.push(Loss::unseen(doubt)),
            // Whoever has rights in one namespace alone would otherwise need force for every Secret.
            (BuiltIn::Secret, _) if !kind.namespaced && !has_storage_key(object) => {}
            _ if losses.is_empty() => losses.push(Loss::new(LossKind::Denied, doubt)),
            _ => {}
        }
    }
    let naming: HashSet<Key> =
        found.iter().map(|(collection, user)| collection.identity_of(user)).collect();
    for (kind, user) in
        found.iter().filter(|(_, user)| !user.is_terminating() || user.namespace().is_none())
    {
        let Some(controllers) = controllers(context, user).await? else { continue };
        let own = kind.identity_of(user);
        if controllers.iter().any(|controller| naming.contains(controller)) {
            continue;
        }
        let noun = if **kind == VOLUMES { "volume".into() } else { kind.kind.to_lowercase() };
        let is_rolled = |it: &Key| KindName::parse(&it.kind).rules().pod_spec.is_some();
        let loss = match controllers.first().is_some_and(is_rolled) {
            true => Loss::new(LossKind::Rollout, format!("it is still used by the old {noun}"))
                .hint("Run again once the rollout has ended"),
            false => Loss::in_use(format!("it is used by the {noun}")),
        };
        // The cluster makes some accounts itself, so that they go only with their namespace.
        let home = user.namespace().filter(|_| kind.built_in() == BuiltIn::ServiceAccount);
        let home = home.map(|name| NAMESPACES.identity(None, name));
        losses.push(loss.of(own.path()).cleared_by(controllers).cleared_by(home).cleared_by([own]));
    }
    Ok(losses)
}

/// Whether a Secret has an entry by which Ceph's drivers sign in or decrypt.
fn has_storage_key(secret: &Object) -> bool {
    let whole = secret.parse::<Value>().unwrap_or_default();
    ["key", "userKey", "adminKey", "encryptionPassphrase"]
        .iter()
        .any(|key| whole["data"].get(key).is_some())
}

/// What an object goes with, nearest first. `None` if one of those is gone, so that it is on its way out.
async fn controllers(context: &Context<'_>, object: &Object) -> Result<Option<Vec<Key>>> {
    let (mut keys, mut dependent) = (Vec::new(), object.clone());
    while let ([owner], ..MAX_DEPTH) =
        (dependent.metadata().owner_references.as_slice(), keys.len())
    {
        let kind = KindName::new(&owner.api_version, &owner.kind);
        let Some(Served { collection, namespaced }) = discovery::served(context, &kind).await
        else {
            break;
        };
        let (namespace, age) =
            (object.namespace().filter(|_| namespaced), view::for_destruction(context));
        let key = collection.identity(namespace, &owner.name);
        let table =
            view::list(context, &collection, namespace, Filter::One(&owner.name), age).await;
        let found = unless_denied(table)?.map(|table| table.get(&key));
        keys.push(key);
        dependent = match found {
            Some(Some(found)) if found.metadata().uid == owner.uid || !found.is_saved() => found,
            Some(_) => return Ok(None),
            None => break,
        };
    }
    Ok(Some(keys))
}
