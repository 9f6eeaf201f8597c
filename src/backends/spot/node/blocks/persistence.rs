//! What a node keeps from one VM to the next, and which attributes can't change as a result.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::NODE;

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Persistence {
    /// Whether the next VM boots from this one's disk. If not, a pause or recycle loses it. Needed at
    /// creation. Turning it off takes `force => true`.
    #[schemars(extend("x-needed" = true))]
    should_persist_os_disk: Option<bool>,
    /// Whether the next VM gets the same OS disk (`reattach`) or one restored from a snapshot (`onLaunch`).
    os_disk_persistence_mode: Option<Mode>,
    /// Whether the next VM gets this one's data. If not, a pause or recycle loses it. Needed at creation.
    /// Turning it off takes `force => true`.
    #[schemars(extend("x-needed" = true))]
    should_persist_data_disks: Option<bool>,
    /// Whether the next VM gets the same data disks (`reattach`) or ones restored from snapshots (`onLaunch`).
    data_disks_persistence_mode: Option<Mode>,
    /// Whether the next VM gets this one's interfaces and addresses. Needed at creation. Turning it off takes
    /// `force => true`.
    #[schemars(extend("x-needed" = true))]
    should_persist_network: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Mode {
    Reattach,
    OnLaunch,
}

/// Attributes that can't change while a `should_persist_*` switch is on, because the next VM reuses the
/// disk or network that they built.
pub struct Lock {
    pub switch: &'static str,
    pub attributes: &'static [&'static str],
    /// The locked attribute that every node has. If a reply lacks it, Spot is hiding all of them.
    pub essential: &'static str,
}

pub const LOCKS: [Lock; 2] = [
    Lock {
        switch: "should_persist_os_disk",
        attributes: &["image", "login", "custom_data", "shutdown_script"],
        essential: "image",
    },
    Lock { switch: "should_persist_network", attributes: &["network"], essential: "network" },
];

impl Lock {
    /// Whether the switch is on once the declaration is applied to `node`.
    pub fn holds(&self, declared: &Value, node: &Value) -> bool {
        declared[self.switch].as_bool().unwrap_or_else(|| NODE.get(self.switch, node) == true)
    }

    /// Whether Spot leaves these attributes out of `node`, so that they can't be compared.
    pub fn hides(&self, node: &Value) -> bool {
        NODE.get(self.essential, node).is_null()
    }
}
