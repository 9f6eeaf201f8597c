//! What must be true before a host volume is written or removed.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use tokio::sync::OnceCell;

use super::volume::Volume;
use crate::backends::nomad::Client;
use crate::backends::nomad::agent::Agent;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::node::allocations;
use crate::backends::nomad::node::lookup::{self as nodes, Node};
use crate::backends::nomad::wire::Map;
use crate::model::{Error, Loss, Result, unless_denied};
use crate::support::cache::Age;

pub const MKDIR: &str = "mkdir";

/// Nomad's `mkdir` plugin applies mode, uid and gid only to a new directory, though Nomad records any
/// change. So a change is refused unless the directory is on this machine and has the new value
/// already.
pub async fn check_mkdir(context: &Context<'_>, live: &Volume, updated: &Volume) -> Result<()> {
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
        && is_here(context, &live.node_id).await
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

/// Whether a node is this machine. False too if the agent can't be asked.
pub async fn is_here(context: &Context<'_>, node_id: &str) -> bool {
    let known = context.memo.get::<OnceCell<Agent>>();
    let agent = known.get_or_try_init(|| Agent::read(context.client)).await;
    agent.is_ok_and(|agent| agent.runs_here_as(node_id))
}

/// Refuses a path that is no directory, since Nomad only checks that it exists. This works only on the
/// volume's own node.
pub async fn check_host_path(context: &Context<'_>, volume: &Volume) -> Result<()> {
    let path = Path::new(&volume.host_path);
    if path.metadata().is_ok_and(|found| !found.is_dir()) && is_here(context, &volume.node_id).await
    {
        return Err(Error::at("host_path", format!("'{}' is not a directory", path.display()))
            .hint("Declare the directory that holds it"));
    }
    Ok(())
}

/// Whether a volume's directory is known to be missing, which Nomad doesn't notice. This too works only on its node.
pub async fn is_gone(context: &Context<'_>, volume: &Volume) -> bool {
    let path = Path::new(&volume.host_path);
    path.is_absolute()
        && matches!(path.try_exists(), Ok(false))
        && is_here(context, &volume.node_id).await
}

/// Refuses a volume whose node Nomad has forgotten, which it still lists as ready. A node that is down may be rebooting.
pub async fn check_node(context: &Context<'_>, volume: &Volume) -> Result<()> {
    let Volume { name, node_id, .. } = volume;
    let Some(node) = unless_denied(nodes::aged(context, node_id, Age::Any).await)? else {
        return Ok(());
    };
    let node = node.ok_or_else(|| {
        Error::refused(format!("Nomad no longer knows its node {node_id}, so it can't be mounted"))
            .hint("Start that node. If it is lost, remove the volume with that node_id and force => true")
    })?;
    if !node.is_reachable() {
        let Node { name: node, status, .. } = &*node;
        context
            .warnings
            .add(format!("host volume '{name}' can't be mounted while node {node} is {status}"));
    }
    Ok(())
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
