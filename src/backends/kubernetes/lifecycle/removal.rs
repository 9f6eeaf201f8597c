//! Deleting an object of any kind, and waiting until it is gone.

use k8s_openapi::api::core::v1::Namespace;
use serde_json::json;

use super::losses::{self, Impact};
use super::replacement::Journal;
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::kinds::BuiltIn;
use crate::backends::kubernetes::api::object::{Collection, Object, VOLUMES};
use crate::backends::kubernetes::api::requests::{self, Propagation};
use crate::backends::kubernetes::cluster::dependents;
use crate::model::{Change, ErrorKind, LossKind, Plan, Result, Warnings, lock};
use crate::support::wait::{self, Progress};

/// The finalizers that block the deletion of a bound volume or of a claim in use. `force` removes them.
const PROTECTIONS: [&str; 2] = ["kubernetes.io/pv-protection", "kubernetes.io/pvc-protection"];

/// The finalizer that holds a deleted object until nothing names it as an owner.
pub const ORPHAN: &str = "orphan";

/// A planned removal.
pub struct Removal {
    collection: Collection,
    object: Object,
    /// The journal of an unfinished replacement, which the removal cancels.
    journal: Option<Journal>,
    /// Whether it may be in use. If it is deleted all the same, the cluster's protection has to be lifted.
    may_be_used: bool,
}

impl Removal {
    /// If a replacement was interrupted, `object` may exist only as the copy in `journal`.
    pub async fn plan(
        context: &Context<'_>,
        collection: &Collection,
        object: &Object,
        journal: Option<&Journal>,
    ) -> Result<Plan<Self>> {
        let Impact { losses, cascade, co_owners, .. } =
            losses::of_removal(context, collection, object).await?;
        let has_begun = object.is_terminating() || !object.is_saved();
        let may_be_used = losses
            .iter()
            .any(|it| matches!(it.kind, LossKind::InUse | LossKind::Rollout | LossKind::Unseen));
        let (collection, object, journal) = (collection.clone(), object.clone(), journal.cloned());
        let removal = Self { collection, object, journal, may_be_used };
        let changes = Vec::from_iter(has_begun.then(deletion_under_way));
        Ok(Plan { changes, cascade, follows: co_owners, ..Plan::new(removal, losses) })
    }

    pub async fn dry_run(&self, context: &Context<'_>) -> Result<()> {
        let Self { collection, object, .. } = self;
        match object.is_saved() {
            true => {
                try_deletion(
                    context,
                    collection,
                    object,
                    dependents::propagation(collection, object),
                )
                .await
            }
            false => Ok(()),
        }
    }

    pub async fn apply(&self, context: &Context<'_>) -> Result<()> {
        let Self { collection, object, .. } = self;
        if object.is_saved() {
            let request =
                requests::delete(collection, object, dependents::propagation(collection, object));
            let reply = match object.is_terminating() {
                true => None,
                false => context.client.remove(&request, context.warnings).await?,
            };
            // The controller is slow to lift a volume's protection after its claim has gone.
            await_gone(
                context,
                collection,
                object,
                reply,
                self.may_be_used || *collection == VOLUMES,
            )
            .await?;
        }
        match &self.journal {
            Some(journal) => journal.remove(context).await,
            None => Ok(()),
        }
    }
}

/// Deletes something that Tautline has made and that has nothing to lose, whatever controllers have done to it.
pub async fn discard(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
) -> Result<()> {
    let options = json!({ "preconditions": { "uid": object.metadata().uid } });
    let request = requests::delete(collection, object, Propagation::Background).json(&options);
    match context.client.remove(&request, context.warnings).await {
        // Another object has its name by now.
        Err(error) if error.kind == ErrorKind::Conflict => Ok(()),
        reply => await_gone(context, collection, object, reply?, true).await,
    }
}

pub fn deletion_under_way() -> Change {
    Change::resumption("deletion", "begun", "finished")
}

/// Sends a deletion as a dry run.
pub async fn try_deletion(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
    propagation: Propagation,
) -> Result<()> {
    let request = requests::dry_delete(collection, object, propagation);
    match context.client.remove(&request, context.warnings).await {
        // A real run would read it again and go on.
        Err(error) if error.kind == ErrorKind::Conflict => Ok(()),
        result => result.map(drop),
    }
}

/// Waits until a deleted object is gone. On a timeout, the error names its finalizers. With `unprotects`,
/// those in [`PROTECTIONS`] are removed. That can't be done before the deletion, as the controller would
/// put them back.
pub async fn await_gone(
    context: &Context<'_>,
    collection: &Collection,
    deleted: &Object,
    reply: Option<Object>,
    unprotects: bool,
) -> Result<()> {
    let reply = std::sync::Mutex::new(
        reply.filter(|it| it.is_terminating() && !it.metadata().finalizers.is_empty()),
    );
    wait::until("the deletion", context.timeout, || async {
        let mut now = lock(&reply).take();
        if now.is_none() {
            now = context.client.get(collection, deleted.namespace(), deleted.name()).await?;
        }
        let Some(mut now) = now.filter(|now| now.metadata().uid == deleted.metadata().uid) else {
            return Ok(Progress::Done(()));
        };
        let (protections, others): (Vec<_>, Vec<_>) =
            now.metadata().finalizers.iter().partition(|name| PROTECTIONS.contains(&name.as_str()));
        // The garbage collector is about to write, and would cause a conflict.
        let is_collected = others.iter().any(|it| *it == ORPHAN);
        if unprotects && !protections.is_empty() && now.is_terminating() && !is_collected {
            let patch = json!({ "metadata": { "finalizers": others } });
            let is_last = others.is_empty();
            // Warnings about an object that is going away are of no use.
            let request = requests::merge_patch(collection, &now, patch);
            match context.client.write(&request, &Warnings::default()).await {
                Ok(_) if is_last => return Ok(Progress::Done(())),
                Ok(patched) => now = patched,
                Err(error) if matches!(error.kind, ErrorKind::Conflict | ErrorKind::Uncertain) => {
                    return Ok(Progress::Waiting(error.message));
                }
                Err(error) => return Err(error),
            }
        }
        holdup(collection, &now).map(Progress::Waiting)
    })
    .await
}

/// Why a deleted object is still there.
fn holdup(collection: &Collection, object: &Object) -> Result<String> {
    let own = match object.metadata().finalizers.as_slice() {
        [] => "it is still terminating".into(),
        finalizers => format!("it is held by the finalizer {}", finalizers.join(", ")),
    };
    // The finalizers that keep a namespace are those of its contents, which only its status names.
    let conditions = match collection.built_in() {
        BuiltIn::Namespace => object.parse::<Namespace>()?.status.and_then(|it| it.conditions),
        _ => None,
    };
    let holding = conditions.into_iter().flatten().filter(|condition| condition.status == "True");
    Ok(holding.filter_map(|it| it.message).fold(own, |all, message| format!("{all}: {message}")))
}
