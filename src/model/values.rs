//! What reads return.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Error, Result};

/// A resource's attributes by name.
pub type Attributes = serde_json::Map<String, Value>;

/// Whether a resource should exist.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ensure {
    #[default]
    Present,
    Absent,
}

/// A live resource, spelled as a manifest would declare it.
#[derive(Debug, Default)]
pub struct Export {
    /// A name that identifies the resource with no other attribute's help.
    pub name: String,
    /// Declarable attributes and outputs. A secret is left out or is [`REDACTED`].
    pub attributes: Attributes,
    /// Read-only attributes that a declaration is compared with, but that `get` leaves out.
    pub unlisted: Attributes,
    /// What a table shows beside the attributes, by heading.
    pub columns: Vec<(&'static str, String)>,
}

impl Export {
    /// Exports a struct's fields, leaving out those that are `None`.
    pub fn new(name: impl Into<String>, fields: impl Serialize) -> Result<Self> {
        match serde_json::to_value(fields) {
            Ok(Value::Object(mut attributes)) => {
                attributes.retain(|_, value| !value.is_null());
                Ok(Self { name: name.into(), attributes, ..Self::default() })
            }
            _ => Err(Error::invalid("the resource can't be written as attributes")),
        }
    }

    /// Exports the declarable attributes, then the outputs.
    pub fn with_outputs(
        name: impl Into<String>,
        spec: impl Serialize,
        outputs: impl Serialize,
    ) -> Result<Self> {
        let mut export = Self::new(name, spec)?;
        export.attributes.extend(Self::new("", outputs)?.attributes);
        Ok(export)
    }
}

/// What a batched read, or the reply to a write, shows of one resource.
#[derive(Clone, Debug)]
pub enum Found<Live> {
    /// It exists.
    Present(Live),
    /// It definitely doesn't exist.
    Absent,
    /// It can't tell, so the engine reads this one alone.
    Unknown,
}

impl<Live> From<Option<Live>> for Found<Live> {
    fn from(live: Option<Live>) -> Self {
        live.map_or(Self::Absent, Self::Present)
    }
}

/// A list that may be incomplete.
#[derive(Clone, Debug)]
pub struct Listing<Item> {
    pub items: Vec<Item>,
    /// What couldn't be read and why, each as a clause.
    pub gaps: Vec<String>,
}

impl<Item> Listing<Item> {
    pub fn map<Other>(self, convert: impl FnMut(Item) -> Other) -> Listing<Other> {
        Listing { items: self.items.into_iter().map(convert).collect(), gaps: self.gaps }
    }
}

impl<Item> Default for Listing<Item> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<Item> From<Vec<Item>> for Listing<Item> {
    fn from(items: Vec<Item>) -> Self {
        Self { items, gaps: Vec::new() }
    }
}
