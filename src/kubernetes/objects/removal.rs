//! Deleting an object, and seeing it gone.

use serde_json::{Value, json};

use super::live::Live;
use super::{Context, tree};
use crate::kubernetes::{Object, client};
use crate::resource::{Error, ErrorKind, Result};
use crate::wait::{self, Progress};

/// The finalizers that keep a bound volume and a claim in use, which is what `force` overrides.
const PROTECTIONS: [&str; 2] = ["kubernetes.io/pv-protection", "kubernetes.io/pvc-protection"];

pub async fn remove(context: &Context<'_>, live: &Live, forced: bool) -> Result<()> {
    let Live { collection, object } = live;
    if object.metadata().deletion_timestamp.is_none() {
        context.client.remove(&client::delete(collection, object), context.warnings).await?;
    }
    finish(context, live, forced).await
}

/// Whether an object is still there, and no deletion has reached it.
pub async fn is_untouched(
    context: &Context<'_>,
    Live { collection, object }: &Live,
) -> Result<bool> {
    let now = context.client.get(collection, object.namespace(), object.name()).await?;
    Ok(now
        .as_ref()
        .map(Object::metadata)
        .is_some_and(|now| now.uid == object.metadata().uid && now.deletion_timestamp.is_none()))
}

/// Waits until a deleted object is gone.
pub async fn finish(context: &Context<'_>, live: &Live, forced: bool) -> Result<()> {
    let Live { collection, object } = live;
    if forced {
        // Only now: before the deletion, the controller would put the finalizer back.
        wait::until("the deletion", context.timeout, || unprotect(context, live)).await?;
    }
    let gone = context.client.await_gone(collection, object, context.timeout).await;
    match gone {
        Err(error) if error.kind == ErrorKind::Timeout && live.built_in() == "Namespace" => {
            Err(match namespace_holdup(context, live).await {
                Some(holdup) => Error { message: format!("{}: {holdup}", error.message), ..error },
                None => error,
            })
        }
        gone => gone,
    }
}

async fn unprotect(
    context: &Context<'_>,
    Live { collection, object }: &Live,
) -> Result<Progress<()>> {
    let now = context.client.get(collection, object.namespace(), object.name()).await?;
    let Some(now) = now.filter(|now| now.metadata().uid == object.metadata().uid) else {
        return Ok(Progress::Done(()));
    };
    let (protections, others): (Vec<_>, Vec<_>) =
        now.metadata().finalizers.iter().partition(|name| PROTECTIONS.contains(&name.as_str()));
    if protections.is_empty() {
        return Ok(Progress::Done(()));
    }
    let patch =
        client::merge_patch(collection, &now, json!({ "metadata": { "finalizers": others } }));
    match context.client.write(&patch, context.warnings).await {
        Err(error) if matches!(error.kind, ErrorKind::Conflict | ErrorKind::Uncertain) => {
            Ok(Progress::Waiting(error.message))
        }
        written => written.map(|_| Progress::Done(())),
    }
}

/// What keeps a namespace. The finalizers are those of its contents, which only its status names.
async fn namespace_holdup(context: &Context<'_>, namespace: &Live) -> Option<String> {
    let now =
        context.client.get(&namespace.collection, None, namespace.object.name()).await.ok()??;
    let now: Value = now.parse().ok()?;
    let holding =
        tree::items(&now["status"]["conditions"]).iter().filter(|it| it["status"] == "True");
    let messages: Vec<_> = holding.filter_map(|condition| condition["message"].as_str()).collect();
    (!messages.is_empty()).then(|| messages.join("; "))
}
