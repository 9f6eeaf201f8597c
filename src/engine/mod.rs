//! Validate, read, plan, guard, apply, verify. The rules that every type follows live here, once.

mod converge;
mod declaration;
mod handler;
mod job;
mod links;
mod order;
mod report;
mod run;
mod schedule;
mod session;

pub use converge::Mode;
pub use declaration::Declaration;
pub use handler::{AnyType, register};
pub use links::{LINK_NAMES, references};
pub use report::{Outcome, Report, State};
pub use run::Run;
pub use session::Session;
