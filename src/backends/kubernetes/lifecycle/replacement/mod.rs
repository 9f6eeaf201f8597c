//! Deletes an object and creates it anew, without losing it to a crash or to another run in between.
//!
//! ```text
//! standing --fence, save--> recorded --delete--> committed --create, settle, drop the record--> standing
//!     ^------fence, drop the record------'
//! ```
//!
//! A recorded replacement can be called off or begun anew. Either first changes the object, which makes the
//! deletion by whoever recorded it fail. A committed one can only be finished, which any run does from the
//! [journal]. What the object owns is orphaned, and a volume keeps its claim.

mod begin;
mod finish;
pub mod journal;
pub mod trial;

pub use self::begin::Planned;
pub use self::finish::Committed;
pub use self::journal::{Journal, Record};
use async_trait::async_trait;
use serde_json::{Value, json};

use self::journal::{FENCE, MARK};
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::object::{Collection, Object, VOLUMES};
use crate::backends::kubernetes::api::{rejection, requests, tree};
use crate::backends::kubernetes::cluster::storage::{self, RETAIN};
use crate::backends::kubernetes::cluster::view;
use crate::model::{NO_LOSS, Plan, Result};
use crate::transport::http::Request;

/// What a type adds to the steps that all replacements share.
#[async_trait]
pub trait Strategy: Sync {
    /// Runs once the old object is gone.
    async fn prepare(&self, _context: &Context<'_>, _record: &Record) -> Result<()> {
        Ok(())
    }

    /// A request that makes the new object in its final form, if it has no more than its declaration says.
    fn direct_creation(&self, _context: &Context<'_>, _record: &Record) -> Option<Request> {
        None
    }

    /// Runs once the new object exists.
    async fn settle(
        &self,
        _context: &Context<'_>,
        _record: &Record,
        new: Object,
    ) -> Result<Object> {
        Ok(new)
    }
}

/// A planned move to the next standing object.
pub enum Replacement {
    Begin(Planned),
    Finish(Committed),
    CallOff(Collection, Object, Option<Journal>),
}

impl Replacement {
    /// The plan for an object whose replacement stopped before the deletion, or left only its marks behind.
    pub fn call_off(
        collection: &Collection,
        object: &Object,
        journal: Option<&Journal>,
    ) -> Option<Plan<Self>> {
        let outcome = if journal.is_some() {
            "called off"
        } else {
            unmarking(collection, object).and(Some("cleared away"))?
        };
        let plan =
            Plan::new(Self::CallOff(collection.clone(), object.clone(), journal.cloned()), NO_LOSS);
        Some(Plan {
            changes: vec![Journal::change(outcome)],
            projection: view::projection(object),
            ..plan
        })
    }

    pub async fn apply(self, context: &Context<'_>, strategy: &impl Strategy) -> Result<Object> {
        match self {
            Self::Begin(planned) => planned.begin(context).await?.finish(context, strategy).await,
            Self::Finish(committed) => committed.finish(context, strategy).await,
            Self::CallOff(collection, object, journal) => {
                call_off(context, &collection, object, journal).await
            }
        }
    }
}

async fn call_off(
    context: &Context<'_>,
    collection: &Collection,
    mut object: Object,
    journal: Option<Journal>,
) -> Result<Object> {
    let send = async |object: &Object, patch| {
        rejection::send(context, &requests::merge_patch(collection, object, patch)).await
    };
    if let Some(journal) = journal {
        let mut patch = fence(collection, &object);
        if let Some(policy) = journal.record.old_policy.as_deref().map(policy_patch) {
            let mut restored = object.parse()?;
            json_patch::merge(&mut restored, &policy);
            // Its claim may have gone meanwhile, and then only Retain keeps its data.
            if storage::of_volume_write(context, Some(&object), &Object::new(&restored)?)
                .await?
                .is_empty()
            {
                json_patch::merge(&mut patch, &policy);
            }
        }
        object = send(&object, patch).await?;
        journal.remove(context).await?;
    }
    match unmarking(collection, &object) {
        Some(patch) => send(&object, patch).await,
        None => Ok(object),
    }
}

/// A patch that always changes an object, so that a deletion which was planned earlier fails.
fn fence(collection: &Collection, object: &Object) -> Value {
    let mut annotations = json!({ FENCE: format!("{:016x}", fastrand::u64(..)) });
    if *collection != VOLUMES {
        tree::set(
            &mut annotations,
            &[MARK],
            journal::secret_name(collection, object.namespace(), object.name()).into(),
        );
    }
    json!({ "metadata": { "annotations": annotations } })
}

/// The patch that takes a replacement's marks off an object, if it has any.
fn unmarking(collection: &Collection, object: &Object) -> Option<Value> {
    (journal::is_marked(collection, object) || journal::is_fenced(object))
        .then(|| json!({ "metadata": { "annotations": { MARK: null, FENCE: null } } }))
}

/// The new object as it is first created. A volume is retained until its claim is seen bound again.
fn interim(collection: &Collection, object: &Value) -> Value {
    let text = |key: &str| object["metadata"][key].as_str();
    let mark =
        || journal::secret_name(collection, text("namespace"), text("name").unwrap_or_default());
    let patch = match *collection == VOLUMES {
        true => policy_patch(RETAIN),
        false => json!({ "metadata": { "annotations": { MARK: mark() } } }),
    };
    let mut interim = object.clone();
    json_patch::merge(&mut interim, &patch);
    interim
}

pub fn policy_patch(policy: &str) -> Value {
    json!({ "spec": { "persistentVolumeReclaimPolicy": policy } })
}
