//! Deleting an object of any kind, and waiting until it is gone.

use std::sync::Mutex;

use serde_json::json;

use super::live::Live;
use super::losses;
use super::replacement::abandoned;
use crate::backends::kubernetes::api::fields::Namespace;
use crate::backends::kubernetes::api::{BuiltIn, Context, Object, Propagation, VOLUMES};
use crate::model::{Change, Error, LossKind, Plan, Result, Verdict, lock};
use crate::support::wait::{self, Progress};

/// The finalizers that block the deletion of a bound volume or of a claim in use. `force` removes them.
const PROTECTIONS: [&str; 2] = ["kubernetes.io/pv-protection", "kubernetes.io/pvc-protection"];

/// The finalizer that holds a deleted object until nothing names it as an owner.
pub const ORPHAN: &str = "orphan";

/// A planned removal. It cancels any unfinished replacement.
pub struct Removal {
    live: Live,
    propagation: Propagation,
    /// Whether the cluster's protection has to be lifted, if it is deleted all the same.
    unprotects: bool,
}

impl Removal {
    pub async fn plan(context: &Context<'_>, live: Live) -> Result<Plan<Self>> {
        let mut plan = losses::of_removal(context, &live.object).await?;
        if let Some(journal) = live.committed() {
            plan.cascade.extend(abandoned::left(context, &live.object, journal).await?);
        }
        let has_begun = live.object.is_terminating() || !live.object.is_saved();
        plan.changes.extend(has_begun.then(deletion_under_way));
        let may_be_used =
            plan.losses.iter().any(|it| it.kind.is_use() || it.kind == LossKind::Unseen);
        // The controller is slow to lift a volume's protection after its claim has gone.
        let unprotects = may_be_used || live.object.is(&VOLUMES);
        Ok(plan.map(|propagation| Self { live, propagation, unprotects }))
    }

    pub async fn dry_run(&self, context: &Context<'_>) -> Result<()> {
        match &self.live.object {
            object if object.is_saved() => object.check_deletion(context, self.propagation).await,
            _ => Ok(()),
        }
    }

    pub async fn apply(&self, context: &Context<'_>) -> Result<()> {
        let Live { object, journal } = &self.live;
        if object.is_saved() {
            let stands = !object.is_terminating();
            let reply = if stands { object.delete(context, self.propagation).await? } else { None };
            await_gone(context, object, reply, self.unprotects).await?;
        }
        let Some(journal) = journal else { return Ok(()) };
        if journal.is_committed(object) {
            abandoned::discard(context, object.namespace(), &journal.record, Some(journal)).await?;
        }
        journal.remove(context).await
    }
}

/// Deletes something that Tautline has made and that has nothing to lose, whatever controllers have done to it.
pub async fn discard(context: &Context<'_>, object: &Object) -> Result<()> {
    await_gone(context, object, object.discard(context, Propagation::Background).await?, true).await
}

/// The answer to a declaration that wants a terminating object present.
pub fn under_way<Write>(object: &Object) -> Verdict<Write> {
    let holders =
        object.metadata().finalizers.iter().map(|it| format!(", held by the finalizer {it}"));
    let error = Error::refused(format!("it is being deleted{}", holders.collect::<String>()));
    Verdict::Blocked(deletion_under_way(), error.hint("It is created anew once it is gone"))
}

fn deletion_under_way() -> Change {
    Change::resumption("deletion", "begun", "finished")
}

/// Waits until a deleted object is gone. On a timeout, the error names its finalizers. With `unprotects`,
/// those in [`PROTECTIONS`] are removed. That can't be done before the deletion, as the controller would
/// put them back.
pub async fn await_gone(
    context: &Context<'_>,
    deleted: &Object,
    reply: Option<Object>,
    unprotects: bool,
) -> Result<()> {
    let is_held = |it: &Object| it.is_terminating() && !it.metadata().finalizers.is_empty();
    let reply = Mutex::new(reply.filter(is_held));
    wait::until("the deletion", context.timeout, || async {
        let mut now = lock(&reply).take();
        if now.is_none() {
            now = context.client.reread(deleted).await?;
        }
        let same = now.filter(|now| now.uid() == deleted.uid());
        let Some(mut now) = same else { return Ok(Progress::Done(())) };
        let (protections, others): (Vec<_>, Vec<_>) =
            now.metadata().finalizers.iter().partition(|name| PROTECTIONS.contains(&name.as_str()));
        // The garbage collector is about to write, and would cause a conflict.
        let is_collected = others.iter().any(|it| *it == ORPHAN);
        if unprotects && !protections.is_empty() && now.is_terminating() && !is_collected {
            let patch = json!({ "metadata": { "finalizers": others } });
            let is_last = others.is_empty();
            // Warnings about an object that is going away are of no use.
            match now.patch(patch).quiet().send(context).await {
                Ok(_) if is_last => return Ok(Progress::Done(())),
                Ok(patched) => now = patched,
                Err(error) if error.may_retry() => return Ok(Progress::Waiting(error.message)),
                Err(error) => return Err(error),
            }
        }
        holdup(&now).map(Progress::Waiting)
    })
    .await
}

/// Why a deleted object is still there.
fn holdup(object: &Object) -> Result<String> {
    let own = match object.metadata().finalizers.as_slice() {
        [] => "it is still terminating".into(),
        finalizers => format!("it is held by the finalizer {}", finalizers.join(", ")),
    };
    // The finalizers that keep a namespace are those of its contents, which only its status names.
    let conditions = match object.built_in() {
        BuiltIn::Namespace => object.parse::<Namespace>()?.status.and_then(|it| it.conditions),
        _ => None,
    };
    let holding =
        conditions.into_iter().flatten().filter(|it| it.status.as_deref() == Some("True"));
    Ok(holding.filter_map(|it| it.message).fold(own, |all, message| format!("{all}: {message}")))
}
