//! An image's metadata, and the record that Tautline keeps in it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::call::Call;
use super::client::Client;
use super::names::{self, ImageName, Place};
use crate::model::{Change, Error, ErrorKind, Result, short_hash};

const OWN_PREFIX: &str = "tautline/";
/// This key is stored on users' clusters, so it must never change.
const RECORD_KEY: &str = "tautline/record";
/// Linux takes no argument over 128 KiB.
const MAX_BYTES: usize = 64 << 10;

/// Keys and their values.
pub type Entries = BTreeMap<String, String>;

/// What Tautline knows about an image.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Record {
    /// Clones and copies inherit metadata, so a record counts only on the image with this ID.
    pub id: String,
    /// Whether Tautline made the image.
    pub created: bool,
    /// The owner of the catalog that created the image, or later took it over. Further holders are in the
    /// [index](super::index).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// What it was cloned from, which Ceph forgets when a clone is flattened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clone_of: Option<String>,
    /// The `clone_generation` that it was made for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<u32>,
    /// The name that it had before its last move.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_from: Option<ImageName>,
    /// The ID of the image that it was made to replace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
    /// The ID of the snapshot that its last rollback took, which may since have been removed. Neither that nor any
    /// earlier one shows what the image has held since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback: Option<u64>,
    /// The keys that were last declared, each with a hash of its value. A key that is dropped from the
    /// declaration is removed only if nobody else has changed its value.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub keys: BTreeMap<String, String>,
    /// Likewise, the keys that a clone has got from its parent.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub parents_keys: BTreeMap<String, String>,
}

fn hash(value: &str) -> String {
    short_hash(value, 4)
}

impl Record {
    pub fn keys_of(declared: &Entries) -> BTreeMap<String, String> {
        declared.iter().map(|(key, value)| (key.clone(), hash(value))).collect()
    }

    /// The record of the image with that ID, given the stored text.
    fn of(id: &str, text: Option<&String>) -> Self {
        let record = text.and_then(|text| serde_json::from_str::<Self>(text).ok());
        record.filter(|it| it.id == id).unwrap_or(Self { id: id.into(), ..Self::default() })
    }

    pub async fn read_by_id(client: &Client, place: &Place, id: &str) -> Result<Self> {
        Ok(Self::of(id, read_by_id(client, place, id, RECORD_KEY).await?.as_ref()))
    }

    /// Whether an image has a record, its own or an inherited one. That takes no ID, and so only one call.
    pub async fn exists(client: &Client, image: &ImageName) -> Result<bool> {
        Ok(client
            .text(Call::rbd("image-meta get").operand(image).operand(RECORD_KEY))
            .await?
            .is_some())
    }

    pub fn write(&self, image: &ImageName) -> Call {
        set(image, RECORD_KEY, &json!(self).to_string())
    }
}

#[derive(Clone, Default)]
pub struct Metadata {
    /// Every key but those under `tautline/`.
    pub entries: Entries,
    pub record: Record,
}

impl Metadata {
    pub async fn read(client: &Client, image: &ImageName, id: &str) -> Result<Self> {
        let listed = client.fetch(Call::rbd("image-meta list").operand(image)).await;
        let listed: Option<Entries> = listed.map_err(|error| match error.kind {
            ErrorKind::Rejected => error.hint("If a key has a quote or backslash, remove that key"),
            _ => error,
        })?;
        let mut entries = listed.unwrap_or_default();
        let record = Record::of(id, entries.get(RECORD_KEY));
        entries.retain(|key, _| !key.starts_with(OWN_PREFIX));
        Ok(Self { entries, record })
    }

    /// The entries that a manifest could declare, and that would be true of another image too.
    pub fn declarable(&self) -> Entries {
        let mut entries = self.entries.clone();
        entries.retain(|key, value| {
            !value.is_empty() && !describes_data(key) && check(key, value).is_ok()
        });
        entries
    }

    /// Whether a key still has the value that a declaration gave it.
    pub fn is_ours(&self, key: &str) -> bool {
        self.is_as_in(&self.record.keys, key)
    }

    /// Whether a key still has the value that came with the cloning, and that no declaration has given it.
    pub fn is_parents(&self, key: &str) -> bool {
        self.is_as_in(&self.record.parents_keys, key) && !self.is_ours(key)
    }

    fn is_as_in(&self, hashes: &BTreeMap<String, String>, key: &str) -> bool {
        self.entries.get(key).is_some_and(|value| hashes.get(key) == Some(&hash(value)))
    }

    /// What differs from a declaration, and the calls that correct it.
    pub fn compare(&self, image: &ImageName, declared: &Entries) -> (Vec<Change>, Vec<Call>) {
        let keys = Record::keys_of(declared);
        let mut both = self.record.keys.clone();
        both.retain(|key, _| self.is_ours(key));
        both.extend(keys.clone());
        let (mut changes, mut calls) = (Vec::new(), Vec::new());
        for key in both.keys() {
            let (old, new) = (self.entries.get(key), declared.get(key).filter(|it| !it.is_empty()));
            if old != new {
                changes.push(Change::new(format!("metadata.{key}"), old, new));
                let remove = || Call::rbd("image-meta remove").operand(image).operand(key);
                calls.push(new.map_or_else(remove, |value| set(image, key, value)));
            }
        }
        if changes.is_empty() {
            return (changes, calls);
        }
        // New keys are recorded before they are set, and dropped keys are forgotten only after they are
        // removed. So a killed run leaves no key of ours unrecorded.
        let record = |keys| Record { keys, ..self.record.clone() }.write(image);
        let before = (both != self.record.keys).then(|| record(both.clone()));
        let after = (both != keys).then(|| record(keys));
        (changes, before.into_iter().chain(calls).chain(after).collect())
    }
}

/// Whether a key is one in which ceph-csi or librbd keeps the state of this very image, such as its encryption.
/// On a blank image it would be false, and keep that from mounting.
pub fn describes_data(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    key.starts_with('.') || domain.ends_with("csi.ceph.com") || domain == "csi.storage.k8s.io"
}

/// Reads a key from the image's header, which is the only way in the trash.
pub async fn read_by_id(
    client: &Client,
    place: &Place,
    id: &str,
    key: &str,
) -> Result<Option<String>> {
    let call = Call::rados("getomapval", place, &names::header(id));
    client.text(call.operand(format!("metadata_{key}")).operand("-")).await
}

pub fn set(image: &ImageName, key: &str, value: &str) -> Call {
    Call::rbd("image-meta set").operand(image).operand(key).operand(value)
}

pub fn check(key: &str, value: &str) -> Result<()> {
    let problem = if key.is_empty() {
        "a key is empty".into()
    } else if key.contains(|c: char| c == '"' || c == '\\' || c.is_control()) {
        // `rbd` prints keys in its JSON without escaping them.
        let problem = "has a quote, backslash or control character, so rbd couldn't list it";
        format!("the key {key:?} {problem}")
    } else if key.starts_with(OWN_PREFIX) {
        format!("keys that start with {OWN_PREFIX} are Tautline's own")
    } else if [key, value].iter().any(|text| text.contains('\0') || text.len() > MAX_BYTES) {
        format!("a key or value has a NUL character, or is over {} KiB", MAX_BYTES >> 10)
    } else {
        return Ok(());
    };
    Err(Error::at("metadata", problem))
}
