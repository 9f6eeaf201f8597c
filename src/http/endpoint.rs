//! One server, and the rules for talking to it.

use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Reply, Request};
use crate::resource::{Error, ErrorKind, Result, lock};
use crate::settings::Limits;

/// The most that is read of one reply.
pub const MAX_REPLY_BYTES: usize = 512 << 20;

const RETRIES: usize = 3;
const LONGEST_RATE_LIMIT_PAUSE: Duration = Duration::from_secs(65);
/// After this many requests in a row went unanswered, the server counts as down.
const DOWN_AFTER: u32 = 3;

/// Why a request got no reply.
#[derive(Debug)]
pub enum Failure {
    /// It never reached the server.
    NotSent(String),
    /// It may have reached the server.
    Lost(String),
    /// Trying again is pointless, as with an untrusted certificate.
    Fatal(Error),
}

impl Failure {
    /// Classifies a transport's error. `connecting` says that no connection was made.
    pub fn from_error(error: &(dyn std::error::Error + 'static), connecting: bool) -> Self {
        let root = std::iter::successors(Some(error), |error| error.source()).last();
        let cause = root.map(ToString::to_string).unwrap_or_default();
        // rustls's error is buried in I/O errors that don't expose it as their source.
        if cause.contains("certificate") || cause.contains("fatal alert") {
            let hint = "Check the CA certificate, the server's name and any client certificate";
            Self::Fatal(Error::settings(format!("TLS failed: {cause}")).hint(hint))
        } else if connecting {
            Self::NotSent(cause)
        } else {
            Self::Lost(cause)
        }
    }
}

/// Sends a request once, with credentials, following no redirect.
#[async_trait]
pub trait Transport: Send + Sync {
    async fn send(&self, request: &Request) -> std::result::Result<http::Response<Bytes>, Failure>;
}

#[derive(Default)]
struct Health {
    unanswered_in_a_row: u32,
    /// Until when a server that keeps stalling is not asked, lest every resource wait for it in turn.
    shunned_until: Option<Instant>,
    /// Until when the server asked to be left alone. Early requests can prolong a rate limit.
    limited_until: Option<Instant>,
}

/// A server.
pub struct Endpoint {
    /// The address, without credentials.
    pub address: String,
    transport: Box<dyn Transport>,
    request_timeout: Duration,
    slots: Semaphore,
    health: Mutex<Health>,
}

impl Endpoint {
    pub fn new(
        address: impl Into<String>,
        transport: impl Transport + 'static,
        limits: Limits,
    ) -> Self {
        Self {
            address: address.into(),
            transport: Box::new(transport),
            request_timeout: limits.request_timeout,
            slots: Semaphore::new(limits.concurrency),
            health: Mutex::default(),
        }
    }

    /// Sends a request. A write is sent again only if it surely had no effect: it never left, or
    /// got 429. A 500 is never retried, because servers also use it for invalid input.
    pub async fn send(&self, request: &Request) -> Result<Reply> {
        let _slot = self.slots.acquire().await;
        let (down, shunned_until) = {
            let health = lock(&self.health);
            (health.unanswered_in_a_row >= DOWN_AFTER, health.shunned_until)
        };
        if shunned_until.is_some_and(|until| Instant::now() < until) {
            let cause = format!(
                "not sent, as earlier requests got no reply within {} s",
                self.request_timeout.as_secs()
            );
            return Err(self.failed(request, ErrorKind::Unreachable, &cause));
        }
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_factor(3.0)
            .with_jitter()
            .with_max_times(if down { 0 } else { RETRIES })
            .build();
        loop {
            let limited_until = lock(&self.health).limited_until;
            if let Some(until) = limited_until {
                sleep_until(until).await;
            }
            let Ok(attempt) = timeout(self.request_timeout, self.transport.send(request)).await
            else {
                return Err(self.timed_out(request));
            };
            let outcome = attempt.map(|response| Reply::new(request, response));
            match &outcome {
                Ok(reply) => tracing::debug!("{request}: {}", reply.status),
                Err(_) => tracing::debug!("{request}: no reply"),
            }
            match pauses.next().filter(|_| self.may_retry(request, &outcome)) {
                Some(pause) => sleep_until(Instant::now() + pause).await,
                None => return self.conclude(request, outcome),
            }
        }
    }

    fn may_retry(&self, request: &Request, outcome: &std::result::Result<Reply, Failure>) -> bool {
        match outcome {
            Ok(reply) if reply.status == 429 => {
                let seconds = ["retry-after", "x-ratelimit-reset"]
                    .iter()
                    .find_map(|name| reply.header(name)?.parse().ok());
                let pause = Duration::from_secs(seconds.unwrap_or_default());
                let bearable = pause <= LONGEST_RATE_LIMIT_PAUSE;
                if bearable {
                    let mut health = lock(&self.health);
                    health.limited_until = health.limited_until.max(Some(Instant::now() + pause));
                }
                bearable
            }
            Ok(reply) => !request.writes && matches!(reply.status.as_u16(), 502..=504),
            Err(Failure::NotSent(_)) => true,
            Err(Failure::Lost(_)) => !request.writes,
            Err(Failure::Fatal(_)) => false,
        }
    }

    fn conclude(
        &self,
        request: &Request,
        outcome: std::result::Result<Reply, Failure>,
    ) -> Result<Reply> {
        let mut health = lock(&self.health);
        let answered =
            outcome.as_ref().is_ok_and(|reply| !matches!(reply.status.as_u16(), 502..=504));
        health.unanswered_in_a_row =
            if answered { 0 } else { health.unanswered_in_a_row.saturating_add(1) };
        outcome.map_err(|failure| match failure {
            Failure::NotSent(cause) => {
                self.failed(request, ErrorKind::Unreachable, &format!("can't connect: {cause}"))
            }
            Failure::Lost(cause) => {
                self.failed(request, request.unanswered(), &format!("the reply was lost: {cause}"))
            }
            Failure::Fatal(error) => error.during(format!("{request} at {}", self.address)),
        })
    }

    fn timed_out(&self, request: &Request) -> Error {
        let mut health = lock(&self.health);
        health.unanswered_in_a_row = health.unanswered_in_a_row.saturating_add(1);
        if health.unanswered_in_a_row >= DOWN_AFTER {
            health.shunned_until = Some(Instant::now() + self.request_timeout);
        }
        let cause = format!("no reply within {} s", self.request_timeout.as_secs());
        self.failed(request, request.unanswered(), &cause)
    }

    fn failed(&self, request: &Request, kind: ErrorKind, cause: &str) -> Error {
        Error::new(kind, format!("{request} at {}: {cause}", self.address))
            .hint("Check the address, and that the server is running")
    }
}
