//! Waiting for a server to reach a state.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep_until};

use crate::resource::{Error, ErrorKind, Result};

/// How long to look for the effect of a write whose reply was lost. It is short, as there may be none.
const PATIENCE_AFTER_LOSS: Duration = Duration::from_secs(5);

/// What one look at the server showed.
pub enum Progress<T> {
    Done(T),
    /// Not yet, and why: "2 of 3 replicas are ready".
    Waiting(String),
}

/// Looks until `goal` ("the rollout") is done, at least once. A server that doesn't answer for a
/// moment is waited for too.
pub async fn until<T, Look>(
    goal: &str,
    timeout: Duration,
    mut look: impl FnMut() -> Look,
) -> Result<T>
where
    Look: Future<Output = Result<Progress<T>>>,
{
    let deadline = Instant::now() + timeout;
    let mut pauses = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(25))
        .with_factor(1.5)
        .with_max_delay((timeout / 100).clamp(Duration::from_millis(500), Duration::from_secs(10)))
        .without_max_times()
        .build();
    loop {
        let reason = match look().await {
            Ok(Progress::Done(value)) => return Ok(value),
            Ok(Progress::Waiting(reason)) => reason,
            Err(error) if error.kind == ErrorKind::Unreachable => error.message,
            Err(error) => return Err(error),
        };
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
/// The engine does this for a whole write. A type needs it only between the steps of one, where it
/// knows what the next step must not lose.
pub async fn recover<T, Look>(
    error: Error,
    timeout: Duration,
    look: impl FnMut() -> Look,
) -> Result<T>
where
    Look: Future<Output = Result<Progress<T>>>,
{
    if error.kind != ErrorKind::Uncertain {
        return Err(error);
    }
    until("the write to show", timeout.min(PATIENCE_AFTER_LOSS), look).await.map_err(|_| error)
}
