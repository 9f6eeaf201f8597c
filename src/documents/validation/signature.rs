//! A defined type's parameters as a JSON Schema, read from its manifest.
//!
//! It knows only as much of the Puppet language as the module's own signatures use.

use std::iter::Peekable;
use std::vec::IntoIter;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::model::{Attributes, alternatives};

const ALIASES: [&str; 2] = [
    include_str!("../../../types/nomad_access_mode.pp"),
    include_str!("../../../types/snapshots.pp"),
];

/// The schema of the parameters, each of which stands on a line of its own. None is required, as another level of
/// Hiera may give it.
pub fn schema(manifest: &str) -> Option<Value> {
    let lines = manifest.lines().skip_while(|line| !line.starts_with("define ")).skip(1);
    let parameters = lines.take_while(|line| !line.starts_with(')')).map(|line| {
        let (data_type, rest) = line.split_once('$')?;
        Some((rest.split([' ', ',']).next()?.to_owned(), of_text(data_type)?))
    });
    Some(closed(parameters.collect::<Option<_>>()?))
}

fn of_text(data_type: &str) -> Option<Value> {
    let is_word = |character: &char| character.is_alphanumeric() || "_:-".contains(*character);
    let runs = data_type.chars().chunk_by(is_word);
    let tokens = runs.into_iter().flat_map(|(is_word, run)| match is_word {
        true => vec![run.collect()],
        false => run.filter(|it| "[]{}".contains(*it)).map(String::from).collect(),
    });
    Term::parse(&mut tokens.collect_vec().into_iter().peekable())?.schema()
}

/// A word, and what follows it in brackets. A hash is its keys and values in turn.
struct Term {
    word: String,
    arguments: Vec<Term>,
}

impl Term {
    fn parse(tokens: &mut Peekable<IntoIter<String>>) -> Option<Self> {
        let (word, mut arguments) = (tokens.next()?, Vec::new());
        if word == "{" || tokens.next_if_eq("[").is_some() {
            while tokens.next_if(|it| it == "]" || it == "}").is_none() {
                arguments.push(Self::parse(tokens)?);
            }
        }
        Some(Self { word, arguments })
    }

    fn schema(&self) -> Option<Value> {
        let least = |bounds: &[Self]| match bounds {
            [] => Some(0),
            [least] => least.word.parse::<u64>().ok(),
            _ => None,
        };
        Some(match (self.word.as_str(), self.arguments.as_slice()) {
            ("Optional", [inner]) => inner.schema()?,
            ("Boolean", []) => json!({ "type": "boolean" }),
            ("Boolean", [only]) => json!({ "type": "boolean", "const": only.word == "true" }),
            ("Integer", bounds @ [_]) => json!({ "type": "integer", "minimum": least(bounds)? }),
            ("String", bounds) => json!({ "type": "string", "minLength": least(bounds)? }),
            ("Scalar", []) => json!({ "type": ["string", "number", "boolean"] }),
            ("Enum", words) => {
                json!({ "type": "string", "enum": words.iter().map(|it| &it.word).collect_vec() })
            }
            ("Array", [item, bounds @ ..]) => {
                json!({ "type": "array", "items": item.schema()?, "minItems": least(bounds)? })
            }
            ("Hash", [key, value, bounds @ ..]) => {
                let value = value.schema()?;
                let keys = key.arguments.iter().map(|it| (it.word.clone(), value.clone()));
                let mut hash = match key.word.as_str() {
                    "Enum" => closed(keys.collect()),
                    _ => {
                        json!({ "type": "object", "propertyNames": key.schema()?, "additionalProperties": value })
                    }
                };
                hash.as_object_mut()?.insert("minProperties".into(), least(bounds)?.into());
                hash
            }
            ("Struct", [hash]) => {
                let fields = hash.arguments.iter().tuples().map(|(key, value)| {
                    Some((key.arguments.first().unwrap_or(key).word.clone(), value.schema()?))
                });
                let keys = hash.arguments.iter().step_by(2).map(|key| &key.word);
                let mut schema = closed(fields.collect::<Option<_>>()?);
                let required = keys.filter(|key| *key != "Optional").cloned().collect();
                schema.as_object_mut()?.insert("required".into(), required);
                schema
            }
            // Hiera data holds no such values.
            ("Sensitive" | "Deferred", _) => json!({ "anyOf": [] }),
            ("Variant", choices) => {
                let choices: Vec<Value> =
                    choices.iter().map(Self::schema).collect::<Option<_>>()?;
                json!({ "anyOf": choices.iter().flat_map(alternatives).collect_vec() })
            }
            (alias, []) => {
                let start = format!("type {alias} =");
                of_text(ALIASES.iter().find_map(|text| text.split_once(&start))?.1)?
            }
            _ => return None,
        })
    }
}

fn closed(properties: Attributes) -> Value {
    json!({ "type": "object", "properties": properties, "additionalProperties": false })
}
