//! What is in use: named by a workload, running or not, or by a volume.

use std::collections::HashSet;

use futures::future::join_all;
use serde_json::Value;

use super::discovery;
use super::references::{PRIORITY_CLASS, References};
use super::view::{self, Index};
use crate::backends::kubernetes::api::{
    BuiltIn, CLAIMS, Collection, Context, Filter, KINDS, Kind, KindName, NAMESPACES, Object, PODS,
    VOLUMES, tree,
};
use crate::model::{Error, ErrorKind, Key, Loss, LossKind, Result, unless_denied};
use crate::support::cache::Age;

/// How many controllers lead from a pod to what a person declared.
const MAX_DEPTH: usize = 8;

/// By the key of each object that an object needs.
static NAMES: Index = Index { name: "names", terms: names };

fn names(object: &Object) -> Vec<String> {
    let (kind, whole) = (object.built_in(), object.value().unwrap_or_default());
    let (spec, status) = (&whole["spec"], &whole["status"]);
    let is_final =
        |it: &Value| it["status"] == "True" && (it["type"] == "Complete" || it["type"] == "Failed");
    let has_ended = match kind {
        BuiltIn::Pod => status["phase"] == "Succeeded" || status["phase"] == "Failed",
        BuiltIn::Job => tree::items(&status["conditions"]).iter().any(is_final),
        // A Deployment speaks for its current ReplicaSet, and their pods for the superseded ones.
        BuiltIn::ReplicaSet => object.controller().is_some_and(|it| it.kind == "Deployment"),
        _ => false,
    };
    let numbered = tree::items(&spec["volumeClaimTemplates"]).iter().filter_map(|template| {
        let stem = format!("{}-{}-", template["metadata"]["name"].as_str()?, object.name());
        Some(CLAIMS.identity(object.namespace(), &stem))
    });
    let needed = References::of(kind, object.namespace(), &whole).needed.into_iter();
    let all = needed.chain(numbered).chain(scratch_claims(object));
    all.filter(|_| !has_ended).map(|key| key.to_string()).collect()
}

/// The claims of a pod's ephemeral volumes.
pub fn scratch_claims(pod: &Object) -> Vec<Key> {
    let whole =
        Some(pod).filter(|it| it.is(&PODS)).and_then(|it| it.value().ok()).unwrap_or_default();
    let volumes =
        tree::items(&whole["spec"]["volumes"]).iter().filter(|it| it.get("ephemeral").is_some());
    let names = volumes.filter_map(|it| Some(format!("{}-{}", pod.name(), it["name"].as_str()?)));
    names.map(|name| CLAIMS.identity(pod.namespace(), &name)).collect()
}

/// The kinds whose objects may name one of this kind.
fn askers(kind: &KindName) -> Vec<&'static Kind> {
    use BuiltIn::*;
    let (by_workloads, others): (_, &[BuiltIn]) = match kind.built_in() {
        Secret => (true, &[ServiceAccount, Ingress, PersistentVolume, StorageClass]),
        ConfigMap | PersistentVolumeClaim | ServiceAccount => (true, &[]),
        StorageClass => (false, &[PersistentVolume, PersistentVolumeClaim, StatefulSet]),
        CSIDriver => (false, &[PersistentVolume]),
        _ => (kind.to_string() == PRIORITY_CLASS, &[]),
    };
    let asks =
        |it: &&Kind| (by_workloads && it.rules.pod_spec.is_some()) || others.contains(&it.built_in);
    KINDS.iter().filter(asks).collect()
}

/// The objects of one kind that name the one with this key, and are in its namespace if it has one.
pub async fn among(
    context: &Context<'_>,
    kind: &Collection,
    key: &Key,
    age: Age,
) -> Result<Vec<Object>> {
    // A cluster-wide kind without an alias is known as if it were in the default namespace.
    let namespace = key.namespace().filter(|_| key.kind != PRIORITY_CLASS);
    let (table, term) =
        (view::around(context, kind.select(namespace, Filter::All), age).await?, key.to_string());
    // A StatefulSet's claims end in a number.
    let stem = term.trim_end_matches(|c: char| c.is_ascii_digit());
    let numbered = table.find(&NAMES, stem).into_iter().filter(|_| stem.ends_with('-'));
    Ok(table.find(&NAMES, &term).into_iter().chain(numbered).collect())
}

/// What loses an object that it names, if that is removed.
pub async fn losses(context: &Context<'_>, object: &Object) -> Result<Vec<Loss>> {
    let (key, kinds, age) =
        (object.identity(), askers(&object.kind()), view::for_destruction(context));
    let lists = kinds.iter().map(|it| among(context, &it.collection, &key, age));
    let (mut losses, mut found) = (Vec::new(), Vec::new());
    for (kind, users) in kinds.iter().zip(join_all(lists).await) {
        let doubt = |error: Error| format!("what uses it can't be seen: {}", error.message);
        match (users, object.built_in()) {
            (Ok(users), _) => found.extend(users),
            (Err(error), _) if error.kind != ErrorKind::Denied => return Err(error),
            (Err(error), BuiltIn::PersistentVolumeClaim) if kind.collection == PODS => {
                losses.push(Loss::unseen(doubt(error)));
            }
            // Whoever has rights in one namespace alone would otherwise need force for every Secret.
            (_, BuiltIn::Secret) if !kind.collection.namespaced && !has_storage_key(object) => {}
            (Err(error), _) if losses.is_empty() => {
                losses.push(Loss::new(LossKind::Denied, doubt(error)))
            }
            _ => {}
        }
    }
    let naming: HashSet<Key> = found.iter().map(Object::identity).collect();
    for user in found.iter().filter(|user| !user.is_terminating() || user.namespace().is_none()) {
        let Some(controllers) = controllers(context, user).await? else { continue };
        if controllers.iter().any(|controller| naming.contains(controller)) {
            continue;
        }
        let noun =
            if user.is(&VOLUMES) { "volume".into() } else { user.kind().kind.to_lowercase() };
        let is_rolled = |it: &Key| KindName::parse(&it.kind).rules().pod_spec.is_some();
        let loss = match controllers.first().is_some_and(is_rolled) {
            true => Loss::new(LossKind::Rollout, format!("it is still used by the old {noun}"))
                .hint("Run again once the rollout has ended"),
            false => Loss::in_use(format!("it is used by the {noun}")),
        };
        // The cluster makes some accounts itself, so that they go only with their namespace.
        let home = user.namespace().filter(|_| user.built_in() == BuiltIn::ServiceAccount);
        let (home, own) = (home.map(|name| NAMESPACES.identity(None, name)), user.identity());
        losses.push(loss.of(own.path()).cleared_by(controllers).cleared_by(home).cleared_by([own]));
    }
    Ok(losses)
}

/// Whether a Secret has an entry by which Ceph's drivers sign in or decrypt.
fn has_storage_key(secret: &Object) -> bool {
    let whole = secret.value().unwrap_or_default();
    let keys = ["key", "userKey", "adminKey", "encryptionPassphrase"];
    keys.iter().any(|key| whole["data"].get(key).is_some())
}

/// What an object goes with, nearest first. `None` if one of those is gone, so that it is on its way out.
pub async fn controllers(context: &Context<'_>, object: &Object) -> Result<Option<Vec<Key>>> {
    let (mut keys, mut dependent) = (Vec::new(), object.clone());
    while let ([owner], ..MAX_DEPTH) = (&dependent.metadata().owner_references[..], keys.len()) {
        let kind = KindName::of_owner(owner);
        // The garbage collector ignores a namespaced owner of a cluster-wide object.
        let can_own = |it: &Collection| !it.namespaced || object.namespace().is_some();
        let Some(collection) = discovery::served(context, &kind).await.filter(can_own) else {
            break;
        };
        let (namespace, filter) = (object.namespace(), Filter::One(&owner.name));
        let key = collection.identity(namespace, &owner.name);
        let query = collection.select(namespace, filter);
        let table = view::list(context, query, view::for_destruction(context));
        let found = unless_denied(table.await)?.map(|table| table.get(&key));
        keys.push(key);
        let Some(found) = found else { break };
        let same = found.filter(|it| it.metadata().uid == owner.uid || !it.is_saved());
        let Some(same) = same else { return Ok(None) };
        dependent = same;
    }
    Ok(Some(keys))
}
