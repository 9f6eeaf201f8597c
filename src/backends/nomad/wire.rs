//! The conventions of Nomad's JSON.

use std::collections::BTreeMap;

use derive_more::Display;
use serde::{Deserialize, Deserializer};

/// An ID that nothing has.
pub const NO_ID: &str = "00000000-0000-0000-0000-000000000000";

/// Text by key, as in parameters and topology segments.
pub type Map = BTreeMap<String, String>;

/// Reads Go's `null`, which stands for an empty list or map.
pub fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    reader: D,
) -> Result<T, D::Error> {
    Option::deserialize(reader).map(Option::unwrap_or_default)
}

/// A value, unless it is the empty one that Go writes for "unset".
pub fn if_set<T: Clone + Default + PartialEq>(value: &T) -> Option<T> {
    (*value != T::default()).then(|| value.clone())
}

/// Whether it has the form of Nomad's IDs and tokens.
pub fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

/// An allocation, as far as it takes to name it.
#[derive(Clone, Debug, Deserialize, Display)]
#[display("allocation {id} ({name})")]
pub struct Allocation {
    #[serde(rename = "ID")]
    pub id: String,
    /// `JOB.GROUP[INDEX]`.
    #[serde(rename = "Name")]
    pub name: String,
}

/// What a job's group asks of a volume.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct VolumeRequest {
    pub r#type: String,
    pub source: String,
    pub per_alloc: bool,
}

/// A new [ID](is_uuid).
pub fn random_id() -> String {
    let digits = |count| String::from_iter((0..count).map(|_| fastrand::digit(16)));
    [8, 4, 4, 4, 12].map(digits).join("-")
}
