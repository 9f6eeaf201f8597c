//! Reaching into JSON by a path of keys.

use serde_json::{Map, Value};

/// The keys that lead to a field.
pub type Path<'a> = &'a [&'a str];

pub fn get<'a>(value: &'a Value, path: Path<'_>) -> Option<&'a Value> {
    path.iter().try_fold(value, |value, key| value.get(key))
}

/// Sets a field and makes its parents, unless one of them is something other than a hash.
pub fn set(value: &mut Value, path: Path<'_>, new: Value) {
    match (path, value) {
        ([], value) => *value = new,
        ([key, rest @ ..], Value::Object(entries)) => {
            set(entries.entry(*key).or_insert_with(|| Map::new().into()), rest, new);
        }
        _ => {}
    }
}

pub fn take(value: &mut Value, path: Path<'_>) -> Option<Value> {
    let (last, parents) = path.split_last()?;
    let parent = parents.iter().try_fold(value, |value, key| value.get_mut(key))?;
    parent.as_object_mut()?.shift_remove(*last)
}

/// Removes a field if it is an empty hash or list.
pub fn drop_if_empty(value: &mut Value, path: Path<'_>) {
    if get(value, path).is_some_and(is_empty) {
        take(value, path);
    }
}

pub fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
}

/// Removes the keys whose value is null, which means "omitted".
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(entries) => {
            entries.retain(|_, entry| !entry.is_null());
            entries.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

pub fn without_nulls(mut value: Value) -> Value {
    drop_nulls(&mut value);
    value
}

/// The items of a list. Anything else has none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The entries of a hash. Anything else has none.
pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The items of the list under a JSON pointer, to be changed.
pub fn items_mut<'a>(value: &'a mut Value, pointer: &str) -> &'a mut [Value] {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
}

/// Changes every value that is no hash and no list.
pub fn each_scalar(value: &mut Value, change: &dyn Fn(&mut Value)) {
    match value {
        Value::Object(entries) => entries.values_mut().for_each(|entry| each_scalar(entry, change)),
        Value::Array(items) => items.iter_mut().for_each(|item| each_scalar(item, change)),
        scalar => change(scalar),
    }
}

/// Merges hashes at any depth. Unlike a merge patch, it keeps nulls.
pub fn overlay(value: &mut Value, new: &Value) {
    match (value, new) {
        (Value::Object(entries), Value::Object(new)) => {
            new.iter().for_each(|(key, it)| overlay(entries.entry(key).or_insert(Value::Null), it));
        }
        (value, new) => *value = new.clone(),
    }
}

/// A value as text without quotes. Null is empty.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
