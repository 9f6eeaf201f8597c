//! A node as Spot holds it, and as a manifest would declare it.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::blocks::NODE;
use super::power;
use crate::resource::{Export, REDACTED, Result};
use crate::spot::Client;
use crate::spot::api::Node;
use crate::spot::status::Status;

/// A node that exists: one that is being deallocated doesn't.
#[derive(Clone)]
pub struct Live {
    pub node: Node,
    pub status: Status,
    /// Whether a listing found another node of this name.
    has_namesake: bool,
}

impl Live {
    pub fn new(node: Node, status: Status) -> Option<Self> {
        status.exists().then_some(Self { node, status, has_namesake: false })
    }

    /// Reads the status that goes with a configuration.
    pub async fn complete(client: &Client, node: Node) -> Result<Option<Self>> {
        Ok(client.status(&node.id).await?.and_then(|status| Self::new(node, status)))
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
                // It came or went between the two replies.
                None => Self::complete(client, node).await?,
            });
        }
        let mut counts = HashMap::<String, usize>::new();
        all.iter().for_each(|live| *counts.entry(live.node.name.clone()).or_default() += 1);
        all.iter_mut().for_each(|live| live.has_namesake = counts.get(&live.node.name) != Some(&1));
        Ok(all)
    }

    pub fn export(&self) -> Result<Export> {
        let Node { id, name, wire } = &self.node;
        // Declaring the state of a node that a schedule moves would fight that schedule.
        let state = self.status.state().filter(|_| !power::is_scheduled(wire));
        let mut configuration = NODE.read(wire);
        let on_windows = configuration.get("os").is_some_and(|os| os == "Windows");
        if let Some(Value::Object(login)) = configuration.get_mut("login")
            && (on_windows || !login.contains_key("ssh_public_key"))
        {
            login.insert("password".into(), REDACTED.into());
        }
        // `//` in a title would be read as the end of a target's name.
        let title = if self.has_namesake || name.contains("//") { id } else { name };
        let mut export = Export::new(title, json!({ "id": id, "state": state }))?;
        export.attributes.extend(configuration);
        export.attributes.extend(Export::new(title, &self.status)?.attributes);
        Ok(export)
    }
}
