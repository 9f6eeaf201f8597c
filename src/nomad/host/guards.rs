//! What must be true before a host volume is written or removed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::lookup;
use super::volume::{Constraint, Stub, Volume};
use super::wanted::name_key;
use crate::http::{Request, segment};
use crate::nomad::errors::error_of;
use crate::nomad::node::lookup::{self as nodes, Agent, Node};
use crate::nomad::wire::{Allocation, or_empty};
use crate::nomad::{Client, Context, filter, key, namespace};
use crate::resource::{Effect, Error, Lease, Result};

/// Checks that a new volume has somewhere to go.
pub async fn check_destination(context: &Context<'_>, new: &Volume) -> Result<()> {
    let client = context.client;
    namespace::require(client, &new.namespace).await?;
    for pattern in new.constraints.iter().filter_map(Constraint::pattern) {
        check_pattern(client, pattern).await?;
    }
    if new.node_id.is_empty() {
        return check_candidates(client, new).await;
    }
    let node = reachable_node(client, &new.node_id).await?;
    let refusal = |problem: String| Error::refused(format!("node {} {problem}", node.name));
    if !new.node_pool.is_empty() && new.node_pool != node.node_pool {
        return Err(refusal(format!("is not in pool '{}'", new.node_pool))
            .hint("Correct node_pool or node_id"));
    }
    if !new.plugin_id.is_empty() && !node.attributes.contains_key(&plugin_attribute(new)) {
        return Err(refusal(format!("has no host volume plugin '{}'", new.plugin_id))
            .hint("Correct plugin_id, or install the plugin and reload the agent"));
    }
    let rename = "A name is unique on its node. Choose another, or remove that volume";
    if node.host_volumes.get(&new.name).is_some_and(|mount| mount.id.is_empty()) {
        return Err(refusal("has a static host volume of this name".into()).hint(rename));
    }
    let stubs = lookup::stubs(client, namespace::ALL, Some(&node.id), &new.name).await?;
    let is_taken_by = |stub: &&Stub| {
        let key = key("host volume", &stub.name).within(Some(&stub.namespace));
        let step = context.ledger.simulated(&key.qualified(format_args!("@{}", stub.node_id)));
        stub.name == new.name
            && stub.namespace != new.namespace
            && !matches!(step, Some(Effect::Removed))
    };
    match stubs.iter().find(is_taken_by) {
        Some(other) => {
            Err(refusal(format!("has a volume of this name in namespace '{}'", other.namespace))
                .hint(rename))
        }
        None => Ok(()),
    }
}

/// A volume's name on its node. Where Nomad chooses the node, it finds one on which the name is free.
pub fn name_lease(new: &Volume) -> Option<Lease> {
    (!new.node_id.is_empty()).then(|| Lease {
        key: name_key(&new.name),
        facets: vec![BTreeSet::from([new.node_id.clone()])],
        holder: format!("a volume that this run makes in namespace '{}'", new.namespace),
        conflict: format!("has this name on node {}", new.node_id),
        hint: "A name is unique on its node. Choose another, or keep one declaration",
    })
}

/// Has Nomad compile a regular expression, as Go's syntax differs from any that Rust has.
async fn check_pattern(client: &Client, pattern: &str) -> Result<()> {
    let request = filter::matching(nodes::list_request().query("per_page", "1"), "Name", pattern);
    let reply = client.send(request).await?;
    if reply.text().contains("compile regular expression") {
        let expected = "a regular expression in Go's syntax";
        let problem = format!("operator 'regexp' needs {expected}, which '{pattern}' is not");
        return Err(Error::at("constraints", problem));
    }
    if reply.status.is_success() { Ok(()) } else { Err(error_of(&reply, nodes::RIGHT)) }
}

/// Nomad checks only that the path exists. What it is can be seen only from the node itself.
pub async fn check_host_path(client: &Client, volume: &Volume) -> Result<()> {
    let path = Path::new(&volume.host_path);
    // A token that may not ask about the agent leaves the question open.
    if path.metadata().is_ok_and(|found| !found.is_dir())
        && Agent::read(client).await.is_ok_and(|agent| agent.runs_here_as(&volume.node_id))
    {
        return Err(Error::at("host_path", format!("'{}' is not a directory", path.display()))
            .hint("Declare the directory that holds it"));
    }
    Ok(())
}

/// Checks that some node has the plugin and is in the pool. Only Nomad can judge the constraints.
async fn check_candidates(client: &Client, new: &Volume) -> Result<()> {
    let request = filter::having(nodes::list_request(), "Attributes", &plugin_attribute(new));
    let candidates: Vec<Node> = client.list(request, nodes::RIGHT).await?;
    let in_pool = |node: &Node| new.node_pool.is_empty() || node.node_pool == new.node_pool;
    if candidates.iter().any(|node| node.is_reachable() && in_pool(node)) {
        return Ok(());
    }
    let pool = if new.node_pool.is_empty() {
        "any pool".into()
    } else {
        format!("pool '{}'", new.node_pool)
    };
    Err(Error::refused(format!(
        "no running node in {pool} has host volume plugin '{}'",
        new.plugin_id
    ))
    .hint("Check plugin_id and node_pool"))
}

fn plugin_attribute(volume: &Volume) -> String {
    format!("plugins.host_volume.{}.version", volume.plugin_id)
}

pub async fn reachable_node(client: &Client, id: &str) -> Result<Node> {
    let node = nodes::get(client, id).await?.ok_or_else(|| no_such_node(id))?;
    if !node.is_reachable() {
        return Err(Error::refused(format!("node {} is {}", node.name, node.status))
            .hint("Start it: Nomad writes a host volume through its node"));
    }
    Ok(node)
}

pub fn no_such_node(text: &str) -> Error {
    Error::at("node_id", format!("no node has the name or ID '{text}'"))
        .hint("`tautline get nomad_node` lists them")
}

/// Refuses a volume with claims that Nomad knows of, since it won't be forced. Returns the others.
pub async fn claims(client: &Client, volume: &Volume) -> Result<Vec<String>> {
    if !volume.allocations.is_empty() {
        let users: Vec<String> = volume.allocations.iter().map(ToString::to_string).collect();
        return Err(Error::refused(format!("it is in use by {}", users.join(", ")))
            .hint("Stop that job first: Nomad neither changes nor removes a claimed volume"));
    }
    let users = per_alloc_users(client, volume).await?;
    Ok(users.iter().map(|user| format!("it is in use by {user}")).collect())
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Placement {
    #[serde(flatten)]
    allocation: Allocation,
    client_status: String,
    task_group: String,
    job: Job,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Job {
    task_groups: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Group {
    name: String,
    #[serde(default, deserialize_with = "or_empty")]
    volumes: BTreeMap<String, VolumeRequest>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct VolumeRequest {
    r#type: String,
    source: String,
    per_alloc: bool,
}

/// With `per_alloc`, allocation `web.app[2]` takes `SOURCE[2]`. Nomad doesn't count that as a claim,
/// and would delete the volume under the running job.
async fn per_alloc_users(client: &Client, volume: &Volume) -> Result<Vec<Allocation>> {
    let Some((source, index)) = volume.name.rsplit_once('[') else { return Ok(Vec::new()) };
    // A node's list silently omits the jobs that the token may not read. Reading one is refused.
    let any_job = Request::get("/v1/job/-").query("namespace", &volume.namespace);
    let right = namespace::right("read-job", &volume.namespace);
    client.get::<IgnoredAny>("job", any_job, &format!("{right}, to see per_alloc claims")).await?;

    let request = Request::get(format!("/v1/node/{}/allocations", segment(&volume.node_id)));
    let placements: Vec<Placement> = client.call(request, nodes::RIGHT).await?.json()?;
    let suffix = format!("[{index}");
    let users = placements.into_iter().filter(|each| {
        let groups = each.job.task_groups.iter().filter(|group| group.name == each.task_group);
        let mut requests = groups.flat_map(|group| group.volumes.values());
        !matches!(each.client_status.as_str(), "complete" | "failed" | "lost")
            && each.allocation.name.ends_with(&suffix)
            && requests.any(|it| it.r#type == "host" && it.per_alloc && it.source == source)
    });
    Ok(users.map(|each| each.allocation).collect())
}
