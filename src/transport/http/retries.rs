//! Whether a request is tried again, and after what pause.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use http::{HeaderMap, StatusCode};

/// Retries when the server doesn't say how long to wait.
const BLIND_RETRIES: usize = 3;
/// Retries when it does. client-go makes as many.
const INVITED_RETRIES: usize = 10;
/// The server counts in whole seconds, so 0 may mean a moment from now.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(65);
/// The most that the pauses of one request add up to.
const PATIENCE: Duration = Duration::from_secs(200);

/// A failure that may pass.
#[derive(Clone, Copy, Debug)]
pub(super) enum Setback {
    /// The request never reached the server.
    NotSent,
    /// The reply was lost, or a gateway had none.
    Lost,
    /// A 429, with the pause that it asks for. The request had no effect.
    Limited(Option<Duration>),
    /// A 5xx that asks for a pause. The request may have had its effect.
    Busy(Duration),
}

impl Setback {
    /// A 500 that asks for no pause is final, because servers also use it for invalid input.
    pub fn of(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        let pause = |name| headers.get(name)?.to_str().ok()?.parse().ok().map(Duration::from_secs);
        match (status.as_u16(), pause("retry-after")) {
            (429, asked) => Some(Self::Limited(asked.or_else(|| pause("x-ratelimit-reset")))),
            (500.., Some(asked)) => Some(Self::Busy(asked)),
            (502..=504, None) => Some(Self::Lost),
            _ => None,
        }
    }
}

/// The retries that one request has left.
pub(super) struct Retries {
    writes: bool,
    server_is_down: bool,
    blind: ExponentialBackoff,
    invited: usize,
    patience: Duration,
}

impl Retries {
    pub fn new(writes: bool, server_is_down: bool) -> Self {
        let blind = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_factor(3.0)
            .with_jitter()
            .with_max_times(BLIND_RETRIES)
            .build();
        Self { writes, server_is_down, blind, invited: INVITED_RETRIES, patience: PATIENCE }
    }

    /// How long every request to the server should wait, such as the read that looks up a failed write.
    pub fn pause_for_all(&self, setback: Setback) -> Option<Duration> {
        let asked = match setback {
            Setback::Limited(asked) => asked,
            Setback::Busy(asked) if !self.server_is_down => Some(asked),
            _ => None,
        };
        asked.filter(|asked| *asked <= LONGEST_PAUSE)
    }

    /// The pause before the next attempt, or `None` to give up.
    pub fn after(&mut self, setback: Setback) -> Option<Duration> {
        match setback {
            _ if self.server_is_down => None,
            Setback::Lost | Setback::Busy(_) if self.writes => None,
            Setback::NotSent | Setback::Lost | Setback::Limited(None) => self.blind.next(),
            Setback::Limited(Some(asked)) | Setback::Busy(asked) => {
                self.invited = self.invited.checked_sub(1)?;
                self.patience = self.patience.checked_sub(asked)?;
                (asked <= LONGEST_PAUSE).then_some(asked.max(SHORTEST_PAUSE))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setback(status: u16, header: &str) -> Option<Setback> {
        let header = header.split_once(": ");
        let headers = header.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        Setback::of(status.try_into().unwrap(), &headers.into_iter().collect())
    }

    #[test]
    fn retries_as_often_as_the_reply_allows() {
        for (status, header, of_read, of_write) in [
            (429, "retry-after: 1", 10, 10),
            (429, "x-ratelimit-reset: 0", 10, 10),
            (429, "retry-after: 65", 3, 3),
            (429, "retry-after: 66", 0, 0),
            (429, "retry-after: 18446744073709551615", 0, 0),
            (429, "retry-after: soon", 3, 3),
            (429, "", 3, 3),
            (500, "retry-after: 1", 10, 0),
            (503, "retry-after: 1", 10, 0),
            (504, "retry-after: 1", 10, 0),
            (503, "x-ratelimit-reset: 1", 3, 0),
            (502, "", 3, 0),
            (500, "", 0, 0),
            (403, "retry-after: 1", 0, 0),
            (200, "retry-after: 1", 0, 0),
        ] {
            let count = |writes, is_down| {
                let mut retries = Retries::new(writes, is_down);
                std::iter::from_fn(|| retries.after(setback(status, header)?)).count()
            };
            let counts = [count(false, false), count(true, false), count(false, true)];
            assert_eq!(counts, [of_read, of_write, 0], "{status} {header}");
        }
    }

    #[test]
    fn holds_back_other_requests_for_a_bearable_time() {
        for (status, header, is_down, seconds) in [
            (429, "retry-after: 2", false, Some(2)),
            (429, "retry-after: 66", false, None),
            (503, "retry-after: 2", false, Some(2)),
            (503, "retry-after: 2", true, None),
            (503, "", false, None),
        ] {
            let pause = Retries::new(true, is_down).pause_for_all(setback(status, header).unwrap());
            assert_eq!(pause, seconds.map(Duration::from_secs), "{status} {header}");
        }
    }
}
