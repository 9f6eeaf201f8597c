//! Decides what to do with one resource: asks its type for a plan, and checks that against the guards.

use super::Managed;
use crate::engine::run::scope::Scope;
use crate::engine::{AnyType, Backend, Outcome};
use crate::model::{
    Change, Context, Dependent, Effect, Ensure, Error, Plan, ResourceType, Result, Role, Stake,
    Transition, Verdict,
};

/// How many dependents a plan lists by name.
const NAMED_DEPENDENTS: usize = 20;

/// A plan that has passed every guard.
pub struct Decision<Write> {
    pub outcome: Outcome,
    pub plan: Plan<Write>,
}

impl<T: ResourceType<Client: Backend>> Managed<T> {
    /// The plan, once it has passed every guard and holds its leases.
    pub async fn decide(
        &self,
        scope: &Scope<'_>,
        context: &Context<'_, T::Client>,
        live: Option<&T::Live>,
    ) -> Result<Option<Decision<T::Write>>> {
        let mut is_first = true;
        loop {
            let Some(decision) = self.guarded(scope, context, live).await? else { return Ok(None) };
            match scope.reserve(&decision.plan.leases) {
                Ok(()) => return Ok(Some(decision)),
                // Another resource may have taken the lease meanwhile. Plan once more, as the type may
                // have an alternative.
                Err(_) if std::mem::take(&mut is_first) => {}
                Err(refusal) => return Err(refusal),
            }
        }
    }

    async fn guarded(
        &self,
        scope: &Scope<'_>,
        context: &Context<'_, T::Client>,
        live: Option<&T::Live>,
    ) -> Result<Option<Decision<T::Write>>> {
        let Some(Decision { outcome, mut plan }) = self.choose(scope, context, live).await? else {
            return Ok(None);
        };
        let verb = match outcome {
            Outcome::Deleted => "remove",
            Outcome::Replaced => "replace",
            Outcome::Created => "create",
            _ => "change",
        };
        let dependents = &plan.cascade.items;
        match scope.check_dependents(verb, dependents) {
            Err(_) if scope.entry.purge && !scope.entry.is_pruned() => return Ok(None),
            checked => checked?,
        }
        if let Some(live) = live.filter(|_| scope.entry.is_pruned() && outcome == Outcome::Deleted)
        {
            let mut more = self.resource_type().prune_hazards(context, live).await?;
            more.retain(|hazard| !plan.hazards.contains(hazard));
            plan.hazards.extend(more);
        }
        plan.hazards.extend(scope.purge_hazards(&plan.cascade));
        if !plan.hazards.is_empty() && !self.common.force {
            return Err(Error::refused(format!(
                "refusing to {verb} it: {}",
                plan.hazards.join("; ")
            ))
            .hint("Resolve that first, or set force => true"));
        }
        let named = dependents.iter().take(NAMED_DEPENDENTS).map(|it| it.key.to_string());
        let rest = dependents.len().saturating_sub(NAMED_DEPENDENTS);
        let named: Vec<_> = named.chain((rest > 0).then(|| format!("and {rest} more"))).collect();
        plan.steps.extend((!named.is_empty()).then(|| format!("take along {}", named.join(", "))));
        for gap in &plan.cascade.gaps {
            context.warnings.add(Dependent::unseen(gap));
        }
        Ok(Some(Decision { outcome, plan }))
    }

    /// Picks the transition that is due, and has it planned.
    async fn choose(
        &self,
        scope: &Scope<'_>,
        context: &Context<'_, T::Client>,
        live: Option<&T::Live>,
    ) -> Result<Option<Decision<T::Write>>> {
        let (resource_type, ensure) = (self.resource_type(), self.common.ensure);
        let Some(transition) = transition(ensure, live) else {
            resource_type.explain_absence(context, &self.wanted).await?;
            return Ok(None);
        };
        let outcome = match transition {
            Transition::Delete(live) if scope.entry.purge => {
                match resource_type.stake(context, live)? {
                    Stake::None => return Ok(None),
                    Stake::Sole => Outcome::Deleted,
                    Stake::Shared => {
                        let plan = resource_type.plan_withdrawal(context, live).await?;
                        return Ok(Some(Decision { outcome: Outcome::Updated, plan }));
                    }
                }
            }
            Transition::Create if scope.has_run() => return Ok(None),
            Transition::Create | Transition::Delete(_) if self.handler.descriptor().read_only => {
                let fact = if live.is_some() { "exists" } else { "doesn't exist" };
                let name = self.handler.name();
                return Err(Error::refused(format!("it {fact}, and {name} is read-only")));
            }
            Transition::Create => Outcome::Created,
            Transition::Delete(_) => Outcome::Deleted,
            Transition::Update(_) | Transition::Replace(_) => Outcome::Updated,
        };
        let key = match T::AMBIGUOUS_TITLES && !scope.possible_duplicates().is_empty() {
            true => resource_type.server_key(context, &self.wanted, live).await?,
            false => None,
        };
        let duplicates = match &key {
            Some(key) => scope.duplicates(key).await?,
            None => Vec::new(),
        };
        if ensure == Ensure::Absent {
            scope.check_contents()?;
            scope.check_kept(&duplicates)?;
        }

        let doubts = self.check_outputs(context, transition).await?;
        let verdict = self.plan(context, transition).await?;
        let duplicate = duplicates.iter().find(|duplicate| duplicate.entry.ensure == ensure);
        if let Some((key, duplicate)) = key.as_ref().zip(duplicate) {
            if ensure == Ensure::Present && !matches!(verdict, Verdict::InSync) {
                scope.check_agreement(key, &duplicates)?;
            }
            context
                .warnings
                .add(scope.run.catalog.declared_twice(key, duplicate.entry).to_string());
            // The thing is made or removed once, by the first to declare it.
            if outcome != Outcome::Updated && duplicate.id < scope.id {
                return Ok(None);
            }
        }
        match (verdict, live) {
            (Verdict::Write(plan), _) => Ok(Some(Decision { outcome, plan: plan.hazards(doubts) })),
            (Verdict::NeedsReplacement(changes), Some(live)) => {
                self.replacement(context, live, changes).await
            }
            (Verdict::Blocked(_, error), _) => Err(error),
            _ => Ok(None),
        }
    }

    async fn replacement(
        &self,
        context: &Context<'_, T::Client>,
        live: &T::Live,
        changes: Vec<Change>,
    ) -> Result<Option<Decision<T::Write>>> {
        if !self.common.replace {
            let immutable = list(changes.iter().filter(|change| change.immutable));
            return Err(Error::refused(format!("can't change {immutable} in place"))
                .hint("Declare the live value, or set replace => true to replace the resource"));
        }
        self.check_outputs(context, Transition::Replace(live)).await?;
        let Verdict::Write(mut plan) = self.plan(context, Transition::Replace(live)).await? else {
            return Ok(None);
        };
        if plan.changes.is_empty() {
            plan.changes = changes;
        }
        Ok(Some(Decision { outcome: Outcome::Replaced, plan }))
    }

    /// Registers the live resource's secrets, so that they are redacted from messages.
    pub fn conceal(&self, context: &Context<'_, T::Client>, live: Option<&T::Live>) {
        context
            .warnings
            .conceal(live.map_or_else(Vec::new, |it| self.resource_type().live_secrets(it)));
    }

    /// The type's verdict, with its changes completed, marked immutable and made safe to show.
    pub async fn plan(
        &self,
        context: &Context<'_, T::Client>,
        transition: Transition<'_, T::Live>,
    ) -> Result<Verdict<T::Write>> {
        let live = transition.live();
        let existence = match transition {
            Transition::Create => Some(Change::existence(Ensure::Present)),
            Transition::Delete(_) => Some(Change::existence(Ensure::Absent)),
            Transition::Update(_) | Transition::Replace(_) => None,
        };
        let replacing = matches!(transition, Transition::Replace(_));
        self.conceal(context, live);

        let mut verdict = self.resource_type().plan(context, &self.wanted, transition).await?;
        let (changes, replacing) = match &mut verdict {
            Verdict::InSync | Verdict::Blocked(..) => return Ok(verdict),
            Verdict::Write(plan) => (&mut plan.changes, replacing),
            Verdict::NeedsReplacement(changes) => (changes, true),
        };
        let descriptor = self.handler.descriptor();
        if live.is_none() && changes.is_empty() {
            let is_property = |name: &str| {
                descriptor
                    .attribute(name)
                    .is_some_and(|known| known.role == Role::Property && !known.sometimes_secret)
            };
            let declared = self.common.own.iter().filter(|(name, _)| is_property(name));
            *changes = declared.map(|(name, value)| Change::new(name, (), value)).collect();
        }
        for change in changes.iter_mut() {
            let attribute = descriptor.attribute(change.attribute());
            change.immutable |= replacing && attribute.is_some_and(|known| known.immutable);
            if attribute.is_some_and(|known| known.secret)
                || self.common.sensitive.iter().any(|name| name == change.attribute())
            {
                change.hide();
            }
        }
        changes.splice(..0, existence);
        Ok(verdict)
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

pub fn effect<Write>(outcome: Outcome, plan: &Plan<Write>) -> Effect {
    match outcome {
        Outcome::Deleted => Effect::Removed,
        _ => Effect::Written(plan.projection.clone()),
    }
}

pub fn list<'a>(changes: impl IntoIterator<Item = &'a Change>) -> String {
    changes.into_iter().map(Change::to_string).collect::<Vec<_>>().join(", and ")
}
