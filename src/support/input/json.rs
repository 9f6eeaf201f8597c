//! JSON, of which a file may hold several documents. `serde_json` reads it, once it is known to fit the budget.

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::budget::{Budget, Limit, MAX_VALUES, deeper};
use super::fault::{Fault, repeated};
use crate::model::Error;

/// Each document, with the number of lines before it. `None` unless `text` is a series of objects and arrays.
pub fn split(text: &str) -> Result<Option<Vec<(usize, &str)>>, Fault> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut documents, mut start, mut lines) = (Vec::new(), 0, 0);
    while let Some(parsed) = stream.next() {
        if let Err(error) = parsed {
            return comment_at(text, &error).map_or(Ok(None), Err);
        }
        let document = text.get(start..stream.byte_offset()).unwrap_or_default();
        if !document.trim_start().starts_with(['{', '[']) {
            return Ok(None);
        } else if documents.len() == MAX_VALUES {
            return Err(Limit::Values.into());
        }
        documents.push((lines, document));
        (start, lines) = (stream.byte_offset(), lines + document.matches('\n').count());
    }
    Ok(Some(documents))
}

/// The fault, if it was a comment that stopped the parser. YAML would take that for a part of the next key.
fn comment_at(text: &str, error: &serde_json::Error) -> Option<Fault> {
    let line = text.lines().nth(error.line().checked_sub(1)?)?;
    let rest = line.get(error.column().checked_sub(1)?..)?;
    let error_of_comment = Error::invalid("has a comment, which JSON doesn't allow")
        .hint("Remove it, or start it with # as in YAML");
    (rest.starts_with("//") || rest.starts_with("/*"))
        .then(|| Fault::at(error.line(), error_of_comment))
}

/// Reads one document.
pub fn parse(text: &str, budget: &mut Budget) -> Result<Value, Fault> {
    let checked = count(text.as_bytes(), budget);
    checked.and_then(|()| serde_json::from_str(text)).map_err(|error| explain(&error))
}

/// Refuses a request that is past the budget, or repeats a key. Any other flaw is left for its reader to name.
pub fn check_request(request: &[u8]) -> Result<(), Error> {
    match count(request, &mut Budget::default()) {
        Err(error) if error.is_data() => Err(explain(&error).error.during("the request")),
        _ => Ok(()),
    }
}

fn count(bytes: &[u8], budget: &mut Budget) -> serde_json::Result<()> {
    Count { budget, depth: 0 }.deserialize(&mut serde_json::Deserializer::from_slice(bytes))
}

fn explain(error: &serde_json::Error) -> Fault {
    let message = error.to_string();
    let problem = message.rsplit_once(" at line ").map_or(&*message, |(start, _)| start);
    Fault::at(error.line(), Error::invalid(problem))
}

fn refusal<E: de::Error>(error: Error) -> E {
    E::custom(error.message)
}

/// Pays for a value, and refuses a repeated key, of which `serde_json` would silently keep the last.
struct Count<'a> {
    budget: &'a mut Budget,
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Count<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.budget.spend().map_err(refusal)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Count<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    visit_scalars!(());

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let depth = deeper(self.depth).map_err(refusal)?;
        while items.next_element_seed(Count { budget: self.budget, depth })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let depth = deeper(self.depth).map_err(refusal)?;
        let mut keys = HashSet::new();
        while let Some(key) = entries.next_key::<String>()? {
            self.budget.spend().map_err(refusal)?;
            if let Some(key) = keys.replace(key) {
                return Err(de::Error::custom(repeated(&key)));
            }
            entries.next_value_seed(Count { budget: self.budget, depth })?;
        }
        Ok(())
    }
}
