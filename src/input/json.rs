//! JSON, read strictly. `serde_json::Value` would keep the last of a repeated key in silence, and
//! take any amount of memory.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::resource::Attributes;

/// Why text can't be read as JSON.
pub enum Problem {
    Malformed,
    TooManyValues,
}

/// Reads the documents that follow one another in `text`, with at most `most` values in all.
pub fn documents(text: &str, most: usize) -> Result<Vec<Value>, Problem> {
    let left = Cell::new(most);
    let mut reader = serde_json::Deserializer::from_str(text);
    let mut documents = Vec::new();
    while reader.end().is_err() {
        let document = Strict { left: &left }.deserialize(&mut reader);
        documents.push(document.map_err(|_| {
            if left.get() == 0 { Problem::TooManyValues } else { Problem::Malformed }
        })?);
    }
    Ok(documents)
}

#[derive(Clone, Copy)]
struct Strict<'a> {
    left: &'a Cell<usize>,
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.left.set(
            self.left.get().checked_sub(1).ok_or_else(|| de::Error::custom("too many values"))?,
        );
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident($scalar:ty)),*) => {$(
        fn $method<E>(self, scalar: $scalar) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    visit_scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Attributes::new();
        while let Some(key) = entries.next_key()? {
            if object.insert(key, entries.next_value_seed(self)?).is_some() {
                return Err(de::Error::custom("duplicate key"));
            }
        }
        Ok(object.into())
    }
}
