//! Validate, read, plan, judge, write, verify. The rules that every type follows live here, once.

mod backend;
mod bundle;
mod catalog;
pub mod check;
mod converge;
mod declaration;
pub mod dependents;
mod links;
mod removal;
mod report;
mod run;
mod scope;
mod session;
#[cfg(test)]
mod tests;
mod types;

pub use backend::{AnyBackend, Backend};
pub use bundle::{Bundle, Inventory, Members, Record, Survey, Update};
pub use check::{Dependent, Inspection, Provider};
pub use converge::either::Either;
pub use converge::handler::register;
pub use declaration::{Common, Declaration, split_target};
pub use links::{LINK_NAMES, PLAIN_METAPARAMETERS, references};
pub use report::{Outcome, Report, Row, State};
pub use run::doctor::Problem;
pub use run::order::cycle_error;
pub use run::read::Reading;
pub use run::sensitive::OnceSensitive;
pub use run::{Run, Unwritten, Watcher};
pub use scope::Mode;
pub use session::Session;
pub use types::{AnyType, Checked, Lookup, Registry};
