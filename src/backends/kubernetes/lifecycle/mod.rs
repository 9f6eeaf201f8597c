//! The end of an object: removing it, letting go of it, and replacing it.

pub mod live;
pub mod losses;
pub mod release;
pub mod removal;
pub mod replacement;
pub mod restoration;
