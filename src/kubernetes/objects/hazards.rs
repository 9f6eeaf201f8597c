//! The writes that would lose data, and so need `force`.

use serde_json::Value;

use super::identity::KindName;
use super::live::{self, Live};
use super::owners::{Owner, Owners};
use super::{Context, compare, discovery, tree};
use crate::kubernetes::storage::{self, CLAIMS, PODS, VOLUMES};
use crate::kubernetes::{Collection, Object};
use crate::resource::{Ensure, ErrorKind, Result};

/// How many objects a message names.
const NAMED: usize = 3;
/// From a pod to its CronJob or Deployment.
const OWNER_LEVELS: usize = 2;

/// What the cluster makes in a namespace by itself, and gives no owner.
const DERIVED_KINDS: [&str; 3] = ["Event", "Endpoints", "PodMetrics"];
const STANDARD_OBJECTS: [(&str, &str); 2] =
    [("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")];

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
        "Namespace" => vec![
            bound_claims(context, live.object.name()).await?,
            strangers(context, live.object.name()).await?,
        ],
        "CustomResourceDefinition" => vec![custom_objects(context, &object).await?],
        "PersistentVolume" => vec![bound_claim(context, &object["spec"]["claimRef"]).await?],
        "PersistentVolumeClaim" => {
            vec![pods_using(context, &live.object).await?, bound_volume(context, &object).await?]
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

/// `new` holds the fields of the object that takes its place.
pub async fn of_replacement(
    context: &Context<'_>,
    live: &Live,
    new: &Value,
) -> Result<Vec<String>> {
    let mut hazards = of_removal(context, live).await?;
    let object: Value = live.object.parse()?;
    let claim = &object["spec"]["claimRef"];
    match live.built_in() {
        "PersistentVolumeClaim" if is_bound(&object) => {
            let volume = text(&object["spec"]["volumeName"]);
            hazards.push(format!("a new claim won't get its volume {volume}"));
        }
        "PersistentVolume" if claim["uid"].is_string() => {
            hazards
                .push(format!("another claim could get the data of claim {}", claim_name(claim)));
        }
        _ => {}
    }
    let lost = lost_fields(&object, new);
    hazards.extend(
        (!lost.is_empty()).then(|| format!("it would lose what others added: {}", lost.join(", "))),
    );
    Ok(hazards)
}

/// The paths of the fields that others added to `object`, and that `new` lacks.
fn lost_fields(object: &Value, new: &Value) -> Vec<String> {
    let owners = Owners::of(object);
    let others = owners.only(&[Owner::Applier, Owner::Editor, Owner::Volume]);
    if others.is_leaf() {
        return Vec::new();
    }
    let mut theirs = live::comparable(others.extract(object));
    live::SERVER_MADE.iter().for_each(|path| drop(tree::take(&mut theirs, path)));
    let differences = compare::differences(&theirs, new, &owners.except(&[])).into_iter();
    differences
        .filter(|it| it.to.is_null() && !tree::is_empty(&it.from))
        .map(|it| it.path)
        .collect()
}

pub async fn of_update(
    context: &Context<'_>,
    kind: &str,
    before: &Value,
    after: &Value,
) -> Result<Vec<String>> {
    let (claim, new_claim) = (&before["spec"]["claimRef"], &after["spec"]["claimRef"]);
    let [namespace, name, uid] = ["namespace", "name", "uid"].map(|key| text(&claim[key]));
    let mut hazards = Vec::new();
    if kind != "PersistentVolume" || uid.is_empty() {
        return Ok(hazards);
    }
    if ["namespace", "name", "uid"].iter().any(|key| claim[key] != new_claim[key]) {
        hazards.push(format!("it holds the data of claim {}", claim_name(claim)));
    }
    if reclaim_policy(before) == "Retain" && reclaim_policy(after) != "Retain" {
        hazards.extend(storage::reclaim_hazard(context, namespace, name, uid).await?);
    }
    Ok(hazards)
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

/// What purging a namespace would take with it, although Tautline didn't create it.
async fn strangers(context: &Context<'_>, namespace: &str) -> Result<Option<String>> {
    let mut found = Vec::new();
    let kinds = if context.purge { discovery::all(context).await? } else { Vec::new() };
    for served in
        kinds.iter().filter(|it| it.namespaced && !DERIVED_KINDS.contains(&&*it.collection.kind))
    {
        for live in remaining(context, &served.collection, Some(namespace)).await? {
            let is_owned =
                live.object.parse::<Value>()?["metadata"].get("ownerReferences").is_some();
            let is_standard = STANDARD_OBJECTS.contains(&(live.built_in(), live.object.name()));
            if !is_owned && !is_standard && !live.object.created_by_tautline(&live.collection) {
                found.push(live);
            }
        }
    }
    Ok(naming("purge would take with it someone else's object", &found))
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

async fn bound_volume(context: &Context<'_>, claim: &Value) -> Result<Option<String>> {
    let name = text(&claim["spec"]["volumeName"]);
    if name.is_empty() {
        return Ok(None);
    }
    let Some(volume) = context.client.get(&VOLUMES, None, name).await? else { return Ok(None) };
    let volume: Value = volume.parse()?;
    let policy = reclaim_policy(&volume);
    let leaves_too = context.declared(&VOLUMES.key(None, name)) == Some(Ensure::Absent);
    Ok(match volume["spec"]["claimRef"]["uid"] == claim["metadata"]["uid"] {
        true if policy != "Retain" => Some(format!(
            "it is bound to volume {name}, whose reclaim policy {policy} destroys the data"
        )),
        true if !leaves_too => Some(format!("it is bound to volume {name}")),
        _ => None,
    })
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
