//! Tells the repair of drift from a change that was meant, by what a resource was like when it was last in sync.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::hmac;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Attributes, Change, Checked, REDACTED};

/// Makes short digests. They are keyed, so that whoever reads one can't try passwords against it.
pub struct Digester(hmac::Key);

impl Digester {
    pub fn new(key: &str) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()))
    }

    pub fn digest(&self, value: impl Into<Value>) -> String {
        let mut value = value.into();
        value.sort_all_objects();
        let tag = hmac::sign(&self.0, value.to_string().as_bytes());
        BASE64_STANDARD.encode(tag.as_ref().get(..6).unwrap_or_default())
    }
}

/// The digests of a declared value and, if the server shows one, of the live value.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
struct Part(String, Option<String>);

/// A resource and its declaration at one moment. It holds no value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Baseline {
    exists: bool,
    /// The parts of each attribute, or `None` for a removal. A hash has one for each declared key, as others may own
    /// the rest.
    declared: Option<BTreeMap<String, BTreeMap<String, Part>>>,
}

impl Baseline {
    pub fn new(
        digester: &Digester,
        declared: Option<&Attributes>,
        live: Option<&Attributes>,
    ) -> Self {
        let part = |key: &str, declared: &Value, live: &Value| {
            let shown = Some(live).filter(|it| !it.is_null() && *it != REDACTED);
            let digest = |value: &Value| digester.digest(value.clone());
            (digester.digest(key), Part(digest(declared), shown.map(digest)))
        };
        let attribute = |(name, value): (&String, &Value)| {
            let live = live.and_then(|it| it.get(name)).unwrap_or_default();
            let parts = match value {
                Value::Object(all) => {
                    all.iter().map(|(key, it)| part(key, it, &live[key])).collect()
                }
                whole => [part("", whole, live)].into(),
            };
            (name.clone(), parts)
        };
        let declared = declared.map(|all| all.iter().map(attribute).collect());
        Self { exists: live.is_some(), declared }
    }

    /// The baseline of something of which only the existence counts.
    pub fn of_existence(exists: bool) -> Self {
        Self { exists, declared: exists.then(BTreeMap::new) }
    }

    /// Those of the `changes` that repair drift since this baseline. They start from `now`.
    pub fn repairs<'a>(&self, now: &Self, changes: &'a [Change]) -> Vec<&'a Change> {
        // A half-done operation has moved the resource itself.
        if changes.iter().any(|change| change.resumes) {
            return Vec::new();
        }
        let comes_or_goes = changes.iter().any(|change| change.path == "ensure");
        // Not so a Secret that is left for a volume to create, or one that waits for its removal.
        let was_as_declared = self.exists == self.declared.is_some();
        let is_replaced = changes.iter().any(|change| change.immutable);
        let is_repair = |change: &&Change| match change {
            _ if change.checked != Checked::Drift || change.is_consequence || change.is_implied => {
                false
            }
            _ if comes_or_goes => was_as_declared && self.exists != now.exists,
            _ => self.exists && self.has_drifted(now, change.attribute(), is_replaced),
        };
        changes.iter().filter(is_repair).collect()
    }

    /// For an attribute that has to change.
    fn has_drifted(&self, now: &Self, attribute: &str, is_replaced: bool) -> bool {
        let Some((old, new)) = self.declared.as_ref().zip(now.declared.as_ref()) else {
            return false;
        };
        let declared = |parts: &BTreeMap<String, Part>| {
            Vec::from_iter(parts.iter().map(|(key, part)| (key.clone(), part.0.clone())))
        };
        if old.keys().eq(new.keys()) && old.values().map(declared).eq(new.values().map(declared)) {
            return true;
        }
        // One changed attribute may bring about a change of another, so now it takes evidence.
        let Some((old, new)) = old.get(attribute).zip(new.get(attribute)) else { return false };
        let has_moved = old.iter().any(|(key, was)| new.get(key).is_some_and(|is| is.1 != was.1));
        let is_hidden = !old.is_empty() && old.values().all(|part| part.1.is_none());
        has_moved || (is_hidden && old == new && !is_replaced)
    }
}

/// What one turn of a resource has seen of it.
#[derive(Clone, Debug)]
pub struct Sighting {
    /// A digest of which thing it is, and whose.
    pub thing: String,
    pub before: Baseline,
    /// `None` unless the turn has left it in sync.
    pub after: Option<Baseline>,
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use serde_json::json;

    use super::*;

    /// Each side is `-` for none, or pairs such as `size=1 labels.a=x`.
    fn baseline(declared: &str, live: &str) -> Baseline {
        let [declared, live] = [declared, live].map(|text| {
            let mut all = json!({});
            for (path, value) in text.split(' ').filter_map(|pair| pair.split_once('=')) {
                *path.split('.').fold(&mut all, |inner, key| &mut inner[key]) = value.into();
            }
            all.as_object().filter(|_| text != "-").cloned()
        });
        Baseline::new(&Digester::new("key"), declared.as_ref(), live.as_ref())
    }

    fn repairs(last: &Baseline, now: &Baseline, changes: &[Change]) -> String {
        last.repairs(now, changes).iter().map(|it| &it.path).join(" ")
    }

    #[test]
    fn a_change_repairs_drift_if_the_server_has_moved() {
        let last = baseline("size=1 labels.a=x key=k", "size=1 min=1 labels.a=x labels.b=theirs");
        for (declared, live, changed, expected) in [
            ("key=k labels.a=x size=1", "size=2 labels.a=x", "size", "size"),
            ("size=1 labels.a=x key=k", "size=1 labels.a=x", "key owner", "key owner"),
            ("size=1 labels.a=x key=k", "-", "ensure size", "ensure size"),
            ("size=2 labels.a=x key=k", "-", "ensure size", "ensure size"),
            ("size=2 labels.a=x key=k", "size=1 min=1 labels.a=x", "size min", ""),
            ("size=2 labels.a=x key=k", "size=3 labels.a=x", "size", "size"),
            ("size=2 labels.a=x key=k", "size=1", "size labels.a", "labels.a"),
            ("size=2 labels.a=x key=k", "size=1 labels.a=x", "size key", "key"),
            ("size=1 labels.a=x key=new", "size=1 labels.a=x", "key", ""),
            ("size=1 labels.a=y key=k", "size=1 labels.a=x labels.b=other", "labels.a", ""),
            ("size=1 labels.a=x labels.b=ours", "size=1 labels.a=x labels.b=other", "labels.b", ""),
            ("size=1 labels.a=x key=k min=2", "size=1 min=3 labels.a=x", "min", ""),
            ("-", "size=2", "ensure", ""),
            ("-", "size=2", "dropped", ""),
        ] {
            let changes = changed.split(' ').map(|path| Change::new(path, 1, 2)).collect_vec();
            let found = repairs(&last, &baseline(declared, live), &changes);
            assert_eq!(found, expected, "{declared}, and {live}");
        }
    }

    #[test]
    fn a_removal_repairs_drift_only_if_the_thing_has_come_back() {
        let (gone, back, ensure) =
            (baseline("-", "-"), baseline("-", "size=1"), [Change::new("ensure", 1, 2)]);
        assert_eq!(repairs(&gone, &back, &ensure), "ensure");
        assert_eq!(repairs(&back, &back, &ensure), "");
        assert_eq!(repairs(&baseline("create=no", "-"), &back, &ensure), "");
        assert_eq!(repairs(&gone, &baseline("size=1", "-"), &ensure), "");
    }

    #[test]
    fn what_falls_due_or_follows_from_another_change_is_no_repair() {
        let (same, key) = (baseline("size=1 key=k", "size=1"), || Change::new("key", 1, 2));
        for changes in [
            vec![Change { checked: Checked::Routine, ..key() }],
            vec![Change { is_consequence: true, ..key() }],
            vec![Change::resumption("replacement", "interrupted", "ended"), key()],
        ] {
            assert_eq!(repairs(&same, &same, &changes), "", "{changes:?}");
        }
        let replacement = [Change { immutable: true, ..Change::new("size", 1, 2) }, key()];
        assert_eq!(repairs(&same, &baseline("size=2 key=k", "size=1"), &replacement), "");
    }
}
