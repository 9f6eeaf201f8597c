//! Spot: the client, and the type that uses it.

mod api;
mod client;
mod credentials;
mod node;
mod status;

use client::Client;
pub use status::Phase;

use crate::engine::{AnyType, register};

/// This back end's types.
pub fn types() -> Vec<&'static dyn AnyType> {
    vec![register(node::StatefulNodeAzure)]
}
