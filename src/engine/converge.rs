//! Brings one resource to its declared state.

use std::any::Any;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;

use super::declaration::Common;
use super::handler::{AnyResource, Handler};
use super::job::Job;
use super::session::Connection;
use super::{AnyType, Outcome, Report};
use crate::resource::{
    Change, Context, Ensure, Error, ErrorKind, Export, Found, Plan, Relations, ResourceType,
    Result, Role, Transition, Warnings, lock,
};

/// How often a write is planned anew after a conflict or a lost reply.
const MAX_WRITES: u32 = 6;

/// How far to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Plan, and let the server try the write where it has a dry run.
    Noop,
    /// Plan only, as Puppet must before it asks for the write.
    Preview,
    Apply,
}

/// A checked declaration of type `T`.
pub struct Managed<T: ResourceType> {
    pub handler: &'static Handler<T>,
    pub common: Common,
    pub wanted: T::Wanted,
    pub snapshot: Mutex<Option<Snapshot<T::Live>>>,
}

/// A resource as it was read ahead of its turn.
pub struct Snapshot<Live> {
    connection: u64,
    live: Option<Live>,
}

type Decision<T> = Option<(Outcome, Plan<<T as ResourceType>::Write>)>;

#[async_trait]
impl<T: ResourceType> AnyResource for Managed<T> {
    fn common(&self) -> &Common {
        &self.common
    }

    fn relations(&self) -> Relations {
        self.kind().relations(&self.wanted)
    }

    async fn read(&self, job: &Job<'_>, warnings: &Warnings) -> Result<Option<Export>> {
        self.peek(job, warnings).await?.map(|live| self.kind().export(&live)).transpose()
    }

    async fn server_id(&self, job: &Job<'_>) -> Result<Option<String>> {
        Ok(self
            .peek(job, &Warnings::default())
            .await?
            .and_then(|live| self.kind().server_id(&live)))
    }

    async fn converge(&self, job: &Job<'_>) -> Report {
        let warnings = Warnings::default();
        let secrets = &self.common.secrets;
        let mut report = self
            .try_converge(job, &warnings)
            .await
            .unwrap_or_else(|error| secrets.scrubbed(error).into());
        report.warnings = warnings.take();
        report.warnings.iter_mut().chain(&mut report.steps).for_each(|text| secrets.scrub(text));
        report
    }

    fn forget(&self) {
        *lock(&self.snapshot) = None;
    }
}

impl<T: ResourceType> Managed<T> {
    fn kind(&self) -> &T {
        &self.handler.resource_type
    }

    fn context<'a>(
        &self,
        job: &'a Job<'_>,
        connection: &'a Connection<T::Client>,
        warnings: &'a Warnings,
    ) -> Context<'a, T::Client> {
        Context {
            client: &connection.client,
            memo: &connection.memo,
            warnings,
            noop: job.mode == Mode::Noop,
            refresh: job.refresh,
            timeout: self.common.timeout,
            purge: job.entry.purge,
            replace: self.common.replace,
            run: job,
        }
    }

    fn remember(&self, connection: u64, live: Option<T::Live>) {
        *lock(&self.snapshot) = Some(Snapshot { connection, live });
    }

    /// The live resource, which stays remembered for its own turn.
    async fn peek(&self, job: &Job<'_>, warnings: &Warnings) -> Result<Option<T::Live>> {
        let connection = job.session.connect(&self.common.target).await?;
        let context = self.context(job, &connection, warnings);
        let (live, _) = self.current(job, connection.id, &context).await?;
        self.remember(connection.id, live.clone());
        Ok(live)
    }

    /// The live resource, and whether it was read just now. The first resource of a type and target
    /// reads ahead for the others.
    async fn current(
        &self,
        job: &Job<'_>,
        connection: u64,
        context: &Context<'_, T::Client>,
    ) -> Result<(Option<T::Live>, bool)> {
        job.batch(connection).get_or_init(|| self.read_ahead(job, connection, context)).await;
        let snapshot = lock(&self.snapshot).take();
        match snapshot.filter(|snapshot| snapshot.connection == connection) {
            Some(snapshot) => Ok((snapshot.live, false)),
            None => Ok((self.kind().read(context, &self.wanted).await?, true)),
        }
    }

    async fn read_ahead(&self, job: &Job<'_>, connection: u64, context: &Context<'_, T::Client>) {
        let peers: Vec<&Self> =
            job.peers().into_iter().filter_map(|peer| (peer as &dyn Any).downcast_ref()).collect();
        let wanted: Vec<&T::Wanted> = peers.iter().map(|peer| &peer.wanted).collect();
        // An error isn't kept: each resource then reads alone, and meets its own error or none.
        let found = self.kind().read_many(context, &wanted).await.unwrap_or_default();
        for (peer, found) in peers.iter().zip(found) {
            match found {
                Found::Present(live) => peer.remember(connection, Some(live)),
                Found::Absent => peer.remember(connection, None),
                Found::Unknown => {}
            }
        }
    }

    async fn try_converge(&self, job: &Job<'_>, warnings: &Warnings) -> Result<Report> {
        let turn = job.session.turns.acquire().await;
        let connection = job.session.connect(&self.common.target).await?;
        let context = self.context(job, &connection, warnings);
        let (mut live, fresh) = self.current(job, connection.id, &context).await?;
        let mut decision = self.decide(job, &context, live.as_ref()).await;

        // What was read ahead may be outdated, so it justifies no refusal and no unconditional write.
        let unguarded =
            job.mode == Mode::Apply && !T::CONDITIONAL_WRITES && matches!(decision, Ok(Some(_)));
        let refused = decision.as_ref().is_err_and(|error| error.kind != ErrorKind::Unreachable);
        if !fresh && (unguarded || refused) {
            live = self.kind().read(&context, &self.wanted).await?;
            decision = self.decide(job, &context, live.as_ref()).await;
        }

        let (report, live) = match (decision?, job.mode) {
            (None, _) => (Report::default(), live),
            (Some((outcome, plan)), Mode::Apply) => {
                self.write(job, &context, outcome, plan).await?
            }
            (Some((outcome, plan)), Mode::Noop) => {
                self.kind().rehearse(&context, &plan.write).await?;
                return Ok(describe(outcome, plan).0);
            }
            (Some((outcome, plan)), Mode::Preview) => {
                self.remember(connection.id, live);
                return Ok(describe(outcome, plan).0);
            }
        };
        // Waiting holds up only what depends on this resource.
        drop(turn);
        if let (Some(live), Ensure::Present, false) = (&live, self.common.ensure, context.noop) {
            self.kind().await_ready(&context, &self.wanted, live).await?;
        }
        Ok(report)
    }

    /// Carries out a plan, and returns the verified state.
    async fn write(
        &self,
        job: &Job<'_>,
        context: &Context<'_, T::Client>,
        outcome: Outcome,
        plan: Plan<T::Write>,
    ) -> Result<(Report, Option<T::Live>)> {
        let (mut report, mut write) = describe(outcome, plan);
        let mut perhaps_written = false;
        let mut writes: u32 = 0;
        loop {
            writes += 1;
            let error = match self.kind().apply(context, &self.wanted, write).await {
                Ok(after) => {
                    return self.verify(context, after.as_ref()).await.map(|()| (report, after));
                }
                Err(error) if error.kind == ErrorKind::Conflict => error,
                // A pushed write-only value leaves nothing to look up.
                Err(error) if error.kind == ErrorKind::Uncertain && !job.refresh => error,
                Err(error) => return Err(error),
            };
            let lost = error.kind == ErrorKind::Uncertain;
            perhaps_written |= lost;
            let give_up = || match lost {
                true => {
                    error.clone().hint("The write may yet take effect; the next run looks again")
                }
                false => error
                    .clone()
                    .hint("Something else keeps changing this resource; the next run tries again"),
            };

            tokio::time::sleep(Duration::from_millis(20) * (writes - 1).pow(2)).await;
            let live = self.kind().read(context, &self.wanted).await.map_err(|_| give_up())?;
            let Some((outcome, plan)) = self.decide(job, context, live.as_ref()).await? else {
                return Ok((if perhaps_written { report } else { Report::default() }, live));
            };
            if writes == MAX_WRITES || (lost && !T::CONDITIONAL_WRITES) {
                return Err(give_up());
            }
            let replanned = describe(outcome, plan);
            write = replanned.1;
            if !perhaps_written && report.outcome != Outcome::Replaced {
                report = replanned.0;
            }
        }
    }

    async fn verify(
        &self,
        context: &Context<'_, T::Client>,
        after: Option<&T::Live>,
    ) -> Result<()> {
        let context = Context { refresh: false, ..*context };
        let remaining = match (self.common.ensure, after) {
            (Ensure::Absent, None) => return Ok(()),
            (Ensure::Absent, Some(_)) => "it still exists".into(),
            (Ensure::Present, None) => "it doesn't exist".into(),
            (Ensure::Present, Some(live)) => {
                match self.plan(&context, Transition::Update(live)).await? {
                    None => return Ok(()),
                    Some(plan) => format!("it would still have to change {}", list(&plan.changes)),
                }
            }
        };
        Err(Error::new(
            ErrorKind::Unverified,
            format!("the server accepted the write, but {remaining}"),
        )
        .hint("Look for a policy or another tool that overrides it"))
    }

    /// The plan, once it has passed every guard.
    async fn decide(
        &self,
        job: &Job<'_>,
        context: &Context<'_, T::Client>,
        live: Option<&T::Live>,
    ) -> Result<Decision<T>> {
        let decision = match (self.common.ensure, live) {
            (Ensure::Absent, None) => None,
            (Ensure::Absent, Some(live))
                if context.purge && !self.kind().created_by_tautline(live)? =>
            {
                None
            }
            (Ensure::Absent, Some(_)) | (Ensure::Present, None)
                if self.handler.descriptor().read_only =>
            {
                let fact = if live.is_some() { "exists" } else { "doesn't exist" };
                return Err(Error::refused(format!(
                    "it {fact}, and {} is read-only",
                    self.handler.name()
                )));
            }
            (Ensure::Absent, Some(live)) => {
                job.check_removal(self.kind().server_id(live)).await?;
                self.plan(context, Transition::Delete(live))
                    .await?
                    .map(|plan| (Outcome::Deleted, plan))
            }
            (Ensure::Present, None) => {
                self.plan(context, Transition::Create).await?.map(|plan| (Outcome::Created, plan))
            }
            (Ensure::Present, Some(live)) => self.update_or_replace(context, live).await?,
        };
        match decision {
            Some((outcome, plan)) if !plan.hazards.is_empty() && !self.common.force => {
                let verb = match outcome {
                    Outcome::Deleted => "remove",
                    Outcome::Replaced => "replace",
                    Outcome::Created => "create",
                    _ => "change",
                };
                Err(Error::refused(format!("refusing to {verb} it: {}", plan.hazards.join("; ")))
                    .hint("Resolve that first, or set force => true"))
            }
            decision => Ok(decision),
        }
    }

    async fn update_or_replace(
        &self,
        context: &Context<'_, T::Client>,
        live: &T::Live,
    ) -> Result<Decision<T>> {
        let Some(update) = self.plan(context, Transition::Update(live)).await? else {
            return Ok(None);
        };
        if !update.changes.iter().any(|change| change.immutable) {
            return Ok(Some((Outcome::Updated, update)));
        }
        if !self.common.replace {
            let immutable = update.changes.iter().filter(|change| change.immutable);
            return Err(Error::refused(format!("can't change {} in place", list(immutable)))
                .hint("Declare the live value, or set replace => true to replace the resource"));
        }
        let mut replacement = self.plan(context, Transition::Replace(live)).await?;
        if let Some(plan) = replacement.as_mut().filter(|plan| plan.changes.is_empty()) {
            plan.changes = update.changes;
        }
        Ok(replacement.map(|plan| (Outcome::Replaced, plan)))
    }

    /// The type's plan, with its changes completed, marked immutable and made safe to show.
    async fn plan(
        &self,
        context: &Context<'_, T::Client>,
        transition: Transition<'_, T::Live>,
    ) -> Result<Option<Plan<T::Write>>> {
        let existence = match transition {
            Transition::Create => Some(Change::new("ensure", Ensure::Absent, Ensure::Present)),
            Transition::Delete(_) => Some(Change::new("ensure", Ensure::Present, Ensure::Absent)),
            Transition::Update(_) | Transition::Replace(_) => None,
        };
        let creating = matches!(transition, Transition::Create);
        let Some(mut plan) = self.kind().plan(context, &self.wanted, transition).await? else {
            return Ok(None);
        };
        let descriptor = self.handler.descriptor();
        if creating && plan.changes.is_empty() {
            let is_property = |name: &str| {
                descriptor
                    .attribute(name)
                    .is_some_and(|known| known.role == Role::Property && !known.sometimes_secret)
            };
            let declared = self.common.own.iter().filter(|(name, _)| is_property(name));
            plan.changes = declared.map(|(name, value)| Change::new(name, (), value)).collect();
        }
        for change in &mut plan.changes {
            let attribute = descriptor.attribute(change.attribute());
            change.immutable |=
                !creating && !plan.all_in_place && attribute.is_some_and(|known| known.immutable);
            if attribute.is_some_and(|known| known.secret)
                || self.common.sensitive.iter().any(|name| name == change.attribute())
            {
                change.hide();
            }
        }
        plan.changes.splice(..0, existence);
        Ok(Some(plan))
    }
}

/// Parts a plan into what is shown and what is done.
fn describe<Write>(outcome: Outcome, plan: Plan<Write>) -> (Report, Write) {
    (Report { outcome, changes: plan.changes, steps: plan.steps, ..Report::default() }, plan.write)
}

fn list<'a>(changes: impl IntoIterator<Item = &'a Change>) -> String {
    changes.into_iter().map(Change::to_string).collect::<Vec<_>>().join(", and ")
}
