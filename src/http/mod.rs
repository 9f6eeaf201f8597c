//! HTTP as all back ends do it: deadlines, bounded concurrency, and retries only where they are safe.

mod endpoint;
mod message;
mod web;

pub use endpoint::{Endpoint, Failure, MAX_REPLY_BYTES, Transport};
pub use message::{Reply, Request, segment, without_echoes};
pub use web::{WebTransport, secret_header};

/// How Tautline names itself to servers.
pub const USER_AGENT: http::HeaderValue =
    http::HeaderValue::from_static(concat!("tautline/", env!("CARGO_PKG_VERSION")));
