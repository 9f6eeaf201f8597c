//! What a write would lose. Types only state these facts, and the [judge](super::judge) decides.

use super::key::Key;

/// What a plan says if it would lose nothing.
pub const NO_LOSS: [Loss; 0] = [];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossKind {
    /// The resource's own data, to whose loss naming it consents.
    OwnData,
    /// Its own data too, but of a sort that a prune may take after a wait.
    SecretValue,
    /// Data other than its own: someone else's, or that of a thing which it takes along.
    Foreign,
    /// It can't be seen what would be lost, or whether this is the thing meant.
    Unseen,
    /// The credentials may not look for something that is unlikely to be there.
    Denied,
    /// Something that stays names it.
    InUse,
    /// Only the old pods of a rollout still name it.
    Rollout,
    /// Another owner holds it.
    Held,
    /// The run declares present a thing that would go with it.
    Declared,
}

impl LossKind {
    pub fn is_use(self) -> bool {
        matches!(self, Self::InUse | Self::Rollout)
    }
}

/// One thing that a write would lose.
#[derive(Clone, Debug)]
pub struct Loss {
    pub kind: LossKind,
    /// As a clause: "it is bound to claim default/db". With a subject, it ends in a singular noun.
    pub clause: String,
    /// Losses with the same clause are told as one, with a list of their subjects.
    pub subject: Option<String>,
    /// Once any of these has gone, the loss no longer arises.
    pub cleared_by: Vec<Key>,
    /// Their target, if they are in another.
    pub elsewhere: Option<String>,
    /// A next step other than `force`.
    pub hint: Option<String>,
}

impl Loss {
    pub fn new(kind: LossKind, clause: impl Into<String>) -> Self {
        let (subject, cleared_by, elsewhere, hint) = Default::default();
        Self { kind, clause: clause.into(), subject, cleared_by, elsewhere, hint }
    }

    pub fn own_data(clause: impl Into<String>) -> Self {
        Self::new(LossKind::OwnData, clause)
    }

    pub fn foreign(clause: impl Into<String>) -> Self {
        Self::new(LossKind::Foreign, clause)
    }

    pub fn unseen(clause: impl Into<String>) -> Self {
        Self::new(LossKind::Unseen, clause)
    }

    pub fn in_use(clause: impl Into<String>) -> Self {
        Self::new(LossKind::InUse, clause)
    }

    pub fn held(clause: impl Into<String>) -> Self {
        Self::new(LossKind::Held, clause)
    }

    pub fn of(self, subject: impl ToString) -> Self {
        Self { subject: Some(subject.to_string()), ..self }
    }

    pub fn cleared_by(mut self, keys: impl IntoIterator<Item = Key>) -> Self {
        self.cleared_by.extend(keys);
        self
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}
