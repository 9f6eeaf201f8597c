//! Validation against a JSON Schema, with errors in a manifest's terms.

use itertools::Itertools;
use json_patch::jsonptr::Pointer;
use jsonschema::error::ValidationErrorKind as Violation;
use jsonschema::{ValidationError, Validator};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::coerce::{coerce, entry_schema, matching};
use crate::model::{
    Attributes, Error, REDACTED, Result, did_you_mean, json_types, schema_of, sensitive,
};

/// Reads settings or parameters. Any of their values may be a credential, so errors quote none.
pub fn parse<T: DeserializeOwned + JsonSchema>(mut value: Value) -> Result<T> {
    Checker::new(schema_of::<T>())?.check(&mut value, &|_| true)?;
    serde_path_to_error::deserialize(value).map_err(|error| {
        Error::at(&error.path().to_string(), "is out of range, or of the wrong form")
    })
}

pub const JOINED_HINT: &str = "Put a colon and a space before its value";

/// What a typo leaves between a key and its value, where YAML then sees only a key.
const JOINTS: [char; 8] = [':', '：', '=', '＝', ' ', '\t', '\u{a0}', '\u{3000}'];

/// Whether a key may have swallowed its value, as in `{token:SECRET}`.
pub fn is_joined(key: &str) -> bool {
    key.contains(JOINTS)
}

/// What is safe to show of a key that may hold a secret, or be one: a word before a colon.
pub fn shown_key(key: &str) -> String {
    let is_word =
        |it: &&str| it.len() <= 24 && it.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    let start = key.split_once([':', '：']).map(|(start, _)| start).filter(is_word);
    start.map_or_else(|| REDACTED.into(), |start| format!("{start}…"))
}

/// The error for a key under `parent` that is not among `known`. A typo can put a secret into a key, as
/// in `{token:SECRET}`, and a key without a value (`is_bare`) may be a secret itself. The error quotes
/// neither.
pub fn unknown_key(parent: &str, key: &str, is_bare: bool, known: &[&str]) -> Error {
    let start = key.split(JOINTS).next().unwrap_or(key);
    let is_joined = start != key;
    let nearest = did_you_mean(start, known.iter().copied());
    let valid = format!("The valid ones are {}", known.join(", "));
    let (shown, hint) = match (known.contains(&start), nearest) {
        (true, _) if key.contains('\u{a0}') => {
            (format!("{start}…"), "Put a plain space in place of its no-break space".into())
        }
        (true, _) => (format!("{start}…"), JOINED_HINT.into()),
        (false, Some(hint)) if is_joined => (format!("{start}…"), hint),
        (false, None) if is_joined || is_bare => (REDACTED.into(), valid),
        (false, hint) => (key.into(), hint.unwrap_or(valid)),
    };
    let dot = if parent.is_empty() { "" } else { "." };
    Error::invalid(format!("{parent}{dot}{shown}: unknown attribute")).hint(hint)
}

/// Removes the value at an error's path, or the whole list that it is in, since a shorter list would
/// be a change. Says whether there was one.
pub fn remove_at(block: &mut Attributes, path: &[String]) -> bool {
    let [key, rest @ ..] = path else { return false };
    let inner = block.get_mut(key).map(sensitive::unwrapped_mut);
    inner.and_then(Value::as_object_mut).is_some_and(|inner| remove_at(inner, rest))
        || block.shift_remove(key).is_some()
}

/// Whether the attribute of that name is secret.
type Secrecy<'a> = &'a dyn Fn(&str) -> bool;

/// A compiled schema.
pub struct Checker {
    schema: Value,
    validator: Validator,
}

impl Checker {
    pub fn new(schema: Value) -> Result<Self> {
        let validator = jsonschema::draft202012::new(&schema)
            .map_err(|error| Error::invalid(format!("Tautline's own schema is broken: {error}")))?;
        Ok(Self { schema, validator })
    }

    /// Coerces `value` to the schema, and validates it. The error quotes no value from an attribute
    /// that is `secret`.
    pub fn check(&self, value: &mut Value, secret: Secrecy<'_>) -> Result<()> {
        coerce(&self.schema, value);
        self.check_exactly(value, secret)
    }

    /// As [`check`](Self::check), for a value that nothing will coerce.
    pub fn check_exactly(&self, value: &Value, secret: Secrecy<'_>) -> Result<()> {
        if self.validator.is_valid(value) {
            return Ok(());
        }
        let violations: Vec<_> = self.validator.iter_errors(value).take(100).collect();
        let first = most_telling(violations.iter().map(innermost));
        first.map_or(Ok(()), |violation| Err(self.explain(violation, value, secret)))
    }

    pub fn has_field(&self, name: &str) -> bool {
        self.schema["properties"].get(name).is_some()
    }

    fn explain(&self, violation: &ValidationError<'_>, root: &Value, secret: Secrecy<'_>) -> Error {
        let pointer = Pointer::parse(violation.instance_path().as_str()).unwrap_or(Pointer::root());
        let mut path: Vec<String> = pointer.tokens().map(|key| key.decoded().into()).collect();
        let (schema, shown) = self.follow(&path, root, secret);
        let value: &Value = violation.instance();
        let given = describe(value, secret(path.first().map_or("", String::as_str)));

        let (problem, hint) = match violation.kind() {
            Violation::AdditionalProperties { unexpected } => {
                let key = unexpected.first().cloned().unwrap_or_default();
                let fields = matching(schema, value).and_then(|it| it["properties"].as_object());
                let known = fields.into_iter().flatten().map(|(name, _)| &**name).collect_vec();
                let error = unknown_key(&shown, &key, value[&key].is_null(), &known);
                path.push(key);
                return Error { path, ..error };
            }
            Violation::Required { property } => (format!("needs the key {property}"), None),
            Violation::Enum { options } => {
                let options = options.as_array().into_iter().flatten();
                let words: Vec<&str> = options.filter_map(Value::as_str).collect();
                let hint = value.as_str().and_then(|it| did_you_mean(it, words.iter().copied()));
                (format!("must be one of {}, not {given}", words.join(", ")), hint)
            }
            _ if value.is_null() && path.last().is_some_and(|key| is_joined(key)) => {
                ("has no value".into(), Some(JOINED_HINT.into()))
            }
            Violation::Type { .. } | Violation::AnyOf { .. } => {
                let types = json_types(schema);
                let quote = types.contains(&"string") && (value.is_number() || value.is_boolean());
                let wanted = types.into_iter().map(type_in_words).join(" or ");
                (format!("must be {wanted}, not {given}"), quote.then(|| "Put it in quotes".into()))
            }
            Violation::MinLength { limit: 1 } | Violation::MinItems { limit: 1 } => {
                ("must not be empty".into(), None)
            }
            _ => (violation.masked_with(given).to_string(), None),
        };
        let message = if shown.is_empty() { problem } else { format!("{shown}: {problem}") };
        Error { hint, path, ..Error::invalid(message) }
    }

    /// The schema at `path`, and the path as people write it, without the keys that may hold a secret.
    fn follow<'a>(
        &'a self,
        path: &[String],
        mut value: &Value,
        secret: Secrecy<'_>,
    ) -> (&'a Value, String) {
        let is_secret = path.first().is_some_and(|attribute| secret(attribute));
        let mut schema = &self.schema;
        let mut shown = String::new();
        for key in path {
            let chosen = matching(schema, value).unwrap_or(schema);
            if let (true, Ok(index)) = (value.is_array(), key.parse::<usize>()) {
                (schema, value) = (&chosen["items"], &value[index]);
                shown += &format!("[{index}]");
            } else {
                (schema, value) = (entry_schema(chosen, key), &value[key]);
                let (is_known, is_bare) =
                    (chosen["properties"].get(key).is_some(), value.is_null());
                let is_doubtful =
                    if is_secret { is_bare || is_joined(key) } else { is_bare && is_joined(key) };
                let key = if is_doubtful && !is_known { shown_key(key) } else { key.clone() };
                shown += &format!("{}{key}", if shown.is_empty() { "" } else { "." });
            }
        }
        (schema, shown)
    }
}

/// For a failed `anyOf`, the violation of the alternative that has the value's JSON type.
fn innermost<'a>(violation: &'a ValidationError<'a>) -> &'a ValidationError<'a> {
    let Violation::AnyOf { context } = violation.kind() else { return violation };
    let wrong_type = |inner: &ValidationError<'_>| {
        matches!(inner.kind(), Violation::Type { .. })
            && inner.instance_path().as_str() == violation.instance_path().as_str()
    };
    let fitting = context.iter().find(|complaints| !complaints.iter().any(wrong_type));
    fitting.and_then(most_telling).map_or(violation, |inner| innermost(inner))
}

/// A misspelt key explains a missing one, so it goes first.
fn most_telling<'a>(
    all: impl IntoIterator<Item = &'a ValidationError<'a>>,
) -> Option<&'a ValidationError<'a>> {
    all.into_iter().min_by_key(|it| !matches!(it.kind(), Violation::AdditionalProperties { .. }))
}

fn describe(value: &Value, secret: bool) -> String {
    match value {
        Value::Null => "undef".into(),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "a hash".into(),
        Value::String(text) if secret || text.len() > 100 => "this text".into(),
        Value::Number(_) if secret => "this number".into(),
        scalar => scalar.to_string(),
    }
}

fn type_in_words(name: &str) -> &str {
    match name {
        "string" => "text",
        "boolean" => "true or false",
        "integer" => "a whole number",
        "number" => "a number",
        "array" => "a list",
        "object" => "a hash",
        "null" => "undef",
        other => other,
    }
}
