//! The rule for loss: the one place that decides whether a write may be made.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use jiff::SignedDuration;

use super::context::Context;
use super::error::{Error, enumerate};
use super::key::Key;
use super::loss::{Loss, LossKind};

/// How long a dropped Secret waits: time enough for a broken render or an outdated catalog to be noticed.
const GRACE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// Why a write is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Created,
    Updated,
    Replaced,
    /// The resource itself is declared absent.
    Named,
    Purged,
    Pruned,
    /// Its bundle is declared absent.
    Uninstalled,
}

impl Reason {
    /// Whether it is a removal for which nobody has named the resource.
    pub fn is_unnamed(self) -> bool {
        matches!(self, Self::Purged | Self::Pruned | Self::Uninstalled)
    }

    pub fn verb(self) -> &'static str {
        match self {
            Self::Created => "create",
            Self::Updated => "change",
            Self::Replaced => "replace",
            _ => "remove",
        }
    }
}

/// The facts about one write.
#[derive(Clone)]
pub struct Case {
    /// The resource, as a hint names it.
    pub reference: String,
    pub reason: Reason,
    pub force: bool,
    pub losses: Vec<Loss>,
    /// How long ago it was marked as dropped.
    pub dropped_for: Option<SignedDuration>,
}

/// What becomes of another thing in this run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Goes,
    Waits,
    Stays,
}

#[derive(Debug)]
pub enum Judgement {
    Go {
        warnings: Vec<String>,
    },
    /// A later run judges it again. Meanwhile it has to be marked as dropped, if `starts_grace`.
    Wait {
        why: String,
        starts_grace: bool,
        warns: bool,
    },
    /// A purge passes over it, as the catalog still needs it.
    Spare,
    Refuse(Error),
}

/// What one loss calls for, mildest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ruling {
    Allow,
    Warn,
    Wait,
    NeedForce,
    Never,
    Spare,
}

fn ruling(case: &Case, loss: &Loss, fate: impl Fn(&Key) -> Fate) -> Ruling {
    use {LossKind::*, Reason::*};
    let is_due = case.dropped_for.is_some_and(|time| time >= GRACE);
    let cleared = loss.cleared_by.iter().map(fate).min().unwrap_or(Fate::Stays);
    match (loss.kind, case.reason) {
        (Declared, Purged) => Ruling::Spare,
        (Declared, _) => Ruling::Never,
        (Denied, Named) => Ruling::Warn,
        _ if case.force || cleared == Fate::Goes => Ruling::Allow,
        (OwnData | SecretValue, Named) | (SecretValue, Uninstalled) => Ruling::Allow,
        (SecretValue, Purged | Pruned) if is_due => Ruling::Allow,
        (SecretValue | Rollout, Purged | Pruned) => Ruling::Wait,
        _ if cleared == Fate::Waits => Ruling::Wait,
        _ => Ruling::NeedForce,
    }
}

/// Judges one write. `fate` tells of the removals that would clear its losses.
pub fn judge(case: &Case, fate: impl Fn(&Key) -> Fate) -> Judgement {
    verdict(case, fate, "set force => true")
}

impl Case {
    /// Judges a write that a command makes, outside any run. `how_to_force` is in that command's words.
    pub fn check(&self, how_to_force: &str) -> Result<(), Error> {
        match verdict(self, |_| Fate::Stays, how_to_force) {
            Judgement::Refuse(error) => Err(error),
            _ => Ok(()),
        }
    }
}

impl<Client> Context<'_, Client> {
    /// Judges a part of an update that can be left out, so that a refusal needn't stop the rest.
    pub fn may_lose(&self, loss: Loss) -> bool {
        let (reference, force, losses) = (String::new(), self.force, vec![loss]);
        Case { reference, reason: Reason::Updated, force, losses, dropped_for: None }
            .check("")
            .is_ok()
    }
}

fn verdict(case: &Case, fate: impl Fn(&Key) -> Fate, how_to_force: &str) -> Judgement {
    let rulings = Vec::from_iter(case.losses.iter().map(|loss| (ruling(case, loss, &fate), loss)));
    let strictest = rulings.iter().map(|(ruling, _)| *ruling).max().unwrap_or(Ruling::Allow);
    let decisive = Vec::from_iter(rulings.iter().filter(|it| it.0 == strictest).map(|it| it.1));
    let has = |kind| decisive.iter().any(|loss| loss.kind == kind);
    let why = clauses(&decisive).join("; ");
    let refusal = Error::refused(format!("refusing to {} it: {why}", case.reason.verb()));
    match strictest {
        Ruling::Allow => Judgement::Go { warnings: Vec::new() },
        Ruling::Warn => Judgement::Go { warnings: clauses(&decisive) },
        Ruling::Wait => Judgement::Wait {
            starts_grace: has(LossKind::SecretValue) && case.dropped_for.is_none(),
            warns: has(LossKind::Rollout) || case.reason == Reason::Named,
            why,
        },
        Ruling::Spare => Judgement::Spare,
        Ruling::Never => Judgement::Refuse(refusal.hint("Make the two agree")),
        Ruling::NeedForce => {
            let consents =
                case.reason.is_unnamed() && decisive.iter().all(|it| it.kind == LossKind::OwnData);
            let consent = consents.then(|| format!("Declare {} absent first", case.reference));
            let step = consent.or_else(|| decisive.iter().find_map(|loss| loss.hint.clone()));
            let step = step.as_deref().unwrap_or("Resolve that first");
            Judgement::Refuse(refusal.hint(format!("{step}, or {how_to_force}")))
        }
    }
}

/// Judges removals that go together, each with the keys that it answers to, before the first is made. One
/// that is refused is taken to go, so that each refusal names a cause and not a consequence.
pub fn judge_set(members: &[(&Case, Vec<&Key>)]) -> Vec<Judgement> {
    let keys = members.iter().flat_map(|(_, keys)| keys);
    let mut fates: HashMap<&Key, Fate> = keys.map(|key| (*key, Fate::Goes)).collect();
    loop {
        let fate = |key: &Key| fates.get(key).copied().unwrap_or(Fate::Stays);
        let judgements = Vec::from_iter(members.iter().map(|(case, _)| judge(case, fate)));
        let mut is_settled = true;
        for (judgement, (_, keys)) in judgements.iter().zip(members) {
            for key in keys {
                let known = fates.entry(key).or_insert(Fate::Stays);
                is_settled &= *known >= judgement.fate();
                *known = judgement.fate().max(*known);
            }
        }
        if is_settled {
            return judgements;
        }
    }
}

impl Judgement {
    /// What the other members of its set may count on: see [`judge_set`].
    pub fn fate(&self) -> Fate {
        match self {
            Self::Go { .. } | Self::Refuse(_) => Fate::Goes,
            Self::Wait { .. } => Fate::Waits,
            Self::Spare => Fate::Stays,
        }
    }
}

fn clauses(losses: &[&Loss]) -> Vec<String> {
    let mut subjects = IndexMap::<&str, IndexSet<&str>>::new();
    for Loss { clause, subject, .. } in losses {
        subjects.entry(clause).or_default().extend(subject.as_deref());
    }
    let told =
        |(clause, subjects)| enumerate(clause, subjects).unwrap_or_else(|| String::from(clause));
    subjects.into_iter().map(told).collect()
}

#[cfg(test)]
mod tests;
