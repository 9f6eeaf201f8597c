//! One resource: reading it, deciding, writing and waiting.

mod decide;
pub mod either;
pub mod handler;
mod managed;
pub mod outputs;
mod resource;
mod sighting;
mod write;
