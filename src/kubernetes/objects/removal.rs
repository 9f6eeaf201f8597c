//! Deleting an object, and seeing it gone.

use serde_json::Value;

use super::live::Live;
use super::{Context, tree};
use crate::kubernetes::{Object, client, storage};
use crate::resource::{Error, ErrorKind, Result};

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
        storage::unprotect(context, collection, object).await?;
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
