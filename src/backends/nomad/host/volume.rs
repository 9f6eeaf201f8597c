//! A host volume as Nomad holds it.

use serde::Deserialize;
use serde_json::{Value, json};

use super::constraint::Constraint;
use crate::backends::nomad::capability::{self, Capability};
use crate::backends::nomad::size::Range;
use crate::backends::nomad::wire::{Allocation, Map, or_empty};
use crate::backends::nomad::workflow::Workflow;

/// A volume with all its fields, as a read by ID returns it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Volume {
    /// Empty until Nomad has made it.
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub namespace: String,
    #[serde(rename = "NodeID")]
    pub node_id: String,
    pub node_pool: String,
    #[serde(rename = "PluginID")]
    pub plugin_id: String,
    pub host_path: String,
    pub state: String,
    pub capacity_bytes: i64,
    pub requested_capacity_min_bytes: i64,
    pub requested_capacity_max_bytes: i64,
    #[serde(default, deserialize_with = "or_empty")]
    pub requested_capabilities: Vec<Capability>,
    #[serde(default, deserialize_with = "or_empty")]
    pub constraints: Vec<Constraint>,
    #[serde(default, deserialize_with = "or_empty")]
    pub parameters: Map,
    /// The allocations that claim the volume. Nomad omits those that use it through `per_alloc`.
    #[serde(default, deserialize_with = "or_empty")]
    pub allocations: Vec<Allocation>,
}

/// A volume, and the title that means only it.
#[derive(Clone)]
pub struct Live {
    pub title: String,
    pub volume: Volume,
    /// Looked up only when the volume is read to be shown.
    pub node_name: Option<String>,
}

/// A volume in a list.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Stub {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub namespace: String,
    #[serde(rename = "NodeID")]
    pub node_id: String,
    #[serde(rename = "PluginID")]
    pub plugin_id: String,
}

/// A created volume has a plugin and a registered one has none. Nothing else tells them apart.
pub fn workflow_of(plugin_id: &str) -> Workflow {
    if plugin_id.is_empty() { Workflow::Register } else { Workflow::Create }
}

impl Volume {
    pub fn range(&self) -> Range {
        Range { min: self.requested_capacity_min_bytes, max: self.requested_capacity_max_bytes }
    }

    /// Every field that can be written, since an update clears those that it omits.
    pub fn body(&self) -> Value {
        json!({ "Volume": {
            "ID": self.id,
            "Name": self.name,
            "Namespace": self.namespace,
            "NodeID": self.node_id,
            "NodePool": self.node_pool,
            "PluginID": self.plugin_id,
            "HostPath": self.host_path,
            "CapacityBytes": self.capacity_bytes,
            "RequestedCapacityMinBytes": self.requested_capacity_min_bytes,
            "RequestedCapacityMaxBytes": self.requested_capacity_max_bytes,
            "RequestedCapabilities": capability::body(&self.requested_capabilities),
            "Constraints": self.constraints.iter().map(Constraint::body).collect::<Value>(),
            "Parameters": self.parameters,
        }})
    }
}
