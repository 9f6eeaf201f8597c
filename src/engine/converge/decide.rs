//! Decides what to do with one resource: asks its type for a plan, and has that judged.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::Value;

use super::managed::{Convergence, Decision};
use crate::engine::scope::Duplicates;
use crate::engine::{Backend, Outcome, Report};
use crate::model::{
    Attribute, Case, Change, Ensure, Error, ErrorKind, Fate, FormerSecrets, Judgement, Key,
    OnPurge, Plan, Reason, Relations, Release, ResourceType, Result, Role, Transition, Verdict,
    judge, values_at,
};

/// How many dependents a plan lists by name.
const NAMED_DEPENDENTS: usize = 20;

/// How often a resource is planned anew after a conflict or a lost reply.
pub const MAX_ATTEMPTS: u32 = 6;

pub enum Choice<T: ResourceType> {
    Nothing(Report),
    /// It has passed the judge, and holds its leases.
    Write(Decision<T>),
}

/// Catalogs without an owner can't tell their resources from each other's.
pub fn check_purge(owner: Option<&str>) -> Result<()> {
    owner.map(drop).ok_or_else(|| {
        Error::refused("purge needs an owner, or it could take another catalog's resources")
            .hint("Set tautline::owner in Hiera, or owner in tautline.yaml")
    })
}

impl<T: ResourceType<Client: Backend>> Convergence<'_, T> {
    /// If the resource changes while it is being planned, `live` is read anew.
    pub async fn decide(&self, live: &mut Option<T::Live>) -> Result<Choice<T>> {
        let (mut is_first, mut attempts) = (true, 0);
        loop {
            attempts += 1;
            let choice = match self.judged(live.as_ref()).await {
                Err(error) if error.kind == ErrorKind::Conflict && attempts < MAX_ATTEMPTS => {
                    make_way(attempts).await;
                    *live = self.read().await?;
                    continue;
                }
                choice => choice?,
            };
            let Choice::Write(decision) = &choice else { return Ok(choice) };
            self.context.client.check_writable()?;
            match self.scope.reserve(&decision.plan.leases) {
                Ok(()) => return Ok(choice),
                // Another resource may have taken the lease meanwhile. Plan once more, as the type may
                // have an alternative.
                Err(_) if std::mem::take(&mut is_first) => {}
                Err(refusal) => return Err(refusal),
            }
        }
    }

    /// Drops an earlier decision, reads the resource again and decides anew.
    pub async fn decide_afresh(&self, live: &mut Option<T::Live>) -> Result<Choice<T>> {
        self.scope.release();
        *live = self.read().await?;
        self.decide(live).await
    }

    pub async fn judged(&self, live: Option<&T::Live>) -> Result<Choice<T>> {
        let nothing = || Ok(Choice::Nothing(Report::default()));
        if let Some(live) = live {
            match self.on_purge(live).await? {
                OnPurge::Delete => {}
                OnPurge::Leave => {
                    // A member that no bundle's record covers is removed because it is still listed.
                    let is_listed = self.scope.turn().removal == Some(Reason::Uninstalled)
                        && self.context.declarant.membership.is_none();
                    if is_listed {
                        let key = self.resource_type.relations(self.wanted).identity;
                        self.warn(format!("{key} stays, as nothing shows that this catalog created it. To remove it, declare it absent"));
                    }
                    return nothing();
                }
                OnPurge::Release(why) => {
                    let key = self.resource_type.relations(self.wanted).identity;
                    let step = format!("let go of it, as {why}");
                    self.warn(format!("{key} stays, as {why}. To remove it, declare it absent"));
                    return self.release(live, Release::LetGo, step).await;
                }
            }
        }
        let Some(mut decision) = self.choose(live).await? else { return nothing() };
        let case = self.case(live, &mut decision).await?;
        let Plan { cascade, steps, .. } = &mut decision.plan;
        // What was to go before it, and is still there, stays. Only this removal itself can still take
        // it, and only what holds this resource goes after it.
        let Relations { identity: key, within, .. } = self.resource_type.relations(self.wanted);
        let along: HashSet<&Key> = cascade.iter().chain(&within).collect();
        let fate = |key: &Key| match self.scope.fate(key) {
            Fate::Goes if !along.contains(key) => Fate::Stays,
            fate => fate,
        };
        match (judge(&case, fate), live) {
            (Judgement::Go { warnings }, _) => warnings.into_iter().for_each(|it| self.warn(it)),
            (Judgement::Refuse(error), _) => return Err(error),
            (Judgement::Spare, _) => return nothing(),
            (Judgement::Wait { why, starts_grace: true, .. }, Some(live)) => {
                let step = format!("mark it as dropped, and remove it after seven days, as {why}");
                self.warn(format!("{key} has been dropped, and will be removed in seven days unless it is declared again"));
                return self.release(live, Release::MarkDropped, step).await;
            }
            (Judgement::Wait { why, warns, .. }, _) => {
                let step = format!("{key} is left for a later run, as {why}");
                if warns {
                    self.warn(&step);
                }
                let report = Report { steps: vec![step], is_waiting: true, ..Report::default() };
                return Ok(Choice::Nothing(report));
            }
        }
        let named = cascade.iter().take(NAMED_DEPENDENTS).map(Key::to_string);
        let rest = cascade.len().saturating_sub(NAMED_DEPENDENTS);
        let named: Vec<_> = named.chain((rest > 0).then(|| format!("and {rest} more"))).collect();
        steps.extend((!named.is_empty()).then(|| format!("take along {}", named.join(", "))));
        Ok(Choice::Write(decision))
    }

    /// How far a removal that nobody has named may go. Any other write has no such limit.
    pub async fn on_purge(&self, live: &T::Live) -> Result<OnPurge> {
        let removal = self.scope.turn().removal.filter(|reason| reason.is_unnamed());
        if removal == Some(Reason::Purged) {
            let problem = "purge is refused: the server doesn't record who created a resource";
            let hint = "Declare each unwanted one with ensure => absent";
            self.owned.ok_or_else(|| Error::refused(problem).hint(hint))?;
            check_purge(self.context.owner())?;
        }
        let Some(owned) = removal.and(self.owned) else { return Ok(OnPurge::Delete) };
        Ok(owned.ownership(&self.context, live).await?.on_purge(self.context.declarant))
    }

    async fn release(&self, live: &T::Live, how: Release, step: String) -> Result<Choice<T>> {
        let Some(owned) = self.owned else { return Ok(Choice::Nothing(Report::default())) };
        let plan =
            Plan { steps: vec![step], ..owned.plan_release(&self.context, live, how).await? };
        Ok(Choice::Write(Decision { outcome: Outcome::Updated, plan, release: Some(how) }))
    }

    /// All that a plan would lose: by its type's account, to other owners, and to the run's declarations.
    pub async fn case(&self, live: Option<&T::Live>, decision: &mut Decision<T>) -> Result<Case> {
        let Decision { outcome, plan, .. } = decision;
        let reason = self.scope.turn().removal.unwrap_or(match outcome {
            Outcome::Created => Reason::Created,
            Outcome::Replaced => Reason::Replaced,
            _ => Reason::Updated,
        });
        let (mut losses, mut dropped_for) = (std::mem::take(&mut plan.losses), None);
        let ending = live.filter(|_| reason != Reason::Updated);
        if let Some((owned, live)) = self.owned.zip(ending) {
            let ownership = owned.ownership(&self.context, live).await?;
            losses.extend(ownership.overruled(self.context.owner()));
            dropped_for = ownership.dropped_at.map(|it| Timestamp::now().duration_since(it));
        }
        losses.extend(self.scope.losses(&plan.cascade)?);
        let (reference, force) = (self.scope.reference(), self.common.force);
        Ok(Case { reference, reason, force, losses, dropped_for })
    }

    /// Picks the transition that is due, and has it planned.
    pub async fn choose(&self, live: Option<&T::Live>) -> Result<Option<Decision<T>>> {
        let ambiguous = self.resource_type.capabilities().ambiguous;
        let Some(transition) = transition(self.common.ensure, live) else {
            if let Some(ambiguous) = ambiguous {
                ambiguous.explain_absence(&self.context, self.wanted).await?;
            }
            return Ok(None);
        };
        let outcome = match transition {
            Transition::Create if self.scope.is_done() => return Ok(None),
            Transition::Create | Transition::Delete(_) if self.handler.descriptor().read_only => {
                let fact = if live.is_some() { "exists" } else { "doesn't exist" };
                let name = self.handler.name();
                return Err(Error::refused(format!("it {fact}, and {name} is read-only")));
            }
            Transition::Create => Outcome::Created,
            Transition::Delete(_) => Outcome::Deleted,
            Transition::Update(_) | Transition::Replace(_) => Outcome::Updated,
        };
        let mut duplicates = None;
        if let Some(ambiguous) = ambiguous.filter(|_| self.scope.has_namesakes())
            && let Some(key) = ambiguous.server_key(&self.context, self.wanted, live).await?
        {
            duplicates = self.scope.duplicates(&key).await?;
        }
        let doubts = self.check_outputs(transition).await?;
        let verdict = self.plan(transition).await?;
        if outcome == Outcome::Created && matches!(verdict, Verdict::Write(_)) {
            self.scope.check_whole()?;
        }
        if let Some(Duplicates { error, disagree, is_second }) = duplicates {
            if disagree && !matches!(verdict, Verdict::InSync) {
                return Err(error);
            }
            self.warn(error.to_string());
            if outcome != Outcome::Updated && is_second {
                return Ok(None);
            }
        }
        match (verdict, live) {
            (Verdict::Write(plan), _) => Ok(Some(Decision::new(outcome, plan.losing(doubts)))),
            (Verdict::NeedsReplacement(changes), Some(live)) => {
                let Verdict::Write(plan) = self.replacement(live, changes).await? else {
                    return Ok(None);
                };
                Ok(Some(Decision::new(Outcome::Replaced, plan)))
            }
            (Verdict::Blocked(_, error), _) => Err(error),
            _ => Ok(None),
        }
    }

    /// Refuses changes that only a replacement can make, unless the declaration allows one.
    pub fn check_replaceable(&self, changes: &[Change]) -> Result<()> {
        let immutable = changes.iter().filter(|it| it.immutable && !it.is_implied).join(", and ");
        if immutable.is_empty() || self.common.replace {
            return Ok(());
        }
        Err(Error::refused(format!("can't change {immutable} in place"))
            .hint("Declare the live value, or set replace => true to replace the resource"))
    }

    async fn replacement(&self, live: &T::Live, changes: Vec<Change>) -> Result<Verdict<T::Write>> {
        if !self.common.replace {
            self.check_replaceable(&changes)?;
            if !changes.iter().any(|change| change.is_implied) {
                return Err(Error::refused("it can't be changed in place"));
            }
        }
        self.check_outputs(Transition::Replace(live)).await?;
        Ok(match self.plan(Transition::Replace(live)).await? {
            Verdict::Write(plan) if plan.changes.is_empty() => Plan { changes, ..plan }.into(),
            verdict => verdict,
        })
    }

    /// The type's verdict, with its changes completed, marked immutable and made safe to show.
    pub async fn plan(&self, transition: Transition<'_, T::Live>) -> Result<Verdict<T::Write>> {
        let live = transition.live();
        let existence = match transition {
            Transition::Create => Some(Change::existence(Ensure::Present)),
            Transition::Delete(_) => Some(Change::existence(Ensure::Absent)),
            Transition::Update(_) | Transition::Replace(_) => None,
        };
        let replacing = matches!(transition, Transition::Replace(_));
        self.conceal(live);

        let mut verdict = self.resource_type.plan(&self.context, self.wanted, transition).await?;
        let (changes, replacing) = match &mut verdict {
            Verdict::InSync | Verdict::Blocked(..) => return Ok(verdict),
            Verdict::Write(plan) => (&mut plan.changes, replacing),
            Verdict::NeedsReplacement(changes) => (changes, true),
        };
        let attribute = |name: &str| self.handler.descriptor().attribute(name);
        if live.is_none() && changes.is_empty() {
            let is_shown = |it: &Attribute| it.role == Role::Property && !it.sometimes_secret;
            let shown = self.common.own.iter().filter(|it| attribute(it.0).is_some_and(is_shown));
            *changes = shown.map(|(name, value)| Change::new(name, (), value)).collect();
        }
        let sensitive = self.sensitive_paths(live);
        for change in changes.iter_mut() {
            let known = attribute(change.attribute());
            change.immutable |=
                replacing && !change.is_separate && known.is_some_and(|it| it.immutable);
            self.hide_secrets(change, known, &sensitive);
        }
        changes.splice(..0, existence);
        Ok(verdict)
    }

    fn hide_secrets(
        &self,
        change: &mut Change,
        attribute: Option<&Attribute>,
        sensitive: &BTreeSet<String>,
    ) {
        if let Some(Attribute { name, free_text: Some(pick), .. }) = attribute {
            let declared = self.common.own.get(name).unwrap_or_default();
            let former = FormerSecrets::new(Vec::new(), pick(&change.from), declared);
            self.context.warnings.suspect(former.texts());
            former.hide_in(change);
        }
        let known = values_at(sensitive, &change.path, &change.from);
        if !known.is_empty() {
            FormerSecrets::new(known, Vec::new(), &Value::Null).hide_in(change);
        }
        // What is secret now may have stood in the open before, in another attribute or inside a longer text.
        self.common.secrets.scrub_within(&mut change.from);
        // What is no attribute, or only an output, may be made of others, as a volume's handle is of its image.
        if attribute.is_none_or(|it| it.role == Role::ReadOnly) {
            for side in [&mut change.from, &mut change.to] {
                if let Value::String(text) = side {
                    self.context.warnings.scrub(text);
                    self.common.secrets.scrub(text);
                }
            }
        }
        if self.common.is_sensitive(change.attribute()) || attribute.is_some_and(|it| it.secret) {
            change.hide();
        }
    }
}

/// `None` if the resource is absent, as it should be.
pub fn transition<Live>(ensure: Ensure, live: Option<&Live>) -> Option<Transition<'_, Live>> {
    match (ensure, live) {
        (Ensure::Present, None) => Some(Transition::Create),
        (Ensure::Present, Some(live)) => Some(Transition::Update(live)),
        (Ensure::Absent, live) => live.map(Transition::Delete),
    }
}

/// Pauses before another attempt, for a random time, so that two runs don't keep overtaking each other.
pub async fn make_way(attempts: u32) {
    let unit = Duration::from_millis(fastrand::u64(20..100));
    tokio::time::sleep(unit * attempts.saturating_sub(1).pow(2)).await;
}
