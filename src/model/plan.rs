//! What a type is asked to plan, and its answer.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::change::Change;
use super::error::Error;
use super::key::Key;
use super::loss::Loss;

/// The move from what is live to what is declared.
#[derive(Debug)]
pub enum Transition<'a, Live> {
    Create,
    Update(&'a Live),
    /// Asked for only after an update needed a replacement, and `replace` is set.
    Replace(&'a Live),
    Delete(&'a Live),
}

impl<Live> Clone for Transition<'_, Live> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<Live> Copy for Transition<'_, Live> {}

impl<'a, Live> Transition<'a, Live> {
    pub fn live(self) -> Option<&'a Live> {
        match self {
            Self::Create => None,
            Self::Update(live) | Self::Replace(live) | Self::Delete(live) => Some(live),
        }
    }
}

/// A type's answer to a [`Transition`].
pub enum Verdict<Write> {
    InSync,
    Write(Plan<Write>),
    /// Every difference, of which at least one can't be made in place. The engine marks those that
    /// the descriptor lists as immutable.
    NeedsReplacement(Vec<Change>),
    /// The server is in the middle of an operation on the resource, which has to finish first.
    Blocked(Change, Error),
}

impl<Write> Verdict<Write> {
    /// What differs from the declaration.
    pub fn changes(self) -> Vec<Change> {
        match self {
            Self::InSync => Vec::new(),
            Self::Write(Plan { changes, .. }) | Self::NeedsReplacement(changes) => changes,
            Self::Blocked(operation, _) => vec![operation],
        }
    }

    pub fn map<Other>(self, wrap: impl FnOnce(Write) -> Other) -> Verdict<Other> {
        match self {
            Self::InSync => Verdict::InSync,
            Self::Write(plan) => Verdict::Write(plan.map(wrap)),
            Self::NeedsReplacement(changes) => Verdict::NeedsReplacement(changes),
            Self::Blocked(operation, error) => Verdict::Blocked(operation, error),
        }
    }
}

/// The predicted state of a thing after a write, in a form that its back end chooses.
pub type Projection = Arc<dyn Any + Send + Sync>;

/// A write, with what the user and the rest of the run should know about it.
pub struct Plan<Write> {
    /// The differences. The engine fills them in for a creation or replacement that lists none.
    pub changes: Vec<Change>,
    /// What the write would lose.
    pub losses: Vec<Loss>,
    /// The steps of a write that takes several.
    pub steps: Vec<String>,
    /// What the resource comes to hold exclusively.
    pub leases: Vec<Lease>,
    /// What the server would remove along with the resource, at any depth.
    pub cascade: Vec<Key>,
    /// Other things whose change in this run could widen the cascade, so that they should go first.
    pub follows: Vec<Key>,
    /// What later resources see of this one under noop.
    pub projection: Option<Projection>,
    /// Whether the write has the effect of a refresh, so that a later notification in this run is ignored.
    pub covers_refresh: bool,
    pub write: Write,
}

impl<Write> Plan<Write> {
    /// There is no plan that is silent on loss: one without any says [`NO_LOSS`](super::NO_LOSS).
    pub fn new(write: Write, losses: impl IntoIterator<Item = Loss>) -> Self {
        Self {
            changes: Vec::new(),
            losses: Vec::from_iter(losses),
            steps: Vec::new(),
            leases: Vec::new(),
            cascade: Vec::new(),
            follows: Vec::new(),
            projection: None,
            covers_refresh: false,
            write,
        }
    }

    pub fn map<Other>(self, wrap: impl FnOnce(Write) -> Other) -> Plan<Other> {
        let Self { changes, losses, steps, leases, cascade, follows, projection, .. } = self;
        let (write, covers_refresh) = (wrap(self.write), self.covers_refresh);
        Plan { changes, losses, steps, leases, cascade, follows, projection, covers_refresh, write }
    }

    pub fn losing(mut self, losses: impl IntoIterator<Item = Loss>) -> Self {
        self.losses.extend(losses);
        self
    }

    /// This plan as an update, which is no write if nothing differs.
    pub fn changing(self, changes: Vec<Change>) -> Verdict<Write> {
        if changes.is_empty() { Verdict::InSync } else { Verdict::Write(Self { changes, ..self }) }
    }
}

impl<Write> From<Plan<Write>> for Verdict<Write> {
    fn from(plan: Plan<Write>) -> Self {
        Self::Write(plan)
    }
}

/// A hold on something that only one resource may have, such as the right to write to an image.
///
/// A type checks the server for other holders. The engine checks the other plans of the run.
#[derive(Clone, Debug)]
pub struct Lease {
    pub key: Key,
    /// Further properties that tell two things with this key apart, each as a set of equivalent values.
    /// Two things differ if one property's sets are disjoint. An empty set means unknown, and matches
    /// anything.
    pub facets: Vec<BTreeSet<String>>,
    /// Who holds it, for the message to another that wants it: "the volume 'db'".
    pub holder: String,
    /// What follows the holder in that message: "already writes to the image kube/db".
    pub conflict: String,
    pub hint: &'static str,
}

impl Lease {
    pub fn overlaps(&self, other: &Self) -> bool {
        let may_agree = |(ours, theirs): (&BTreeSet<_>, &BTreeSet<_>)| {
            ours.is_empty() || theirs.is_empty() || !ours.is_disjoint(theirs)
        };
        self.key == other.key && self.facets.iter().zip(&other.facets).all(may_agree)
    }

    /// The error for when `holder` has it already.
    pub fn refusal(&self, holder: &str) -> Error {
        Error::refused(format!("{holder} {}", self.conflict)).hint(self.hint)
    }
}
