//! A local version of server-side apply's merge, for changes that the server won't make: it never removes a
//! field that another manager also owns.

use serde_json::Value;

use crate::backends::kubernetes::ownership::fields::{Fields, NONE};

/// Removes the `removable` fields that are neither declared nor `protected`.
pub fn prune(live: &mut Value, declared: &Value, removable: &Fields, protected: &Fields) {
    let keep = |live: &mut _, declared: Option<&Value>, removable, protected: Option<&Fields>| {
        let Some(removable) = removable else { return true };
        prune(live, declared.unwrap_or(&Value::Null), removable, protected.unwrap_or(&NONE));
        declared.is_some() || protected.is_some()
    };
    match live {
        Value::Object(entries) => entries.retain(|key, entry| {
            keep(entry, declared.get(key), removable.key(key), protected.key(key))
        }),
        Value::Array(items) => items.retain_mut(|item| {
            // An item that is kept for another manager keeps its key fields.
            let theirs = protected.items.iter().find(|(key, _)| protected.same_item(key, item));
            let declared = removable.find(declared, item).or(theirs.map(|(key, _)| key));
            let removable = removable.item(item);
            keep(item, declared, removable, theirs.map(|(_, children)| children))
        }),
        _ => {}
    }
}

/// Writes the declared values over the live ones. `layout` is the union of all managed fields, and tells
/// which hashes and lists are merged and which are atomic.
pub fn overlay(live: &mut Value, declared: &Value, layout: Option<&Fields>) {
    match (live, declared, layout) {
        (Value::Object(entries), Value::Object(declared), _)
            if declared.is_empty() || !layout.is_some_and(Fields::is_leaf) =>
        {
            for (key, value) in declared {
                let entry = entries.entry(key).or_insert(Value::Null);
                overlay(entry, value, layout.and_then(|layout| layout.key(key)));
            }
        }
        (Value::Array(items), Value::Array(declared), Some(layout)) if !layout.is_leaf() => {
            let mut next = 0;
            for value in declared {
                match items.iter_mut().enumerate().find(|(_, item)| layout.same_item(item, value)) {
                    Some((index, item)) => {
                        overlay(item, value, layout.item(value).filter(|it| !it.is_leaf()));
                        next = index + 1;
                    }
                    None => {
                        items.insert(next, value.clone());
                        next += 1;
                    }
                }
            }
        }
        (live, declared, _) => *live = declared.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ports(keys: &[u16]) -> Fields {
        let item =
            |port| (format!(r#"k:{{"port":{port},"protocol":"TCP"}}"#), json!({"f:port": {}}));
        Fields::parse(&json!({ "f:ports": keys.iter().map(item).collect::<Value>() }))
    }

    #[test]
    fn replaces_our_items_and_keeps_those_of_others() {
        let mut live =
            json!({"ports": [{"port": 80, "protocol": "TCP"}, {"port": 9, "protocol": "TCP"}]});
        let declared = json!({"ports": [{"port": 81}]});
        prune(&mut live, &declared, &ports(&[80, 9]), &ports(&[9]));
        overlay(&mut live, &declared, Some(&ports(&[80, 9])));
        assert_eq!(live, json!({"ports": [{"port": 81}, {"port": 9, "protocol": "TCP"}]}));
    }
}
