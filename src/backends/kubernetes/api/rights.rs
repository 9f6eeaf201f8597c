//! What the credentials may do.

use http::Method;
use serde_json::{Value, json};

use super::Collection;
use super::client::{Client, Context};
use crate::model::Result;
use crate::support::cache::{Age, CachedBy};
use crate::transport::http::Request;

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
    // Many objects need the same rights.
    let (answers, mut missing) = (context.memo.get::<CachedBy<String, bool>>(), Vec::new());
    for verb in verbs {
        let asking = is_allowed(context.client, verb, group, &collection.plural, namespace);
        let answer = answers.of(format!("{verb} {resource}{place}")).get(Age::Any, asking).await?;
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
