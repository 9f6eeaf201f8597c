//! The line of every key and list item in a YAML document.

use std::fmt;

use indexmap::IndexMap;
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

/// The children of one value, by key or index.
#[derive(Debug, Default)]
pub struct Lines(IndexMap<String, (u64, Lines)>);

impl Lines {
    /// The line of the last key in `path` that exists; without one, the value's first line.
    pub fn find(&self, path: &[String]) -> Option<u64> {
        let mut node = self;
        let mut found = None;
        for key in path {
            let Some((line, children)) = node.0.get(key) else { break };
            (found, node) = (Some(*line), children);
        }
        found.or_else(|| self.0.values().next().map(|(line, _)| *line))
    }
}

impl<'de> Deserialize<'de> for Lines {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Lines {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("YAML")
    }

    visit_scalars!(Self::default());

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.insert(self.0.len().to_string(), (item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, children)) = entries.next_entry::<Spanned<String>, Self>()? {
            self.0.insert(key.value, (key.referenced.line(), children));
        }
        Ok(self)
    }
}
