//! Puppet's Sensitive values, as it serializes them.

use serde_json::{Value, json};

pub fn wrap(value: Value) -> Value {
    json!({ "__ptype": "Sensitive", "__pvalue": value })
}

pub fn is_wrapped(value: &Value) -> bool {
    value["__ptype"] == "Sensitive"
}

/// The value inside any wrappers around it.
pub fn unwrapped(value: &Value) -> &Value {
    if is_wrapped(value) { unwrapped(&value["__pvalue"]) } else { value }
}

/// As [`unwrapped`], to change it.
pub fn unwrapped_mut(value: &mut Value) -> &mut Value {
    if is_wrapped(value) { unwrapped_mut(&mut value["__pvalue"]) } else { value }
}
