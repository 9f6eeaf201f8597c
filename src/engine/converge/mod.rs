//! Converges one resource: reads, decides, writes and waits.

pub mod decide;
pub mod either;
pub mod handler;
pub mod outputs;
pub mod write;

use std::any::{Any, TypeId};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use self::decide::{Decision, effect, transition};
use self::handler::{AnyResource, Handler};
use super::catalog::declaration::Common;
use super::run::Mode;
use super::run::scope::Scope;
use super::session::Connection;
use super::{AnyType, Backend, Bundle, Report, Row};
use crate::model::{
    Context, Dependent, Ensure, ErrorKind, Found, Key, Need, Plan, Relations, ResourceType, Result,
    Stake, Transition, Verdict, Warnings, lock,
};

/// A valid declaration of type `T`.
pub struct Managed<T: ResourceType> {
    pub handler: Arc<Handler<T>>,
    pub common: Common,
    pub wanted: T::Wanted,
    pub snapshot: Mutex<Option<Snapshot<T>>>,
    /// Kept once it is known, since each resource of the same name asks for it.
    pub server_key: Mutex<Option<Option<Key>>>,
}

/// A resource's live state, prefetched before it is applied.
pub struct Snapshot<T: ResourceType> {
    connection: u64,
    live: Option<T::Live>,
    /// What a preview decided from this state.
    decision: Option<Decision<T::Write>>,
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

    async fn is_prune_refused(&self, scope: &Scope<'_>) -> Result<bool> {
        let (resource_type, warnings) = (self.resource_type(), Warnings::default());
        let live = self.peek(scope, &warnings).await.map_err(|error| warnings.scrubbed(error))?;
        let Some(live) = live else { return Ok(false) };
        let connection = scope.run.session.connect(&self.common.target).await?;
        let context = self.context(scope, &connection, &warnings);
        if self.common.force || resource_type.stake(&context, &live)? != Stake::Sole {
            return Ok(false);
        }
        let is_refused = async {
            let verdict = self.plan(&context, Transition::Delete(&live)).await?;
            let Verdict::Write(Plan { cascade, .. }) = verdict else { return Ok(false) };
            Ok(cascade.items.iter().any(|it| it.is_foreign)
                || scope.check_dependents("remove", &cascade.items).is_err()
                || !resource_type.prune_hazards(&context, &live).await?.is_empty())
        };
        is_refused.await.map_err(|error| warnings.scrubbed(error))
    }

    async fn server_key(&self, scope: &Scope<'_>) -> Result<Option<Key>> {
        if let Some(known) = lock(&self.server_key).clone() {
            return Ok(known);
        }
        let warnings = Warnings::default();
        let live = self.peek(scope, &warnings).await.map_err(|error| warnings.scrubbed(error))?;
        let connection = scope.run.session.connect(&self.common.target).await?;
        let context = self.context(scope, &connection, &warnings);
        let key = self.resource_type().server_key(&context, &self.wanted, live.as_ref()).await?;
        *lock(&self.server_key) = Some(key.clone());
        Ok(key)
    }

    async fn converge(&self, scope: &Scope<'_>) -> Report {
        let warnings = Warnings::default();
        let mut report = self.try_converge(scope, &warnings).await.unwrap_or_else(Report::from);
        // Every report passes through here, so this is where its secrets are redacted.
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
        *lock(&self.server_key) = None;
    }
}

impl<T: ResourceType<Client: Backend>> Managed<T> {
    pub fn resource_type(&self) -> &T {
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
        *lock(&self.snapshot) = Some(Snapshot { connection, live, decision: None });
    }

    /// The decision of the preview that came just before, as under Puppet. It is kept only for types
    /// with conditional writes, whose server rejects the write if the decision is outdated.
    fn previewed(&self, scope: &Scope<'_>, connection: u64) -> Option<Decision<T::Write>> {
        let mut snapshot = lock(&self.snapshot);
        let decision =
            snapshot.as_mut().filter(|it| it.connection == connection)?.decision.take()?;
        let follows = scope.mode == Mode::Apply && scope.run.previewed == Some(scope.id);
        (follows && !scope.refresh && scope.reserve(&decision.plan.leases).is_ok())
            .then_some(decision)
    }

    /// Reads the live resource, and caches it for when the resource is applied.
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
        let previewed = self.previewed(scope, connection.id);
        let (mut live, fresh) = self.current(scope, connection.id, &context).await?;
        let mut decision = match previewed {
            Some(decision) => {
                self.conceal(&context, live.as_ref());
                Ok(Some(decision))
            }
            None => self.decide(scope, &context, live.as_ref()).await,
        };

        // Prefetched state may be outdated, so read again before refusing, or before an unconditional
        // write.
        let unguarded =
            scope.mode == Mode::Apply && !T::CONDITIONAL_WRITES && matches!(decision, Ok(Some(_)));
        let refused = decision.as_ref().is_err_and(|error| error.kind != ErrorKind::Unreachable);
        if !fresh && (unguarded || refused) {
            scope.release();
            live = self.resource_type().read(&context, &self.wanted).await?;
            decision = self.decide(scope, &context, live.as_ref()).await;
        }

        let (mut report, live) = match (decision?, scope.mode) {
            // Keep the state: if another member has a change, the whole bundle is planned again.
            (None, Mode::Preview) if scope.entry.bundle.is_some() => {
                self.remember(connection.id, live.clone());
                (Report::default(), live)
            }
            (None, _) => (Report::default(), live),
            (Some(decision), Mode::Apply) => {
                self.alert(scope, warnings);
                let written = self.write(scope, &context, decision).await;
                *lock(&self.server_key) = None;
                written
            }
            (Some(Decision { outcome, plan }), Mode::Noop) => {
                let tried = self.resource_type().dry_run(&context, &self.wanted, &plan.write).await;
                tried.inspect_err(|_| scope.release())?;
                scope.record(effect(outcome, &plan), &plan.cascade.items);
                return Ok(Report::of(outcome, &plan));
            }
            (Some(decision), Mode::Preview) => {
                let report = Report::of(decision.outcome, &decision.plan);
                let decision = Some(decision)
                    .filter(|_| T::CONDITIONAL_WRITES && scope.entry.bundle.is_none());
                *lock(&self.snapshot) =
                    Some(Snapshot { connection: connection.id, live, decision });
                return Ok(report);
            }
        };
        // Free the slot, so that waiting holds up only what depends on this resource.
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
}
