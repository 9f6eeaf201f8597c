//! HTTP as all back ends do it: TLS, proxies, deadlines, bounded concurrency, and retries only
//! where they are safe.

mod address;
mod certificate;
mod chain;
mod endpoint;
mod message;
mod name_syntax;
mod pem;
mod pool;
mod proxy;
mod retries;
mod tls;
mod web;

pub use address::{basic, bearer, secret_header};
pub use endpoint::{Endpoint, Failure, Transport};
pub use message::{Reply, Request, segment};
pub use pem::{Identity, Pem};
pub use proxy::Proxy;
pub use tls::Tls;
pub use web::{WebTransport, is_exposed};
