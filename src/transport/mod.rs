//! The rules for calling any server, over HTTP or through a program: a deadline, a bound on
//! concurrency, a circuit breaker, and a tally of the writes that may have landed.

pub mod debug;
pub mod http;
pub mod program;

use std::cell::Cell;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep_until, timeout};

use crate::model::lock;
use crate::settings::Limits;

/// After this many calls in a row went unanswered, the server counts as down.
const DOWN_AFTER: u32 = 3;

/// What every call to one server passes through.
pub struct Gate {
    pub deadline: Duration,
    slots: Semaphore,
    breaker: Mutex<Breaker>,
}

#[derive(Default)]
struct Breaker {
    unanswered_in_a_row: u32,
    /// A server that keeps stalling gets no calls before this time, so that resources fail at once
    /// instead of each waiting out the deadline.
    open_until: Option<Instant>,
    /// The end of the pause that the server asked for. Calling earlier can prolong a rate limit.
    throttled_until: Option<Instant>,
}

impl Gate {
    pub fn new(limits: Limits) -> Self {
        let slots = Semaphore::new(limits.concurrency);
        Self { deadline: limits.request_timeout, slots, breaker: Mutex::default() }
    }

    /// Waits for a free slot. `None` means that the breaker is open.
    pub async fn enter(&self) -> Option<SemaphorePermit<'_>> {
        let slot = self.slots.acquire().await.ok()?;
        lock(&self.breaker).open_until.is_none_or(|until| Instant::now() >= until).then_some(slot)
    }

    /// Whether so many calls went unanswered that retrying one is pointless.
    pub fn is_down(&self) -> bool {
        lock(&self.breaker).unanswered_in_a_row >= DOWN_AFTER
    }

    /// Makes one attempt at a call. `None` means that the deadline passed.
    pub async fn attempt<T>(&self, deadline: Duration, call: impl Future<Output = T>) -> Option<T> {
        let throttled_until = lock(&self.breaker).throttled_until;
        if let Some(until) = throttled_until {
            sleep_until(until).await;
        }
        let outcome = timeout(deadline, call).await.ok();
        if outcome.is_none() {
            self.record_stall();
        }
        outcome
    }

    /// Notes a call that timed out. A few in a row open the breaker.
    pub fn record_stall(&self) {
        self.record(false);
        let open_until = self.is_down().then(|| Instant::now() + self.deadline);
        lock(&self.breaker).open_until = open_until;
    }

    /// Notes whether a call, with its retries, was answered.
    pub fn record(&self, answered: bool) {
        let count = &mut lock(&self.breaker).unanswered_in_a_row;
        *count = if answered { 0 } else { count.saturating_add(1) };
    }

    /// Holds back all calls for a while.
    pub fn throttle(&self, pause: Duration) {
        let until = &mut lock(&self.breaker).throttled_until;
        *until = (*until).max(Some(Instant::now() + pause));
    }
}

tokio::task_local! {
    static TALLY: Cell<Tally>;
}

/// Counts an operation's writes that were accepted or went unanswered. From the counts the engine knows
/// whether a failure left the server untouched, with no help from the resource type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub accepted: u32,
    pub unanswered: u32,
    /// Whether the latest call was a read that the server turned down.
    ends_in_failed_read: bool,
}

impl Tally {
    /// Runs an operation, and counts its writes.
    pub async fn of<T>(operation: impl Future<Output = T>) -> (T, Self) {
        TALLY.scope(Cell::default(), async { (operation.await, TALLY.with(Cell::get)) }).await
    }

    /// Counts a write that was sent. `accepted` is false if it is unknown whether it landed.
    pub fn count(accepted: bool) {
        let write =
            Self { accepted: accepted.into(), unanswered: (!accepted).into(), ..Self::default() };
        // Outside `Tally::of`, nothing is counted.
        let _ = TALLY.try_with(|tally| tally.set(tally.get() + write));
    }

    /// Notes whether the latest call was a read that the server turned down.
    pub fn note_call(ends_in_failed_read: bool) {
        let _ = TALLY.try_with(|tally| tally.set(Self { ends_in_failed_read, ..tally.get() }));
    }

    /// Whether the server accepted a write but rejected the latest read, so that the write's effect is
    /// unknown.
    pub fn is_unverified(self) -> bool {
        self.accepted > 0 && self.ends_in_failed_read
    }

    pub fn is_empty(self) -> bool {
        (self.accepted, self.unanswered) == (0, 0)
    }
}

impl std::ops::Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let accepted = self.accepted.saturating_add(other.accepted);
        let unanswered = self.unanswered.saturating_add(other.unanswered);
        Self { accepted, unanswered, ..other }
    }
}
