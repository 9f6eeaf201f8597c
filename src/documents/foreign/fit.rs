//! Renames and reshapes another tool's attributes to fit a type's schema.
//!
//! The attributes are the same everywhere, but Terraform and Nomad name a block in the singular,
//! Pulumi writes camelCase, and all three may wrap one block in a list.

use serde_json::Value;

use crate::model::{Attributes, Descriptor, Role, alternatives, json_types};
use crate::support::input::is_required;

/// The attributes that the type can declare, and the paths of those that it lacks.
pub fn attributes(descriptor: &Descriptor, foreign: Attributes) -> (Attributes, Vec<String>) {
    let mut unknown = Vec::new();
    let mut fitted = block(&descriptor.schema(), foreign, "", &mut unknown);
    fitted.retain(|name, _| descriptor.attribute(name).is_some_and(|it| it.role != Role::ReadOnly));
    (fitted, unknown)
}

/// Takes out the value under a name, however that is spelled, unless it is unset.
pub fn take(foreign: &mut Attributes, name: &str) -> Option<Value> {
    let key = foreign.keys().find(|key| is_same_name(key, name))?.clone();
    foreign.shift_remove(&key).filter(|value| !is_unset(value))
}

pub fn is_same_name(one: &str, other: &str) -> bool {
    stem(one) == stem(other)
}

pub fn take_text(foreign: &mut Attributes, name: &str) -> Option<String> {
    take(foreign, name).map(|value| as_text(&value))
}

/// The blocks in a value that is one, or a list of them.
pub fn blocks(value: Option<Value>) -> Vec<Attributes> {
    match value {
        Some(Value::Object(block)) => vec![block],
        Some(Value::Array(items)) => items.into_iter().flat_map(|it| blocks(Some(it))).collect(),
        _ => Vec::new(),
    }
}

/// Whether it is what Go stores for a value that nobody set.
pub fn is_unset(value: &Value) -> bool {
    let is_blank = |item: &Value| item.is_null() || *item == Value::Object(Attributes::new());
    match value {
        Value::Null => true,
        Value::Bool(_) => false,
        Value::Number(number) => number.as_f64().is_some_and(|it| it == 0.0 || it == -1.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_blank),
        Value::Object(entries) => entries.is_empty(),
    }
}

/// A name without case, underscores and plural ending, so that every tool's spelling compares equal.
fn stem(name: &str) -> String {
    let name = name.replace('_', "").to_lowercase();
    match name.strip_suffix("ies") {
        Some(start) => format!("{start}y"),
        None => name.trim_end_matches('s').into(),
    }
}

fn block(schema: &Value, foreign: Attributes, path: &str, unknown: &mut Vec<String>) -> Attributes {
    let Some(fields) = schema["properties"].as_object() else {
        let schema = &schema["additionalProperties"];
        let entries = foreign.into_iter().filter(|(_, entry)| !entry.is_null());
        return entries.map(|(key, entry)| (key, fit(schema, entry, path, unknown))).collect();
    };
    let mut fitted = Attributes::new();
    for (key, entry) in foreign {
        let similar = || fields.iter().find(|(name, _)| is_same_name(name, &key));
        let Some((name, field)) = fields.get_key_value(&key).or_else(similar) else {
            unknown.extend((!is_unset(&entry) && entry != false).then(|| format!("{path}{key}")));
            continue;
        };
        let is_required = is_required(schema, name);
        if entry.is_null() || (is_unset(&entry) && !is_required) {
            continue;
        }
        // Unknown fields inside an output aren't worth reporting.
        let unknown = if field["readOnly"] == true { &mut Vec::new() } else { &mut *unknown };
        let value = fit(field, entry, &format!("{path}{key}."), unknown);
        if is_required || !is_unset(&value) {
            fitted.insert(name.clone(), value);
        }
    }
    fitted
}

fn fit(schema: &Value, value: Value, path: &str, unknown: &mut Vec<String>) -> Value {
    let form = |name| alternatives(schema).iter().find(|it| json_types(it).contains(&name));
    let is_blocks =
        value.is_object() || value.as_array().is_some_and(|all| all.iter().all(Value::is_object));
    let mut item = |list: &Value, value| fit(&list["items"], value, path, unknown);
    match (value, form("array"), form("object")) {
        (Value::Array(items), Some(list), _) => {
            items.into_iter().map(|it| item(list, it)).collect()
        }
        (one @ Value::Object(_), Some(list), _) => vec![item(list, one)].into(),
        (value, _, Some(form)) if is_blocks => {
            block(form, blocks(Some(value)).into_iter().flatten().collect(), path, unknown).into()
        }
        (scalar @ (Value::Bool(_) | Value::Number(_)), ..) if json_types(schema) == ["string"] => {
            as_text(&scalar).into()
        }
        (value, ..) => value,
    }
}

/// As Nomad's CLI reads a value where it wants text.
fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Bool(truth) => u8::from(*truth).to_string(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}
