//! Tautline manages volumes and stateful nodes for Puppet, Bolt and the shell.
//!
//! `docs/architecture.md` explains how the parts fit, and `CONTRIBUTING.md` how to add a type.

mod backends;
mod documents;
mod engine;
mod frontends;
mod model;
mod settings;
mod support;
mod transport;

pub use frontends::cli;
#[doc(hidden)]
pub use frontends::properties;

/// Settings for property tests: the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
