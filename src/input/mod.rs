//! Reading what users write: text, YAML and JSON, declarations, and checks against a schema.

mod check;
mod coerce;
mod files;
mod json;
mod lines;
mod source;

pub use check::{Checker, parse};
pub use coerce::{parse_boolean, parse_integer, secret_texts};
pub use files::{Inputs, parse_reference};
pub use source::{Source, read_text};
