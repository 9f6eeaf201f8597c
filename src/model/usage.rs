//! What a thing on one back end needs of another back end.

use super::{Key, Projection};

/// A live thing that depends on another back end, whether or not any manifest declares it.
#[derive(Clone)]
pub struct Usage {
    /// It ends once any of these is removed, in its own target.
    pub keys: Vec<Key>,
    /// The dependent thing's name in quotes, for messages.
    pub holder: String,
    /// Its target, if that differs from the target of the resource that asks.
    pub elsewhere: Option<String>,
    /// What it needs, in a form on which the two back ends agree.
    pub details: Projection,
}

impl Usage {
    pub fn new(keys: Vec<Key>, holder: String, details: Projection) -> Self {
        Self { keys, holder, elsewhere: None, details }
    }
}

impl std::fmt::Display for Usage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.holder)?;
        self.elsewhere.iter().try_for_each(|target| write!(formatter, " on target '{target}'"))
    }
}
