//! What Nomad reports about a node, read in Nomad's names and written in those of Pulumi's
//! `getNodes`. That shape wraps each block in a list of one.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::backends::nomad::wire::{Map, or_empty};

/// One node.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all(deserialize = "PascalCase"))]
#[schemars(rename_all = "snake_case")]
pub struct Outputs {
    /// The node's ID.
    #[serde(alias = "ID")]
    pub id: String,
    /// The node's name, which need not be unique.
    #[serde(alias = "Name")]
    pub node_name: String,
    /// The node's IP address.
    address: String,
    /// `initializing`, `ready`, `down` or `disconnected`.
    status: String,
    /// The node's datacenter.
    datacenter: String,
    /// The node's pool.
    node_pool: String,
    /// The node's class.
    node_class: String,
    /// Whether the node is being drained.
    drain: bool,
    /// `eligible` or `ineligible`.
    scheduling_eligibility: String,
    /// Nomad's explanation of the status.
    status_description: String,
    /// The node's version of Nomad.
    version: String,
    /// The operating system's attributes, with `os => true`.
    #[serde(default, deserialize_with = "or_empty")]
    attributes: Map,
    /// The task drivers, by name.
    #[serde(default, deserialize_with = "drivers")]
    drivers: Vec<Driver>,
    /// What the node has, with `resources => true`.
    #[serde(default, deserialize_with = "block")]
    node_resources: Vec<Resources>,
    /// What the node keeps from jobs, with `resources => true`.
    #[serde(default, deserialize_with = "block")]
    reserved_resources: Vec<Reserved>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct Driver {
    name: String,
    #[serde(alias = "Detected")]
    detected: bool,
    #[serde(alias = "Healthy")]
    healthy: bool,
    #[serde(alias = "Attributes", deserialize_with = "or_empty")]
    attributes: Map,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct Resources {
    #[serde(alias = "Cpu", deserialize_with = "block")]
    cpus: Vec<Cpu>,
    #[serde(alias = "Memory", deserialize_with = "block")]
    memories: Vec<Memory>,
    #[serde(alias = "Disk", deserialize_with = "block")]
    disks: Vec<Disk>,
    #[serde(alias = "Networks", deserialize_with = "or_empty")]
    networks: Vec<Network>,
    #[serde(alias = "Devices", deserialize_with = "or_empty")]
    devices: Vec<Device>,
    #[serde(alias = "MinDynamicPort")]
    min_dynamic_port: i64,
    #[serde(alias = "MaxDynamicPort")]
    max_dynamic_port: i64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct Reserved {
    #[serde(alias = "Cpu", deserialize_with = "block")]
    cpus: Vec<ReservedCpu>,
    #[serde(alias = "Memory", deserialize_with = "block")]
    memories: Vec<Memory>,
    #[serde(alias = "Disk", deserialize_with = "block")]
    disks: Vec<Disk>,
    #[serde(alias = "Networks")]
    networks: ReservedNetworks,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct Cpu {
    #[serde(alias = "CpuShares")]
    cpu_shares: i64,
    #[serde(alias = "TotalCpuCores")]
    total_cpu_cores: i64,
    #[serde(alias = "ReservableCpuCores", deserialize_with = "or_empty")]
    reservable_cpu_cores: Vec<i64>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct ReservedCpu {
    #[serde(alias = "CpuShares")]
    cpu_shares: i64,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct Memory {
    #[serde(alias = "MemoryMB")]
    memory_mb: i64,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct Disk {
    #[serde(alias = "DiskMB")]
    disk_mb: i64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct Network {
    #[serde(alias = "Mode")]
    mode: String,
    #[serde(alias = "Device")]
    device: String,
    #[serde(alias = "IP")]
    ip: String,
    #[serde(alias = "CIDR")]
    cidr: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct ReservedNetworks {
    #[serde(alias = "ReservedHostPorts")]
    reserved_host_ports: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct Device {
    #[serde(alias = "Vendor")]
    vendor: String,
    #[serde(alias = "Type")]
    r#type: String,
    #[serde(alias = "Name")]
    name: String,
    #[serde(alias = "Instances", deserialize_with = "count")]
    count: usize,
}

fn block<'de, D: Deserializer<'de>, T: Deserialize<'de>>(reader: D) -> Result<Vec<T>, D::Error> {
    Option::deserialize(reader).map(Vec::from_iter)
}

fn drivers<'de, D: Deserializer<'de>>(reader: D) -> Result<Vec<Driver>, D::Error> {
    let by_name: BTreeMap<String, Driver> = or_empty(reader)?;
    Ok(by_name.into_iter().map(|(name, driver)| Driver { name, ..driver }).collect())
}

fn count<'de, D: Deserializer<'de>>(reader: D) -> Result<usize, D::Error> {
    or_empty(reader).map(|items: Vec<serde::de::IgnoredAny>| items.len())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn counts_a_devices_instances() {
        let gpus = json!({"Vendor": "acme", "Type": "gpu", "Name": "g1", "Instances": [{}, {}]});
        let device: Device = serde_json::from_value(gpus).unwrap();
        let expected = json!({"vendor": "acme", "type": "gpu", "name": "g1", "count": 2});
        assert_eq!(json!(device), expected);
    }
}
