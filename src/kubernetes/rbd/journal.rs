//! The record that lets the next run finish a replacement that was cut short.
//!
//! It is a PersistentVolume that nothing can bind. Unlike a claim or a ConfigMap, that needs no
//! further rights, is in every list of volumes, and can't be edited by a namespace's tenants.
//! Its format is stored on users' servers: see `docs/ceph-csi.md`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::spec::ReclaimPolicy;
use super::{Context, removal};
use crate::kubernetes::storage::VOLUMES;
use crate::kubernetes::{Object, client};
use crate::resource::{Error, Result};

const PREFIX: &str = "tautline-replacing-";
const ANNOTATION: &str = "tautline/replacement";
const FORMAT: u32 = 1;
const LONGEST_NAME: usize = 253;

/// What a replacement is to end with.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    format: u32,
    /// Tells the old volume from the new.
    pub old_uid: String,
    /// The old volume's policy before it was set to Retain, in case the replacement is called off.
    pub old_policy: ReclaimPolicy,
    pub volume: Value,
}

impl Entry {
    pub fn new(old_uid: String, old_policy: ReclaimPolicy, volume: Value) -> Self {
        Self { format: FORMAT, old_uid, old_policy, volume }
    }

    /// The PersistentVolume that holds this entry.
    pub fn holder(&self, volume: &str) -> Result<Value> {
        let name = name(volume)
            .ok_or_else(|| Error::refused("its name is too long for a replacement's record"))?;
        Ok(json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": { "name": name, "annotations": { ANNOTATION: json!(self).to_string() } },
            "spec": {
                "capacity": { "storage": "1" },
                "accessModes": ["ReadOnlyMany"],
                "persistentVolumeReclaimPolicy": "Retain",
                "storageClassName": "tautline-replacing",
                "claimRef": { "namespace": "kube-system", "name": "tautline-replacing" },
                "csi": { "driver": "replacing.tautline.invalid", "volumeHandle": volume },
            },
        }))
    }
}

/// An entry on the server.
#[derive(Clone)]
pub struct Journal {
    holder: Object,
    pub entry: Entry,
}

/// The name of a volume's journal, unless that would be too long.
pub fn name(volume: &str) -> Option<String> {
    Some(format!("{PREFIX}{volume}")).filter(|name| name.len() <= LONGEST_NAME)
}

/// The name of the volume that `object` is the journal of.
pub fn subject(object: &Object) -> Option<&str> {
    object
        .name()
        .strip_prefix(PREFIX)
        .filter(|_| object.metadata().annotations.contains_key(ANNOTATION))
}

impl Journal {
    pub fn parse(holder: &Object) -> Result<Self> {
        let entry = holder
            .metadata()
            .annotations
            .get(ANNOTATION)
            .and_then(|text| serde_json::from_str::<Entry>(text).ok());
        let entry = entry.filter(|entry| {
            entry.format == FORMAT && entry.volume["metadata"]["name"].as_str() == subject(holder)
        });
        entry.map(|entry| Self { holder: holder.clone(), entry }).ok_or_else(|| {
            Error::refused(format!(
                "the PersistentVolume '{}' holds an unfinished replacement that can't be read",
                holder.name()
            ))
            .hint("Finish it with the version of Tautline that began it")
        })
    }

    /// Stores an entry, in place of any `earlier` one.
    pub async fn save(
        context: &Context<'_>,
        volume: &str,
        entry: Entry,
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let holder = entry.holder(volume)?;
        let request = match earlier {
            Some(earlier) if earlier.holder.metadata().deletion_timestamp.is_none() => {
                client::merge_patch(&VOLUMES, &earlier.holder, holder)
            }
            Some(vanishing) => {
                vanishing.remove(context).await?;
                client::create(&VOLUMES, None, &holder)
            }
            None => client::create(&VOLUMES, None, &holder),
        };
        Ok(Self { holder: context.client.write(&request, context.warnings).await?, entry })
    }

    pub async fn remove(&self, context: &Context<'_>) -> Result<()> {
        // The controller updates its status, so only the uid is made a precondition.
        let options = json!({ "preconditions": { "uid": self.holder.metadata().uid } });
        context
            .client
            .remove(&client::delete(&VOLUMES, &self.holder).json(&options), context.warnings)
            .await?;
        removal::await_removal(context, &self.holder).await
    }
}
