//! JSON, of which a file may hold several documents.

use std::collections::HashSet;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// Each document, with the number of lines before it. `None` unless `text` is a series of objects and arrays.
pub fn split(text: &str) -> Option<Vec<(usize, &str)>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut documents, mut start, mut lines) = (Vec::new(), 0, 0);
    while let Some(parsed) = stream.next() {
        parsed.ok()?;
        let document = text
            .get(start..stream.byte_offset())
            .filter(|it| it.trim_start().starts_with(['{', '[']))?;
        documents.push((lines, document));
        (start, lines) = (stream.byte_offset(), lines + document.matches('\n').count());
    }
    Some(documents)
}

/// Counts a document's values, and refuses a repeated key, of which `serde_json` would silently keep the last.
pub struct Count;

impl<'de> DeserializeSeed<'de> for Count {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<usize, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Count {
    type Value = usize;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    visit_scalars!(1);

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<usize, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(Self).transpose()).chain([Ok(1)]).sum()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<usize, A::Error> {
        let (mut keys, mut count) = (HashSet::new(), 1);
        while let Some(key) = entries.next_key::<String>()? {
            if let Some(repeated) = keys.replace(key) {
                return Err(Error::custom(format!("repeats the key {repeated}")));
            }
            count += entries.next_value_seed(Self)?;
        }
        Ok(count)
    }
}
