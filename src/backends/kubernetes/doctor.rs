//! What `tautline doctor` asks a cluster.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use http::Method;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::api::kinds::group_of;
use super::{Client, Collection, rbd};
use crate::model::{Context, Diagnosis, ErrorKind, Memo, Result, Warnings};
use crate::transport::http::Request;

/// The rights to check: verbs, API group, `resource` or `resource/name`, and purpose. The right to read a
/// volume's Secret is not here, as it is best granted by name.
const RIGHTS: &[(&[&str], &str, &str, &str)] = &[
    (&["get", "list"], "", "persistentvolumes", "to read volumes"),
    (&["create", "patch", "delete"], "", "persistentvolumes", "to change volumes"),
    (&["list"], "storage.k8s.io", "csidrivers", "to choose a new volume's driver"),
    (&["list"], "", "configmaps/ceph-csi-config", "to find a Ceph cluster by its monitors"),
    (&["list"], "", "configmaps/rook-ceph-csi-config", "to find a Ceph cluster by its monitors"),
    (&["get"], "", "persistentvolumeclaims", "to replace a bound volume"),
    (&["list"], "", "pods", "to replace a bound volume"),
];

pub async fn examine(client: &Client, diagnosis: &mut Diagnosis) -> Result<()> {
    diagnosis.server = Some(format!("Kubernetes {}", client.version().await?));
    for (verbs, group, resource, purpose) in RIGHTS {
        let mut missing = Vec::new();
        for verb in *verbs {
            if !is_allowed(client, verb, group, resource, None).await? {
                missing.push(*verb);
            }
        }
        if !missing.is_empty() {
            diagnosis.missing_rights.push(format!("{} {resource}, {purpose}", missing.join(", ")));
        }
    }
    let (memo, warnings) = (Memo::default(), Warnings::default());
    match rbd::doctor::examine(&Context::reading(client, &memo, &warnings), diagnosis).await {
        Ok(()) => {}
        Err(error) if error.kind == ErrorKind::Denied => {
            diagnosis.missing_rights.push(format!("to list every volume: {}", error.message))
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

/// The answers so far, as many objects need the same rights.
#[derive(Default)]
struct Answers(Mutex<HashMap<String, bool>>);

/// A line that names the `verbs` which the credentials lack on a collection, or no line if they have all.
pub async fn lacking(
    context: &super::Context<'_>,
    verbs: &[&str],
    collection: &Collection,
    namespace: Option<&str>,
    purpose: &str,
) -> Result<Vec<String>> {
    let group = group_of(&collection.api_version);
    let resource = [&*collection.plural, group].join(".").trim_end_matches('.').to_owned();
    let place = namespace.map(|name| format!(" in namespace {name}")).unwrap_or_default();
    let answers = context.memo.get::<Answers>();
    let (mut answers, mut missing) = (answers.0.lock().await, Vec::new());
    for verb in verbs {
        let answer = match answers.entry(format!("{verb} {resource}{place}")) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(slot) => *slot.insert(
                is_allowed(context.client, verb, group, &collection.plural, namespace).await?,
            ),
        };
        missing.extend((!answer).then_some(*verb));
    }
    let line = format!("{} {resource}{place}, {purpose}", missing.join(", "));
    Ok(Vec::from_iter((!missing.is_empty()).then_some(line)))
}

async fn is_allowed(
    client: &Client,
    verb: &str,
    group: &str,
    resource: &str,
    namespace: Option<&str>,
) -> Result<bool> {
    let (resource, name) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = json!({ "verb": verb, "group": group, "resource": resource, "name": name, "namespace": namespace });
    let question = json!({ "spec": { "resourceAttributes": attributes } });
    let request =
        Request::new(Method::POST, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
    let review: Value = client.fetch(&request.json(&question).read_only()).await?;
    Ok(review["status"]["allowed"] == true)
}
