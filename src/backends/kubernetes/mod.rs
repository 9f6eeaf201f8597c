//! Kubernetes: the client, and the types that use it.

mod api;
mod cluster;
mod doctor;
mod lifecycle;
pub mod objects;
pub mod ownership;
mod rbd;

use std::sync::Arc;

use self::api::object::{Collection, Metadata, Object};
use crate::engine::AnyType;

pub use api::client::Client;
pub use cluster::inventory::nodes;

pub type Context<'a> = crate::model::Context<'a, Client>;

/// This back end's types.
pub fn types() -> Vec<Arc<dyn AnyType>> {
    [vec![rbd::resource_type()], objects::types()].concat()
}
