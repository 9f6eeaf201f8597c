//! One HTTP server, and when a request to it is tried again.

use std::time::Duration;

use async_trait::async_trait;
use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use http::StatusCode;
use rustls::AlertDescription::HandshakeFailure;
use rustls::Error::{AlertReceived, InvalidCertificate, NoCertificatesPresented};
use tokio::time::sleep;

use super::pem::KEY_TYPES;
use super::{Proxy, Reply, Request};
use crate::model::{Error, ErrorKind, Result};
use crate::settings::Limits;
use crate::transport::{Gate, Tally};

const RETRIES: usize = 3;
const LONGEST_RATE_LIMIT_PAUSE: Duration = Duration::from_secs(65);

/// The outcome of sending a request once.
pub type Sent<T = http::Response<Bytes>> = std::result::Result<T, Failure>;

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
        // `io::Error::source` skips the error that it wraps, which would hide rustls's error.
        let causes = std::iter::successors(Some(error), |error| {
            match error.downcast_ref().and_then(std::io::Error::get_ref) {
                Some(wrapped) => Some(wrapped),
                None => error.source(),
            }
        });
        let cause = causes.clone().last().map(ToString::to_string).unwrap_or_default();
        let is_distrust = |cause: &&rustls::Error| {
            matches!(cause, InvalidCertificate(_) | AlertReceived(_) | NoCertificatesPresented)
        };
        if let Some(cause) = causes.filter_map(|it| it.downcast_ref()).find(is_distrust) {
            let keys =
                format!("Check any client certificate, and that the server's key is {KEY_TYPES}");
            let trust = "Check the CA certificate and its dates, the server's name and any \
                client certificate";
            let hint = if matches!(cause, AlertReceived(HandshakeFailure)) { &keys } else { trust };
            return Self::Fatal(Error::settings(format!("TLS failed: {cause}")).hint(hint));
        }
        if connecting { Self::NotSent(cause) } else { Self::Lost(cause) }
    }
}

/// Sends a request once, with credentials, following no redirect.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    async fn send(&self, request: &Request) -> Sent;

    /// The proxy that requests go through, for errors to name.
    fn proxy(&self) -> Option<&Proxy> {
        None
    }
}

/// One server, with the deadline, retries and circuit breaker that every request to it goes through.
pub struct Endpoint {
    /// The address, without credentials.
    pub address: String,
    transport: Box<dyn Transport>,
    gate: Gate,
}

impl Endpoint {
    pub fn new(address: impl Into<String>, transport: impl Transport, limits: Limits) -> Self {
        Self { address: address.into(), transport: Box::new(transport), gate: Gate::new(limits) }
    }

    /// Sends a request. A write is sent again only if it surely had no effect: it never left, or
    /// got 429. A 500 is never retried, because servers also use it for invalid input.
    pub async fn send(&self, request: &Request) -> Result<Reply> {
        let Some(_slot) = self.gate.enter().await else {
            let seconds = self.gate.deadline.as_secs();
            let cause = format!("not sent, as earlier requests got no reply within {seconds} s");
            return Err(self.failed(request, ErrorKind::Unreachable, &cause));
        };
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_factor(3.0)
            .with_jitter()
            .with_max_times(if self.gate.is_down() { 0 } else { RETRIES })
            .build();
        let deadline = self.gate.deadline.max(request.timeout);
        loop {
            let Some(attempt) = self.gate.attempt(deadline, self.transport.send(request)).await
            else {
                let cause = format!("no reply within {} s", deadline.as_secs());
                return Err(self.unanswered(request, &cause));
            };
            let outcome = attempt.map(|response| Reply::new(request, response));
            match &outcome {
                Ok(reply) => tracing::debug!("{request}: {}", reply.status),
                Err(_) => tracing::debug!("{request}: no reply"),
            }
            match pauses.next().filter(|_| self.may_retry(request, &outcome)) {
                Some(pause) => sleep(pause).await,
                None => return self.conclude(request, outcome),
            }
        }
    }

    fn may_retry(&self, request: &Request, outcome: &Sent<Reply>) -> bool {
        match outcome {
            Ok(reply) if reply.status == 429 => {
                let headers = ["retry-after", "x-ratelimit-reset"];
                let seconds = headers.iter().find_map(|name| reply.header(name)?.parse().ok());
                let pause = Duration::from_secs(seconds.unwrap_or_default());
                let bearable = pause <= LONGEST_RATE_LIMIT_PAUSE;
                if bearable {
                    self.gate.throttle(pause);
                }
                bearable
            }
            Ok(reply) => !request.writes && matches!(reply.status.as_u16(), 502..=504),
            Err(Failure::NotSent(_)) => true,
            Err(Failure::Lost(_)) => !request.writes,
            Err(Failure::Fatal(_)) => false,
        }
    }

    fn conclude(&self, request: &Request, outcome: Sent<Reply>) -> Result<Reply> {
        let status = outcome.as_ref().ok().map(|reply| reply.status);
        self.gate.record(status.is_some_and(|status| !matches!(status.as_u16(), 502..=504)));
        // A 5xx or 408 may have come after the write took effect.
        let may_have_landed =
            |status: &StatusCode| status.is_success() || status.is_server_error() || *status == 408;
        if let Some(status) = status.filter(|status| request.writes && may_have_landed(status)) {
            Tally::count(status.is_success());
        }
        Tally::note_call(!request.writes && status.is_some_and(|status| status.is_client_error()));
        outcome.map_err(|failure| match failure {
            Failure::NotSent(cause) => {
                self.failed(request, ErrorKind::Unreachable, &format!("can't connect: {cause}"))
            }
            Failure::Lost(why) => self.unanswered(request, &format!("the reply was lost: {why}")),
            Failure::Fatal(error) => error.during(self.place(request)),
        })
    }

    fn unanswered(&self, request: &Request, cause: &str) -> Error {
        if request.writes {
            Tally::count(false);
        }
        self.failed(request, request.unanswered(), cause)
    }

    fn failed(&self, request: &Request, kind: ErrorKind, cause: &str) -> Error {
        Error::new(kind, format!("{}: {cause}", self.place(request)))
            .hint("Check the address, and that the server is running")
    }

    fn place(&self, request: &Request) -> String {
        let proxy = self.transport.proxy().map(|proxy| format!(", through the proxy {proxy}"));
        format!("{request} at {}{}", self.address, proxy.unwrap_or_default())
    }
}
