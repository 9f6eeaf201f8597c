//! Nomad: the client, and the types that use it.

use crate::engine::AnyType;

/// The types of this module.
pub fn types() -> Vec<&'static dyn AnyType> {
    Vec::new()
}
