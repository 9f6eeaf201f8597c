//! Ceph: the client, which runs `rbd` and `ceph`, and the types that use it.

mod backend;
mod call;
mod client;
mod config;
mod doctor;
mod exit;
mod image;
mod key;
mod names;
mod pool;
mod snapshot;
mod user;
mod view;
mod volumes;

use std::sync::Arc;
use std::time::Duration;

use crate::engine::{AnyType, register};

/// Ceph finishes a change before it answers, so this only limits the wait for a write whose reply was lost.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// This back end's types.
pub fn types() -> Vec<Arc<dyn AnyType>> {
    vec![register(image::RbdImage), register(snapshot::RbdSnapshot), register(user::CephClient)]
}
