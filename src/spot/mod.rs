//! Spot: the client, and the type that uses it.

use crate::engine::AnyType;

/// The types of this module.
pub fn types() -> Vec<&'static dyn AnyType> {
    Vec::new()
}
