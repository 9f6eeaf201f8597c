//! A CSI volume as Nomad holds it.

use std::collections::BTreeMap;

use derive_more::Display;
use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::topology::{Places, Requested};
use crate::backends::nomad::capability::Capability;
use crate::backends::nomad::size::Range;
use crate::backends::nomad::wire::{Allocation, Map, or_empty};
use crate::backends::nomad::{Client, filter, namespace};
use crate::model::{Key, Result};
use crate::transport::http::{Request, segment};

const READ: &str = "csi-read-volume";

/// A whole volume, but for its secrets.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Volume {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub namespace: String,
    #[serde(rename = "PluginID")]
    pub plugin_id: String,
    #[serde(rename = "ExternalID")]
    pub external_id: String,
    #[serde(rename = "SnapshotID")]
    pub snapshot_id: String,
    #[serde(rename = "CloneID")]
    pub clone_id: String,
    pub capacity: i64,
    pub requested_capacity_min: i64,
    pub requested_capacity_max: i64,
    #[serde(deserialize_with = "or_empty")]
    pub requested_capabilities: Vec<Capability>,
    pub requested_topologies: Option<Requested>,
    pub topologies: Places,
    #[serde(deserialize_with = "or_empty")]
    pub mount_options: MountOptions,
    #[serde(deserialize_with = "or_empty")]
    pub parameters: Map,
    #[serde(deserialize_with = "or_empty")]
    pub context: Map,
    pub schedulable: bool,
    pub controller_required: bool,
    pub controllers_expected: i64,
    pub controllers_healthy: i64,
    pub nodes_expected: i64,
    pub nodes_healthy: i64,
    pub provider: String,
    pub provider_version: String,
    /// The claims are these keys. Their values are always null.
    #[serde(deserialize_with = "or_empty")]
    pub read_allocs: BTreeMap<String, IgnoredAny>,
    #[serde(deserialize_with = "or_empty")]
    pub write_allocs: BTreeMap<String, IgnoredAny>,
    /// The allocations behind the claims, as far as Nomad still knows them.
    #[serde(default, deserialize_with = "or_empty")]
    pub allocations: Vec<Allocation>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct MountOptions {
    #[serde(rename = "FSType")]
    pub fs_type: String,
    /// One placeholder if the volume has any flags, whatever they are.
    #[serde(rename = "MountFlags", deserialize_with = "or_empty")]
    pub hidden_flags: Vec<IgnoredAny>,
}

/// A volume in a list.
#[derive(Debug, Deserialize, Display)]
#[display("{namespace}/{id}")]
#[serde(rename_all = "PascalCase")]
pub struct Stub {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub namespace: String,
    #[serde(rename = "PluginID")]
    pub plugin_id: String,
    #[serde(rename = "ExternalID")]
    pub external_id: String,
}

impl Volume {
    pub fn range(&self) -> Range {
        Range { min: self.requested_capacity_min, max: self.requested_capacity_max }
    }

    /// Who has a claim on it, as a clause, if anyone does.
    pub fn claims(&self) -> Option<String> {
        let user = |id: &String| match self.allocations.iter().find(|known| known.id == *id) {
            Some(allocation) => allocation.to_string(),
            None => format!("allocation {id}"),
        };
        let users = self.read_allocs.keys().chain(self.write_allocs.keys()).map(user).join(", ");
        (!users.is_empty()).then(|| format!("it is in use by {users}"))
    }
}

pub fn key(namespace: Option<&str>, id: &str) -> Key {
    crate::backends::nomad::key("CSI volume", id).within(namespace)
}

pub fn name_key(display_name: &str) -> Key {
    crate::backends::nomad::key("CSI display name", display_name)
}

pub fn path(id: &str) -> String {
    format!("/v1/volume/csi/{}", segment(id))
}

pub async fn get(client: &Client, namespace: &str, id: &str) -> Result<Option<Volume>> {
    let request = Request::get(path(id)).query("namespace", namespace);
    client.get("volume", request, &namespace::right(READ, namespace)).await
}

/// Lists volumes. `likely` is a field and a value to filter by, but callers must still check each item.
/// The `plugin_id` parameter is never sent: across namespaces, Nomad then wrongly lists nothing.
pub async fn stubs(
    client: &Client,
    namespace: &str,
    likely: Option<(&str, &str)>,
) -> Result<Vec<Stub>> {
    let mut request =
        Request::get("/v1/volumes").query("type", "csi").query("namespace", namespace);
    if let Some((field, text)) = likely {
        request = filter::equal(request, field, text);
    }
    client.list(request, &namespace::right(READ, namespace)).await
}
