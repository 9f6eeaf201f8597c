//! A CSI volume as Nomad holds it.

use std::collections::BTreeMap;

use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::topology::{Places, Requested};
use crate::backends::nomad::capability::{self, Capability};
use crate::backends::nomad::record::{Instance, Subject};
use crate::backends::nomad::size::Range;
use crate::backends::nomad::wire::{Allocation, Map, or_empty};
use crate::backends::nomad::workflow::Kind;
use crate::backends::nomad::{Client, filter, namespace};
use crate::model::{Key, Result};
use crate::transport::http::{Request, segment};

const READ: &str = "csi-read-volume";

/// A whole volume, but for its secrets. A replacement's journal stores it in this form.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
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
    pub read_allocs: BTreeMap<String, Value>,
    #[serde(deserialize_with = "or_empty")]
    pub write_allocs: BTreeMap<String, Value>,
    /// The allocations behind the claims, as far as Nomad still knows them.
    #[serde(default, deserialize_with = "or_empty", skip_serializing)]
    pub allocations: Vec<Allocation>,
    pub create_index: u64,
    pub modify_index: u64,
    /// Nomad doesn't set it, and keeps what the creation sent.
    #[serde(default)]
    pub create_time: i64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct MountOptions {
    #[serde(rename = "FSType")]
    pub fs_type: String,
    /// One placeholder if the volume has any flags, whatever they are.
    #[serde(rename = "MountFlags", deserialize_with = "or_empty")]
    pub hidden_flags: Vec<String>,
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
    pub create_index: u64,
}

impl Volume {
    pub fn range(&self) -> Range {
        Range { min: self.requested_capacity_min, max: self.requested_capacity_max }
    }

    pub fn is_writable(&self) -> bool {
        self.requested_capabilities.iter().any(Capability::writes)
    }

    pub fn has_flags(&self) -> bool {
        !self.mount_options.hidden_flags.is_empty()
    }

    /// Whether it is to start with the data of a snapshot, or of another volume.
    pub fn has_source(&self) -> bool {
        !(self.snapshot_id.is_empty() && self.clone_id.is_empty())
    }

    pub fn instance(&self) -> Instance {
        let &Self { create_index, create_time, .. } = self;
        Instance {
            id: create_index.to_string(),
            create_index,
            create_time,
            likeness: self.likeness(),
        }
    }

    /// See [`Instance::likeness`].
    pub fn likeness(&self) -> String {
        json!([self.plugin_id, self.name, self.parameters, self.snapshot_id, self.clone_id])
            .to_string()
    }

    /// Every field that can be written and read. Sending a volume's claims back can crash the server.
    pub fn body(&self) -> Value {
        json!({
            "ID": self.id,
            "Name": self.name,
            "Namespace": self.namespace,
            "PluginID": self.plugin_id,
            "ExternalID": self.external_id,
            "SnapshotID": self.snapshot_id,
            "CloneID": self.clone_id,
            "Capacity": self.capacity,
            "RequestedCapacityMin": self.requested_capacity_min,
            "RequestedCapacityMax": self.requested_capacity_max,
            "RequestedCapabilities": capability::body(&self.requested_capabilities),
            "RequestedTopologies": self.requested_topologies,
            "Topologies": self.topologies,
            "MountOptions": { "FSType": self.mount_options.fs_type },
            "Parameters": self.parameters,
            "Context": self.context,
            "CreateTime": self.create_time,
        })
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

/// The key by which a registration names its storage.
pub fn storage_key(external_id: &str) -> Key {
    crate::backends::nomad::key("CSI storage", external_id)
}

/// The key by which a clone names the storage that it starts from.
pub fn source_key(external_id: &str) -> Key {
    crate::backends::nomad::key("CSI clone source", external_id)
}

pub fn subject(namespace: &str, id: &str) -> Subject {
    Subject { kind: Kind::Csi, namespace: namespace.into(), name: id.into() }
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
