//! Tautline manages volumes and stateful nodes for Puppet, Bolt and the shell.
//!
//! `docs/architecture.md` explains how the parts fit and how to add a type.

mod bundle;
mod cache;
mod ceph;
pub mod cli;
mod declarations;
mod engine;
mod foreign;
mod generate;
mod http;
mod input;
mod kubernetes;
mod manifest;
mod nomad;
mod program;
mod protocol;
mod quantity;
mod rbd;
mod readable;
mod registry;
mod request;
mod resource;
mod settings;
mod spot;
mod task;
mod transport;
mod validation;
mod wait;

/// Settings for property tests: the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
