//! What `tautline doctor` asks a cluster.

use http::Method;
use serde_json::{Value, json};

use super::Client;
use crate::http::Request;
use crate::resource::{Diagnosis, Result};

/// Verbs, API group, resource, and what needs them.
const RIGHTS: &[(&[&str], &str, &str, &str)] = &[
    (&["get", "list"], "", "persistentvolumes", "to read volumes"),
    (&["create", "patch", "delete"], "", "persistentvolumes", "to change volumes"),
    (&["get"], "", "persistentvolumeclaims", "to tell whether a volume is bound"),
];

pub async fn examine(client: &Client, diagnosis: &mut Diagnosis) -> Result<()> {
    diagnosis.server = Some(format!("Kubernetes {}", client.version().await?));
    for (verbs, group, resource, purpose) in RIGHTS {
        let mut missing = Vec::new();
        for verb in *verbs {
            if !is_allowed(client, verb, group, resource).await? {
                missing.push(*verb);
            }
        }
        if !missing.is_empty() {
            diagnosis.missing_rights.push(format!("{} {resource}, {purpose}", missing.join(", ")));
        }
    }
    Ok(())
}

async fn is_allowed(client: &Client, verb: &str, group: &str, resource: &str) -> Result<bool> {
    let question = json!({ "spec": { "resourceAttributes": { "verb": verb, "group": group, "resource": resource } } });
    let request =
        Request::new(Method::POST, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
    let review: Value = client.fetch(&request.json(&question).harmless()).await?;
    Ok(review["status"]["allowed"] == true)
}
