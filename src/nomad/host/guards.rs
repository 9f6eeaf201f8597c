//! What must be true before a host volume is written or removed.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Mutex;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::lookup;
use super::volume::Volume;
use super::wanted::Wanted;
use crate::http::{Request, segment};
use crate::nomad::node::lookup::{self as nodes, Agent, Node};
use crate::nomad::wire::{Allocation, or_empty};
use crate::nomad::{Client, Context, filter, namespace};
use crate::resource::{Error, Result, lock};

/// Checks that a new volume has somewhere to go.
pub async fn check_destination(client: &Client, new: &Volume) -> Result<()> {
    namespace::require(client, &new.namespace).await?;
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
    match stubs.iter().find(|stub| stub.name == new.name && stub.namespace != new.namespace) {
        Some(rival) => {
            Err(refusal(format!("has a volume of this name in namespace '{}'", rival.namespace))
                .hint(rename))
        }
        None => Ok(()),
    }
}

/// The declarations that this run means to make a volume for, by node and name. Two of them may be
/// planned before either volume exists.
#[derive(Default)]
struct Reserved(Mutex<HashMap<(String, String), Holder>>);

struct Holder {
    identity: String,
    namespace: String,
}

/// Takes a name on a node for the rest of the run. Where Nomad chooses the node, it finds a free one.
pub fn reserve_name(context: &Context<'_>, wanted: &Wanted, new: &Volume) -> Result<()> {
    if new.node_id.is_empty() {
        return Ok(());
    }
    let identity = wanted.relations().identity;
    let reserved = context.memo.get::<Reserved>();
    let mut holders = lock(&reserved.0);
    let holder = holders
        .entry((new.node_id.clone(), new.name.clone()))
        .or_insert_with(|| Holder { identity: identity.clone(), namespace: new.namespace.clone() });
    if holder.identity == identity {
        return Ok(());
    }
    Err(Error::refused(format!(
        "this run also gives node {} a volume of this name in namespace '{}'",
        new.node_id, holder.namespace
    ))
    .hint("A name is unique on its node. Choose another, or keep one declaration"))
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
