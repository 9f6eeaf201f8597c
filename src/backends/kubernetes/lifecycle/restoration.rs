//! How far a claim's restore has come, as an annotation of the claim.

use serde::{Deserialize, Serialize};

use crate::backends::kubernetes::api::Object;
use crate::model::{Code, Error, Finding, Result};

/// It is stored on users' clusters, so neither it nor the record's fields must ever change.
pub const ANNOTATION: &str = "tautline/restore";

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Record {
    /// The last restore that has written, or may have. Pods may have written since, so it isn't repeated unasked.
    pub last: Option<Restored>,
    /// The restore that workloads may be stopped for.
    pub underway: Option<Underway>,
}

/// The snapshot that a restore goes to. The IDs are Ceph's.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Source {
    pub name: String,
    pub id: u64,
    pub image_id: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Restored {
    pub source: Source,
    /// The ID of the snapshot that its last attempt took. `None` if it never saw its own end.
    pub attempt: Option<u64>,
    /// The name of its undo snapshot.
    pub undo: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Underway {
    pub source: Source,
    /// The ID of the last snapshot that any rollback had taken before.
    pub since: u64,
    /// The snapshot that it is about to take, which is thus no sign of another rollback.
    pub taking: Option<String>,
    /// Whether the image has had a rollback's record for it, and so may have been written to.
    pub has_begun: bool,
}

impl Record {
    pub fn of(claim: &Object) -> Result<Self> {
        let unreadable = |_| {
            Error::refused(format!("the claim's annotation {ANNOTATION} can't be read"))
                .hint("Remove it")
        };
        claim
            .annotation(ANNOTATION)
            .map_or_else(|| Ok(Self::default()), |it| serde_json::from_str(it).map_err(unreadable))
    }
}

pub fn finding(claim: &Object) -> Option<Finding> {
    let snapshot = Record::of(claim).ok()?.underway?.source.name;
    Some(Finding::new(
        Code::Interrupted,
        format!("claim {}", claim.identity().path()),
        format!(
            "its restore from the snapshot {snapshot} hasn't finished, so its workloads may be stopped"
        ),
        "Unless it is still running, run the plan tautline::restore_volume again",
    ))
}
