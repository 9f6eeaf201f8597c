//! Whose an object is, and whose each of its fields.

pub mod applyset;
pub mod fields;
pub mod managers;
pub mod marks;
