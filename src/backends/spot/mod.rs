//! Spot: the client, and the type that uses it.

mod api;
mod client;
mod credentials;
mod node;
mod profiles;
mod status;

use std::sync::Arc;

use crate::engine::{AnyType, register};

/// This back end's types.
pub fn types() -> Vec<Arc<dyn AnyType>> {
    vec![register("spotinst_stateful_node_azure", node::StatefulNodeAzure)]
}
