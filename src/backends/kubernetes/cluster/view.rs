//! The cluster as a real run would find it at this point. Under noop, that is what the server has,
//! with the changes of earlier resources laid over it. Guards read through this.

use std::sync::Arc;

use crate::backends::kubernetes::{Collection, Context, Object};
use crate::model::{Effect, Projection, Result};

/// Wraps an object as a plan's projection, which later resources find in the ledger.
pub fn projection(object: &Object) -> Option<Projection> {
    Some(Arc::new(object.clone()))
}

pub async fn get(
    context: &Context<'_>,
    collection: &Collection,
    namespace: Option<&str>,
    name: &str,
) -> Result<Option<Object>> {
    match context.ledger.simulated(&collection.identity(namespace, name)) {
        Some(Effect::Removed) => Ok(None),
        Some(effect) if effect.projection::<Object>().is_some() => Ok(effect.projection().cloned()),
        _ => context.client.get(collection, namespace, name).await,
    }
}

pub async fn list(
    context: &Context<'_>,
    collection: &Collection,
    namespace: Option<&str>,
) -> Result<Vec<Object>> {
    let listed = context.client.list(collection, namespace).await?;
    Ok(overlay(context, collection, listed, |it| {
        namespace.is_none() || it.namespace() == namespace
    }))
}

/// A list from the server, as it would be by now. `is_selected` picks the objects that belong in it.
pub fn overlay(
    context: &Context<'_>,
    collection: &Collection,
    mut listed: Vec<Object>,
    is_selected: impl Fn(&Object) -> bool,
) -> Vec<Object> {
    let identity = |object: &Object| collection.identity(object.namespace(), object.name());
    listed.retain(|object| {
        let effect = context.ledger.simulated(&identity(object));
        effect.is_none_or(|effect| matches!(effect, Effect::Written(None)))
    });
    let kind = collection.identity(None, "");
    for (key, step) in context.ledger.simulated_steps(kind.backend, &kind.kind) {
        // A step is recorded under the object's aliases too, so only its own key counts.
        listed
            .extend(step.projection().filter(|it| identity(it) == key && is_selected(it)).cloned());
    }
    listed
}
