//! Nomad: the client, and the types that use it.

mod agent;
mod backend;
mod capability;
mod client;
mod config;
mod csi;
mod errors;
mod filter;
mod host;
mod namespace;
mod node;
mod size;
mod wire;
mod workflow;

use std::sync::Arc;

use crate::engine::{AnyType, Backend, register};
use crate::model::Key;

pub use client::Client;
pub use csi::snapshot;
pub use size::Size;

/// This back end's types.
pub fn types() -> Vec<Arc<dyn AnyType>> {
    vec![
        register(csi::CREATION),
        register(csi::REGISTRATION),
        register(host::CREATION),
        register(host::REGISTRATION),
        register(node::NomadNode),
        register(node::state::NodeState),
    ]
}

fn key(kind: &str, name: &str) -> Key {
    Key::new(Client::NAME, kind, name)
}
