//! Coerces values to their schema's type, where the meaning is unambiguous.
//!
//! Numbers never become text: by now `0755` and `1.10` have lost their spelling.

use serde_json::{Value, json};

use super::budget::Budget;
use super::json;
use crate::model::{alternatives, is_secret, json_types, scalars};

/// Parses quoted numbers and booleans, wraps a single item where a list is wanted, unwraps a list of
/// one where a hash is wanted, and drops nulls, which mean "omitted".
pub fn coerce(schema: &Value, value: &mut Value) {
    let types = json_types(schema);
    if !types.is_empty()
        && !types.iter().any(|name| has_type(value, name))
        && let Some(respelled) = types.iter().find_map(|name| respell(value, name))
    {
        *value = respelled;
    }
    let Some(schema) = matching(schema, value) else { return };
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| coerce(&schema["items"], item)),
        Value::Object(entries) => {
            entries.retain(|key, it| !it.is_null() || schema["properties"].get(key).is_none());
            entries.iter_mut().for_each(|(key, entry)| coerce(entry_schema(schema, key), entry));
        }
        _ => {}
    }
}

/// Every string that the schema marks as secret.
pub fn secret_texts(schema: &Value, value: &Value, found: &mut Vec<String>) {
    let chosen = matching(schema, value).unwrap_or(&Value::Null);
    let mut search = |schema, inner| secret_texts(schema, inner, found);
    match value {
        _ if is_secret(schema) || is_secret(chosen) => found.extend(scalars(value)),
        Value::Array(items) => items.iter().for_each(|item| search(&chosen["items"], item)),
        Value::Object(entries) => {
            entries.iter().for_each(|(key, it)| search(entry_schema(chosen, key), it))
        }
        _ => {}
    }
}

/// The alternative that has the value's JSON type.
pub fn matching<'a>(schema: &'a Value, value: &Value) -> Option<&'a Value> {
    let fits = |choice: &&Value| json_types(choice).iter().any(|name| has_type(value, name));
    alternatives(schema).iter().find(fits)
}

pub fn entry_schema<'a>(schema: &'a Value, key: &str) -> &'a Value {
    schema["properties"].get(key).unwrap_or(&schema["additionalProperties"])
}

pub fn is_required(schema: &Value, key: &str) -> bool {
    schema["required"].as_array().is_some_and(|keys| keys.iter().any(|other| other == key))
}

fn has_type(value: &Value, name: &str) -> bool {
    match name {
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_i64() || value.is_u64(),
        "number" => value.is_number(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        _ => false,
    }
}

fn respell(value: &Value, name: &str) -> Option<Value> {
    // `puppet resource TYPE NAME key=value` can give a list or hash only as text.
    let as_json = |text: &str| {
        json::parse(text, &mut Budget::default()).ok().filter(|json| has_type(json, name))
    };
    match (name, value) {
        ("boolean", Value::String(text)) => parse_boolean(text).map(Value::from),
        ("integer", Value::String(text)) => parse_integer(text).map(Value::from),
        ("integer", Value::Number(number)) => {
            parse_integer(number.to_string().strip_suffix(".0")?).map(Value::from)
        }
        ("number" | "object", Value::String(text)) => as_json(text),
        ("object", Value::Array(items)) if items.len() == 1 => {
            items.first().filter(|only| only.is_object()).cloned()
        }
        ("array", Value::String(text)) => as_json(text).or_else(|| Some(json!([value]))),
        ("array", Value::Object(_) | Value::Number(_)) => Some(json!([value])),
        _ => None,
    }
}

/// A boolean in any of YAML's spellings.
pub fn parse_boolean(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// An integer. A leading zero means octal, as it does without quotes in YAML and Puppet.
pub fn parse_integer(text: &str) -> Option<i64> {
    let text = text.trim();
    i64::from_str_radix(
        text,
        if text.trim_start_matches(['-', '+']).starts_with('0') { 8 } else { 10 },
    )
    .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn respells_only_what_is_plain() {
        let list = json!({"type": "array", "items": {"type": "string"}});
        let block = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
        for (schema, given, expected) in [
            (json!({"type": "boolean"}), json!("No"), json!(false)),
            (json!({"type": "integer"}), json!("0644"), json!(420)),
            (json!({"type": "integer"}), json!(3.0), json!(3)),
            (json!({"type": "string"}), json!(1.10), json!(1.10)),
            (json!({"type": ["string", "integer"]}), json!("10"), json!("10")),
            (list.clone(), json!("[::1]:6789"), json!(["[::1]:6789"])),
            (list, json!(r#"["a", "b"]"#), json!(["a", "b"])),
            (block.clone(), json!([{"n": "2"}]), json!({"n": 2})),
            (block, json!({"n": null}), json!({})),
        ] {
            let mut value = given;
            coerce(&schema, &mut value);
            assert_eq!(value, expected);
        }
    }
}
