//! Where an object has, or ever had, Sensitive values. An annotation records that, so that they stay hidden once the
//! declaration no longer says so.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::backends::kubernetes::api::{BuiltIn, Object, tree};
use crate::backends::kubernetes::ownership::marks::SENSITIVE;
use crate::model::{FormerSecrets, REDACTED, scalars};

/// Stands for the time before the record was kept.
const UNKNOWN: &str = "unknown";

/// Of more places than this, only the top-level fields are recorded.
const MOST: usize = 50;

/// The fields of the built-in kinds that take any text, and so are where people put secrets.
const FREE_TEXT: [&str; 12] = [
    "annotations",
    "args",
    "binaryData",
    "command",
    "data",
    "httpGet",
    "mountOptions",
    "options",
    "parameters",
    "repository",
    "value",
    "volumeAttributes",
];

/// JSON pointers without the positions in lists, such as `/spec/containers/env/value`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Places(BTreeSet<String>);

impl Places {
    pub fn new<'a>(paths: impl IntoIterator<Item = Vec<&'a str>>) -> Self {
        let pointer = |keys: Vec<&str>| keys.into_iter().map(step).collect();
        Self(paths.into_iter().map(pointer).collect())
    }

    /// What an object's annotation says. Without one, nothing is known.
    pub fn recorded(annotation: Option<&str>) -> Self {
        let listed = annotation.and_then(|text| serde_json::from_str(text).ok());
        Self(listed.unwrap_or_else(|| [UNKNOWN.into()].into()))
    }

    pub fn of(object: &Object) -> Self {
        Self::recorded(object.metadata().annotations.get(SENSITIVE).map(String::as_str))
    }

    pub fn annotation(&self) -> String {
        json!(self.with(&Self::default()).0).to_string()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn with(&self, other: &Self) -> Self {
        let all: BTreeSet<_> = self.0.union(&other.0).cloned().collect();
        let field = |place: &String| place.split('/').take(2).collect::<Vec<_>>().join("/");
        Self(if all.len() > MOST { all.iter().map(field).collect() } else { all })
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|place| {
            let parents = place.match_indices('/').filter_map(|(end, _)| place.get(..end));
            parents.chain([place.as_str()]).any(|it| self.0.contains(it))
        })
    }

    /// The values at these places in an object's fields.
    pub fn values(&self, fields: &Value) -> Vec<String> {
        let mut found = Vec::new();
        if self.0.iter().any(|place| place != UNKNOWN) {
            self.visit("", &mut fields.clone(), &mut |value| found.extend(scalars(value)));
        }
        found
    }

    /// Hides the values at these places, and keeps their keys.
    pub fn redact(&self, fields: &mut Value) {
        self.visit("", fields, &mut |value| {
            tree::each_scalar(value, &|scalar| *scalar = REDACTED.into());
        });
    }

    /// What a change must not show of the `live` fields.
    pub fn former_secrets(&self, kind: BuiltIn, live: &Value, declared: &Value) -> FormerSecrets {
        let mut suspected = Vec::new();
        if self.0.contains(UNKNOWN) {
            free_text(live, kind == BuiltIn::Other, &mut suspected);
        }
        FormerSecrets::new(self.values(live), suspected, declared)
    }

    fn visit(&self, place: &str, value: &mut Value, act: &mut dyn FnMut(&mut Value)) {
        match value {
            _ if self.0.contains(place) => act(value),
            Value::Array(items) => items.iter_mut().for_each(|item| self.visit(place, item, act)),
            Value::Object(entries) => {
                for (key, entry) in entries {
                    self.visit(&format!("{place}{}", step(key)), entry, act);
                }
            }
            _ => {}
        }
    }
}

fn step(key: &str) -> String {
    format!("/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// Collects the texts that could be secrets. In a custom resource that is any text, but for labels and references.
fn free_text(value: &Value, is_custom: bool, found: &mut Vec<String>) {
    match value {
        Value::String(text) if is_custom => found.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| free_text(item, is_custom, found)),
        Value::Object(entries) => {
            for (key, entry) in entries {
                match key.as_str() {
                    key if FREE_TEXT.contains(&key) => found.extend(scalars(entry)),
                    "metadata" => free_text(entry, false, found),
                    "apiVersion" | "claimName" | "image" | "kind" | "name" | "namespace"
                    | "secretName" | "storageClassName"
                        if entry.is_string() => {}
                    _ => free_text(entry, is_custom, found),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    fn places(paths: &[&str]) -> Places {
        Places::new(paths.iter().map(|path| path.split(' ').collect()))
    }

    #[test]
    fn hides_the_recorded_places_and_without_a_record_all_free_text() {
        let container =
            json!({"image": "app:1", "args": ["-p"], "env": [{"name": "A", "value": "a"}]});
        let metadata = json!({"labels": {"x": "label"}, "annotations": {"a/b": "note"}});
        let live = json!({"metadata": metadata, "spec": {"pin": 7, "url": "u", "containers": [container]}});
        let recorded = places(&["metadata annotations a/b", "spec containers image", "spec pin"]);
        for (annotation, kind, expected) in [
            (Some("[]"), BuiltIn::Other, ""),
            (Some(&recorded.annotation()), BuiltIn::Pod, "7 app:1 note"),
            (None, BuiltIn::Pod, "-p a note"),
            (Some("damaged"), BuiltIn::Other, "-p a note u"),
            (Some(r#"["/metadata/labels","unknown"]"#), BuiltIn::Pod, "-p a label note"),
        ] {
            let former = Places::recorded(annotation).former_secrets(kind, &live, &Value::Null);
            assert_eq!(former.texts().iter().sorted().join(" "), expected, "{annotation:?}");
        }
    }

    #[test]
    fn a_record_covers_what_is_inside_its_places_and_stays_short() {
        assert!(places(&["data"]).covers(&places(&["data a", "data"])));
        assert!(!places(&["data a"]).covers(&places(&["data ab"])));
        let keys = (0..=MOST).map(|number| format!("data {number}")).collect_vec();
        let many = places(&keys.iter().map(String::as_str).collect_vec());
        assert_eq!(Places::recorded(None).with(&many).annotation(), r#"["/data","unknown"]"#);
    }
}
