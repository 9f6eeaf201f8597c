//! What any one file or stream may hold, whatever its format.

use derive_more::Display;

use crate::model::{Error, Result};

pub const MAX_BYTES: usize = 64 << 20;
pub const MAX_DEPTH: usize = 100;
/// Keys count too.
pub const MAX_VALUES: usize = if cfg!(test) { 20_000 } else { 2_000_000 };

/// A limit that an input is past.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum Limit {
    #[display("is larger than {} MiB", MAX_BYTES >> 20)]
    Size,
    #[display("is nested more than {MAX_DEPTH} deep")]
    Depth,
    #[display("has more than {MAX_VALUES} keys and values")]
    Values,
}

impl Limit {
    pub fn error(self) -> Error {
        let hint = (self != Self::Depth).then(|| "Split it".into());
        Error { hint, ..Error::invalid(self.to_string()) }
    }
}

/// What the rest of an input may still hold. All its documents share one.
#[derive(Debug)]
pub struct Budget {
    pub values: usize,
    /// Of text, which YAML's aliases can multiply.
    pub bytes: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { values: MAX_VALUES, bytes: MAX_BYTES }
    }
}

impl Budget {
    /// Pays for one key or value.
    pub fn spend(&mut self) -> Result<()> {
        self.values = self.values.checked_sub(1).ok_or_else(|| Limit::Values.error())?;
        Ok(())
    }
}

/// The depth inside a list or hash that is itself at `depth`.
pub fn deeper(depth: usize) -> Result<usize> {
    if depth < MAX_DEPTH { Ok(depth + 1) } else { Err(Limit::Depth.error()) }
}
