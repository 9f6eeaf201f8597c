//! The ways in: the shell, Puppet and Bolt.

pub mod cli;
mod generate;
mod protocol;
mod task;
