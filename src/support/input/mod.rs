//! Reading what users write: text, YAML, JSON and HCL, and checks against a schema.

/// The methods of a visitor that has one answer for every scalar.
macro_rules! visit_scalars {
    ($answer:expr) => {
        visit_scalars!($answer; visit_unit(), visit_none(), visit_bool(bool));
        visit_scalars!($answer; visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));
    };
    ($answer:expr; $($method:ident($($scalar:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $scalar)?) -> Result<Self::Value, E> {
            Ok($answer)
        }
    )*};
}

mod budget;
mod check;
mod coerce;
mod fault;
mod hcl;
mod json;
mod lines;
pub mod places;
mod source;
mod spaces;
#[cfg(test)]
mod tests;
mod yaml;

pub use budget::{Limit, MAX_BYTES};
pub use check::{Checker, JOINED_HINT, is_joined, parse, remove_at, shown_key, unknown_key};
pub use coerce::{coerce, is_required, parse_boolean, parse_integer, secret_texts};
pub use json::check_request;
pub use source::{STANDARD_INPUT, Source, read_text};
