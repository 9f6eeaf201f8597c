//! Deletes an object and creates it anew, without losing it to a crash or to another run in between.
//!
//! ```text
//! standing --fence, save--> recorded --delete--> committed --create, settle, drop the record--> standing
//!     ^------fence, drop the record------'
//! ```
//!
//! A recorded replacement can be called off or begun anew. Either first changes the object, which makes the
//! deletion by whoever recorded it fail. A committed one can only be finished, which any run does from the
//! [journal]. A volume keeps its claim.

pub mod abandoned;
mod begin;
mod finish;
pub mod journal;
pub mod trial;

use async_trait::async_trait;
use serde_json::{Value, json};

use self::finish::Committed;
use self::journal::{FENCE, MARK};
use super::live::Live;
use crate::backends::kubernetes::api::{Context, Object, VOLUMES, tree};
use crate::backends::kubernetes::cluster::storage::{self, RETAIN};
use crate::model::{NO_LOSS, Plan, Result};

pub use self::begin::{Planned, Saving};
pub use self::journal::{Journal, Record};

/// What a type adds to the steps that all replacements share.
#[async_trait(?Send)]
pub trait Strategy {
    /// Runs once the record is saved. A conflict calls the replacement off.
    async fn confirm(&self, context: &Context<'_>, old: &Object, journal: &Journal) -> Result<()>;

    /// Runs once the old object is gone.
    async fn prepare(&self, _context: &Context<'_>, _new: &Object) -> Result<()> {
        Ok(())
    }

    /// Runs once the new object exists.
    async fn settle(&self, _: &Context<'_>, _: &Record, new: Object) -> Result<Object> {
        Ok(new)
    }
}

/// A planned move to the next standing object.
pub enum Replacement {
    Begin(Planned),
    Finish(Committed),
    CallOff(Live),
}

impl Replacement {
    /// The plan for an object whose replacement stopped before the deletion, or left only its marks behind.
    pub fn call_off(live: &Live) -> Option<Plan<Self>> {
        let leftover = unmarking(&live.object).and(Some("cleared away"));
        let changes =
            vec![Journal::change(live.journal.as_ref().and(Some("called off")).or(leftover)?)];
        let projection = live.object.projection();
        Some(Plan { changes, projection, ..Plan::new(Self::CallOff(live.clone()), NO_LOSS) })
    }

    /// The plan that finishes a committed replacement, with `object` as the new one.
    pub fn finish(live: &Live, journal: &Journal, object: Value) -> Result<Plan<Self>> {
        let record = Record { object, ..Record::clone(&journal.record) };
        let write = Self::Finish(Committed::new(&live.object, record, Some(journal.clone()))?);
        Ok(Plan { changes: vec![Journal::change("finished")], ..Plan::new(write, NO_LOSS) })
    }

    pub async fn apply(self, context: &Context<'_>, strategy: &impl Strategy) -> Result<Object> {
        let committed = match self {
            Self::Begin(planned) => planned.begin(context, strategy).await?,
            Self::Finish(committed) => committed,
            Self::CallOff(live) => return call_off(context, live).await,
        };
        committed.finish(context, strategy).await
    }
}

async fn call_off(context: &Context<'_>, Live { mut object, journal }: Live) -> Result<Object> {
    if let Some(journal) = journal {
        let mut patch = fence(&object);
        // Its claim may have gone meanwhile, and then only Retain keeps its data.
        if let Some(policy) = journal.record.old_policy.as_deref().map(policy_patch)
            && let restored = object.patched(&policy)?
            && storage::of_volume_write(context, Some(&object), &restored).await?.is_empty()
        {
            json_patch::merge(&mut patch, &policy);
        }
        object = object.patch(patch).send(context).await?;
        journal.remove(context).await?;
    }
    let Some(patch) = unmarking(&object) else { return Ok(object) };
    object.patch(patch).send(context).await
}

/// A patch that always changes an object, so that a deletion which was planned earlier fails.
fn fence(object: &Object) -> Value {
    let mut patch = if object.is(&VOLUMES) { json!({}) } else { marking(object) };
    let attempt = format!("{:016x}", fastrand::u64(..));
    tree::set(&mut patch, &["metadata", "annotations", FENCE], attempt.into());
    patch
}

fn marking(object: &Object) -> Value {
    json!({ "metadata": { "annotations": { MARK: journal::secret_name(&object.key()) } } })
}

/// The patch that takes a replacement's marks off an object, if it has any.
fn unmarking(object: &Object) -> Option<Value> {
    (journal::is_marked(object) || journal::is_fenced(object))
        .then(|| json!({ "metadata": { "annotations": { MARK: null, FENCE: null } } }))
}

/// The new object as it is first created. A volume is retained until its claim is seen bound again.
fn interim(new: &Object) -> Result<Object> {
    new.patched(&if new.is(&VOLUMES) { policy_patch(RETAIN) } else { marking(new) })
}

pub fn policy_patch(policy: &str) -> Value {
    json!({ "spec": { "persistentVolumeReclaimPolicy": policy } })
}
