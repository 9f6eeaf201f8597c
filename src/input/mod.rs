//! Reading what users write: text, YAML and JSON, and checks against a schema.

mod check;
mod coerce;
mod json;
mod lines;
mod source;

pub use check::{Checker, parse, unknown_key};
pub use coerce::{parse_boolean, parse_integer, secret_texts};
pub use source::{Source, read_text};
