//! A node's state as Nomad reports it.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::spec::{Meta, Wanted};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::node::allocations::{self, Placement};
use crate::backends::nomad::node::lookup::{self, Node};
use crate::backends::nomad::wire::{Map, or_empty};
use crate::model::{Purpose, Result, enumerate};
use crate::transport::http::Request;

#[derive(Clone)]
pub struct Live {
    pub title: String,
    pub node: Node,
    drains: Drains,
    /// Empty unless a drain is declared, or an ineligible node is read to be shown.
    pub running: Vec<Placement>,
    /// Read only from a reachable node, and only if `meta` is declared or the node is to be shown.
    pub meta: Option<Metadata>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Drains {
    drain_strategy: Option<IgnoredAny>,
    last_drain: Option<LastDrain>,
    /// The latest ten, oldest first.
    #[serde(default, deserialize_with = "or_empty")]
    events: Vec<Event>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LastDrain {
    status: String,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    subsystem: String,
    message: String,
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

impl Live {
    pub async fn read(
        context: &Context<'_>,
        id: &str,
        title: &str,
        wanted: Option<&Wanted>,
    ) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Whole {
            #[serde(flatten)]
            node: Node,
            #[serde(flatten)]
            drains: Drains,
        }
        let client = context.client;
        let whole = client.get("node", Request::get(lookup::path(id)), lookup::RIGHT).await?;
        let Some(Whole { node, drains }) = whole else { return Ok(None) };
        let mut live = Self { title: title.into(), node, drains, running: Vec::new(), meta: None };
        let wanted = wanted.filter(|_| context.purpose == Purpose::Converge);
        if wanted.map_or(!live.node.is_eligible(), |wanted| wanted.drain == Some(true)) {
            live.running = allocations::running(client, id).await?;
        }
        if live.node.is_reachable() && wanted.is_none_or(|wanted| !wanted.meta.is_empty()) {
            let request = metadata_request(http::Method::GET, id);
            match client.call(request, lookup::RIGHT).await.and_then(|reply| reply.json()) {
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

    pub fn is_draining(&self) -> bool {
        self.drains.drain_strategy.is_some()
    }

    /// Whether a drain has ended, and the node has taken no work since.
    pub fn is_drained(&self) -> bool {
        let Drains { last_drain, events, .. } = &self.drains;
        // A node that was eligible since the drain may run jobs that the token can't see.
        let mut since = events.iter().rev().take_while(|event| event.subsystem != "Drain");
        !self.is_draining()
            && !self.node.is_eligible()
            && last_drain.as_ref().is_some_and(|drain| drain.status == "complete")
            && !since.any(|event| event.message.contains("eligible"))
            && self.running.iter().all(Placement::is_leaving)
    }

    /// What a drain still waits for. Nomad calls one complete while its last tasks are stopping,
    /// or may still run on a node that is disconnected.
    pub fn pending(&self) -> Option<String> {
        let names = self.running.iter().map(|each| each.allocation.name.as_str());
        enumerate("it still runs the allocation", names)
            .or_else(|| self.is_draining().then(|| "it is still draining".into()))
    }
}
