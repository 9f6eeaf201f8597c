//! The API server: how to reach it, its verbs, and the shape of its objects.

pub mod access;
pub mod client;
pub mod kinds;
pub mod names;
pub mod object;
pub mod rejection;
pub mod requests;
pub mod rights;
pub mod tree;
