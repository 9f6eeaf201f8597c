//! What the run asks of one resource.

use async_trait::async_trait;

use super::decide::Choice;
use super::managed::{Convergence, Decision, Managed, Snapshot};
use crate::engine::scope::{Scope, Turn};
use crate::engine::types::{AnyResource, Impact};
use crate::engine::{AnyType, Backend, Common, Mode, Outcome, Report, Session};
use crate::model::{
    Effect, Ensure, ErrorKind, Export, Key, Need, OnPurge, Plan, Relations, ResourceType, Result,
    Role, Sighting, Warnings, lock,
};

#[async_trait(?Send)]
impl<T: ResourceType<Client: Backend>> AnyResource for Managed<T> {
    fn common(&self) -> &Common {
        &self.common
    }

    fn relations(&self) -> Relations {
        self.resource_type().relations(&self.wanted)
    }

    async fn prefetch(&self, session: &Session) {
        if let Ok(connection) = session.connect(&self.common.target).await {
            self.resource_type().prefetch(&connection.bookkeeping(None)).await;
        }
    }

    async fn show(&self, scope: &dyn Scope, warnings: &Warnings) -> Result<Option<Export>> {
        let export = |live| self.resource_type().export(live);
        let live = self.peek(scope, warnings, async |_, live| Ok(live.cloned())).await?;
        live.as_ref().map(export).transpose()
    }

    async fn missing_rights(&self, scope: &dyn Scope, need: Need) -> Result<Option<Vec<String>>> {
        let (connection, warnings) = (self.connect(scope).await?, Warnings::default());
        let Some(rights) = self.resource_type().capabilities().rights else { return Ok(None) };
        let work = self.at_work(scope, &connection, &warnings);
        rights.missing_rights(&work.context, work.wanted, need).await
    }

    async fn live_relations(&self, scope: &dyn Scope) -> Option<(Relations, Option<Impact>)> {
        let Export { name, mut attributes, .. } =
            self.show(scope, &Warnings::default()).await.ok()??;
        let descriptor = self.handler.descriptor();
        attributes.retain(|name, _| {
            descriptor.attribute(name).is_some_and(|it| it.role != Role::ReadOnly)
        });
        let spec = serde_json::from_value(attributes.into()).ok();
        let declared =
            spec.and_then(|it| self.resource_type().resolve(&name, Ensure::Present, it).ok());
        let mut relations =
            self.resource_type().relations(declared.as_ref().unwrap_or(&self.wanted));
        relations.aliases.extend(self.server_key(scope).await.ok().flatten());
        let impact = match T::HAS_LIVE_RELATIONS && self.common.ensure == Ensure::Absent {
            true => self.impact(scope).await.ok().flatten(),
            false => None,
        };
        Some((relations, impact))
    }

    async fn impact(&self, scope: &dyn Scope) -> Result<Option<Impact>> {
        let look = async |work: &Convergence<'_, T>, live: Option<&T::Live>| {
            if let Some(found) = live.filter(|_| !scope.is_done())
                && work.on_purge(found).await? == OnPurge::Delete
                && let Some(mut decision) = work.choose(live).await?
            {
                let case = work.case(live, &mut decision).await?;
                let Plan { cascade, follows, .. } = decision.plan;
                return Ok(Some(Impact { case, cascade, follows }));
            }
            Ok(None)
        };
        self.peek(scope, &Warnings::default(), look).await
    }

    async fn rehearse(&self, scope: &dyn Scope) -> Result<Option<Effect>> {
        let look = async |work: &Convergence<'_, T>, live: Option<&T::Live>| {
            Ok(match work.judged(live).await? {
                Choice::Write(decision) => Some(decision.effect()),
                Choice::Nothing(_) => None,
            })
        };
        self.peek(scope, &Warnings::default(), look).await
    }

    async fn server_key(&self, scope: &dyn Scope) -> Result<Option<Key>> {
        let Some(ambiguous) = self.resource_type().capabilities().ambiguous else {
            return Ok(None);
        };
        if let Some(known) = lock(&self.server_key).clone() {
            return Ok(known);
        }
        let look = async |work: &Convergence<'_, T>, live: Option<&T::Live>| {
            ambiguous.server_key(&work.context, &self.wanted, live).await
        };
        let key = self.peek(scope, &Warnings::default(), look).await?;
        *lock(&self.server_key) = Some(key.clone());
        Ok(key)
    }

    async fn converge(&self, scope: &dyn Scope) -> Report {
        let (warnings, mut sighting) = (Warnings::default(), None);
        let report = self.try_converge(scope, &warnings, &mut sighting).await;
        let mut report =
            Report { sighting: sighting.map(Box::new), ..report.unwrap_or_else(Report::from) };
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

    fn forget(&self) {
        *lock(&self.snapshot) = None;
        *lock(&self.server_key) = None;
    }
}

impl<T: ResourceType<Client: Backend>> Managed<T> {
    /// The decision of the preview that came just before, as under Puppet. It is kept only for types
    /// with conditional writes, whose server rejects the write if the decision is outdated, and for those
    /// that decide again under a lock.
    fn previewed(&self, scope: &dyn Scope, connection: u64) -> Option<Decision<T>> {
        let (turn, mut snapshot) = (scope.turn(), lock(&self.snapshot));
        let decision =
            snapshot.as_mut().filter(|it| it.connection == connection)?.decision.take()?;
        let follows = turn.mode == Mode::Apply && turn.follows_preview && !turn.refresh;
        (follows && scope.reserve(&decision.plan.leases).is_ok()).then_some(decision)
    }

    async fn try_converge(
        &self,
        scope: &dyn Scope,
        warnings: &Warnings,
        sighting: &mut Option<Sighting>,
    ) -> Result<Report> {
        if self.common.ensure == Ensure::Absent && scope.is_done() {
            return Ok(Report::default());
        }
        let Turn { session, mode, is_member, .. } = scope.turn();
        let slot = session.slots.acquire().await;
        let connection = self.connect(scope).await?;
        let work = self.at_work(scope, &connection, warnings);
        let previewed = self.previewed(scope, connection.id);
        let (mut live, is_fresh) = self.current(&work).await?;
        work.conceal(live.as_ref());
        let exclusive = work.resource_type.capabilities().exclusive.filter(|_| mode == Mode::Apply);
        let mut choice = match previewed {
            Some(decision) => Ok(Choice::Write(decision)),
            None => work.decide(&mut live).await,
        };
        // What was read ahead may be outdated, so read again before refusing, or before an unconditional write.
        let is_doubtful = match &choice {
            Err(error) => error.kind != ErrorKind::Unreachable,
            Ok(Choice::Write(_)) => mode == Mode::Apply && !T::CONDITIONAL_WRITES,
            Ok(Choice::Nothing(_)) => false,
        };
        let is_write = |choice: &Result<_>| matches!(choice, Ok(Choice::Write(_)));
        if is_doubtful && !is_fresh && !(exclusive.is_some() && is_write(&choice)) {
            choice = work.decide_afresh(&mut live).await;
        }
        let mut held = None;
        if let Some(exclusive) = exclusive.filter(|_| is_write(&choice)) {
            scope.release();
            held = exclusive.lock(&work.context, &self.wanted).await?;
            choice = work.decide_afresh(&mut live).await;
        }

        *sighting = work.sight(live.as_ref());
        let (mut report, live) = match (choice?, mode) {
            (Choice::Nothing(report), _) => {
                // If another member has a change, the whole bundle is planned again.
                if mode == Mode::Preview && is_member {
                    self.remember(connection.id, live.clone());
                }
                (report, live)
            }
            (Choice::Write(decision), Mode::Apply) => {
                self.alert(scope, warnings);
                let written = work.write(decision).await;
                *lock(&self.server_key) = None;
                written
            }
            (Choice::Write(decision), Mode::Noop) => {
                let Plan { write, cascade, changes, .. } = &decision.plan;
                if !scope.turn().skips_dry_runs {
                    let tried = work.resource_type.dry_run(&work.context, &self.wanted, write);
                    tried.await.inspect_err(|_| scope.release())?;
                }
                scope.record(decision.effect(), cascade);
                // Once an interrupted replacement is finished, the declaration may ask for another.
                return Ok(match work.check_replaceable(changes) {
                    Err(error) => decision.report().failed(error),
                    Ok(()) if changes.iter().any(|it| it.immutable) => {
                        Report { outcome: Outcome::Replaced, ..decision.report() }
                    }
                    Ok(()) => decision.report(),
                });
            }
            (Choice::Write(decision), Mode::Preview) => {
                let report = decision.report();
                let is_guarded =
                    T::CONDITIONAL_WRITES || work.resource_type.capabilities().exclusive.is_some();
                let decision = Some(decision).filter(|_| is_guarded && !is_member);
                *lock(&self.snapshot) =
                    Some(Snapshot { connection: connection.id, live, decision });
                return Ok(report);
            }
        };
        if let Some(Sighting { before, after, .. }) =
            sighting.as_mut().filter(|_| report.error.is_none())
        {
            let is_untouched = report.changes.is_empty();
            *after = if is_untouched { Some(before.clone()) } else { work.baseline(live.as_ref()) };
        }
        if let Some(held) = held {
            held.release().await;
        }
        // Free the slot, so that waiting holds up only what depends on this resource.
        drop(slot);
        if let (Some(live), None, Ensure::Present, false) =
            (&live, &report.error, self.common.ensure, work.context.noop)
        {
            if let Some(owned) = work.owned
                && let Err(error) = owned.index(&work.context, live).await
            {
                work.warn(format!("a purge may not find it: {error}"));
            }
            if let Err(error) =
                work.resource_type.await_ready(&work.context, &self.wanted, live).await
            {
                report = Report { is_unready: true, ..report.failed(error) };
            }
            work.record_sensitive(live).await;
        }
        Ok(report)
    }

    fn alert(&self, scope: &dyn Scope, warnings: &Warnings) {
        let mut texts = warnings.take();
        texts.iter_mut().for_each(|text| self.common.secrets.scrub(text));
        scope.alert(&texts);
        texts.into_iter().for_each(|text| warnings.add(text));
    }
}
