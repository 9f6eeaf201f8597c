//! What runs on a node.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::lookup;
use crate::backends::nomad::wire::{Allocation, VolumeRequest, or_empty};
use crate::backends::nomad::{Client, namespace};
use crate::model::Result;
use crate::transport::http::Request;

/// An allocation with its job.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Placement {
    #[serde(flatten)]
    pub allocation: Allocation,
    client_status: String,
    desired_status: String,
    #[serde(default)]
    desired_transition: DesiredTransition,
    task_group: String,
    job: Job,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DesiredTransition {
    migrate: Option<bool>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Job {
    r#type: String,
    task_groups: Vec<Group>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Group {
    name: String,
    #[serde(default, deserialize_with = "or_empty")]
    volumes: BTreeMap<String, VolumeRequest>,
}

impl Placement {
    /// Whether Nomad has already decided to take it off the node.
    pub fn is_leaving(&self) -> bool {
        self.desired_status != "run" || self.desired_transition.migrate == Some(true)
    }

    /// Whether its job runs on every node, so that a drain stops it and places no other.
    pub fn is_system(&self) -> bool {
        matches!(self.job.r#type.as_str(), "system" | "sysbatch")
    }

    /// The names of the host volumes that it mounts. With `per_alloc`, `web.app[2]` takes `SOURCE[2]`.
    pub fn host_volumes(&self) -> Vec<String> {
        let index = self.allocation.name.rsplit_once('[').map_or("", |(_, index)| index);
        let groups = self.job.task_groups.iter().filter(|group| group.name == self.task_group);
        let requests = groups.flat_map(|group| group.volumes.values());
        let names = requests.filter(|it| it.r#type == "host").map(|it| match it.per_alloc {
            true => format!("{}[{index}", it.source),
            false => it.source.clone(),
        });
        names.collect()
    }
}

/// The node's allocations that haven't ended. Nomad silently omits the jobs that the token may not read.
pub async fn running(client: &Client, node_id: &str) -> Result<Vec<Placement>> {
    let request = Request::get(lookup::path(node_id) + "/allocations");
    let mut all: Vec<Placement> = client.call(request, lookup::RIGHT).await?.json()?;
    all.retain(|each| !matches!(each.client_status.as_str(), "complete" | "failed" | "lost"));
    all.sort_by(|a, b| a.allocation.name.cmp(&b.allocation.name));
    Ok(all)
}

/// Fails unless the token may read a namespace's jobs. `purpose` ends the hint.
pub async fn check_visible(client: &Client, name: &str, purpose: &str) -> Result<()> {
    let any_job = Request::get("/v1/job/-").query("namespace", name);
    let right = format!("{}, {purpose}", namespace::right("read-job", name));
    client.get::<IgnoredAny>("job", any_job, &right).await.map(drop)
}
