//! Validate, read, plan, guard, write, verify. The rules that every type follows live here, once.

mod backend;
mod catalog;
mod converge;
mod declaration;
mod either;
mod guards;
mod handler;
mod ledger;
mod links;
mod neighbours;
mod order;
mod read;
mod registry;
mod report;
mod run;
mod schedule;
mod session;
#[cfg(test)]
mod tests;
mod write;

pub use backend::{AnyBackend, Backend};
pub use declaration::{Declaration, split_target};
pub use either::register_either;
pub use handler::{AnyType, register};
pub use links::{LINK_NAMES, references};
pub use registry::Registry;
pub use report::{Outcome, Report, State};
pub use run::{Mode, Run};
pub use session::Session;
