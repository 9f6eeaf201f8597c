//! Validate, read, plan, guard, write, verify. The rules that every type follows live here, once.

mod backend;
mod bundle;
mod catalog;
mod converge;
mod decide;
mod declaration;
mod doctor;
mod either;
mod entry;
mod guards;
mod handler;
mod learned;
mod ledger;
mod links;
mod members;
mod neighbours;
mod order;
mod outputs;
mod read;
mod registry;
mod report;
mod run;
mod schedule;
mod scope;
mod session;
#[cfg(test)]
mod tests;
mod write;

pub use backend::{AnyBackend, Backend};
pub use bundle::{Bundle, Members, Record, Server, Survey};
pub use declaration::{Declaration, split_target};
pub use either::register_either;
pub use handler::{AnyType, Row, register, register_bundle};
pub use links::{LINK_NAMES, PLAIN_METAPARAMETERS, references};
pub use order::cycle_error;
pub use registry::Registry;
pub use report::{Outcome, Report, State};
pub use run::{Mode, Run, Watcher};
pub use session::Session;
