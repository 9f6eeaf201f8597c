//! A host volume as Nomad holds it.

use serde::Deserialize;
use serde_json::{Value, json};

use super::constraint::Constraint;
use crate::backends::nomad::capability::{self, Capability};
use crate::backends::nomad::record::{Instance, Record};
use crate::backends::nomad::size::Range;
use crate::backends::nomad::wire::{Allocation, Map, or_empty};
use crate::backends::nomad::workflow::Workflow;
use crate::model::Key;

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
    /// This and the next two are missing in a replacement's journal.
    #[serde(default)]
    pub state: String,
    #[serde(default)]
    pub create_index: u64,
    #[serde(default)]
    pub create_time: i64,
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
    /// The key of the declaration that it was read for.
    pub identity: Option<Key>,
    pub volume: Volume,
    pub record: Record,
    /// Looked up only when the volume is read to be shown.
    pub node_name: Option<String>,
}

/// A volume in a list.
#[derive(Clone, Debug, Deserialize)]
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
    pub state: String,
    pub create_index: u64,
    pub modify_index: u64,
}

/// A created volume has a plugin, and a registered one as a rule has none.
pub fn workflow_of(plugin_id: &str) -> Workflow {
    if plugin_id.is_empty() { Workflow::Register } else { Workflow::Create }
}

impl Volume {
    pub fn range(&self) -> Range {
        Range { min: self.requested_capacity_min_bytes, max: self.requested_capacity_max_bytes }
    }

    pub fn instance(&self) -> Instance {
        let Self { id, create_index, create_time, .. } = self.clone();
        Instance { id, create_index, create_time, likeness: self.likeness() }
    }

    /// What a creation sends, and Nomad then shows unchanged.
    pub fn likeness(&self) -> String {
        let path = if self.plugin_id.is_empty() { self.host_path.as_str() } else { "" };
        let constraints = Vec::from_iter(self.constraints.iter().map(Constraint::body));
        json!([
            self.plugin_id,
            path,
            self.parameters,
            constraints,
            self.requested_capacity_min_bytes
        ])
        .to_string()
    }

    /// Every field that can be written, since an update clears those that it omits.
    pub fn body(&self) -> Value {
        json!({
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
        })
    }
}
