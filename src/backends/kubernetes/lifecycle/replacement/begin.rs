//! The part of a replacement that can still be called off: its checks, its record, and the deletion.

use itertools::Itertools;
use serde_json::Value;

use super::finish::Committed;
use super::journal::{Journal, Record};
use super::{Strategy, fence, interim, policy_patch, trial};
use crate::backends::kubernetes::api::{CLAIMS, Context, Object, Propagation, VOLUMES, tree};
use crate::backends::kubernetes::cluster::storage::{self, Binding, RETAIN};
use crate::backends::kubernetes::lifecycle::live::Live;
use crate::model::{Error, ErrorKind, Loss, NO_LOSS, Plan, Result, unless};
use crate::support::wait::{self, Progress};

/// Whether a replacement keeps a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Saving {
    No,
    /// The object could be made from its declaration, but other runs have a use for the record.
    IfAllowed,
    /// A crash would otherwise lose a part of the object.
    Needed,
}

/// A replacement whose writes have passed their dry runs.
pub struct Planned {
    /// Its journal is that of an earlier attempt, which stopped before the deletion.
    old: Live,
    record: Record,
    /// `None` if the declaration says all that the new object has, so that nothing needs saving.
    journal: Option<Journal>,
}

impl Planned {
    /// Sends each write as a dry run, before anything is touched. `record` holds the new object.
    pub async fn plan(
        context: &Context<'_>,
        old: Live,
        record: Record,
        saving: Saving,
    ) -> Result<Plan<Self>> {
        let (object, mut plan) =
            (old.object.clone(), Plan::new(Self { old, record, journal: None }, NO_LOSS));
        let (planned, is_volume) = (&mut plan.write, object.is(&VOLUMES));
        let last = Object::new(object.collection(), &planned.record.object)?;
        let is_saved = saving != Saving::No;
        let first = if is_saved { interim(&last)? } else { last.clone() };
        let step = if is_volume { "checking the new volume" } else { "checking the new object" };
        plan.losses.extend(trial::check_addresses(context, &object, &planned.record.object).await?);
        for new in [first.value()?, last.value()?].iter().dedup() {
            let tried = trial::creation(context, &object, new).await;
            tried.and_then(|it| it.map_err(|it| it.error)).map_err(|error| error.during(step))?;
        }
        if is_saved {
            match planned.choose_journal(context).await {
                Ok(journal) => planned.journal = Some(journal),
                Err(error) if is_refusal(&error) && !is_volume && planned.old.journal.is_none() => {
                    let clause = format!("a crash halfway would lose it, as {}", error.message);
                    plan.losses.extend((saving == Saving::Needed).then(|| Loss::own_data(clause)));
                }
                Err(error) => return Err(error),
            }
        }
        if let Some(patch) = retention(&object)?.or_else(|| planned.fence()) {
            // A conflict comes after all checks have passed.
            let tried =
                unless(ErrorKind::Conflict, object.patch(patch).quiet().check(context).await);
            tried.map_err(|error| error.during("checking the change to the old one"))?;
        }
        object.check_deletion(context, Propagation::Orphan).await?;
        Ok(plan)
    }

    async fn choose_journal(&self, context: &Context<'_>) -> Result<Journal> {
        let mut first_error = None;
        for journal in self.record.journals(&self.old.object)? {
            let Err(error) = journal.check(context).await else { return Ok(journal) };
            if !is_refusal(&error) {
                return Err(error);
            }
            first_error
                .get_or_insert(error.during(format!("it has to be saved in {journal} first")));
        }
        Err(first_error.unwrap_or_else(|| Error::refused("it can't be saved anywhere")))
    }

    /// The patch that comes before the record. It leads from an object to its record, and it keeps whoever saved an
    /// earlier record from deleting the object.
    fn fence(&self) -> Option<Value> {
        let journal = if self.old.object.is(&VOLUMES) { &self.old.journal } else { &self.journal };
        journal.as_ref().map(|_| fence(&self.old.object))
    }

    /// The steps to show the user. `creation` describes how the new object is made.
    pub fn steps(&self, creation: Vec<String>, claim: Option<&Binding>) -> Vec<String> {
        let save = self.journal.iter().map(|journal| format!("save it in {journal}"));
        if !self.old.object.is(&VOLUMES) {
            let delete = "delete the old object, and wait until it is gone".into();
            let end = self.journal.iter().map(|_| "delete the saved copy".into());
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
    pub async fn begin(self, context: &Context<'_>, strategy: &impl Strategy) -> Result<Committed> {
        let mut old = self.old.object.clone();
        amend(context, &mut old, self.fence()).await?;
        let mut journal = self.journal;
        if let Some(journal) = &mut journal {
            // While the old object stands, an earlier record can safely go.
            if let Some(earlier) = &self.old.journal {
                earlier.remove(context).await?;
            }
            journal.carrier = journal.carrier.creation().send(context).await?;
        }
        let deleted = async {
            if let Some(journal) = &journal {
                strategy.confirm(context, &old, journal).await?;
            }
            delete(context, &mut old).await
        };
        match (deleted.await, journal) {
            (Ok(()), journal) => Committed::new(&old, self.record, journal),
            (Err(error), Some(journal)) if error.kind == ErrorKind::Conflict => {
                // Another run may have replaced the object, and would then never look for this record.
                let policy = self.record.old_policy;
                if policy.is_none() || policy == Some(storage::reclaim_policy(&old)?) {
                    journal.remove(context).await?;
                }
                Err(error)
            }
            (Err(error), Some(journal)) if error.kind != ErrorKind::Uncertain => Err(error
                .during(format!("the old one stands, and the new one is saved in {journal}, but"))),
            (Err(error), _) => Err(error),
        }
    }
}

/// The patch that makes a volume safe to delete. It comes after the record, which has the old policy.
fn retention(old: &Object) -> Result<Option<Value>> {
    Ok((old.is(&VOLUMES) && storage::reclaim_policy(old)? != RETAIN).then(|| policy_patch(RETAIN)))
}

async fn amend(context: &Context<'_>, old: &mut Object, patch: Option<Value>) -> Result<()> {
    let Some(patch) = patch else { return Ok(()) };
    // The old object's warnings are of no use now.
    *old = old.patch(patch).quiet().send(context).await?;
    Ok(())
}

async fn delete(context: &Context<'_>, old: &mut Object) -> Result<()> {
    amend(context, old, retention(old)?).await?;
    // A cascade would also take a claim that has gained this owner since the plan.
    let send = async |it: Object| it.delete(context, Propagation::Orphan).await;
    let (old, attempts) = (&*old, 10);
    let sent =
        context.client.despite_conflicts(attempts, old.clone(), |now| is_as_judged(old, now), send);
    let Err(error) = sent.await else { return Ok(()) };
    let stands = |now: Object| now.uid() == old.uid() && !now.is_terminating();
    // Without a journal, the engine couldn't tell this deletion from anyone else's.
    let look = async || {
        let now = context.client.reread(old).await?;
        Ok(Progress::unless(now.is_some_and(stands).then_some("it is still there")))
    };
    wait::recover(error, context.timeout, look).await
}

/// Whether only its status has changed. The fence itself has a Deployment's controller write that.
fn is_as_judged(old: &Object, now: &Object) -> bool {
    let content = |it: &Object| {
        let mut whole = it.value().ok()?;
        for path in
            [&["status"][..], &["metadata", "resourceVersion"], &["metadata", "managedFields"]]
        {
            tree::take(&mut whole, path);
        }
        Some(whole)
    };
    // Their status tells whether they hold data.
    !old.is(&VOLUMES) && !old.is(&CLAIMS) && content(old).is_some_and(|it| Some(it) == content(now))
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::Rejected | ErrorKind::Denied)
}
