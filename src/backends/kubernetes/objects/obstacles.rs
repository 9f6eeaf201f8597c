//! Undeclared fields that clash with the declared ones, so that the server rejects the object: a port that
//! someone renumbered, or the default `rollingUpdate` of a strategy that is now Recreate.

use serde_json::Value;

use crate::backends::kubernetes::api::Rejection;
use crate::backends::kubernetes::ownership::fields::{Fields, NONE};

/// Removes from `object` the undeclared fields that the rejection names, unless they are `protected`.
pub fn clear(
    rejection: &Rejection,
    object: &mut Value,
    declared: &Value,
    layout: &Fields,
    protected: &Fields,
) {
    let before = object.clone();
    // A dangling reference is not removed: it shows that something still uses what the declaration dropped.
    for cause in rejection.causes.iter().filter(|cause| cause.reason != "FieldValueNotFound") {
        let path: Vec<_> = cause.field.split(['.', '[', ']']).filter(|it| !it.is_empty()).collect();
        clear_at(object, Place { before: &before, declared, layout, protected, depth: 0 }, &path);
    }
}

/// The same position in the rejected object, in the declaration, and in the sets of managed fields.
#[derive(Clone, Copy)]
struct Place<'a> {
    /// The rejected object, to which the indexes in the server's paths refer.
    before: &'a Value,
    declared: &'a Value,
    layout: &'a Fields,
    protected: &'a Fields,
    depth: usize,
}

fn clear_at(value: &mut Value, place: Place<'_>, path: &[&str]) {
    let Place { before, declared, layout, protected, depth } = place;
    let [step, rest @ ..] = path else { return };
    let inside = |before, declared, layout: Option<_>, protected: Option<_>| {
        let (layout, protected) = (layout.unwrap_or(&NONE), protected.unwrap_or(&NONE));
        Place { before, declared, layout, protected, depth: depth + 1 }
    };
    match value {
        Value::Object(entries) if rest.is_empty() => {
            // Of two mutually exclusive fields, such as a probe's handlers, the server may name the declared one.
            let blames_alternatives = declared[step].is_object() && depth > 1;
            entries.retain(|key, entry| {
                let is_alternative = blames_alternatives && (entry.is_object() || key == "value");
                let blamed = depth > 0 && (key == step || is_alternative);
                !blamed || declared.get(key).is_some() || protected.key(key).is_some()
            });
        }
        Value::Object(entries) => {
            if let Some((entry, declared)) = entries.get_mut(*step).zip(declared.get(step)) {
                let place = inside(&before[step], declared, layout.key(step), protected.key(step));
                clear_at(entry, place, rest);
            }
        }
        Value::Array(items) => {
            let blamed = step.parse().ok().and_then(|index: usize| before.get(index));
            let Some(blamed) = blamed else { return };
            let is_blamed = |item: &Value| layout.same_item(item, blamed);
            match (layout.find(declared, blamed), items.iter_mut().find(|item| is_blamed(item))) {
                (Some(declared), Some(item)) => {
                    let (layout, protected) = (layout.item(blamed), protected.item(blamed));
                    clear_at(item, inside(blamed, declared, layout, protected), rest);
                }
                (None, _) if rest.len() <= 1 && protected.item(blamed).is_none() => {
                    items.retain(|item| !is_blamed(item));
                }
                _ => {}
            }
        }
        _ => {}
    }
}
