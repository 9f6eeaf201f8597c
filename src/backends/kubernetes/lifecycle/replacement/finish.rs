//! The part of a replacement that follows the deletion. Any run may take it up, at any step.

use std::time::Instant;

use serde_json::json;

use super::journal::{self, Journal, Record};
use super::{Strategy, abandoned, interim, policy_patch, trial, unmarking};
use crate::backends::kubernetes::api::{CONFIG_MAPS, Context, Mutation, Object, SECRETS, VOLUMES};
use crate::backends::kubernetes::cluster::storage::{self, Binding};
use crate::backends::kubernetes::lifecycle::{losses, removal};
use crate::backends::kubernetes::ownership::apply;
use crate::model::{Error, ErrorKind, Result, unless};
use crate::support::wait::{self, Progress};

/// A replacement whose old object is deleted. Each step may be repeated.
pub struct Committed {
    /// The object to create.
    new: Object,
    record: Record,
    journal: Option<Journal>,
}

impl Committed {
    pub fn new(old: &Object, record: Record, journal: Option<Journal>) -> Result<Self> {
        Ok(Self { new: Object::new(old.collection(), &record.object)?, record, journal })
    }

    pub async fn finish(&self, context: &Context<'_>, strategy: &impl Strategy) -> Result<Object> {
        let new = self.recreate(context, strategy).await.map_err(|error| {
            let Some(journal) = &self.journal else {
                let hint = "The next run creates the new one, from its declaration";
                return error.during("the old one is deleted, but").hint(hint);
            };
            let step =
                format!("the old one is deleted, and the new one is saved in {journal}, but");
            error.during(step).hint("Nothing is lost, and the next run finishes the replacement")
        })?;
        let Some(patch) = unmarking(&new) else { return Ok(new) };
        let step = format!("it is whole, but its annotation {} remains", journal::MARK);
        new.amend(patch).quiet().send(context).await.map_err(|error| error.during(step))
    }

    async fn recreate(&self, context: &Context<'_>, strategy: &impl Strategy) -> Result<Object> {
        let made = self.await_old(context).await?;
        if made.is_none() {
            abandoned::discard(context, self.new.namespace(), &self.record, self.journal.as_ref())
                .await?;
        }
        strategy.prepare(context, &self.new).await?;
        // An object that has no more than its declaration says is made in its final form.
        if self.journal.is_none() && self.record.managed_fields.is_null() {
            return create(context, apply::creation(context, &self.new)?).await;
        }
        let new = match made {
            Some(new) => new,
            None => create(context, interim(&self.new)?.creation()).await?,
        };
        let mut new = strategy.settle(context, &self.record, new).await?;
        if new.is(&VOLUMES) {
            new = restore_policy(context, new, storage::reclaim_policy(&self.new)?).await?;
        }
        if let Some(journal) = &self.journal {
            journal.remove(context).await?;
        }
        Ok(new)
    }

    /// Waits until the old object is gone. Returns the new one if an earlier run has made it.
    async fn await_old(&self, context: &Context<'_>) -> Result<Option<Object>> {
        let Self { new, record: Record { old_uid, is_forced, .. }, .. } = self;
        match context.client.reread(new).await? {
            Some(old) if old.uid() == old_uid => {
                freeze(context, &old).await?;
                let unprotects = *is_forced || old.is(&VOLUMES);
                removal::await_gone(context, &old, Some(old.clone()), unprotects).await?;
                Ok(None)
            }
            Some(other) if !self.is_successor(&other)? => {
                let place = new.place();
                let journal = Journal::find(context, new.collection(), place, None, Instant::now());
                // If the record has gone too, another run has finished the work.
                let is_stuck = journal.await?.is_some_and(|it| it.record.old_uid == *old_uid);
                let kind = if is_stuck { ErrorKind::Refused } else { ErrorKind::Conflict };
                Err(Error::new(kind, "another object took its name during the replacement"))
            }
            successor => Ok(successor),
        }
    }

    fn is_successor(&self, object: &Object) -> Result<bool> {
        if !object.is(&VOLUMES) {
            let is_interim = journal::is_marked(object) && !journal::is_fenced(object);
            return Ok(self.journal.is_some() && is_interim);
        }
        let (live, saved) = (object.value()?, &self.record.object);
        let names = ["/spec/rbd/image", "/spec/csi/volumeHandle"];
        Ok(names.iter().all(|pointer| live.pointer(pointer) == saved.pointer(pointer)))
    }
}

/// A finalizer can hold an old Secret or ConfigMap for long. What was written to it meanwhile would be lost, so
/// the server is made to turn that down.
async fn freeze(context: &Context<'_>, old: &Object) -> Result<()> {
    if (old.is(&SECRETS) || old.is(&CONFIG_MAPS)) && losses::finalizers(old).next().is_some() {
        let frozen = old.amend(json!({ "immutable": true })).quiet();
        unless(ErrorKind::Conflict, frozen.send(context).await)?;
    }
    Ok(())
}

/// Sends a creation, and retries while the old object's quota, address or node port hasn't been released.
async fn create(context: &Context<'_>, creation: Mutation) -> Result<Object> {
    let attempt = async || match creation.send(context).await {
        Err(error) if trial::awaits_release(&error) => Ok(Progress::Waiting(error.message)),
        created => created.map(Progress::Done),
    };
    wait::until("room for the new one", context.timeout, attempt).await
}

async fn restore_policy(context: &Context<'_>, volume: Object, policy: String) -> Result<Object> {
    let is_released = !await_claim(context, &volume).await?;
    let volume = context.client.reread(&volume).await?.unwrap_or(volume);
    if storage::reclaim_policy(&volume)? == policy {
        return Ok(volume);
    }
    if is_released {
        let name = volume.name();
        context.warnings.add(format!(
            "the claim of volume '{name}' is gone, so the volume stays Retain and keeps its data"
        ));
        return Ok(volume);
    }
    volume.patch(policy_patch(&policy)).quiet().send(context).await
}

/// Waits until a volume and its claim are Bound again. `false` means that the claim is gone.
async fn await_claim(context: &Context<'_>, volume: &Object) -> Result<bool> {
    let Some(binding) = Binding::of(volume)? else { return Ok(true) };
    let is_bound = |it: &Object| it.value().is_ok_and(|it| it["status"]["phase"] == "Bound");
    let look = async || {
        // The claim can still read Bound from before, so the volume is asked first.
        let volume = context.client.reread(volume).await?;
        let Some(claim) = binding.claim(context).await? else { return Ok(Progress::Done(false)) };
        Ok(match is_bound(&claim) && volume.as_ref().is_some_and(is_bound) {
            true => Progress::Done(true),
            false => Progress::Waiting(format!("claim {binding} is not Bound")),
        })
    };
    wait::until("the claim to bind again", context.timeout, look).await
}
