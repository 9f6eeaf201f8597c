//! A host volume as Nomad holds it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::syntax;
use crate::nomad::Workflow;
use crate::nomad::capability::{self, Capability};
use crate::nomad::size::Range;
use crate::nomad::wire::{Allocation, Map, or_empty};

/// A whole volume.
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
    /// Those that claim it, except through `per_alloc`.
    #[serde(default, deserialize_with = "or_empty")]
    pub allocations: Vec<Allocation>,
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

/// A condition on a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Constraint {
    #[serde(alias = "LTarget")]
    #[schemars(length(min = 1))]
    attribute: String,
    #[serde(alias = "Operand", default = "equals")]
    #[schemars(extend("enum" = OPERATORS))]
    operator: String,
    #[serde(alias = "RTarget", default, skip_serializing_if = "String::is_empty")]
    value: String,
}

#[rustfmt::skip]
const OPERATORS: [&str; 17] = [
    "=", "==", "is", "!=", "not", "<", "<=", ">", ">=", "regexp", "version", "semver",
    "set_contains", "set_contains_all", "set_contains_any", "is_set", "is_not_set",
];

fn equals() -> String {
    "=".into()
}

impl Constraint {
    /// Why Nomad would turn it down, which a replacement must know before it destroys anything.
    pub fn problem(&self) -> Option<String> {
        let takes_value = !matches!(self.operator.as_str(), "is_set" | "is_not_set");
        let verb = if takes_value { "needs a" } else { "takes no" };
        let Self { operator, value, .. } = self;
        if takes_value == value.is_empty() {
            return Some(format!("operator '{operator}' {verb} value"));
        }
        let is_version = matches!(operator.as_str(), "version" | "semver");
        (is_version && !syntax::is_version_range(value, operator == "semver")).then(|| {
            format!("operator '{operator}' needs a range such as '>= 1.2.0, < 2.0.0', which '{value}' is not")
        })
    }

    /// The regular expression that it matches by, if any.
    pub fn pattern(&self) -> Option<&str> {
        (self.operator == "regexp").then_some(&self.value)
    }
}

/// Only its plugin tells a created volume from a registered one.
pub fn workflow_of(plugin_id: &str) -> Workflow {
    if plugin_id.is_empty() { Workflow::Register } else { Workflow::Create }
}

impl Volume {
    pub fn range(&self) -> Range {
        Range { min: self.requested_capacity_min_bytes, max: self.requested_capacity_max_bytes }
    }

    /// Every field that can be written, since an update clears those that it omits.
    pub fn body(&self) -> Value {
        let constraint = |each: &Constraint| json!({ "LTarget": each.attribute, "Operand": each.operator, "RTarget": each.value });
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
            "Constraints": self.constraints.iter().map(constraint).collect::<Value>(),
            "Parameters": self.parameters,
        }})
    }
}
