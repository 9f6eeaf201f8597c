//! A node as Spot holds it: its configuration and its status.

use std::collections::HashMap;

use super::blocks::NODE;
use super::secrets;
use crate::backends::spot::api::Node;
use crate::backends::spot::client::Client;
use crate::backends::spot::status::Status;
use crate::model::{Result, Secrets};

/// An existing node. One that is being deallocated counts as absent.
#[derive(Clone)]
pub struct Live {
    pub node: Node,
    pub status: Status,
    /// Whether a listing found another node of this name.
    pub has_namesake: bool,
}

impl Live {
    fn new(mut node: Node, mut status: Status) -> Option<Self> {
        NODE.normalize_keys(&mut node.wire);
        for reason in [&mut status.error_reason, &mut status.rollback_reason].into_iter().flatten()
        {
            Secrets::new(secrets::of(&node.wire)).scrub(reason);
        }
        status.exists().then_some(Self { node, status, has_namesake: false })
    }

    /// Reads the status that goes with a configuration.
    pub async fn complete(client: &Client, node: Node) -> Result<Option<Self>> {
        let status = client.status_unless_gone(&node.id).await;
        let status =
            status.map_err(|error| Secrets::new(secrets::of(&node.wire)).scrubbed(error))?;
        Ok(status.and_then(|status| Self::new(node, status)))
    }

    /// Reads the account's nodes that `wanted` accepts, in two requests.
    pub async fn all(client: &Client, wanted: impl Fn(&Node) -> bool) -> Result<Vec<Self>> {
        let (nodes, statuses) = tokio::try_join!(client.nodes(None), client.statuses())?;
        let mut statuses: HashMap<_, _> =
            statuses.into_iter().map(|status| (status.id.clone(), status)).collect();
        let mut all = Vec::new();
        for node in nodes.into_iter().filter(wanted) {
            all.extend(match statuses.remove(&node.id) {
                Some(status) => Self::new(node, status),
                // The node was created or removed between the two replies.
                None => Self::complete(client, node).await?,
            });
        }
        let mut counts = HashMap::<String, usize>::new();
        all.iter().for_each(|live| *counts.entry(live.node.name.clone()).or_default() += 1);
        all.iter_mut().for_each(|live| live.has_namesake = counts.get(&live.node.name) != Some(&1));
        Ok(all)
    }
}
