//! Kubernetes: the client, and the types that use it.

mod access;
mod api;
pub mod applyset;
mod client;
mod dependents;
mod discovery;
mod doctor;
mod inventory;
mod kinds;
mod marks;
mod names;
pub mod objects;
mod owner_graph;
mod pods;
mod rbd;
mod rejection;
mod removal;
mod replacement;
mod storage;
mod tree;
mod view;

use std::sync::Arc;

use api::{Collection, Metadata, Object};
pub use client::Client;
pub use inventory::nodes;

use crate::engine::AnyType;

pub type Context<'a> = crate::resource::Context<'a, Client>;

/// This back end's types.
pub fn types() -> Vec<Arc<dyn AnyType>> {
    [vec![rbd::resource_type()], objects::types()].concat()
}
