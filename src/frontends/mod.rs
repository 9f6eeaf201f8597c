//! The ways in: the shell, Puppet and Bolt.

pub mod cli;
mod generate;
pub mod properties;
mod protocol;
mod task;
