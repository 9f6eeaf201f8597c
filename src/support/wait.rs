//! Waiting for a server to reach a state.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep_until};

use crate::model::{Error, ErrorKind, Result, lock};

/// How long to look for the effect of a write whose reply was lost. It is short, as there may be none.
const PATIENCE_AFTER_LOSS: Duration = Duration::from_secs(5);

/// When long work first tells the log how far it has got, and how often after that.
const FIRST_NEWS: Duration = Duration::from_secs(3);
const NEWS_EVERY: Duration = Duration::from_secs(30);

tokio::task_local! {
    static WAITER: (Waits, String);
}

/// What each waiting resource is waiting for, to show beside the progress bar.
#[derive(Clone, Default)]
pub struct Waits {
    reasons: Arc<Mutex<BTreeMap<String, String>>>,
    has_waited: Arc<AtomicBool>,
    news: Arc<Mutex<Vec<String>>>,
}

impl Waits {
    /// Runs a resource's work, and notes its waits under its name.
    pub async fn of<T>(&self, name: String, work: impl Future<Output = T>) -> T {
        WAITER.scope((self.clone(), name), work).await
    }

    /// The resources by name, each with its reason.
    pub fn all(&self) -> BTreeMap<String, String> {
        lock(&self.reasons).clone()
    }

    /// The lines that long work has had for the log since this was last asked.
    pub fn news(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.news))
    }

    /// Whether any resource has had to wait since this was last asked.
    pub fn has_waited(&self) -> bool {
        self.has_waited.swap(false, Ordering::Relaxed)
    }
}

/// An entry in [`Waits`], for as long as the wait lasts.
struct Noted;

impl Noted {
    fn set(&self, reason: Option<&str>) {
        // Outside a resource's work, nobody is watching.
        let _ = WAITER.try_with(|(Waits { reasons, has_waited, .. }, name)| {
            has_waited.fetch_or(reason.is_some(), Ordering::Relaxed);
            match reason {
                Some(reason) => lock(reasons).insert(name.clone(), reason.into()),
                None => lock(reasons).remove(name),
            }
        });
    }
}

impl Drop for Noted {
    fn drop(&mut self) {
        self.set(None);
    }
}

/// Shows what a piece of work waits for, for as long as it lasts.
pub async fn noted<T>(reason: &str, work: impl Future<Output = T>) -> T {
    let noted = Noted;
    noted.set(Some(reason));
    work.await
}

/// As [`noted`], for work that may take hours. The log too is told its `state` now and then, even if that is unchanged.
pub async fn with_heartbeat<T>(state: impl Fn() -> String, work: impl Future<Output = T>) -> T {
    let (noted, mut work, mut due) = (Noted, std::pin::pin!(work), Instant::now() + FIRST_NEWS);
    loop {
        if let Ok(outcome) = tokio::time::timeout(Duration::from_secs(1), &mut work).await {
            return outcome;
        }
        let state = state();
        noted.set(Some(&state));
        if Instant::now() >= due {
            due += NEWS_EVERY;
            let _ =
                WAITER.try_with(|(waits, name)| lock(&waits.news).push(format!("{name}: {state}")));
        }
    }
}

/// What one look at the server showed.
pub enum Progress<T> {
    Done(T),
    /// Not yet, and why: "2 of 3 replicas are ready".
    Waiting(String),
}

impl Progress<()> {
    /// Done, unless there is a reason to wait.
    pub fn unless(reason: Option<impl Into<String>>) -> Self {
        reason.map_or(Self::Done(()), |reason| Self::Waiting(reason.into()))
    }
}

/// Polls `look`, at least once, until it is done. `goal` names the wait in messages: "the rollout". An
/// unreachable server is retried until the timeout too.
pub async fn until<T, Look: Future<Output = Result<Progress<T>>>>(
    goal: &str,
    timeout: Duration,
    mut look: impl FnMut() -> Look,
) -> Result<T> {
    let deadline = Instant::now() + timeout;
    let mut pauses = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(25))
        .with_factor(1.5)
        .with_max_delay((timeout / 100).clamp(Duration::from_millis(500), Duration::from_secs(10)))
        .without_max_times()
        .build();
    let noted = Noted;
    loop {
        let reason = match look().await {
            Ok(Progress::Done(value)) => return Ok(value),
            Ok(Progress::Waiting(reason)) => reason,
            Err(error) if error.kind == ErrorKind::Unreachable => error.message,
            Err(error) => return Err(error),
        };
        noted.set(Some(if reason.is_empty() { goal } else { &reason }));
        if Instant::now() >= deadline {
            let message =
                format!("gave up waiting for {goal} after {} s: {reason}", timeout.as_secs());
            return Err(Error::new(ErrorKind::Timeout, message)
                .hint("The next run looks again; raise `timeout` if it needs longer"));
        }
        sleep_until(deadline.min(Instant::now() + pauses.next().unwrap_or_default())).await;
    }
}

/// Turns the error of a write into success if its outcome is unknown and `look` soon finds its effect.
///
/// The engine does this for a whole write. A type needs it only between the steps of a write that has
/// several.
pub async fn recover<T, Look: Future<Output = Result<Progress<T>>>>(
    error: Error,
    timeout: Duration,
    look: impl FnMut() -> Look,
) -> Result<T> {
    if error.kind != ErrorKind::Uncertain {
        return Err(error);
    }
    until("the write to show", timeout.min(PATIENCE_AFTER_LOSS), look).await.map_err(|_| error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_work_that_lasts_is_told_to_the_log_and_twice_a_minute() {
        for (seconds, lines) in [(2, 0), (4, 1), (3600, 120)] {
            let (waits, work) =
                (Waits::default(), tokio::time::sleep(Duration::from_secs(seconds)));
            waits.of("db".into(), with_heartbeat(|| "5%".into(), work)).await;
            assert_eq!(waits.news(), vec!["db: 5%"; lines]);
            assert!(waits.all().is_empty() && waits.news().is_empty());
        }
    }
}
