//! Where an object has, or ever had, Sensitive values. An annotation records that, so that they stay hidden once the
//! declaration no longer says so.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::backends::kubernetes::api::{BuiltIn, Context, Object, tree};
use crate::backends::kubernetes::ownership::sensitive::{self, UNKNOWN};
use crate::model::{FormerSecrets, REDACTED, Result, scalars};

/// Of more places than this, only the top-level fields are recorded.
const MOST: usize = 50;

/// The fields where people put secrets. Nothing inside them is open, whatever its key or type.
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

/// The fields whose text is a name, in any kind.
const NAMES: &str = "apiVersion claimName image kind name namespace secretName storageClassName";

/// The further fields of the built-in kinds that hold only names, labels, amounts or one of a few words.
const OPEN: &str = "\
    accessModes apiGroup apiGroups capabilities capacity clusterIP clusterIPs default defaultRequest driver effect \
    fieldPath finalizers generateName hard ingressClassName ipFamilies labels limits matchExpressions matchLabels max \
    maxSurge maxUnavailable medium min minAvailable monitors nodeName nodeSelector operator ownerReferences \
    policyTypes pool port priorityClassName protocol provisioner requests resourceNames resources runtimeClassName \
    schedule schedulerName scopes selector serviceAccount serviceAccountName serviceName sessionAffinity sizeLimit \
    targetPort timeZone topologyKey type uid verbs volumeName whenUnsatisfiable";

/// So do those whose keys end like this.
const OPEN_ENDINGS: [&str; 3] = ["Mode", "Policy", "Type"];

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
        Self(sensitive::decode(annotation))
    }

    pub fn of(object: &Object) -> Self {
        Self(sensitive::of(object))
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

    /// Records those of these places that hold no free text, and whose values an object without a record would show.
    /// A top-level field is left out: it is usually Sensitive for the sake of some text inside it.
    pub async fn record_open(
        &self,
        context: &Context<'_>,
        object: &Object,
        fields: &Value,
    ) -> Result<()> {
        let (recorded, mut hidden) = (Self::of(object), Vec::new());
        if recorded.covers(self) {
            return Ok(());
        }
        free_text(fields, object.built_in() == BuiltIn::Other, &mut hidden);
        let is_open = |place: &&String| {
            let one = Self([String::clone(place)].into());
            place.matches('/').count() > 1
                && !recorded.covers(&one)
                && !one.values(fields).iter().any(|value| hidden.contains(value))
        };
        let open = BTreeSet::from_iter(self.0.iter().filter(is_open).cloned());
        if open.is_empty() { Ok(()) } else { sensitive::add(context, object, open).await }
    }

    /// Hides the values at these places, and keeps their keys.
    pub fn redact(&self, fields: &mut Value) {
        self.visit("", fields, &mut |value| {
            tree::each_scalar(value, &|scalar| *scalar = REDACTED.into());
        });
    }

    /// What a change must not show of the `live` fields. `sensitive` are the secret places of the `declared` ones.
    pub fn former_secrets(
        &self,
        kind: BuiltIn,
        live: &Value,
        declared: &Value,
        sensitive: &Self,
    ) -> FormerSecrets {
        let mut suspected = Vec::new();
        if self.0.contains(UNKNOWN) {
            free_text(live, kind == BuiltIn::Other, &mut suspected);
        }
        let mut open = declared.clone();
        sensitive.redact(&mut open);
        FormerSecrets::new(
            [self.values(live), sensitive.values(declared)].concat(),
            suspected,
            &open,
        )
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

/// Collects the texts that could be secrets: all but those of the fields that are known to be open.
fn free_text(value: &Value, is_custom: bool, found: &mut Vec<String>) {
    let lists = |keys: &str, key: &str| keys.split(' ').any(|it| it == key);
    let is_open = |key: &str| lists(OPEN, key) || OPEN_ENDINGS.iter().any(|it| key.ends_with(it));
    match value {
        Value::String(text) => found.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| free_text(item, is_custom, found)),
        Value::Object(entries) => {
            for (key, entry) in entries {
                match key.as_str() {
                    key if FREE_TEXT.contains(&key) => found.extend(scalars(entry)),
                    "metadata" => free_text(entry, false, found),
                    key if entry.is_string() && lists(NAMES, key) => {}
                    key if !is_custom && is_open(key) => {}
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
    use crate::model::Change;

    fn places(paths: &[&str]) -> Places {
        Places::new(paths.iter().map(|path| path.split(' ').collect()))
    }

    #[test]
    fn hides_the_recorded_places_and_without_a_record_all_free_text() {
        let container =
            json!({"image": "app:1", "args": ["-p"], "env": [{"name": "A", "value": "a"}]});
        let metadata = json!({"labels": {"x": "label"}, "annotations": {"a/b": "note"}});
        let spec =
            json!({"pin": 7, "url": "u", "type": "t", "dnsPolicy": "d", "containers": [container]});
        let live = json!({"metadata": metadata, "spec": spec});
        let recorded = places(&["metadata annotations a/b", "spec containers image", "spec pin"]);
        for (annotation, kind, expected) in [
            (Some("[]"), BuiltIn::Other, ""),
            (Some(&recorded.annotation()), BuiltIn::Pod, "7 app:1 note"),
            (None, BuiltIn::Pod, "-p a note u"),
            (Some("damaged"), BuiltIn::Other, "-p a d note t u"),
            (Some(r#"["/metadata/labels","unknown"]"#), BuiltIn::Pod, "-p a label note u"),
        ] {
            let former = Places::recorded(annotation).former_secrets(
                kind,
                &live,
                &Value::Null,
                &places(&[]),
            );
            assert_eq!(former.texts().iter().sorted().join(" "), expected, "{annotation:?}");
        }
    }

    #[test]
    fn a_secret_that_moves_is_hidden_where_it_was() {
        let live = json!({"data": {"old": "pin", "file": "kept\npin"}});
        let (declared, sensitive) = (json!({"new": "pin", "other": "kept"}), places(&["new"]));
        for (annotation, from, expected) in
            [(Some("[]"), "pin", "[redacted]"), (None, "kept\npin", "kept\n[redacted]")]
        {
            let mut change = Change::new("data", from, ());
            Places::recorded(annotation)
                .former_secrets(BuiltIn::ConfigMap, &live, &declared, &sensitive)
                .hide_in(&mut change);
            assert_eq!(change.from, expected);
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
