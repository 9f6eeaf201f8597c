//! Finds nodes: by ID, by name, or the agent's own.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use serde::Deserialize;
use tokio::sync::{Mutex, OnceCell};

use crate::backends::nomad::agent::Agent;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::wire::{Map, is_uuid, or_empty};
use crate::backends::nomad::{Client, filter};
use crate::model::{Error, Result};
use crate::support::cache::{Age, CachedBy};
use crate::transport::http::{Request, segment};

pub const RIGHT: &str = "node { policy = \"read\" }";
/// The length of the IDs that Nomad's CLI prints.
pub const SHORT_ID: usize = 8;

/// A node, as far as volumes and drains depend on it.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Node {
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub status: String,
    pub node_pool: String,
    #[serde(default)]
    pub datacenter: String,
    #[serde(default)]
    pub node_class: String,
    #[serde(default)]
    scheduling_eligibility: String,
    /// Empty in a list.
    #[serde(default, deserialize_with = "or_empty")]
    pub attributes: Map,
    /// Empty in a list. This is the servers' copy, which lags some seconds behind the node's own.
    #[serde(default, deserialize_with = "or_empty")]
    pub meta: Map,
    /// By name. A change to the node's dynamic volumes takes some seconds to show here.
    #[serde(default, deserialize_with = "or_empty")]
    pub host_volumes: BTreeMap<String, Mount>,
}

/// A volume that a node offers.
#[derive(Clone, Debug, Deserialize)]
pub struct Mount {
    /// Empty for a static volume, from the node's configuration.
    #[serde(default, rename = "ID")]
    pub id: String,
    #[serde(rename = "Path")]
    pub path: String,
}

impl Node {
    pub fn is_reachable(&self) -> bool {
        !matches!(self.status.as_str(), "down" | "disconnected")
    }

    pub fn is_eligible(&self) -> bool {
        self.scheduling_eligibility == "eligible"
    }
}

/// Each node's title, by its ID: its name if [`find`] would resolve that name to it, or else the ID.
pub fn titles(all: &[Node]) -> HashMap<&str, &str> {
    let mut titles: HashMap<&str, &str> = all.iter().map(|it| (&*it.id, &*it.id)).collect();
    for (name, mut nodes) in all.iter().into_group_map_by(|node| node.name.as_str()) {
        drop_predecessors(&mut nodes);
        let is_plain = !name.is_empty() && !name.contains(['@', '/']) && !is_uuid(name);
        if let ([node], true) = (nodes.as_slice(), is_plain) {
            titles.insert(&node.id, name);
        }
    }
    titles
}

/// A rebuilt machine leaves a down node of the same name, until Nomad garbage-collects it.
fn drop_predecessors(namesakes: &mut Vec<impl Borrow<Node>>) {
    if namesakes.iter().any(|node| node.borrow().status != "down") {
        namesakes.retain(|node| node.borrow().status != "down");
    }
}

pub fn path(id: &str) -> String {
    format!("/v1/node/{}", segment(id))
}

pub async fn get(client: &Client, id: &str) -> Result<Option<Node>> {
    client.get("node", Request::get(path(id)), RIGHT).await
}

pub fn list_request() -> Request {
    Request::get("/v1/nodes")
}

/// The ID of the node that `text` means: an ID, a name or a short ID.
pub async fn find(client: &Client, text: &str) -> Result<Option<String>> {
    if is_uuid(text) {
        return Ok(Some(text.to_ascii_lowercase()));
    }
    let mut nodes: Vec<Node> =
        client.list(filter::equal(list_request(), "Name", text), RIGHT).await?;
    nodes.retain(|node| node.name == text);
    if nodes.is_empty() && text.len() == SHORT_ID && text.chars().all(|c| c.is_ascii_hexdigit()) {
        nodes = client.list(list_request().query("prefix", text), RIGHT).await?;
    }
    drop_predecessors(&mut nodes);
    let mut ids: Vec<String> = nodes.into_iter().map(|node| node.id).collect();
    if ids.len() > 1 {
        return Err(Error::refused(format!("'{text}' means several nodes: {}", ids.join(", ")))
            .hint("Give the node's ID instead"));
    }
    Ok(ids.pop())
}

/// The node IDs that a run has looked up.
#[derive(Default)]
struct Known {
    /// Misses aren't cached, since another resource of the run may yet start that node.
    by_text: Mutex<HashMap<String, String>>,
    /// The IDs of nodes that are known to exist.
    confirmed: Mutex<HashSet<String>>,
    by_id: CachedBy<String, Option<Arc<Node>>>,
    local: OnceCell<Option<String>>,
    all: OnceCell<Arc<[Node]>>,
}

/// As [`get`], shared by the volumes that are planned together. The reply holds all of the node's volumes,
/// so a read for each would take quadratic time.
pub async fn recent(context: &Context<'_>, id: &str) -> Result<Option<Arc<Node>>> {
    aged(context, id, Age::Recent).await
}

pub async fn aged(context: &Context<'_>, id: &str, age: Age) -> Result<Option<Arc<Node>>> {
    let read = async { Ok(get(context.client, id).await?.map(Arc::new)) };
    context.memo.get::<Known>().by_id.of(id).get(age, read).await
}

/// Every node, as first listed in this run.
pub async fn all(context: &Context<'_>) -> Result<Arc<[Node]>> {
    let list = async || context.client.list(list_request(), RIGHT).await.map(Arc::from);
    context.memo.get::<Known>().all.get_or_try_init(list).await.cloned()
}

/// As [`find`], asking once per run.
pub async fn id_of(context: &Context<'_>, text: &str) -> Result<Option<String>> {
    let known = context.memo.get::<Known>();
    let mut by_text = known.by_text.lock().await;
    if !by_text.contains_key(text)
        && let Some(id) = find(context.client, text).await?
    {
        by_text.insert(text.into(), id);
    }
    Ok(by_text.get(text).cloned())
}

/// Whether a node has this name or ID. Unlike [`id_of`], this asks Nomad about a full ID too.
pub async fn exists(context: &Context<'_>, text: &str) -> Result<bool> {
    let Some(id) = id_of(context, text).await? else { return Ok(false) };
    let known = context.memo.get::<Known>();
    let mut confirmed = known.confirmed.lock().await;
    if is_uuid(text) && !confirmed.contains(&id) && get(context.client, &id).await?.is_none() {
        return Ok(false);
    }
    confirmed.insert(id);
    Ok(true)
}

/// The ID of the agent's own node. An agent that is only a server has none.
pub async fn local_id(context: &Context<'_>) -> Result<Option<String>> {
    let read = async || Ok(Agent::read(context.client).await?.node_id().map(String::from));
    context.memo.get::<Known>().local.get_or_try_init(read).await.cloned()
}
