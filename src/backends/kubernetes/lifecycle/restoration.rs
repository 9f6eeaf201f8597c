//! How far a claim's restore has come, as an annotation of the claim.

use serde::{Deserialize, Serialize};

use crate::backends::kubernetes::api::Object;
use crate::model::{Code, Error, Finding, Result};

/// It is stored on users' clusters, so neither it nor the record's fields must ever change.
pub const ANNOTATION: &str = "tautline/restore";

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Record {
    pub snapshot: String,
    /// Set once the data is back. From then on pods may write, so the rollback must not be repeated.
    pub rollback: Option<RolledBack>,
    /// Whether all workloads were started again. The record stays, as whoever was cut off just then can't know.
    pub is_finished: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct RolledBack {
    pub undo: String,
    /// The image's newest undo snapshot, which tells whether there was another rollback since.
    pub latest_undo: String,
}

impl Record {
    pub fn of(claim: &Object) -> Result<Option<Self>> {
        let unreadable = |_| {
            Error::refused(format!("the claim's annotation {ANNOTATION} can't be read"))
                .hint("Remove it")
        };
        claim
            .annotation(ANNOTATION)
            .map(|it| serde_json::from_str(it).map_err(unreadable))
            .transpose()
    }
}

pub fn finding(claim: &Object) -> Option<Finding> {
    let Record { snapshot, .. } = Record::of(claim).ok()?.filter(|it| !it.is_finished)?;
    Some(Finding::new(
        Code::Interrupted,
        format!("claim {}", claim.identity().path()),
        format!(
            "its restore from the snapshot {snapshot} hasn't finished, so its workloads may be stopped"
        ),
        "Unless it is still running, run the plan tautline::restore_volume again",
    ))
}
