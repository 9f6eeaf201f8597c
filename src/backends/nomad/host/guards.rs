//! What must be true before a host volume is written or removed.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use super::constraint::Constraint;
use super::lookup;
use super::volume::{Stub, Volume};
use super::wanted::{name_key, volume_key};
use crate::backends::nomad::agent::Agent;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::errors::error_of;
use crate::backends::nomad::node::allocations;
use crate::backends::nomad::node::lookup::{self as nodes, Node};
use crate::backends::nomad::wire::Map;
use crate::backends::nomad::{Client, filter, namespace};
use crate::model::{Effect, Error, Lease, Loss, Result};

pub const MKDIR: &str = "mkdir";

/// Checks that a new volume has somewhere to go. Returns the constraint that its node fails to meet,
/// as a clause, since only some versions of Nomad refuse that.
pub async fn check_destination(context: &Context<'_>, new: &Volume) -> Result<Option<String>> {
    let client = context.client;
    namespace::require(client, &new.namespace).await?;
    for pattern in new.constraints.iter().filter_map(Constraint::pattern) {
        check_pattern(client, pattern).await?;
    }
    if new.node_id.is_empty() {
        return check_candidates(client, new).await.map(|()| None);
    }
    let node = reachable_node(context, &new.node_id).await?;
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
    let mut stubs = lookup::stubs(client, namespace::ALL, None, Some(&new.name)).await?;
    let is_taken_by = |stub: &&Stub| {
        let key = volume_key(&stub.name, Some(&stub.namespace), Some(&stub.node_id));
        let step = context.ledger.simulated(&key);
        stub.node_id == node.id
            && stub.namespace != new.namespace
            && !matches!(step, Some(Effect::Removed))
    };
    if let Some(other) = stubs.iter().find(is_taken_by) {
        let problem = format!("has a volume of this name in namespace '{}'", other.namespace);
        return Err(refusal(problem).hint(rename));
    }
    stubs.retain(|stub| stub.namespace == new.namespace && stub.node_id != node.id);
    warn_of_predecessors(context, &node, &stubs).await?;
    let unmet = new.constraints.iter().find(|each| each.is_met_by(&node) == Some(false));
    Ok(unmet.map(|unmet| format!("node {} doesn't meet the constraint {unmet}", node.name)))
}

/// Warns if a volume of this name may be left on the node's former self: a rebuilt machine keeps its
/// name but gets a new ID, and its volumes stay with the old ID.
async fn warn_of_predecessors(context: &Context<'_>, node: &Node, others: &[Stub]) -> Result<()> {
    if others.is_empty() {
        return Ok(());
    }
    let all = nodes::all(context).await?;
    for Stub { id, name, node_id, .. } in others {
        let place = match all.iter().find(|other| other.id == *node_id) {
            Some(other) if other.name != node.name => continue,
            Some(_) => "which has the same name",
            None => "which Nomad no longer knows",
        };
        context.warnings.add(format!(
            "host volume '{name}' is made anew on node {}. Volume {id} of that name stays on \
             node {node_id}, {place}. If the node was rebuilt, bring back the data yourself",
            node.name
        ));
    }
    Ok(())
}

/// Nomad's `mkdir` plugin applies mode, uid and gid only to a new directory, though Nomad records any
/// change. So a change is refused unless the directory is on this machine and has the new value
/// already.
pub async fn check_mkdir(client: &Client, live: &Volume, updated: &Volume) -> Result<()> {
    let value = |parameters: &Map, name: &str| match (name, parameters.get(name)) {
        ("mode", mode) => mode.map_or(Some(0o700), |text| u32::from_str_radix(text, 8).ok()),
        (_, id) => id.and_then(|text| text.parse().ok()),
    };
    let mut changed = vec!["mode", "uid", "gid"];
    changed.retain(|name| {
        live.plugin_id == MKDIR && value(&live.parameters, name) != value(&updated.parameters, name)
    });
    if let Ok(found) = Path::new(&live.host_path).metadata()
        && !changed.is_empty()
        && is_here(client, live).await
    {
        let actual = [("mode", found.mode() & 0o7777), ("uid", found.uid()), ("gid", found.gid())];
        let actual = BTreeMap::from(actual);
        changed.retain(|name| value(&updated.parameters, name).as_ref() != actual.get(name));
    }
    let Some(name) = changed.first() else { return Ok(()) };
    let cause = "Nomad's mkdir plugin sets it only on a new directory";
    Err(Error::refused(format!("parameters.{name} can't change: {cause}")).hint(format!(
        "Declare the live parameters, or first change {} itself, in a run on its node",
        live.host_path
    )))
}

/// Whether a volume's node is this machine. False too if the agent can't be asked.
async fn is_here(client: &Client, volume: &Volume) -> bool {
    Agent::read(client).await.is_ok_and(|agent| agent.runs_here_as(&volume.node_id))
}

/// Reserves a volume's name on its node. If Nomad chooses the node, it picks one on which the name is free.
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

/// Refuses a path that is no directory, since Nomad only checks that it exists. This works only on the
/// volume's own node.
pub async fn check_host_path(client: &Client, volume: &Volume) -> Result<()> {
    let path = Path::new(&volume.host_path);
    if path.metadata().is_ok_and(|found| !found.is_dir()) && is_here(client, volume).await {
        return Err(Error::at("host_path", format!("'{}' is not a directory", path.display()))
            .hint("Declare the directory that holds it"));
    }
    Ok(())
}

/// Checks that some node has the plugin and is in the pool. Only Nomad can judge the constraints.
async fn check_candidates(client: &Client, new: &Volume) -> Result<()> {
    let request = filter::having(nodes::list_request(), "Attributes", &plugin_attribute(new));
    let candidates: Vec<Node> = client.list(request, nodes::RIGHT).await?;
    let Volume { node_pool, plugin_id, .. } = new;
    let in_pool = |node: &Node| node_pool.is_empty() || node.node_pool == *node_pool;
    if candidates.iter().any(|node| node.is_reachable() && in_pool(node)) {
        return Ok(());
    }
    let pool = if node_pool.is_empty() { "any pool" } else { &format!("pool '{node_pool}'") };
    let problem = format!("no running node in {pool} has host volume plugin '{plugin_id}'");
    Err(Error::refused(problem).hint("Check plugin_id and node_pool"))
}

fn plugin_attribute(volume: &Volume) -> String {
    format!("plugins.host_volume.{}.version", volume.plugin_id)
}

pub async fn reachable_node(context: &Context<'_>, id: &str) -> Result<Arc<Node>> {
    let node = nodes::recent(context, id).await?.ok_or_else(|| no_such_node(id))?;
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

/// Refuses a volume that Nomad knows to be claimed, since Nomad can't be forced to change it. Returns
/// what `per_alloc` users lose, which Nomad overlooks.
pub async fn claims(client: &Client, volume: &Volume) -> Result<Vec<Loss>> {
    if !volume.allocations.is_empty() {
        let users = volume.allocations.iter().join(", ");
        return Err(Error::refused(format!("it is in use by {users}"))
            .hint("Stop that job first: Nomad neither changes nor removes a claimed volume"));
    }
    // With `per_alloc`, allocation `web.app[2]` takes `SOURCE[2]`. Nomad doesn't count that as a claim,
    // and would delete the volume under the running job.
    if !volume.name.contains('[') {
        return Ok(Vec::new());
    }
    allocations::check_visible(client, &volume.namespace, "to see per_alloc claims").await?;
    let running = allocations::running(client, &volume.node_id).await?;
    let users = running.iter().filter(|each| each.host_volumes().contains(&volume.name));
    Ok(users.map(|user| Loss::in_use(format!("it is in use by {}", user.allocation))).collect())
}
