//! Reading what users write: text, YAML, JSON and HCL, and checks against a schema.

mod check;
mod coerce;
mod hcl;
mod json;
mod lines;
mod source;

pub use check::{Checker, parse, remove_at, unknown_key};
pub use coerce::{coerce, parse_boolean, parse_integer, secret_texts};
pub use source::{Source, read_text};
