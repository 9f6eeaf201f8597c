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

/// The digests of a live value.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(untagged)]
enum Part {
    /// `None` if the server doesn't show it.
    Whole(Option<String>),
    /// By the digests of its keys.
    Hash(BTreeMap<String, Part>),
}

/// The keys behind some digests.
type Keys = BTreeMap<String, String>;

impl Part {
    fn new(digester: &Digester, live: &Value, keys: &mut Keys) -> Self {
        let Value::Object(entries) = live else {
            let shown = Some(live).filter(|it| !it.is_null() && *it != REDACTED);
            return Self::Whole(shown.map(|it| digester.digest(it.clone())));
        };
        let part = |(key, entry): (&String, &Value)| {
            let digest = digester.digest(key.as_str());
            keys.insert(digest.clone(), key.clone());
            (digest, Self::new(digester, entry, keys))
        };
        Self::Hash(entries.iter().map(part).collect())
    }

    fn is_shown(&self) -> bool {
        match self {
            Self::Whole(digest) => digest.is_some(),
            Self::Hash(parts) => parts.values().any(Self::is_shown),
        }
    }

    /// Whether the value at a change's `path` inside this part is another `now`. Only keys that both have count.
    fn has_moved(&self, now: &Self, path: &str, keys: &Keys) -> bool {
        let (Self::Hash(old), Self::Hash(new)) = (self, now) else {
            return self != now && (self.is_shown() || now.is_shown());
        };
        old.iter().any(|(digest, was)| {
            let rest = keys.get(digest).and_then(|key| beyond(key, path));
            new.get(digest).zip(rest).is_some_and(|(is, rest)| was.has_moved(is, rest, keys))
        })
    }
}

/// What is left of a path inside a key, if it leads there. One that has ended, or that hides its item, leads anywhere.
fn beyond<'a>(key: &str, path: &'a str) -> Option<&'a str> {
    if path.is_empty() || path.strip_prefix('[').is_some_and(|it| it.starts_with(REDACTED)) {
        return Some("");
    }
    let rest = path.strip_prefix('.').unwrap_or(path).strip_prefix(key)?;
    (rest.is_empty() || rest.starts_with(['.', '['])).then_some(rest)
}

/// Of a live hash only the declared keys, at any depth, as others may own the rest. Those that it lacks are null.
pub fn declared_part(declared: &Attributes, live: &Value) -> Attributes {
    let part = |(key, declared): (&String, &Value)| match (declared, &live[key]) {
        (Value::Object(inner), live @ (Value::Object(_) | Value::Null)) => {
            (key.clone(), declared_part(inner, live).into())
        }
        (_, whole) => (key.clone(), whole.clone()),
    };
    declared.iter().map(part).collect()
}

/// A resource and its declaration at one moment. What is stored of it holds no value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Baseline {
    exists: bool,
    /// The digests of each attribute's declared and live value, or `None` for a removal.
    declared: Option<BTreeMap<String, (String, Part)>>,
    #[serde(skip)]
    keys: Keys,
}

impl Baseline {
    /// `live` is what [`managed`](super::ResourceType::managed) returns.
    pub fn new(
        digester: &Digester,
        declared: Option<&Attributes>,
        live: Option<&Attributes>,
    ) -> Self {
        let mut keys = Keys::new();
        let attribute = |(name, value): (&String, &Value)| {
            let live = live.and_then(|it| it.get(name)).unwrap_or_default();
            (name.clone(), (digester.digest(value.clone()), Part::new(digester, live, &mut keys)))
        };
        let declared = declared.map(|all| all.iter().map(attribute).collect());
        Self { exists: live.is_some(), declared, keys }
    }

    /// The baseline of something of which only the existence counts.
    pub fn of_existence(exists: bool) -> Self {
        Self { exists, declared: exists.then(BTreeMap::new), keys: Keys::new() }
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
            _ => self.exists && self.has_drifted(now, change, is_replaced),
        };
        changes.iter().filter(is_repair).collect()
    }

    fn has_drifted(&self, now: &Self, change: &Change, is_replaced: bool) -> bool {
        let Some((old, new)) = self.declared.as_ref().zip(now.declared.as_ref()) else {
            return false;
        };
        if old.keys().eq(new.keys()) && old.values().zip(new.values()).all(|(a, b)| a.0 == b.0) {
            return true;
        }
        // One changed attribute may bring about a change of another, so now it takes evidence.
        let attribute = change.attribute();
        let Some((old, new)) = old.get(attribute).zip(new.get(attribute)) else { return false };
        let inside = change.path.strip_prefix(attribute).unwrap_or_default();
        let is_hidden = !old.1.is_shown() && old.1 != Part::Hash(BTreeMap::new());
        old.1.has_moved(&new.1, inside, &now.keys) || (is_hidden && old == new && !is_replaced)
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
        let live = live.map(|it| declared_part(&declared.clone().unwrap_or_default(), &it.into()));
        Baseline::new(&Digester::new("key"), declared.as_ref(), live.as_ref())
    }

    fn repairs(last: &Baseline, now: &Baseline, changes: &[Change]) -> String {
        let stored: Baseline = serde_json::from_value(json!(last)).unwrap();
        stored.repairs(now, changes).iter().map(|it| &it.path).join(" ")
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
    fn drift_that_a_manifest_adopts_is_not_repaired() {
        let state = |text: &str| {
            let paths = ["spec.n", "spec.nn", "spec.env.[A].value", "spec.env.[B].value"];
            let values = paths.iter().zip(text.chars()).filter(|(_, value)| *value != '-');
            values.map(|(path, value)| format!("{path}={value}")).join(" ")
        };
        let last = baseline(&state("1111"), &state("1111"));
        for (declared, live, changed, is_repair) in [
            ("2211", "2111", "spec.nn", false),
            ("1211", "2111", "spec.n", true),
            ("1122", "1121", "spec.env[B].value", false),
            ("1112", "1121", "spec.env[A].value", true),
            ("1112", "11-1", "spec.env[A]", true),
            ("1112", "11--", "spec.env", true),
            ("11-1", "1111", "spec.env[A]", false),
            ("1112", "1121", "spec.env[[redacted]].value", true),
            ("2112", "2111", "spec.env[[redacted]].value", false),
        ] {
            let now = baseline(&state(declared), &state(live));
            let found = repairs(&last, &now, &[Change::new(changed, 1, 2)]);
            assert_eq!(found == changed, is_repair, "{declared}, and {live}");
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
