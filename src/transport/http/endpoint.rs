//! One HTTP server, and when a request to it is tried again.

use async_trait::async_trait;
use bytes::Bytes;
use http::StatusCode;
use tokio::time::sleep;

use super::retries::{Retries, Setback};
use super::{Proxy, Reply, Request, tls};
use crate::model::{Diagnosis, Error, ErrorKind, Result};
use crate::settings::Limits;
use crate::transport::debug;
use crate::transport::{Gate, Tally};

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
        if let Some(error) = causes.filter_map(|it| it.downcast_ref()).find_map(tls::refusal) {
            return Self::Fatal(error);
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

    /// Why others may read or forge the requests, for `doctor` to say.
    fn weakness(&self) -> Option<&'static str> {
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

    /// What `doctor` knows before it asks the server. `origin` is where the settings came from.
    pub fn diagnosis(&self, origin: &str) -> Diagnosis {
        let findings = Vec::from_iter(self.transport.weakness().map(String::from));
        Diagnosis { findings, ..Diagnosis::new(origin, &self.address) }
    }

    /// Sends a request. A write is sent again only if it surely had no effect: it never left, or
    /// got 429.
    pub async fn send(&self, request: &Request) -> Result<Reply> {
        let Some(_slot) = self.gate.enter().await else {
            let seconds = self.gate.deadline.as_secs();
            let cause = format!("not sent, as earlier requests got no reply within {seconds} s");
            return Err(self.failed(request, ErrorKind::Unreachable, &cause));
        };
        let mut retries = Retries::new(request.writes, self.gate.is_down());
        let deadline = self.gate.deadline.max(request.timeout);
        loop {
            let Some(attempt) = self.gate.attempt(deadline, self.transport.send(request)).await
            else {
                let cause = format!("no reply within {} s", deadline.as_secs());
                return Err(self.unanswered(request, &cause));
            };
            let outcome = attempt.map(|response| Reply::new(request, response));
            match &outcome {
                Ok(reply) => debug::log(request, reply.status),
                Err(_) => debug::log(request, "no reply"),
            }
            let setback = match &outcome {
                Ok(reply) => Setback::of(reply.status, &reply.headers),
                Err(Failure::NotSent(_)) => Some(Setback::NotSent),
                Err(Failure::Lost(_)) => Some(Setback::Lost),
                Err(Failure::Fatal(_)) => None,
            };
            if let Some(pause) = setback.and_then(|setback| retries.pause_for_all(setback)) {
                self.gate.throttle(pause);
            }
            match setback.and_then(|setback| retries.after(setback)) {
                Some(pause) => sleep(pause).await,
                None => return self.conclude(request, outcome),
            }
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Duration;

    use http::Method;
    use tokio::time::Instant;

    use super::*;

    #[derive(Clone, Copy, Debug)]
    enum Act {
        Stall,
        Lose,
        Refuse,
        Answer(u16),
        /// A 429 that asks for so many seconds.
        Limit(u64),
    }

    /// Plays its acts in turn, and then repeats the last.
    struct Server(Vec<Act>, Arc<AtomicUsize>);

    #[async_trait]
    impl Transport for Server {
        async fn send(&self, _: &Request) -> Sent {
            let act = self.0[self.1.fetch_add(1, Ordering::Relaxed).min(self.0.len() - 1)];
            let reply = match act {
                Act::Stall => std::future::pending().await,
                Act::Lose => return Err(Failure::Lost("reset".into())),
                Act::Refuse => return Err(Failure::NotSent("refused".into())),
                Act::Answer(status) => http::Response::builder().status(status),
                Act::Limit(pause) => {
                    http::Response::builder().status(429).header("retry-after", pause)
                }
            };
            Ok(reply.body(Bytes::new()).unwrap())
        }
    }

    fn endpoint(acts: &[Act]) -> (Endpoint, impl Fn() -> usize + use<>) {
        let calls = Arc::new(AtomicUsize::new(0));
        let limits = Limits { request_timeout: Duration::from_secs(30), concurrency: 2 };
        let endpoint = Endpoint::new("lab", Server(acts.into(), Arc::clone(&calls)), limits);
        (endpoint, move || calls.load(Ordering::Relaxed))
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_may_have_landed_is_counted_and_not_repeated() {
        use ErrorKind::{Uncertain, Unreachable};
        for (act, method, kind, attempts, unanswered, seconds) in [
            (Act::Stall, Method::PUT, Uncertain, 1, 1, 30),
            (Act::Lose, Method::PUT, Uncertain, 1, 1, 0),
            (Act::Answer(502), Method::PUT, Uncertain, 1, 1, 0),
            (Act::Refuse, Method::PUT, Unreachable, 4, 0, 0),
            (Act::Limit(60), Method::PUT, Unreachable, 4, 0, 180),
            (Act::Stall, Method::GET, Unreachable, 1, 0, 30),
            (Act::Lose, Method::GET, Unreachable, 4, 0, 0),
        ] {
            let ((endpoint, calls), start) = (endpoint(&[act]), Instant::now());
            let (sent, tally) = Tally::of(endpoint.send(&Request::new(method.clone(), "/"))).await;
            let error = sent.map_or_else(|error| error, |reply| reply.error(""));
            // Blind retries pause for about a second in all.
            let waited = start.elapsed().as_secs() / 10 * 10;
            assert_eq!(
                (error.kind, calls(), tally.unanswered, waited),
                (kind, attempts, unanswered, seconds),
                "{method} {act:?}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_keeps_stalling_is_left_alone_for_one_deadline() {
        let (endpoint, calls) = endpoint(&[Act::Stall, Act::Stall, Act::Stall, Act::Answer(200)]);
        let (request, start) = (Request::get("/"), Instant::now());
        for _ in 0..10 {
            assert!(endpoint.send(&request).await.is_err());
        }
        assert_eq!((calls(), start.elapsed().as_secs()), (3, 90));
        sleep(Duration::from_secs(29)).await;
        assert!(endpoint.send(&request).await.is_err());
        sleep(Duration::from_secs(1)).await;
        assert!(endpoint.send(&request).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_for_long_work_gets_its_own_deadline() {
        let ((endpoint, _), start) = (endpoint(&[Act::Stall]), Instant::now());
        let sent = endpoint.send(&Request::get("/").with_timeout(Duration::from_secs(600))).await;
        assert!(sent.err().unwrap().message.contains("no reply within 600 s"));
        assert_eq!(start.elapsed().as_secs(), 600);
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_that_one_request_is_asked_for_holds_back_the_others() {
        let (endpoint, _) = endpoint(&[Act::Limit(20), Act::Answer(200)]);
        let (request, start) = (Request::get("/"), Instant::now());
        let timed = || async { endpoint.send(&request).await.map(|_| start.elapsed().as_secs()) };
        let (first, second) = tokio::join!(timed(), timed());
        assert_eq!((first.unwrap(), second.unwrap()), (20, 20));
    }
}
