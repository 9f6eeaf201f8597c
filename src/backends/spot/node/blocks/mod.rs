//! A node's configuration as a manifest declares it, with a file for each group of blocks.
//!
//! The structs are the only description of these attributes: validation, the Puppet type and the
//! mapping to Spot's JSON all come from their schemas. [`super::shape`] explains the keywords.

mod compute;
mod launch;
mod network;
mod persistence;
mod schedule;
mod script;
mod security;
mod storage;
mod strategy;
mod values;

use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::shape::Block;
use crate::model::{Error, Result, schema_of};

pub use self::persistence::LOCKS;
pub use self::schedule::{Action, Task};
pub use self::storage::DataDiskType;
pub use self::values::{Name, Zone, distinct, first_repeat};

/// Where every attribute of [`Configuration`] is in Spot's `statefulNode`.
pub static NODE: LazyLock<Block> = LazyLock::new(|| {
    Block::of(&[
        ("", &schema_of::<General>()),
        ("compute", &schema_of::<compute::Compute>()),
        ("compute.launchSpecification", &schema_of::<launch::Launch>()),
        ("persistence", &schema_of::<persistence::Persistence>()),
    ])
});

/// The attributes that Spot stores with a node.
#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Configuration {
    #[serde(flatten)]
    pub general: General,
    #[serde(flatten)]
    compute: compute::Compute,
    #[serde(flatten)]
    pub launch: launch::Launch,
    #[serde(flatten)]
    persistence: persistence::Persistence,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct General {
    /// The Azure region, such as `eastus`. It tells nodes of one name apart. Needed at creation.
    #[schemars(extend("x-needed" = true))]
    pub region: Option<Name>,
    /// The Azure resource group of the VM and its disks. It tells nodes of one name apart. Needed at creation.
    #[schemars(extend("x-needed" = true))]
    pub resource_group_name: Option<Name>,
    /// A note for people.
    description: Option<String>,
    /// When the node uses Spot VMs and when on-demand ones. Needed at creation, with `fallback_to_on_demand`.
    /// Windows are written `Mon:03:00-Mon:05:30`. `vm_admins` is a list, `[]` for nobody, or `everyone`.
    /// `interruption_toleration` moves the node to on demand for `cooldown` minutes, after `threshold`
    /// interruptions within `evaluation_period` minutes.
    #[schemars(extend("x-needed" = true, "x-whole" = true))]
    strategy: Option<strategy::Strategy>,
    /// The signals that Spot awaits from the VM, each for `timeout` seconds; 1800 for a new one.
    #[schemars(extend("x-wire" = "strategy.signals"))]
    signals: Option<Vec<Signal>>,
    /// How Spot judges the VM's health, and whether it replaces a sick one. Times are in seconds.
    health: Option<Health>,
    /// Pauses, resumptions and recycles that Spot makes by itself, at cron times in UTC.
    #[schemars(extend("x-wire" = "scheduling.tasks"))]
    scheduling_tasks: Option<Vec<schedule::Task>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Health {
    health_check_types: Option<Vec<HealthCheck>>,
    auto_healing: Option<bool>,
    grace_period: Option<u64>,
    #[schemars(range(min = 120))]
    unhealthy_duration: Option<u64>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum HealthCheck {
    VmState,
    ApplicationGateway,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Signal {
    r#type: SignalType,
    #[schemars(range(min = 1), extend("default" = 1800))]
    timeout: Option<u64>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum SignalType {
    VmReady,
    VmReadyToShutdown,
}

/// How much of a node a configuration shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// What a manifest declares. An omitted value may be set on the server.
    Declared,
    /// All of it, so that an omitted value is unset.
    Whole,
}

impl Extent {
    /// Whether a value is known to be unset.
    fn lacks<T>(self, value: &Option<T>) -> bool {
        self == Self::Whole && value.is_none()
    }

    /// The elements of a list, where they are known.
    fn elements<T>(self, list: &Option<Vec<T>>) -> Option<&[T]> {
        list.as_deref().or((self == Self::Whole).then_some(&[]))
    }
}

impl Configuration {
    /// A node on the wire, without its secrets. `None` if it has values that Tautline doesn't know.
    pub fn from_wire(node: &Value) -> Option<Self> {
        serde_json::from_value(NODE.read(node).into()).ok()
    }

    /// Checks the rules that span several fields, and names every one that is broken.
    pub fn check(&self, extent: Extent) -> Result<()> {
        let General { strategy, scheduling_tasks, .. } = &self.general;
        let strategy = strategy.iter().map(|strategy| strategy.check(extent));
        let tasks = scheduling_tasks.iter().flatten().map(schedule::Task::check);
        let machine = [self.compute.check(extent), self.launch.check(self.compute.os, extent)];
        Error::all(strategy.chain(tasks).chain(machine))
    }
}
