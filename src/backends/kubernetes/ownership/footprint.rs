//! Where a bundle may have members, and where it has written any.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::Key;

/// The kinds and namespaces in which to look for a bundle's members.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Reach {
    pub kinds: BTreeSet<String>,
    pub namespaces: BTreeSet<String>,
}

impl Reach {
    pub fn of<'a>(keys: impl IntoIterator<Item = &'a Key>) -> Self {
        Footprint::default().with(keys).reach()
    }

    pub fn with(mut self, other: &Self) -> Self {
        self.kinds.extend(other.kinds.iter().cloned());
        self.namespaces.extend(other.namespaces.iter().cloned());
        self
    }
}

/// Which kinds a bundle has written in which namespaces. A [`Reach`] can't say that: it pairs each kind with each
/// namespace, and has those that were only declared. Its JSON form is stored on users' servers.
#[derive(Clone, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Footprint {
    /// The namespaces of each kind. An empty name stands for none.
    written: BTreeMap<String, BTreeSet<String>>,
    /// The reach of the record from before it had a footprint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Reach>,
}

/// Whether a bundle has had members in a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Never,
    Unknown,
    Written,
}

impl Footprint {
    pub fn within(earlier: Option<Reach>) -> Self {
        Self { earlier, ..Self::default() }
    }

    pub fn with<'a>(mut self, keys: impl IntoIterator<Item = &'a Key>) -> Self {
        for key in keys.into_iter().filter(|key| is_object(key)) {
            let namespace = key.namespace().unwrap_or_default();
            self.written.entry(key.kind.clone()).or_default().insert(namespace.into());
        }
        self
    }

    pub fn without<'a>(mut self, keys: impl IntoIterator<Item = &'a Key>) -> Self {
        for key in keys {
            if let Some(namespaces) = self.written.get_mut(&key.kind) {
                namespaces.remove(key.namespace().unwrap_or_default());
            }
        }
        self.written.retain(|_, namespaces| !namespaces.is_empty());
        self
    }

    /// Whether it has written to a place that none of these things is in.
    pub fn exceeds<'a>(&self, keys: impl IntoIterator<Item = &'a Key>) -> bool {
        !self.clone().without(keys).written.is_empty()
    }

    /// Without a namespace, it answers for all.
    pub fn presence(&self, kind: &str, namespace: Option<&str>) -> Presence {
        let has =
            |all: &BTreeSet<_>| namespace.is_none_or(|it| all.contains(it) || all.contains(""));
        match (self.written.get(kind), &self.earlier) {
            (Some(namespaces), _) if has(namespaces) => Presence::Written,
            (_, Some(it)) if it.kinds.contains(kind) && has(&it.namespaces) => Presence::Unknown,
            _ => Presence::Never,
        }
    }

    pub fn covers(&self, key: &Key) -> bool {
        !is_object(key) || self.presence(&key.kind, key.namespace()) != Presence::Never
    }

    pub fn reach(&self) -> Reach {
        let namespaces = self.written.values().flatten().filter(|it| !it.is_empty()).cloned();
        let kinds = self.written.keys().cloned().collect();
        self.earlier.iter().fold(Reach { kinds, namespaces: namespaces.collect() }, Reach::with)
    }
}

/// A key with a lowercase kind names only part of an object, such as an inline volume.
fn is_object(key: &Key) -> bool {
    key.kind.starts_with(char::is_uppercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_kinds_with_namespaces_and_doubts_what_an_earlier_record_had() {
        let key = |kind, namespace| Key::new("kubernetes", kind, "x").within(namespace);
        let written = [key("Secret", Some("a")), key("Role", Some("b")), key("Node", None)];
        let earlier = Reach::of(&[key("Role", Some("c")), key("Namespace", None)]);
        let refused = [key("Secret", Some("b")), key("Pod", Some("a"))];
        let all = Footprint::within(Some(earlier)).with(&written).with(&refused);
        assert!(all.exceeds(&written) && !all.exceeds(written.iter().chain(&refused)));
        let stored = serde_json::json!(all.without(&refused));
        let footprint: Footprint = serde_json::from_value(stored).unwrap();
        for (kind, namespace, expected) in [
            ("Secret", Some("a"), Presence::Written),
            ("Secret", None, Presence::Written),
            ("Node", None, Presence::Written),
            ("Secret", Some("b"), Presence::Never),
            ("Secret", Some("c"), Presence::Never),
            ("Pod", None, Presence::Never),
            ("Role", Some("c"), Presence::Unknown),
            ("Namespace", None, Presence::Unknown),
        ] {
            assert_eq!(footprint.presence(kind, namespace), expected, "{kind} {namespace:?}");
        }
    }
}
