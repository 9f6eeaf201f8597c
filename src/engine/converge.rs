//! Reads one resource, and decides what to do with it.

use std::any::{Any, TypeId};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::declaration::Common;
use super::handler::{AnyResource, Handler};
use super::run::{Mode, Scope};
use super::session::Connection;
use super::{AnyType, Backend, Bundle, Outcome, Report, Row};
use crate::resource::{
    Change, Context, Dependent, Effect, Ensure, Error, ErrorKind, Found, Key, Need, Plan,
    Relations, ResourceType, Result, Role, Stake, Transition, Verdict, Warnings, lock,
};

/// How many of the things that a write takes along are named one by one.
const NAMED_DEPENDENTS: usize = 20;

/// A valid declaration of type `T`.
pub struct Managed<T: ResourceType> {
    pub handler: Arc<Handler<T>>,
    pub common: Common,
    pub wanted: T::Wanted,
    pub snapshot: Mutex<Option<Snapshot<T::Live>>>,
}

/// A resource as it was read ahead of its turn.
pub struct Snapshot<Live> {
    connection: u64,
    live: Option<Live>,
}

/// A plan that has passed every guard.
pub struct Decision<Write> {
    pub outcome: Outcome,
    pub plan: Plan<Write>,
}

#[async_trait]
impl<T: ResourceType<Client: Backend>> AnyResource for Managed<T> {
    fn common(&self) -> &Common {
        &self.common
    }

    fn relations(&self) -> Relations {
        self.resource_type().relations(&self.wanted)
    }

    fn as_bundle(&self) -> Option<&dyn Bundle> {
        self.handler.as_bundle.map(|as_bundle| as_bundle(&self.wanted))
    }

    async fn read(&self, scope: &Scope<'_>, name: String, warnings: &Warnings) -> Result<Row> {
        match self.peek(scope, warnings).await.map_err(|error| warnings.scrubbed(error))? {
            Some(live) => self.handler.row(&live, |_| name),
            None => Ok(Row::new(name, None, Vec::new())),
        }
    }

    async fn missing_rights(&self, scope: &Scope<'_>) -> Result<Option<Vec<String>>> {
        let (connection, warnings) =
            (scope.run.session.connect(&self.common.target).await?, Warnings::default());
        let context = self.context(scope, &connection, &warnings);
        let bundle = scope.entry.bundle.and_then(|id| scope.run.catalog.get(id)?.as_bundle());
        let need = match self.common.ensure {
            Ensure::Present if bundle.is_some_and(Bundle::prunes) => Need::Prune,
            Ensure::Present => Need::Apply,
            Ensure::Absent => Need::Remove,
        };
        self.resource_type().missing_rights(&context, &self.wanted, need).await
    }

    async fn live_relations(&self, scope: &Scope<'_>) -> Option<(Relations, Vec<Dependent>)> {
        let warnings = Warnings::default();
        let live = self.peek(scope, &warnings).await.ok()??;
        let export = self.resource_type().export(&live).ok()?;
        let declared = Arc::clone(&self.handler).validate(&export.name, export.attributes);
        let mut relations = declared.map_or_else(|_| self.relations(), |it| it.relations());
        if T::AMBIGUOUS_TITLES {
            relations.aliases.extend(self.server_key(scope).await.ok().flatten());
        }
        let connection = scope.run.session.connect(&self.common.target).await.ok()?;
        let context = self.context(scope, &connection, &warnings);
        let is_ours = || self.resource_type().stake(&context, &live).ok() == Some(Stake::Sole);
        if self.common.ensure == Ensure::Present || (scope.entry.purge && !is_ours()) {
            return Some((relations, Vec::new()));
        }
        Some((
            relations,
            self.resource_type().dependents(&context, &live).await.unwrap_or_default(),
        ))
    }

    async fn resists_pruning(&self, scope: &Scope<'_>) -> Result<bool> {
        let (resource_type, warnings) = (self.resource_type(), Warnings::default());
        let Some(live) = self.peek(scope, &warnings).await? else { return Ok(false) };
        let connection = scope.run.session.connect(&self.common.target).await?;
        let context = self.context(scope, &connection, &warnings);
        if self.common.force || resource_type.stake(&context, &live)? != Stake::Sole {
            return Ok(false);
        }
        Ok(!resource_type.prune_hazards(&context, &live)?.is_empty()
            || resource_type.dependents(&context, &live).await?.iter().any(|it| it.is_foreign))
    }

    async fn server_key(&self, scope: &Scope<'_>) -> Result<Option<Key>> {
        let warnings = Warnings::default();
        let live = self.peek(scope, &warnings).await.map_err(|error| warnings.scrubbed(error))?;
        let connection = scope.run.session.connect(&self.common.target).await?;
        let context = self.context(scope, &connection, &warnings);
        self.resource_type().server_key(&context, &self.wanted, live.as_ref()).await
    }

    async fn converge(&self, scope: &Scope<'_>) -> Report {
        let warnings = Warnings::default();
        let mut report = self.try_converge(scope, &warnings).await.unwrap_or_else(Report::from);
        // The only place where a report is made fit to be shown.
        let declared = &self.common.secrets;
        report.error = report.error.map(|error| declared.scrubbed(warnings.scrubbed(error)));
        report.warnings = warnings.take();
        for text in report.warnings.iter_mut().chain(&mut report.steps) {
            warnings.scrub(text);
            declared.scrub(text);
        }
        report
    }

    async fn output_warnings(&self, scope: &Scope<'_>) -> Result<Vec<String>> {
        let warnings = Warnings::default();
        if !self.common.outputs.is_empty() {
            let connection = scope.run.session.connect(&self.common.target).await?;
            let context = self.context(scope, &connection, &warnings);
            let live = self.resource_type().read(&context, &self.wanted).await?;
            if let Some(transition) = transition(self.common.ensure, live.as_ref()) {
                self.check_outputs(&context, transition).await?;
            }
        }
        Ok(warnings.take())
    }

    fn forget(&self) {
        *lock(&self.snapshot) = None;
    }
}

impl<T: ResourceType<Client: Backend>> Managed<T> {
    pub(super) fn resource_type(&self) -> &T {
        &self.handler.resource_type
    }

    fn context<'a>(
        &'a self,
        scope: &'a Scope<'_>,
        connection: &'a Connection<T::Client>,
        warnings: &'a Warnings,
    ) -> Context<'a, T::Client> {
        Context {
            ledger: scope,
            noop: scope.mode == Mode::Noop,
            is_lookup: scope.is_lookup,
            refresh: scope.refresh,
            replace: self.common.replace,
            timeout: self.common.timeout,
            bundle: scope.membership(),
            is_purge: scope.entry.purge,
            ..connection.reading(self.common.owner.as_deref(), warnings)
        }
    }

    fn remember(&self, connection: u64, live: Option<T::Live>) {
        *lock(&self.snapshot) = Some(Snapshot { connection, live });
    }

    /// The live resource, which stays remembered for its own turn.
    async fn peek(&self, scope: &Scope<'_>, warnings: &Warnings) -> Result<Option<T::Live>> {
        let connection = scope.run.session.connect(&self.common.target).await?;
        let context = self.context(scope, &connection, warnings);
        let (live, _) = self.current(scope, connection.id, &context).await?;
        self.remember(connection.id, live.clone());
        Ok(live)
    }

    /// The live resource, and whether it was read just now. The first resource of a type and target
    /// reads ahead for the others.
    async fn current(
        &self,
        scope: &Scope<'_>,
        connection: u64,
        context: &Context<'_, T::Client>,
    ) -> Result<(Option<T::Live>, bool)> {
        scope
            .batch(TypeId::of::<T>(), connection)
            .get_or_init(|| self.read_ahead(scope, connection, context))
            .await;
        let snapshot = lock(&self.snapshot).take();
        match snapshot.filter(|snapshot| snapshot.connection == connection) {
            Some(snapshot) => Ok((snapshot.live, false)),
            None => Ok((self.resource_type().read(context, &self.wanted).await?, true)),
        }
    }

    async fn read_ahead(
        &self,
        scope: &Scope<'_>,
        connection: u64,
        context: &Context<'_, T::Client>,
    ) {
        let peers: Vec<&Self> = scope
            .peers()
            .into_iter()
            .filter_map(|peer| (peer as &dyn Any).downcast_ref())
            .collect();
        let wanted: Vec<&T::Wanted> = peers.iter().map(|peer| &peer.wanted).collect();
        // An error isn't kept: each resource then reads alone, and meets its own error or none.
        let found = self.resource_type().read_many(context, &wanted).await.unwrap_or_default();
        for (peer, found) in peers.iter().zip(found) {
            match found {
                Found::Present(live) => peer.remember(connection, Some(live)),
                Found::Absent => peer.remember(connection, None),
                Found::Unknown => {}
            }
        }
    }

    async fn try_converge(&self, scope: &Scope<'_>, warnings: &Warnings) -> Result<Report> {
        if self.common.ensure == Ensure::Absent && scope.is_gone_already() {
            return Ok(Report::default());
        }
        let session = scope.run.session;
        let slot = session.slots.acquire().await;
        let connection = session.connect(&self.common.target).await?;
        let context = self.context(scope, &connection, warnings);
        let (mut live, fresh) = self.current(scope, connection.id, &context).await?;
        let mut decision = self.decide(scope, &context, live.as_ref()).await;

        // What was read ahead may be outdated, so it justifies no refusal and no unconditional write.
        let unguarded =
            scope.mode == Mode::Apply && !T::CONDITIONAL_WRITES && matches!(decision, Ok(Some(_)));
        let refused = decision.as_ref().is_err_and(|error| error.kind != ErrorKind::Unreachable);
        if !fresh && (unguarded || refused) {
            scope.release();
            live = self.resource_type().read(&context, &self.wanted).await?;
            decision = self.decide(scope, &context, live.as_ref()).await;
        }

        let (mut report, live) = match (decision?, scope.mode) {
            // If another member has a change, this one is planned again.
            (None, Mode::Preview) if scope.entry.bundle.is_some() => {
                self.remember(connection.id, live.clone());
                (Report::default(), live)
            }
            (None, _) => (Report::default(), live),
            (Some(decision), Mode::Apply) => {
                self.alert(scope, warnings);
                self.write(scope, &context, decision).await
            }
            (Some(Decision { outcome, plan }), Mode::Noop) => {
                let tried = self.resource_type().dry_run(&context, &self.wanted, &plan.write).await;
                tried.inspect_err(|_| scope.release())?;
                scope.record(effect(outcome, &plan), &plan.takes_along.items);
                return Ok(Report::of(outcome, &plan));
            }
            (Some(Decision { outcome, plan }), Mode::Preview) => {
                self.remember(connection.id, live);
                return Ok(Report::of(outcome, &plan));
            }
        };
        // Waiting holds up only what depends on this resource.
        drop(slot);
        if let (Some(live), None, Ensure::Present, false) =
            (&live, &report.error, self.common.ensure, context.noop)
            && let Err(error) = self.resource_type().await_ready(&context, &self.wanted, live).await
        {
            report = report.failed(error);
        }
        Ok(report)
    }

    /// Shows the plan's warnings before the write that they warn of.
    fn alert(&self, scope: &Scope<'_>, warnings: &Warnings) {
        let mut texts = warnings.take();
        texts.iter_mut().for_each(|text| self.common.secrets.scrub(text));
        scope.alert(&texts);
        texts.into_iter().for_each(|text| warnings.add(text));
    }

    /// The plan, once it has passed every guard and holds its leases.
    pub(super) async fn decide(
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
                // Another plan may have taken it meanwhile, and the type may know an alternative.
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
        let dependents = &plan.takes_along.items;
        match scope.check_dependents(verb, dependents) {
            Err(_) if scope.entry.purge => return Ok(None),
            checked => checked?,
        }
        if let Some(live) = live.filter(|_| scope.entry.is_stray() && outcome == Outcome::Deleted) {
            let mut more = self.resource_type().prune_hazards(context, live)?;
            more.retain(|hazard| !plan.hazards.contains(hazard));
            plan.hazards.extend(more);
        }
        plan.hazards.extend(scope.purge_hazards(&plan.takes_along));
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
        for gap in &plan.takes_along.gaps {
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
        let key = match T::AMBIGUOUS_TITLES && !scope.lookalikes().is_empty() {
            true => resource_type.server_key(context, &self.wanted, live).await?,
            false => None,
        };
        let twins = match &key {
            Some(key) => scope.twins(key).await?,
            None => Vec::new(),
        };
        if ensure == Ensure::Absent {
            scope.check_contents()?;
            scope.check_kept(&twins)?;
        }

        let doubts = self.check_outputs(context, transition).await?;
        let verdict = self.plan(context, transition).await?;
        let twin = twins.iter().find(|twin| twin.entry.ensure == ensure);
        if let Some((key, twin)) = key.as_ref().zip(twin) {
            if ensure == Ensure::Present && !matches!(verdict, Verdict::InSync) {
                scope.check_agreement(key, &twins)?;
            }
            context.warnings.add(scope.run.catalog.declared_twice(key, twin.entry).to_string());
            // The thing is made or removed once, by the first to declare it.
            if outcome != Outcome::Updated && twin.id < scope.id {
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

    /// The type's verdict, with its changes completed, marked immutable and made safe to show.
    pub(super) async fn plan(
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
        context
            .warnings
            .conceal(live.map_or_else(Vec::new, |it| self.resource_type().live_secrets(it)));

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
