//! Why a text can't be read.

use super::budget::Limit;
use super::{is_joined, shown_key};
use crate::model::Error;

/// An error, and its line if that is known. It quotes no value.
#[derive(Debug)]
pub struct Fault {
    pub error: Box<Error>,
    pub line: Option<usize>,
}

impl Fault {
    pub fn at(line: usize, error: Error) -> Self {
        Self { error: Box::new(error), line: Some(line) }
    }

    /// For a fault in a part of a text that has so many lines before it.
    pub fn after(self, lines: usize) -> Self {
        Self { line: self.line.map(|line| lines + line), ..self }
    }

    /// The error, with the text's name and the line before it.
    pub fn in_text(self, name: &str) -> Error {
        self.error.during(self.line.map_or_else(|| name.into(), |line| format!("{name}:{line}")))
    }
}

impl From<Limit> for Fault {
    fn from(limit: Limit) -> Self {
        Self { error: Box::new(limit.error()), line: None }
    }
}

/// The problem with a key that a hash has twice.
pub fn repeated(key: &str) -> String {
    let is_doubtful = is_joined(key) || key.len() > 253;
    format!("repeats the key {}", if is_doubtful { shown_key(key) } else { key.into() })
}
