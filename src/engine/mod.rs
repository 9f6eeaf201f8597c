//! Validate, read, plan, guard, write, verify. The rules that every type follows live here, once.

mod backend;
mod bundle;
mod catalog;
mod converge;
mod registry;
mod report;
mod run;
mod session;
#[cfg(test)]
mod tests;

pub use backend::{AnyBackend, Backend};
pub use bundle::{Bundle, Members, Record, Server, Survey};
pub use catalog::declaration::{Declaration, split_target};
pub use catalog::links::{LINK_NAMES, PLAIN_METAPARAMETERS, references};
pub use converge::either::register_either;
pub use converge::handler::{AnyType, Row, register, register_bundle};
pub use registry::Registry;
pub use report::{Outcome, Report, State};
pub use run::order::cycle_error;
pub use run::{Mode, Run, Watcher};
pub use session::Session;
