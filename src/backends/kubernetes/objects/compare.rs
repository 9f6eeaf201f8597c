//! Whether a live object is as declared, and how two objects differ.

use serde_json::Value;

use super::schema::Schema;
use crate::backends::kubernetes::api::tree;
use crate::backends::kubernetes::ownership::fields::{Fields, NONE};
use crate::model::Change;
use crate::support::quantity;

/// Whether applying would surely change nothing: `ours` are exactly the declared fields, and they
/// have the declared values. `false` only means that the server has to be asked.
pub fn is_settled(declared: &Value, live: &Value, ours: &Fields, schema: Schema<'_>) -> bool {
    match declared {
        Value::Object(entries) if !ours.is_leaf() => {
            ours.keys.keys().all(|key| entries.contains_key(key))
                && entries.iter().all(|(key, entry)| match ours.key(key) {
                    // The server omits empty values. If someone else had removed the field, we would no
                    // longer manage it.
                    Some(ours) if live.get(key).is_none() => ours.is_leaf() && is_zero(entry),
                    Some(ours) => {
                        is_settled(entry, &live[key], ours, schema.key(key))
                            && !is_reordered(key, entry, &live[key], ours)
                    }
                    None => entry.as_array().is_some_and(Vec::is_empty) && live.get(key).is_none(),
                })
        }
        Value::Array(items) if !ours.is_leaf() => {
            items.len() == ours.items.len()
                && ours.items.iter().all(|(key, children)| {
                    let both = ours.find(declared, key).zip(ours.find(live, key));
                    both.is_some_and(|(it, live)| is_settled(it, live, children, schema.item()))
                })
        }
        _ => is_equal(declared, live, schema),
    }
}

pub fn is_equal(declared: &Value, live: &Value, schema: Schema<'_>) -> bool {
    match (declared, live) {
        (Value::Object(declared), Value::Object(entries)) => {
            declared.len() == entries.len()
                && declared.iter().all(|(key, it)| is_equal(it, &live[key], schema.key(key)))
        }
        (Value::Array(declared), Value::Array(live)) => {
            declared.len() == live.len()
                && declared.iter().zip(live).all(|(it, live)| is_equal(it, live, schema.item()))
        }
        (Value::String(declared), Value::String(live)) if schema.is_quantity() => {
            quantity::parse(declared).is_some_and(|amount| Some(amount) == quantity::parse(live))
        }
        _ => declared == live,
    }
}

pub fn is_zero(value: &Value) -> bool {
    tree::is_empty(value) || *value == false || *value == 0 || *value == ""
}

/// Whether the items that two merged lists share are in another order, where order has a meaning:
/// init containers run in turn, and a variable can refer only to earlier ones.
fn is_reordered(key: &str, one: &Value, other: &Value, layout: &Fields) -> bool {
    let refers = |item: &Value| item["value"].as_str().is_some_and(|text| text.contains("$("));
    let matters = key == "initContainers" || (key == "env" && tree::items(one).iter().any(refers));
    let shared = |list, with| {
        let items = tree::items(list).iter().filter(|item| layout.find(with, item).is_some());
        items.map(|item| layout.item_key(item)).collect::<Vec<_>>()
    };
    matters && !layout.is_leaf() && shared(one, other) != shared(other, one)
}

/// The fields that differ, by paths such as `spec.containers[web].image`. `layout` tells which
/// lists are merged by key.
pub fn differences(from: &Value, to: &Value, layout: &Fields) -> Vec<Change> {
    let mut changes = Vec::new();
    collect("", from, to, layout, &mut changes);
    changes
}

fn collect(path: &str, from: &Value, to: &Value, layout: &Fields, changes: &mut Vec<Change>) {
    let opens = |one: &Value, other: &Value| {
        one.is_object() && (other.is_object() || (other.is_null() && !tree::is_empty(one)))
    };
    if from == to {
    } else if opens(from, to) || opens(to, from) {
        let dropped = tree::entries(from).filter(|(key, _)| to.get(key).is_none());
        for (key, _) in tree::entries(to).chain(dropped) {
            let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
            let layout = layout.key(key).unwrap_or(&NONE);
            match is_reordered(key, &to[key], &from[key], layout) {
                true => changes.push(Change::new(path, &from[key], &to[key])),
                false => collect(&path, &from[key], &to[key], layout, changes),
            }
        }
    } else if is_keyed(from, layout) && is_keyed(to, layout) {
        let dropped = tree::items(from).iter().filter(|item| layout.find(to, item).is_none());
        for item in tree::items(to).iter().chain(dropped) {
            let path = format!("{path}{}", layout.item_name(item));
            match (layout.find(from, item), layout.find(to, item)) {
                (Some(from), Some(to)) => {
                    collect(&path, from, to, layout.item(item).unwrap_or(&NONE), changes);
                }
                (from, to) => changes.push(Change::new(path, from, to)),
            }
        }
    } else {
        changes.push(Change::new(path, from, to));
    }
}

/// A value in which each merged list is a hash, with keys such as `[web]`, as [`differences`] names its items.
pub fn by_item_names(value: &Value, layout: &Fields) -> Value {
    let inner = |value, layout: Option<&Fields>| by_item_names(value, layout.unwrap_or(&NONE));
    match value {
        Value::Object(entries) => {
            entries.iter().map(|(key, it)| (key.clone(), inner(it, layout.key(key)))).collect()
        }
        Value::Array(items) if !layout.items.is_empty() => {
            items.iter().map(|it| (layout.item_name(it), inner(it, layout.item(it)))).collect()
        }
        whole => whole.clone(),
    }
}

/// Whether each item of a list has a key of its own. The server lets some lists repeat one.
fn is_keyed(list: &Value, layout: &Fields) -> bool {
    let is_first = |item| layout.find(list, item).is_some_and(|first| std::ptr::eq(first, item));
    list.is_array() && !layout.items.is_empty() && tree::items(list).iter().all(is_first)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn env() -> Fields {
        let variable = json!({".": {}, "f:name": {}, "f:value": {}});
        let items = json!({r#"k:{"name":"A"}"#: variable, r#"k:{"name":"B"}"#: variable});
        Fields::parse(&json!({"f:env": items}))
    }

    fn variables(pairs: &[(&str, &str)]) -> Value {
        json!({"env": pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>()})
    }

    #[test]
    fn settles_only_on_exactly_our_fields() {
        let live = variables(&[("THEIRS", "x"), ("A", "1"), ("B", "2")]);
        let settled = |pairs| is_settled(&variables(pairs), &live, &env(), Schema::default());
        assert!(settled(&[("B", "2"), ("A", "1")]));
        assert!(!settled(&[("A", "1")]));
        assert!(!settled(&[("A", "1"), ("A", "1")]));
        assert!(!settled(&[("A", "1"), ("B", "2000m")]));
        assert!(!settled(&[("A", "1"), ("B", "2"), ("THEIRS", "x")]));
    }

    #[test]
    fn names_the_items_of_merged_lists_only() {
        let value = json!({"env": [{"name": "A"}], "args": ["x"]});
        let expected = json!({"env": {"[A]": {"name": "A"}}, "args": ["x"]});
        assert_eq!(by_item_names(&value, &env()), expected);
    }

    #[test]
    fn order_differs_only_where_it_has_a_meaning() {
        let paths = |from, to| {
            let changes = differences(&variables(from), &variables(to), &env());
            changes.into_iter().map(|change| change.path).collect::<Vec<_>>()
        };
        assert_eq!(paths(&[("A", "1"), ("B", "2")], &[("B", "3"), ("A", "1")]), ["env[B].value"]);
        assert_eq!(paths(&[("B", "$(A)"), ("A", "1")], &[("A", "1"), ("B", "$(A)")]), ["env"]);
    }
}
