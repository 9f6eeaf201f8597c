//! Undeclared fields that can't stand beside the declared ones: a port that someone renumbered, or
//! the default `rollingUpdate` of a strategy that is now Recreate.

use serde_json::Value;

use super::fields::{Fields, NONE};
use crate::kubernetes::rejection::Rejection;

/// Removes from `object` those that the server blames. `protected` ones stay.
pub fn clear(
    rejection: &Rejection,
    object: &mut Value,
    declared: &Value,
    layout: &Fields,
    protected: &Fields,
) {
    let before = object.clone();
    // What refers to something that is gone is no obstacle: it is that thing's user.
    for cause in rejection.causes.iter().filter(|cause| cause.reason != "FieldValueNotFound") {
        let path: Vec<_> = cause.field.split(['.', '[', ']']).filter(|it| !it.is_empty()).collect();
        clear_at(object, Place { before: &before, declared, layout, protected, depth: 0 }, &path);
    }
}

/// One place in an object, as each party sees it.
#[derive(Clone, Copy)]
struct Place<'a> {
    /// The object that the server judged, to which its indexes refer.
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
            // Of two alternatives, such as a probe's handlers, the server may blame the declared one.
            let blames_alternatives = declared[step].is_object() && depth > 1;
            entries.retain(|key, entry| {
                let is_alternative = blames_alternatives && (entry.is_object() || key == "value");
                let blamed = depth > 0 && (key == step || is_alternative);
                !blamed || declared.get(key).is_some() || protected.key(key).is_some()
            });
        }
        Value::Object(entries) => {
            if let Some((entry, declared)) = entries.get_mut(*step).zip(declared.get(step)) {
                clear_at(
                    entry,
                    inside(&before[step], declared, layout.key(step), protected.key(step)),
                    rest,
                );
            }
        }
        Value::Array(items) => {
            let Some(blamed) = step.parse().ok().and_then(|index: usize| before.get(index)) else {
                return;
            };
            let is_blamed = |item: &Value| layout.same_item(item, blamed);
            match (layout.find(declared, blamed), items.iter_mut().find(|item| is_blamed(item))) {
                (Some(declared), Some(item)) => {
                    clear_at(
                        item,
                        inside(blamed, declared, layout.item(blamed), protected.item(blamed)),
                        rest,
                    );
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
