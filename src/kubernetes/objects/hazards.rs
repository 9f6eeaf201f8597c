//! The writes that would lose data, and so need `force`.

use serde_json::Value;

use super::identity::KindName;
use super::live::Live;
use super::{Context, discovery, tree};
use crate::kubernetes::storage::{self, CLAIMS, PODS, VOLUMES};
use crate::kubernetes::{Collection, Object};
use crate::resource::{ErrorKind, Result};

/// How many objects a message names.
const NAMED: usize = 3;
/// From a pod to its CronJob or Deployment.
const OWNER_LEVELS: usize = 2;

pub async fn of_removal(context: &Context<'_>, live: &Live) -> Result<Vec<String>> {
    match dependents(context, live).await {
        // A hazard and not an error, so that `force` works with the right to delete alone.
        Err(error) if error.kind == ErrorKind::Denied => {
            Ok(vec![format!("what depends on it can't be seen: {}", error.message)])
        }
        found => found,
    }
}

async fn dependents(context: &Context<'_>, live: &Live) -> Result<Vec<String>> {
    let object: Value = live.object.parse()?;
    let hazards = match live.built_in() {
        "Namespace" => vec![bound_claims(context, live.object.name()).await?],
        "CustomResourceDefinition" => vec![custom_objects(context, &object).await?],
        "PersistentVolume" => vec![bound_claim(context, &object["spec"]["claimRef"]).await?],
        "PersistentVolumeClaim" => {
            vec![
                pods_using(context, &live.object).await?,
                reclaimed_volume(context, &object).await?,
            ]
        }
        "StatefulSet" => {
            let policy = &object["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"];
            let has_claims = !tree::items(&object["spec"]["volumeClaimTemplates"]).is_empty();
            vec![
                (has_claims && policy == "Delete")
                    .then(|| "its claims would be deleted with it".into()),
            ]
        }
        _ => Vec::new(),
    };
    Ok(hazards.into_iter().flatten().collect())
}

pub async fn of_replacement(context: &Context<'_>, live: &Live) -> Result<Vec<String>> {
    let mut hazards = of_removal(context, live).await?;
    let object: Value = live.object.parse()?;
    if live.built_in() == "PersistentVolumeClaim" && is_bound(&object) {
        let volume = text(&object["spec"]["volumeName"]);
        hazards.push(format!("it is bound to volume {volume}, which a new claim won't get"));
    }
    Ok(hazards)
}

pub fn of_update(kind: &str, before: &Value, after: &Value) -> Vec<String> {
    let mut hazards = Vec::new();
    if kind != "PersistentVolume" {
        return hazards;
    }
    let (claim, new_claim) = (&before["spec"]["claimRef"], &after["spec"]["claimRef"]);
    if claim["uid"].is_string()
        && ["namespace", "name", "uid"].iter().any(|key| claim[key] != new_claim[key])
    {
        hazards.push(format!("it holds the data of claim {}", claim_name(claim)));
    }
    if before["status"]["phase"] == "Released"
        && reclaim_policy(before) == "Retain"
        && reclaim_policy(after) != "Retain"
    {
        hazards.push("it is Released, so that policy would destroy its data at once".into());
    }
    hazards
}

async fn bound_claims(context: &Context<'_>, namespace: &str) -> Result<Option<String>> {
    let mut bound = Vec::new();
    for claim in remaining(context, &CLAIMS, Some(namespace)).await? {
        if is_bound(&claim.object.parse()?) {
            bound.push(claim);
        }
    }
    Ok(naming("it holds the bound claim", &bound))
}

async fn custom_objects(context: &Context<'_>, definition: &Value) -> Result<Option<String>> {
    let (spec, names) = (&definition["spec"], &definition["status"]["acceptedNames"]);
    if text(&names["kind"]).is_empty() {
        return Ok(None);
    }
    let Some(version) = tree::items(&spec["versions"]).iter().find(|it| it["served"] == true)
    else {
        return Ok(Some("it serves no version, so its objects can't be counted".into()));
    };
    let collection = Collection {
        api_version: format!("{}/{}", text(&spec["group"]), text(&version["name"])).into(),
        kind: text(&names["kind"]).to_owned().into(),
        plural: text(&names["plural"]).to_owned().into(),
    };
    Ok(naming("it would take with it the object", &remaining(context, &collection, None).await?))
}

async fn bound_claim(context: &Context<'_>, reference: &Value) -> Result<Option<String>> {
    let [namespace, name, uid] = ["namespace", "name", "uid"].map(|key| text(&reference[key]));
    let bound = !uid.is_empty() && storage::claim_remains(context, namespace, name, uid).await?;
    Ok(bound.then(|| format!("it is bound to claim {}", claim_name(reference))))
}

async fn reclaimed_volume(context: &Context<'_>, claim: &Value) -> Result<Option<String>> {
    let name = text(&claim["spec"]["volumeName"]);
    if name.is_empty() {
        return Ok(None);
    }
    let Some(volume) = context.client.get(&VOLUMES, None, name).await? else { return Ok(None) };
    let volume: Value = volume.parse()?;
    let policy = reclaim_policy(&volume);
    let destroys =
        policy != "Retain" && volume["spec"]["claimRef"]["uid"] == claim["metadata"]["uid"];
    Ok(destroys.then(|| {
        format!("it is bound to volume {name}, whose reclaim policy {policy} destroys the data")
    }))
}

async fn pods_using(context: &Context<'_>, claim: &Object) -> Result<Option<String>> {
    let mut users = Vec::new();
    for pod in remaining(context, &PODS, claim.namespace()).await? {
        if storage::uses_claim(&pod.object, claim.name())?
            && !is_on_its_way_out(context, &pod).await?
        {
            users.push(pod);
        }
    }
    Ok(naming("it is used by the pod", &users))
}

/// Whether a pod is being deleted, or soon will be because its workload is gone.
async fn is_on_its_way_out(context: &Context<'_>, pod: &Live) -> Result<bool> {
    let mut dependent = pod.clone();
    for _ in 0..OWNER_LEVELS {
        let fields: Value = dependent.object.parse()?;
        let [owner] = tree::items(&fields["metadata"]["ownerReferences"]) else { break };
        let kind = KindName::new(text(&owner["apiVersion"]), text(&owner["kind"]));
        let Some(served) = discovery::find(context, &kind).await? else { break };
        let namespace = pod.object.namespace().filter(|_| served.namespaced);
        let found = context.client.get(&served.collection, namespace, text(&owner["name"])).await?;
        let Some(object) = found.filter(|found| owner["uid"] == found.metadata().uid) else {
            return Ok(true);
        };
        dependent = Live { collection: served.collection, object };
        if goes_first(context, &dependent) {
            return Ok(true);
        }
    }
    Ok(pod.object.metadata().deletion_timestamp.is_some())
}

/// The objects that a real run would still find at this point.
async fn remaining(
    context: &Context<'_>,
    collection: &Collection,
    namespace: Option<&str>,
) -> Result<Vec<Live>> {
    let all = context.client.list(collection, namespace).await?.into_iter();
    let all = all.map(|object| Live { collection: collection.clone(), object });
    Ok(all.filter(|live| !goes_first(context, live)).collect())
}

/// Under noop, whether a real run would have removed it by now.
fn goes_first(context: &Context<'_>, live: &Live) -> bool {
    context.would_have_removed(&live.identity().key())
}

/// "it holds the bound claims a/x, a/y, a/z and 2 more".
fn naming(clause: &str, objects: &[Live]) -> Option<String> {
    let names: Vec<_> = objects.iter().take(NAMED).map(|it| it.identity().short_title()).collect();
    match objects.len() {
        0 => None,
        1 => Some(format!("{clause} {}", names.concat())),
        2..=NAMED => Some(format!("{clause}s {}", names.join(", "))),
        count => Some(format!("{clause}s {} and {} more", names.join(", "), count - NAMED)),
    }
}

/// The phase lags behind the binding, and is Lost while a volume is being replaced.
fn is_bound(claim: &Value) -> bool {
    let completed = claim["metadata"]["annotations"].get("pv.kubernetes.io/bind-completed");
    completed.is_some() || claim["status"]["phase"] == "Bound"
}

fn reclaim_policy(volume: &Value) -> &str {
    text(&volume["spec"]["persistentVolumeReclaimPolicy"])
}

fn claim_name(reference: &Value) -> String {
    format!("{}/{}", text(&reference["namespace"]), text(&reference["name"]))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
