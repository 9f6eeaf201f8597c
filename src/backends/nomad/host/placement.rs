//! Whether a new host volume has somewhere to go.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;

use super::constraint::Constraint;
use super::guards::reachable_node;
use super::volume::{Stub, Volume};
use super::wanted::{name_key, volume_key};
use super::{listing, lookup, records};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::errors::error_of;
use crate::backends::nomad::node::lookup::{self as nodes, Node};
use crate::backends::nomad::record::Read;
use crate::backends::nomad::{Client, filter, namespace};
use crate::model::{Effect, Error, Lease, Result};
use crate::support::cache::{Age, CachedBy, confirmed};

/// What the volumes that are planned together ask only once.
#[derive(Default)]
struct Known {
    namespaces: CachedBy<String, ()>,
    patterns: CachedBy<String, ()>,
    /// The nodes that have a plugin.
    by_plugin: CachedBy<String, Arc<[Node]>>,
}

/// A new volume's node, with what speaks against it and doesn't rule it out. It is empty if Nomad is to choose.
#[derive(Default)]
pub struct Site {
    pub node_name: Option<String>,
    /// The constraint that it fails to meet, as a clause. Only some versions of Nomad refuse that.
    pub unmet: Option<String>,
    /// Where its data is, as a clause, if the machine may have had a volume of this name before it was rebuilt.
    pub predecessor: Option<String>,
}

/// Checks that a new volume has somewhere to go.
pub async fn check(context: &Context<'_>, new: &Volume) -> Result<Site> {
    let client = context.client;
    let known = context.memo.get::<Known>();
    let exists = namespace::require(client, &new.namespace);
    known.namespaces.of(new.namespace.as_str()).get(Age::Recent, exists).await?;
    for pattern in new.constraints.iter().filter_map(Constraint::pattern) {
        known.patterns.of(pattern).get(Age::Any, check_pattern(client, pattern)).await?;
    }
    if new.node_id.is_empty() {
        return confirmed(Age::Recent, |age| candidates(context, new, age))
            .await
            .map(|_| Site::default());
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
    let is_taken_by = |stub: &&Stub| {
        let key = volume_key(&stub.name, Some(&stub.namespace), Some(&stub.node_id));
        let step = context.ledger.simulated(&key);
        stub.node_id == node.id
            && stub.namespace != new.namespace
            && !matches!(step, Some(Effect::Removed))
    };
    let namesakes = |age| async move {
        let stubs = listing::namesakes(context, namespace::ALL, &new.name, age).await?;
        let Some(other) = stubs.iter().find(is_taken_by) else { return Ok(stubs) };
        let problem = format!("has a volume of this name in namespace '{}'", other.namespace);
        Err(refusal(problem).hint(rename))
    };
    let mut stubs = confirmed(Age::Recent, namesakes).await?;
    stubs.retain(|stub| stub.namespace == new.namespace && stub.node_id != node.id);
    let predecessor = predecessor(context, &node, &stubs).await?;
    let unmet = new.constraints.iter().find(|each| each.is_met_by(&node) == Some(false));
    let unmet =
        unmet.map(|unmet| format!("node {} doesn't meet the constraint {unmet}", node.name));
    Ok(Site { node_name: Some(node.name.clone()), unmet, predecessor })
}

/// Warns if a volume of this name may be left on the node's former self: a rebuilt machine keeps its
/// name but gets a new ID, and its volumes stay with the old ID. Returns a clause that says so.
async fn predecessor(
    context: &Context<'_>,
    node: &Node,
    others: &[Stub],
) -> Result<Option<String>> {
    if others.is_empty() {
        return Ok(None);
    }
    let (all, mut found) = (nodes::all(context).await?, None);
    for stub @ Stub { id, name, node_id, .. } in others {
        let node_name = match all.iter().find(|other| other.id == *node_id) {
            Some(other) => Some(other.name.clone()),
            None => recorded_node_name(context, stub).await?,
        };
        let (place, clause) = match node_name {
            Some(other) if other != node.name => continue,
            Some(_) => (
                "which has the same name",
                format!("its data stays in volume {id}, from before its node was rebuilt"),
            ),
            None => (
                "which Nomad no longer knows",
                format!(
                    "its data may be in volume {id}, whose node is gone and which nobody has removed"
                ),
            ),
        };
        found = Some(clause);
        context.warnings.add(format!(
            "host volume '{name}' is made anew on node {}. Volume {id} of that name stays on \
             node {node_id}, {place}. If the node was rebuilt, bring back the data yourself, and remove that volume",
            node.name
        ));
    }
    Ok(found)
}

async fn recorded_node_name(context: &Context<'_>, stub: &Stub) -> Result<Option<String>> {
    let volume = lookup::get(context.client, &stub.namespace, &stub.id).await?;
    let Some(volume) = volume else { return Ok(None) };
    Ok(records::of(context, &volume, Read::Fresh).await?.recorded().node_name)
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

/// The IDs of the running nodes that have the plugin and are in the pool. It fails if there is none.
async fn candidates(context: &Context<'_>, new: &Volume, age: Age) -> Result<Vec<String>> {
    let Volume { node_pool, plugin_id, .. } = new;
    let request = filter::having(nodes::list_request(), "Attributes", &plugin_attribute(new));
    let list = async { context.client.list(request, nodes::RIGHT).await.map(Arc::from) };
    let all = context.memo.get::<Known>().by_plugin.of(plugin_id.as_str()).get(age, list).await?;
    let suits = |node: &&Node| {
        node.is_reachable() && (node_pool.is_empty() || node.node_pool == *node_pool)
    };
    let ids = all.iter().filter(suits).map(|node| node.id.clone()).collect_vec();
    if !ids.is_empty() {
        return Ok(ids);
    }
    let pool = if node_pool.is_empty() { "any pool" } else { &format!("pool '{node_pool}'") };
    let problem = format!("no running node in {pool} has host volume plugin '{plugin_id}'");
    Err(Error::refused(problem).hint("Check plugin_id and node_pool"))
}

/// A clause, if it is sure that Nomad would find no node that meets the constraints.
pub async fn lack_of_node(context: &Context<'_>, new: &Volume) -> Result<Option<String>> {
    for id in candidates(context, new, Age::Recent).await? {
        let may_meet =
            |node: &Node| new.constraints.iter().all(|it| it.is_met_by(node) != Some(false));
        if nodes::recent(context, &id).await?.is_some_and(|node| may_meet(&node)) {
            return Ok(None);
        }
    }
    Ok(Some(format!("no running node meets {}", new.constraints.iter().join(" and "))))
}

fn plugin_attribute(volume: &Volume) -> String {
    format!("plugins.host_volume.{}.version", volume.plugin_id)
}
