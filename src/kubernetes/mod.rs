//! Kubernetes: the client, and the types that use it.

mod client;
mod config;
mod doctor;
mod inventory;
mod names;
mod object;
pub mod objects;
mod plugin;
mod quantity;
mod rbd;
mod storage;
mod transport;

use client::Client;
pub use inventory::nodes;
use object::{Collection, Metadata, Object};

use crate::engine::{AnyType, register};

type Context<'a> = crate::resource::Context<'a, Client>;

/// This back end's types.
pub fn types() -> Vec<&'static dyn AnyType> {
    [vec![register(rbd::RbdVolumeSource)], objects::types()].concat()
}
