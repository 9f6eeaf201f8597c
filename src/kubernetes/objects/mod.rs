//! Objects of any kind.

use crate::engine::AnyType;

/// The types of this module.
pub fn types() -> Vec<&'static dyn AnyType> {
    Vec::new()
}
