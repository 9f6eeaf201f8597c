//! What happened to a resource. The JSON form is public: see `docs/command-line.md`.

use serde::Serialize;

use crate::model::{Attributes, Change, Error, ErrorKind, Export, Plan, Sighting};

/// What was done or, under noop, would be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Created,
    Updated,
    Replaced,
    Deleted,
    #[default]
    Unchanged,
    Failed,
    Skipped,
}

impl Outcome {
    pub fn is_change(self) -> bool {
        matches!(self, Self::Created | Self::Updated | Self::Replaced | Self::Deleted)
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Skipped)
    }
}

/// The result for one resource. It holds no secret.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    #[serde(rename = "type")]
    pub type_name: String,
    pub title: String,
    /// The title of the bundle that it is a member of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<String>,
    pub outcome: Outcome,
    pub noop: bool,
    /// Whether its own `noop => true` kept it from being changed in a real run.
    #[serde(skip)]
    pub is_held_back: bool,
    /// What was or would be changed. Beside an error, what had been changed by then.
    pub changes: Vec<Change>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    /// For a bundle, the reports of its members.
    #[serde(skip)]
    pub members: Vec<Self>,
    /// [`Plan::covers_refresh`].
    #[serde(skip)]
    pub covers_refresh: bool,
    /// Whether its removal is left to a later run.
    #[serde(skip)]
    pub is_waiting: bool,
    /// Whether it is as declared, and its error came from waiting for it.
    #[serde(skip)]
    pub is_unready: bool,
    /// Whether it failed after a write that landed or may yet, even if no change shows.
    #[serde(skip)]
    pub may_have_written: bool,
    /// Only for a caller that keeps baselines.
    #[serde(skip)]
    pub sighting: Option<Box<Sighting>>,
}

impl Report {
    pub fn of<Write>(outcome: Outcome, plan: &Plan<Write>) -> Self {
        let (changes, steps) = (plan.changes.clone(), plan.steps.clone());
        Self { outcome, changes, steps, covers_refresh: plan.covers_refresh, ..Self::default() }
    }

    /// The same changes, followed by a failure.
    pub fn failed(self, error: Error) -> Self {
        Self { changes: self.changes, ..error.into() }
    }

    /// The report, followed by those of its members.
    pub fn flattened(mut self) -> Vec<Self> {
        let members = std::mem::take(&mut self.members);
        std::iter::once(self).chain(members).collect()
    }

    pub fn reference(&self) -> String {
        format!("{}[{}]", self.type_name, self.title)
    }

    /// Whether the resource was created or replaced.
    pub fn made_anew(&self) -> bool {
        matches!(self.outcome, Outcome::Created | Outcome::Replaced) && !self.changes.is_empty()
    }

    /// Whether it failed or was skipped, and surely wrote nothing.
    pub fn failed_without_writing(&self) -> bool {
        // A wait fails only for something that exists.
        let is_wait = |it: &Error| matches!(it.kind, ErrorKind::Timeout | ErrorKind::Unverified);
        self.changes.is_empty()
            && !self.may_have_written
            && self.error.as_ref().is_some_and(|error| !is_wait(error))
    }

    /// Whether the run changed the resource or, if it is a noop run, would.
    pub fn has_changed(&self) -> bool {
        !self.changes.is_empty() && !self.is_held_back
    }
}

impl From<Error> for Report {
    fn from(error: Error) -> Self {
        let outcome =
            if error.kind == ErrorKind::Skipped { Outcome::Skipped } else { Outcome::Failed };
        Self { outcome, error: Some(error), ..Self::default() }
    }
}

/// A resource as `get` prints it: `name`, `ensure`, then its attributes.
pub type State = Attributes;

/// A resource as `get` shows it.
pub struct Row {
    pub state: State,
    /// [`Export::columns`].
    pub columns: Vec<(&'static str, String)>,
}

impl Row {
    /// Without an export, the resource is absent.
    pub fn new(name: String, export: Option<Export>) -> Self {
        let ensure = if export.is_some() { "present" } else { "absent" };
        let Export { attributes, columns, .. } = export.unwrap_or_default();
        let head = [("name".into(), name.into()), ("ensure".into(), ensure.into())];
        Self { state: head.into_iter().chain(attributes).collect(), columns }
    }
}
