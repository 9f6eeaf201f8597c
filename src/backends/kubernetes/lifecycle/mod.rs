//! The end of an object: removing it, letting go of it, and replacing it.

pub mod removal;
pub mod replacement;
