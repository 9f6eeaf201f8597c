//! The part of a replacement that can still be called off: its checks, its record, and the deletion.

use serde_json::Value;

use super::journal::{self, Carrier, Journal, Record};
use super::{Committed, fence, interim, policy_patch, trial};
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::object::{Collection, Object, VOLUMES};
use crate::backends::kubernetes::api::requests::{self, Propagation};
use crate::backends::kubernetes::cluster::storage::{self, Binding, RETAIN};
use crate::backends::kubernetes::lifecycle::removal;
use crate::model::{Error, ErrorKind, Loss, Result, Warnings};
use crate::support::wait::{self, Progress};

/// A replacement whose writes have passed their dry runs.
pub struct Planned {
    collection: Collection,
    old: Object,
    record: Record,
    /// `None` if the declaration says all that the new object has, so that nothing needs saving.
    carrier: Option<Carrier>,
    /// The journal of an earlier attempt that stopped before the deletion.
    earlier: Option<Journal>,
    /// Why the record can't be saved, though it should be.
    pub loss: Option<Loss>,
}

impl Planned {
    /// Sends each write as a dry run, before anything is touched. `record` holds the new object.
    pub async fn plan(
        context: &Context<'_>,
        collection: &Collection,
        old: &Object,
        record: Record,
        is_saved: bool,
        earlier: Option<&Journal>,
    ) -> Result<Self> {
        let (collection, old, earlier) = (collection.clone(), old.clone(), earlier.cloned());
        let mut planned = Self { collection, old, record, carrier: None, earlier, loss: None };
        let Self { collection, old, record, .. } = &planned;
        let last = record.object.clone();
        let first = if is_saved { interim(collection, &last) } else { last.clone() };
        for object in std::iter::once(&first).chain((first != last).then_some(&last)) {
            let tried = trial::creation(context, collection, old, object).await;
            tried.and_then(|it| it.map_err(|rejection| rejection.error)).map_err(|error| {
                let noun = if *collection == VOLUMES { "volume" } else { "object" };
                error.during(format!("checking the new {noun}"))
            })?;
        }
        if is_saved {
            match planned.choose_carrier(context).await {
                Ok(carrier) => planned.carrier = Some(carrier),
                Err(error)
                    if is_refusal(&error)
                        && planned.collection != VOLUMES
                        && planned.earlier.is_none() =>
                {
                    planned.loss = Some(Loss::own_data(format!(
                        "a crash halfway would lose it, as {}",
                        error.message
                    )));
                }
                Err(error) => return Err(error),
            }
        }
        if let Some(patch) = planned.retention(&planned.old)?.or_else(|| planned.fence()) {
            let request = requests::merge_patch(&planned.collection, &planned.old, patch);
            let tried =
                context.client.write(&requests::dry_run(request), &Warnings::default()).await;
            if let Err(error) = tried.map(drop).or_else(ignore_conflict) {
                return Err(error.during("checking the change to the old one"));
            }
        }
        removal::try_deletion(context, &planned.collection, &planned.old, Propagation::Orphan)
            .await?;
        Ok(planned)
    }

    async fn choose_carrier(&self, context: &Context<'_>) -> Result<Carrier> {
        let mut first_error = None;
        for carrier in self.record.carriers(&self.collection, &self.old)? {
            let tried = async {
                let request = requests::dry_run(carrier.creation());
                let created = context.client.write(&request, &Warnings::default()).await;
                created.map(drop).or_else(ignore_conflict)?;
                let saved = Object::new(&carrier.body)?;
                removal::try_deletion(context, carrier.collection, &saved, Propagation::Background)
                    .await?;
                journal::check_findable(context, &carrier).await
            };
            match tried.await {
                Ok(()) => return Ok(carrier),
                Err(error) if is_refusal(&error) => {
                    let step = format!("it has to be saved in {} first", carrier.description());
                    first_error.get_or_insert(error.during(step));
                }
                Err(error) => return Err(error),
            }
        }
        Err(first_error.unwrap_or_else(|| Error::refused("it can't be saved anywhere")))
    }

    /// The patch that comes before the record. It leads from an object to its record, and it keeps whoever saved an
    /// earlier record from deleting the object.
    fn fence(&self) -> Option<Value> {
        let is_needed = if self.collection == VOLUMES {
            self.earlier.is_some()
        } else {
            self.carrier.is_some()
        };
        is_needed.then(|| fence(&self.collection, &self.old))
    }

    /// The patch that makes a volume safe to delete. It comes after the record, which has the old policy.
    fn retention(&self, old: &Object) -> Result<Option<Value>> {
        Ok((self.collection == VOLUMES && storage::reclaim_policy(old)? != RETAIN)
            .then(|| policy_patch(RETAIN)))
    }

    /// The steps to show the user. `creation` describes how the new object is made.
    pub fn steps(&self, creation: Vec<String>, claim: Option<&Binding>) -> Vec<String> {
        let save =
            self.carrier.iter().map(|carrier| format!("save it in {}", carrier.description()));
        if self.collection != VOLUMES {
            let delete = "delete the old object, and wait until it is gone".into();
            let end = self.carrier.iter().map(|_| "delete the saved copy".into());
            let check = std::iter::once("have the server check the new object".into());
            return check.chain(save).chain([delete]).chain(creation).chain(end).collect();
        }
        let retains = self.record.old_policy.as_deref() != Some(RETAIN);
        std::iter::once("have the server check the new volume".into())
            .chain(save)
            .chain(retains.then(|| "set the old volume to Retain".into()))
            .chain(["delete the old volume, then lift its protection".into()])
            .chain(creation)
            .chain(claim.map(|claim| format!("wait until claim {claim} is Bound again")))
            .chain(["restore the reclaim policy, and delete the placeholder".into()])
            .collect()
    }

    /// Saves the record, and deletes the old object.
    pub async fn begin(self, context: &Context<'_>) -> Result<Committed> {
        let mut old = self.old.clone();
        self.patch(context, &mut old, self.fence()).await?;
        let journal = match &self.carrier {
            Some(carrier) => {
                Some(carrier.save(context, &self.record, self.earlier.as_ref()).await?)
            }
            None => None,
        };
        match (self.delete(context, &mut old).await, journal) {
            (Ok(()), journal) => {
                Ok(Committed { collection: self.collection, record: self.record, journal })
            }
            (Err(error), Some(journal)) if error.kind == ErrorKind::Conflict => {
                // Another run may have replaced the object, and would then never look for this record.
                let policy = self.record.old_policy.as_ref();
                if policy.is_none() || policy == Some(&storage::reclaim_policy(&old)?) {
                    journal.remove(context).await?;
                }
                Err(error)
            }
            (Err(error), Some(journal)) if error.kind != ErrorKind::Uncertain => {
                Err(error.during(format!(
                    "the old one stands, and the new one is saved in {}, but",
                    journal.description()
                )))
            }
            (Err(error), _) => Err(error),
        }
    }

    async fn patch(
        &self,
        context: &Context<'_>,
        old: &mut Object,
        patch: Option<Value>,
    ) -> Result<()> {
        if let Some(request) =
            patch.map(|patch| requests::merge_patch(&self.collection, old, patch))
        {
            // The old object's warnings are of no use now.
            *old = context.client.write(&request, &Warnings::default()).await?;
        }
        Ok(())
    }

    async fn delete(&self, context: &Context<'_>, old: &mut Object) -> Result<()> {
        self.patch(context, old, self.retention(old)?).await?;
        let (request, old) = (requests::delete(&self.collection, old, Propagation::Orphan), &*old);
        let Err(error) = context.client.remove(&request, context.warnings).await else {
            return Ok(());
        };
        // Without a journal, the engine couldn't tell this deletion from anyone else's.
        wait::recover(error, context.timeout, || async {
            let now = context.client.get(&self.collection, old.namespace(), old.name()).await?;
            Ok(
                match now.is_some_and(|now| {
                    now.metadata().uid == old.metadata().uid && !now.is_terminating()
                }) {
                    true => Progress::Waiting("it is still there".into()),
                    false => Progress::Done(()),
                },
            )
        })
        .await
    }
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::Rejected | ErrorKind::Denied)
}

/// In a dry run, a conflict comes after all checks have passed.
fn ignore_conflict(error: Error) -> Result<()> {
    if error.kind == ErrorKind::Conflict { Ok(()) } else { Err(error) }
}
