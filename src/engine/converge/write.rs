//! Makes a write, and does all that follows it: reading back, verifying, looking up a write whose reply
//! was lost, and reporting how far a failed one got.

use itertools::Itertools;

use super::decide::{Choice, MAX_ATTEMPTS, make_way, transition};
use super::managed::{Convergence, Decision};
use crate::engine::{Backend, Outcome, Report};
use crate::model::{
    Change, Context, Effect, Ensure, Error, ErrorKind, Found, OnPurge, Release, ResourceType,
    Result, SecondLook, Transition, unless,
};
use crate::support::wait::{self, Progress};
use crate::transport::Tally;

/// A resource after an attempt to write it.
struct Observed<T: ResourceType> {
    live: Option<T::Live>,
    /// What would still have to change. Empty if it is as declared.
    remaining: Vec<Change>,
}

/// What to do after an attempt.
enum Next<T: ResourceType> {
    Done(Option<T::Live>),
    /// Plan again from this state. The error is reported if no further attempt can be made.
    Retry(Observed<T>, Error),
    /// With the state, if it could be read.
    Fail(Option<Observed<T>>, Error),
}

impl<T: ResourceType<Client: Backend>> Convergence<'_, T> {
    /// Carries out a decision. Returns what happened, and the verified state if all went well.
    pub async fn write(&self, mut decision: Decision<T>) -> (Report, Option<T::Live>) {
        let mut report = decision.report();
        let (mut total, mut attempts) = (Tally::default(), 0);
        let (observed, error) = loop {
            let (effect, attempt) = (decision.effect(), decision.report());
            let Decision { plan, release, .. } = decision;
            let second_look = self.resource_type.second_look(&plan.write);
            let (applied, tally) =
                Tally::of(self.resource_type.apply(&self.context, self.wanted, plan.write)).await;
            (total, attempts) = (total + tally, attempts + 1);
            let next = match applied {
                Ok(found) => match self.observe(release, found).await {
                    Ok(observed) => verify(&attempt, observed),
                    Err(error) => {
                        self.scope.record(effect, &plan.cascade);
                        return (report.failed(unverifiable(error)), None);
                    }
                },
                Err(error) if total.is_empty() && !error.may_retry() => Next::Fail(None, error),
                Err(error) => {
                    self.look_up(release, &attempt, tally, attempts, second_look, error).await
                }
            };
            let (mut observed, error) = match next {
                Next::Done(live) => {
                    self.scope.record(effect, &plan.cascade);
                    return (report, live);
                }
                Next::Retry(observed, error) if attempts < MAX_ATTEMPTS => (observed, error),
                Next::Retry(observed, error) => break (Some(observed), gave_up(error)),
                Next::Fail(observed, error) => break (observed, error),
            };
            if total.is_empty() {
                self.scope.release();
            }
            decision = match self.decide(&mut observed.live).await {
                Ok(Choice::Write(decision)) => decision,
                Ok(Choice::Nothing(report)) if total.is_empty() => return (report, observed.live),
                // Another run has finished what this one began.
                Ok(Choice::Nothing(_))
                    if error.kind == ErrorKind::Conflict
                        && observed.live.is_some() == (self.common.ensure == Ensure::Present) =>
                {
                    let effect = observed.live.as_ref().map(|_| Effect::Written(None));
                    self.scope.record(effect.unwrap_or(Effect::Removed), &[]);
                    return (report, observed.live);
                }
                Ok(Choice::Nothing(_)) => break (Some(observed), error),
                Err(refusal) => break (Some(observed), refusal),
            };
            report = revised(report, decision.report(), total);
        };

        if total.is_empty() {
            self.scope.release();
            return (error.into(), None);
        }
        // The leases stay: the write may have landed, or may yet.
        let report = match &observed {
            Some(observed) => Report { changes: made(&report, observed, total), ..report },
            None => Report::default(),
        };
        if report.made_anew() {
            self.scope.record(Effect::Written(None), &[]);
        }
        let is_unknown = observed.is_none();
        (Report { may_have_written: true, ..report.failed(after_writing(error, is_unknown)) }, None)
    }

    async fn observe(
        &self,
        release: Option<Release>,
        found: Found<T::Live>,
    ) -> Result<Observed<T>> {
        let live = match found {
            Found::Present(live) => Some(live),
            Found::Absent => None,
            Found::Unknown => self.read().await?,
        };
        // No read shows the write-only values that a refresh pushes, so verify without `refresh`.
        let quiet = Convergence { context: Context { refresh: false, ..self.context }, ..*self };
        let missing = vec![Change::existence(Ensure::Present)];
        let remaining = match (transition(self.common.ensure, live.as_ref()), release) {
            (None, _) => Vec::new(),
            (Some(Transition::Create), _) => missing,
            (Some(Transition::Delete(live)), Some(how)) => quiet.unreleased(live, how).await?,
            (Some(transition), _) => {
                match unless(ErrorKind::Conflict, quiet.plan(transition).await)? {
                    Some(verdict) => verdict.changes(),
                    // Another run is deleting it, in order to replace it.
                    None => missing,
                }
            }
        };
        Ok(Observed { live, remaining })
    }

    /// What a release has yet to change.
    async fn unreleased(&self, live: &T::Live, release: Release) -> Result<Vec<Change>> {
        let Some(owned) = self.owned else { return Ok(Vec::new()) };
        let ownership = owned.ownership(&self.context, live).await?;
        match release {
            Release::LetGo if ownership.on_purge(self.context.declarant) == OnPurge::Leave => {
                Ok(Vec::new())
            }
            Release::MarkDropped if ownership.dropped_at.is_some() => Ok(Vec::new()),
            _ => Ok(owned.plan_release(&self.context, live, release).await?.changes),
        }
    }

    /// Finds out what a failed attempt has left, and whether another is safe.
    async fn look_up(
        &self,
        release: Option<Release>,
        attempt: &Report,
        tally: Tally,
        attempts: u32,
        second_look: Option<Box<dyn SecondLook<T>>>,
        error: Error,
    ) -> Next<T> {
        // The write was accepted, but polling for its effect was refused. The server may still be at work.
        let mut error = match !T::CONDITIONAL_WRITES && tally.is_unverified() {
            true => error.with_kind(ErrorKind::Uncertain),
            false => error,
        };
        make_way(attempts).await;
        let (mut is_lost, mut found) = (error.kind == ErrorKind::Uncertain, Found::Unknown);
        if let Some(look) = second_look.filter(|_| is_lost) {
            let Ok(now) = self.read().await else { return Next::Fail(None, error) };
            if let Some(now) = &now
                && let Err(clash) = look.take(&self.context, now).await
            {
                (is_lost, error) = (false, clash);
            } else {
                found = now.into();
            }
        }
        // No read can tell whether a refresh's write-only value arrived.
        if is_lost && self.context.refresh {
            return Next::Fail(None, error);
        }
        // Without conditional writes, a repeat could create a duplicate, so the lost write must show
        // before any retry. If earlier writes of this attempt were accepted, a partial change proves
        // nothing: the resource must be in sync.
        let has_landed = |observed: &Observed<T>| {
            observed.remaining.is_empty()
                || (tally.accepted == 0 && !made(attempt, observed, tally).is_empty())
        };
        let must_show = is_lost && !T::CONDITIONAL_WRITES;
        let look = || async {
            let observed = self.observe(release, Found::Unknown).await?;
            let landed = Some(observed).filter(has_landed);
            Ok(landed.map_or(Progress::Waiting(String::new()), Progress::Done))
        };
        if must_show
            && let Ok(observed) = wait::recover(error.clone(), self.context.timeout, look).await
        {
            return match observed.remaining.is_empty() {
                true => Next::Done(observed.live),
                false => Next::Retry(observed, error),
            };
        }
        let is_overtaken = error.kind == ErrorKind::Conflict;
        match self.observe(release, found).await {
            // Another run has got there first, and the type has taken its own write back.
            Err(refusal) if is_overtaken && refusal.kind == ErrorKind::Refused => {
                let remaining = attempt.changes.clone();
                Next::Fail(Some(Observed { live: None, remaining }), refusal)
            }
            Err(_) => Next::Fail(None, error),
            Ok(observed) if observed.remaining.is_empty() && is_lost => Next::Done(observed.live),
            Ok(observed) if error.may_retry() && !must_show => Next::Retry(observed, error),
            Ok(observed) if is_lost => Next::Fail(Some(observed), gave_up(error)),
            Ok(observed) => Next::Fail(Some(observed), error),
        }
    }
}

/// A write counts once the server's state shows it.
fn verify<T: ResourceType>(attempt: &Report, observed: Observed<T>) -> Next<T> {
    let mut remaining = observed.remaining.iter();
    let shortfall = match (&observed.live, attempt.outcome) {
        _ if observed.remaining.is_empty() => return Next::Done(observed.live),
        (Some(_), Outcome::Deleted) => "it still exists".into(),
        (None, _) => "it doesn't exist".into(),
        _ => format!("it would still have to change {}", remaining.join(", and ")),
    };
    let message = format!("the server accepted the write, but {shortfall}");
    let error = Error::new(ErrorKind::Unverified, message)
        .hint("Look for a policy or another tool that overrides it");
    // An operation that an earlier run left half done is finished with its original values. A second
    // attempt then applies the current declaration.
    let has_resumed = attempt.outcome == Outcome::Updated
        && attempt.changes.iter().any(|change| change.resumes)
        && !observed.remaining.iter().any(|change| change.resumes);
    if has_resumed { Next::Retry(observed, error) } else { Next::Fail(Some(observed), error) }
}

/// The report once a `new` plan has taken the place of an earlier one.
fn revised(mut report: Report, new: Report, so_far: Tally) -> Report {
    if so_far.is_empty() {
        return new;
    }
    if new.outcome == Outcome::Replaced && report.outcome == Outcome::Updated {
        (report.outcome, report.steps) = (new.outcome, new.steps);
    }
    if matches!(report.outcome, Outcome::Updated | Outcome::Replaced)
        && new.outcome != Outcome::Created
    {
        let known: Vec<_> = report.changes.iter().map(|change| change.path.clone()).collect();
        let further = new.changes.into_iter().filter(|it| !it.resumes && !known.contains(&it.path));
        report.changes.extend(further);
    }
    report
}

/// Those of the planned changes that the server shows, or how far they got.
fn made<T: ResourceType>(planned: &Report, observed: &Observed<T>, tally: Tally) -> Vec<Change> {
    let remains = |change: &&Change| observed.remaining.iter().any(|it| it.path == change.path);
    let awaits_replacement = planned.outcome != Outcome::Created
        && observed.remaining.iter().any(|change| change.immutable);
    let shows =
        |it: &&Change| !remains(it) && !it.is_invisible && (it.resumes || !awaits_replacement);
    let shown = planned.changes.iter().filter(shows).cloned();
    if let Some(unfinished) = observed.remaining.iter().find(|change| change.resumes) {
        let was_unfinished = planned.changes.iter().any(|change| change.resumes);
        let has_moved = !was_unfinished || tally.accepted > 0;
        let progress = has_moved.then(|| Change::new(&unfinished.path, (), &unfinished.from));
        return progress.into_iter().chain(shown.filter(|change| change.is_separate)).collect();
    }
    match (planned.outcome, &observed.live) {
        (Outcome::Created, None) => Vec::new(),
        (Outcome::Updated | Outcome::Replaced, None) => vec![Change::existence(Ensure::Absent)],
        _ => shown.collect(),
    }
}

fn gave_up(error: Error) -> Error {
    let hint = match error.kind {
        ErrorKind::Uncertain => "The write may yet take effect; the next run looks again",
        ErrorKind::Conflict => {
            "Something else keeps changing this resource; the next run tries again"
        }
        _ => return error,
    };
    error.hint(hint)
}

fn unverifiable(error: Error) -> Error {
    let error = error.during("the server accepted the write, but it can't be read back");
    match error.kind {
        // Its own hint tells the way out.
        ErrorKind::Refused => error.with_kind(ErrorKind::Unverified),
        _ => error.with_kind(ErrorKind::Unverified).hint("The next run looks again"),
    }
}

/// An error that came after something may have been written must not say that nothing was.
fn after_writing(error: Error, is_unknown: bool) -> Error {
    match error.kind {
        ErrorKind::Uncertain => gave_up(error),
        _ if is_unknown => {
            let message =
                format!("{}; which changes were made until then is unknown", error.message);
            Error { message, ..error.with_kind(ErrorKind::Uncertain) }
        }
        ErrorKind::Unreachable => error.with_kind(ErrorKind::Unverified),
        _ => error,
    }
}
