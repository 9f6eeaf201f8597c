//! A node's state as Nomad reports it.

use serde::Deserialize;

use super::history::{History, NOTE};
use super::spec::{Meta, Wanted};
use crate::backends::nomad::Client;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::node::allocations::{self, Placement};
use crate::backends::nomad::node::lookup::{self, Node};
use crate::backends::nomad::wire::{Map, or_empty};
use crate::model::{Attributes, Purpose, Result, enumerate};
use crate::transport::http::Request;

#[derive(Clone)]
pub struct Live {
    pub title: String,
    pub node: Node,
    pub history: History,
    /// Whether it runs a CSI plugin that mounts volumes.
    pub has_plugin: bool,
    /// Whether the declaration wants system jobs stopped too.
    ends_system_jobs: bool,
    /// Empty unless a drain is declared, or an ineligible node is read to be shown.
    pub running: Vec<Placement>,
    /// Read only from a reachable node, and only if `meta` is declared or the node is to be shown.
    pub meta: Option<Metadata>,
}

/// Metadata as the node itself reports it. The servers' copy lags behind.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Metadata {
    /// The agent's configuration, with the dynamic keys on top.
    #[serde(deserialize_with = "or_empty")]
    pub meta: Map,
    #[serde(deserialize_with = "or_empty")]
    pub dynamic: Meta,
}

pub fn metadata_request(method: http::Method, node_id: &str) -> Request {
    Request::new(method, "/v1/client/metadata").query("node_id", node_id)
}

async fn metadata(client: &Client, id: &str) -> Result<Metadata> {
    client.call(metadata_request(http::Method::GET, id), lookup::RIGHT).await?.json()
}

impl Live {
    /// Only what the servers hold of the node itself.
    pub async fn bare(client: &Client, id: &str) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Whole {
            #[serde(flatten)]
            node: Node,
            #[serde(flatten)]
            history: History,
            #[serde(default, rename = "CSINodePlugins", deserialize_with = "or_empty")]
            plugins: Attributes,
        }
        let whole = client.get("node", Request::get(lookup::path(id)), lookup::RIGHT).await?;
        Ok(whole.map(|Whole { node, history, plugins }| Self {
            title: id.into(),
            node,
            history,
            has_plugin: !plugins.is_empty(),
            ends_system_jobs: false,
            running: Vec::new(),
            meta: None,
        }))
    }

    pub async fn read(
        context: &Context<'_>,
        id: &str,
        title: &str,
        wanted: Option<&Wanted>,
    ) -> Result<Option<Self>> {
        let client = context.client;
        let Some(bare) = Self::bare(client, id).await? else { return Ok(None) };
        let wanted = wanted.filter(|_| context.purpose == Purpose::Converge);
        let ends_system_jobs = wanted.is_some_and(|it| it.ignore_system_jobs == Some(false));
        let mut live = Self { title: title.into(), ends_system_jobs, ..bare };
        if wanted.map_or(!live.node.is_eligible(), |wanted| wanted.drain == Some(true)) {
            live.running = allocations::running(client, id).await?;
        }
        if live.node.is_reachable() && wanted.is_none_or(|wanted| !wanted.meta.is_empty()) {
            match metadata(client, id).await {
                Ok(meta) => live.meta = Some(meta),
                // A node that has just gone offline is still `ready`, and must not fail a listing.
                Err(error) if wanted.is_none() => context.warnings.add(format!(
                    "the meta of node {} is left out: {}",
                    live.node.name, error.message
                )),
                Err(error) => return Err(error),
            }
        }
        Ok(Some(live))
    }

    /// Its [`NOTE`], from the node itself if that answers.
    pub async fn note(&self, client: &Client) -> Option<String> {
        let fresh = match self.node.is_reachable() {
            true => metadata(client, &self.node.id).await.ok(),
            false => None,
        };
        fresh.as_ref().map_or(&self.node.meta, |fresh| &fresh.meta).get(NOTE).cloned()
    }

    pub fn reason(&self) -> Option<&str> {
        let meta = self.meta.as_ref().map_or(&self.node.meta, |fresh| &fresh.meta);
        self.history.reason(meta.get(NOTE).map(String::as_str)).filter(|_| !self.node.is_eligible())
    }

    pub fn is_draining(&self) -> bool {
        self.history.is_draining()
    }

    /// Whether a drain has ended, and the node has taken no work since.
    pub fn is_drained(&self) -> bool {
        !self.is_draining()
            && !self.node.is_eligible()
            && self.history.ends_in_drain()
            && self.unwanted().all(Placement::is_leaving)
    }

    /// The allocations that must end before the node counts as empty.
    fn unwanted(&self) -> impl Iterator<Item = &Placement> {
        self.running.iter().filter(|it| self.ends_system_jobs || !it.is_system() || it.is_leaving())
    }

    /// What a drain still waits for. Nomad calls one complete while its last tasks are stopping,
    /// or may still run on a node that is disconnected.
    pub fn pending(&self) -> Option<String> {
        let names = self.unwanted().map(|each| each.allocation.name.as_str());
        enumerate("it still runs the allocation", names)
            .or_else(|| self.is_draining().then(|| "it is still draining".into()))
    }
}
