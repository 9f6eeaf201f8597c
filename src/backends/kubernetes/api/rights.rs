//! What the credentials may do.

use std::collections::HashMap;

use http::Method;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::Collection;
use super::client::{Client, Context};
use crate::model::Result;
use crate::transport::http::Request;

/// The answers so far, as many objects need the same rights.
#[derive(Default)]
struct Answers(Mutex<HashMap<String, bool>>);

/// A line that names the `verbs` which the credentials lack on a collection, or no line if they have all.
pub async fn lacking(
    context: &Context<'_>,
    verbs: &[&str],
    collection: &Collection,
    namespace: Option<&str>,
    purpose: &str,
) -> Result<Vec<String>> {
    let (group, namespace) = (collection.group(), collection.scope(namespace));
    let resource = [&*collection.plural, group].join(".").trim_end_matches('.').to_owned();
    let place = namespace.map(|name| format!(" in namespace {name}")).unwrap_or_default();
    let answers = context.memo.get::<Answers>();
    let (mut answers, mut missing) = (answers.0.lock().await, Vec::new());
    for verb in verbs {
        let question = format!("{verb} {resource}{place}");
        let answer = match answers.get(&question) {
            Some(known) => *known,
            None => is_allowed(context.client, verb, group, &collection.plural, namespace).await?,
        };
        answers.insert(question, answer);
        missing.extend((!answer).then_some(*verb));
    }
    let line = format!("{} {resource}{place}, {purpose}", missing.join(", "));
    Ok(Vec::from_iter((!missing.is_empty()).then_some(line)))
}

pub async fn is_allowed(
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
