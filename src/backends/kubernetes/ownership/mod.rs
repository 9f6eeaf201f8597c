//! Whose an object is, and whose each of its fields.

pub mod apply;
pub mod applyset;
pub mod fields;
mod footprint;
mod keep;
pub mod managers;
pub mod marks;
mod members;
mod record;
pub mod sensitive;
