//! The part of a replacement that follows the deletion. Any run may take it up, at any step.

use std::time::Instant;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::Value;

use super::journal::{self, Journal, Record};
use super::{Strategy, interim, policy_patch, trial, unmarking};
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::object::{CLAIMS, Collection, Object, VOLUMES};
use crate::backends::kubernetes::api::{rejection, requests};
use crate::backends::kubernetes::cluster::storage::{self, Binding};
use crate::backends::kubernetes::lifecycle::removal;
use crate::model::{Error, ErrorKind, Result, Warnings};
use crate::support::wait::{self, Progress};
use crate::transport::http::Request;

/// A replacement whose old object is deleted. Each step may be repeated.
pub struct Committed {
    pub(super) collection: Collection,
    pub record: Record,
    pub(super) journal: Option<Journal>,
}

impl Committed {
    pub fn resume(collection: &Collection, journal: &Journal) -> Self {
        let (collection, record) = (collection.clone(), Record::clone(&journal.record));
        Self { collection, record, journal: Some(journal.clone()) }
    }

    pub async fn finish(&self, context: &Context<'_>, strategy: &impl Strategy) -> Result<Object> {
        let finished = async {
            let made = self.await_old(context).await?;
            strategy.prepare(context, &self.record).await?;
            let saved = &self.record.object;
            let new = match made {
                Some(new) => new,
                None if let Some(request) = strategy.direct_creation(context, &self.record) => {
                    return self.create(context, &request).await;
                }
                None => {
                    let request = requests::create(
                        &self.collection,
                        self.place().0,
                        &interim(&self.collection, saved),
                    );
                    self.create(context, &request).await?
                }
            };
            let mut new = strategy.settle(context, &self.record, new).await?;
            if self.collection == VOLUMES {
                new = self.restore_policy(context, new).await?;
            }
            if let Some(journal) = &self.journal {
                journal.remove(context).await?;
            }
            Ok(new)
        };
        let new = finished.await.map_err(|error| self.explain(error))?;
        let Some(patch) = unmarking(&self.collection, &new) else { return Ok(new) };
        let unmarked = context
            .client
            .write(&requests::amend(&self.collection, &new, patch), &Warnings::default())
            .await;
        unmarked.map_err(|error| {
            error.during(format!("it is whole, but its annotation {} remains", journal::MARK))
        })
    }

    /// Says where things stand after a step has failed.
    fn explain(&self, error: Error) -> Error {
        let (stand, next) = match &self.journal {
            Some(journal) => (
                format!(
                    "the old one is deleted, and the new one is saved in {}",
                    journal.description()
                ),
                "Nothing is lost, and the next run finishes the replacement",
            ),
            None => (
                "the old one is deleted".into(),
                "The next run creates the new one, from its declaration",
            ),
        };
        error.during(format!("{stand}, but")).hint(next)
    }

    fn place(&self) -> (Option<&str>, &str) {
        let metadata = &self.record.object["metadata"];
        (metadata["namespace"].as_str(), metadata["name"].as_str().unwrap_or_default())
    }

    /// Waits until the old object is gone. Returns the new one if an earlier run has made it.
    async fn await_old(&self, context: &Context<'_>) -> Result<Option<Object>> {
        let (namespace, name) = self.place();
        match context.client.get(&self.collection, namespace, name).await? {
            Some(old) if old.metadata().uid == self.record.old_uid => {
                let unprotects = self.record.is_forced || self.collection == VOLUMES;
                removal::await_gone(context, &self.collection, &old, Some(old.clone()), unprotects)
                    .await
                    .map(|()| None)
            }
            Some(new) if self.is_successor(&new)? => Ok(Some(new)),
            Some(_) => {
                let journal = Journal::find(
                    context,
                    &self.collection,
                    (namespace, name),
                    None,
                    Instant::now(),
                )
                .await?;
                // If the record has gone too, another run has finished the work.
                let is_stuck = journal.is_some_and(|it| it.record.old_uid == self.record.old_uid);
                let kind = if is_stuck { ErrorKind::Refused } else { ErrorKind::Conflict };
                Err(Error::new(kind, "another object took its name during the replacement"))
            }
            None => Ok(None),
        }
    }

    fn is_successor(&self, object: &Object) -> Result<bool> {
        if self.collection != VOLUMES {
            return Ok(self.journal.is_some()
                && journal::is_marked(&self.collection, object)
                && !journal::is_fenced(object));
        }
        let (live, saved) = (object.parse::<Value>()?, &self.record.object);
        let names = ["/spec/rbd/image", "/spec/csi/volumeHandle"];
        Ok(names.iter().all(|pointer| live.pointer(pointer) == saved.pointer(pointer)))
    }

    /// Sends a creation, and retries while the old object's quota, address or node port hasn't been released.
    async fn create(&self, context: &Context<'_>, request: &Request) -> Result<Object> {
        wait::until("room for the new one", context.timeout, || async {
            match rejection::send(context, request).await {
                Err(error) if trial::awaits_release(&error) => Ok(Progress::Waiting(error.message)),
                created => created.map(Progress::Done),
            }
        })
        .await
    }

    async fn restore_policy(&self, context: &Context<'_>, volume: Object) -> Result<Object> {
        let is_released = !await_claim(context, &volume).await?;
        let policy = storage::reclaim_policy(&Object::new(&self.record.object)?)?;
        let volume = context.client.get(&VOLUMES, None, volume.name()).await?.unwrap_or(volume);
        if storage::reclaim_policy(&volume)? == policy {
            return Ok(volume);
        }
        if is_released {
            context.warnings.add(format!(
                "the claim of volume '{}' is gone, so the volume stays Retain and keeps its data",
                volume.name()
            ));
            return Ok(volume);
        }
        let request = requests::merge_patch(&VOLUMES, &volume, policy_patch(&policy));
        context.client.write(&request, &Warnings::default()).await
    }
}

/// Waits until a volume and its claim are Bound again. `false` means that the claim is gone.
async fn await_claim(context: &Context<'_>, volume: &Object) -> Result<bool> {
    let Some(binding) = Binding::of(volume)? else { return Ok(true) };
    wait::until("the claim to bind again", context.timeout, || async {
        // The claim can still read Bound from before, so the volume is asked first.
        let volume = context.client.get(&VOLUMES, None, volume.name()).await?;
        let claim = context.client.get(&CLAIMS, Some(&binding.namespace), &binding.name).await?;
        let Some(claim) = claim.filter(|claim| claim.metadata().uid == binding.uid) else {
            return Ok(Progress::Done(false));
        };
        let volume = volume.map(|volume| volume.parse::<PersistentVolume>()).transpose()?;
        let phases = [
            volume.and_then(|volume| volume.status?.phase),
            claim.parse::<PersistentVolumeClaim>()?.status.and_then(|status| status.phase),
        ];
        Ok(match phases.iter().all(|phase| phase.as_deref() == Some("Bound")) {
            true => Progress::Done(true),
            false => Progress::Waiting(format!("claim {binding} is not Bound")),
        })
    })
    .await
}
