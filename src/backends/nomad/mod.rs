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
mod jobs;
mod listed;
mod lock;
mod namespace;
mod node;
mod record;
pub mod size;
mod variables;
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
        register("nomad_csi_volume", csi::CREATION),
        register("nomad_csi_volume_registration", csi::REGISTRATION),
        register("nomad_dynamic_host_volume", host::CREATION),
        register("nomad_dynamic_host_volume_registration", host::REGISTRATION),
        register("nomad_node", node::NomadNode),
        register("nomad_node_state", node::state::NodeState),
    ]
}

fn key(kind: &str, name: &str) -> Key {
    Key::new(Client::NAME, kind, name)
}
