//! A record as it is stored on users' servers, and which volume it speaks for.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Fingerprint;
use crate::backends::nomad::workflow::Workflow;
use crate::model::{Holder, Ownership};

/// What Tautline knows of a volume, and Nomad doesn't.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Facts {
    /// Whether Tautline created the storage, or only registered it. `None` if someone else did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Workflow>,
    /// Whether it was created in place of a CSI volume that someone else removed, and perhaps only deregistered.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_be_inherited: bool,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub holders: BTreeSet<Holder>,
    /// What was last sent of each write-only attribute, by its name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sent: BTreeMap<String, Fingerprint>,
    /// The Ceph user that a CSI volume's secrets name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceph_user: Option<String>,
    /// The name of a host volume's node, which Nomad forgets once that has been down for a day.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// Where it has ever had Sensitive values.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub sensitive: BTreeSet<String>,
}

impl Facts {
    pub fn ownership(&self) -> Ownership {
        let is_created = self.origin.is_some() && !self.holders.is_empty();
        Ownership { is_created, holders: self.holders.clone(), ..Ownership::default() }
    }
}

/// One life of a volume. Another that is made under the same name is another instance.
#[derive(Clone, Debug)]
pub struct Instance {
    /// What no later volume of this name has: a host volume's ID, or a CSI volume's `CreateIndex`.
    pub id: String,
    pub create_index: u64,
    /// Nomad's `CreateTime`.
    pub create_time: i64,
    /// Any text made of fields that a creation sends and that Nomad shows unchanged, such as the plugin.
    pub likeness: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Stored {
    /// The volume that exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<Current>,
    /// The volume that a run has set out to make.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intent: Option<Intent>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Current {
    pub instance: String,
    #[serde(flatten)]
    pub facts: Facts,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Intent {
    /// Tells one run's intent from another's.
    pub token: String,
    /// A hash of [`Instance::likeness`].
    pub likeness: String,
    /// How many seconds after this was written the volume may come to be.
    pub within: u64,
    /// For a replacement, what it takes to make the new volume once the old one has gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal: Option<Value>,
    #[serde(flatten)]
    pub facts: Facts,
}

/// When a record was last written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Version {
    /// 0 if there is no record.
    pub index: u64,
    pub time: i64,
}

pub fn hash(likeness: &str) -> String {
    crate::model::short_hash(likeness, 8)
}

impl Stored {
    /// The facts about this very volume, if there are any.
    ///
    /// Nomad chooses a volume's identity, and takes no mark. So after a kill, the volume that a run set out to
    /// make is known by having appeared right after its intent, and just as intended.
    pub fn about(&self, version: Version, volume: &Instance) -> Option<&Facts> {
        let delay = volume.create_time.saturating_sub(version.time) / 1_000_000_000;
        let current = self.current.as_ref().filter(|it| it.instance == volume.id);
        let intent = self.intent.as_ref().filter(|it| {
            volume.create_index > version.index
                && delay.unsigned_abs() <= it.within
                && it.likeness == hash(&volume.likeness)
        });
        current.map(|it| &it.facts).or(intent.map(|it| &it.facts))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_record_speaks_only_for_its_own_volume() {
        let stored: Stored = serde_json::from_value(json!({
            "current": { "instance": "old", "origin": "registered", "holders": [{ "owner": "a" }] },
            "intent": { "token": "t", "likeness": hash("mkdir"), "within": 15, "origin": "created" },
        }))
        .unwrap();
        for (id, create_index, seconds, likeness, expected) in [
            ("old", 5, -900, "other", Some(Workflow::Register)),
            ("new", 11, 1, "mkdir", Some(Workflow::Create)),
            ("earlier", 9, 0, "mkdir", None),
            ("later", 11, 16, "mkdir", None),
            ("unlike", 11, 1, "lvm", None),
        ] {
            let (create_time, likeness) = (seconds * 1_000_000_000, likeness.into());
            let volume = Instance { id: id.into(), create_index, create_time, likeness };
            let facts = stored.about(Version { index: 10, time: 0 }, &volume);
            assert_eq!(facts.and_then(|it| it.origin), expected, "{id}");
        }
    }
}
