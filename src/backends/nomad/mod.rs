//! Nomad: the client, and the types that use it.

mod agent;
mod backend;
mod capability;
mod client;
mod config;
mod csi;
mod doctor;
mod errors;
mod filter;
mod host;
mod namespace;
mod node;
mod size;
mod transport;
mod wire;

use std::sync::Arc;

use crate::engine::{AnyType, Backend, register};
use crate::model::{Change, Key, Loss};

pub use client::Client;
pub use csi::snapshot;
pub use size::Size;

/// This back end's types.
pub fn types() -> Vec<Arc<dyn AnyType>> {
    vec![
        register(csi::CsiVolume::<csi::Creation>::TYPE),
        register(csi::CsiVolume::<csi::Registration>::TYPE),
        register(host::HostVolume::<host::Creation>::TYPE),
        register(host::HostVolume::<host::Registration>::TYPE),
        register(node::NomadNode),
        register(node::state::NodeState),
    ]
}

fn key(kind: &str, name: &str) -> Key {
    Key::new(Client::NAME, kind, name)
}

/// Nomad's two ways of getting a volume. Each has a type of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workflow {
    /// A plugin makes the storage, and destroys it when the volume is removed.
    Create,
    /// The storage exists already, and outlives the volume.
    Register,
}

/// What the removal of a volume that Nomad created loses.
const DESTRUCTION: &str = "its data would be destroyed";

/// The doubt in removing a volume whose identifying attribute differs from the declared one.
fn contradiction(change: &Change) -> Loss {
    let (live, declared) = (Change::show(&change.from), Change::show(&change.to));
    Loss::unseen(format!(
        "it may be another volume, as its {} is {live}, not {declared}",
        change.path
    ))
}
