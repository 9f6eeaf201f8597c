//! Which of Spot's nodes a declaration means. Spot lets any number of them have one name.

use futures::future::try_join_all;
use itertools::Itertools;

use super::blocks::Name;
use super::live::Live;
use crate::backends::spot::api::Node;
use crate::backends::spot::client::{Client, Context};
use crate::engine::Backend;
use crate::model::{Error, Key, Result};

pub struct Identity {
    pub name: String,
    pub id: Option<String>,
    pub region: Option<Name>,
    pub resource_group: Option<Name>,
    /// Whether a lone node of this name matches even in another region or resource group. Editing
    /// either is then reported as a change, and doesn't quietly create a second node.
    pub adopts_namesake: bool,
}

impl Identity {
    /// The key by which the engine knows the declaration.
    pub fn key(&self) -> Key {
        let [region, group] =
            [&self.region, &self.resource_group].map(|name| name.as_ref().map(|name| &*name.0));
        match &self.id {
            Some(id) => key(id, None, None),
            None => key(&self.name, region, group),
        }
    }

    /// Whether the node is in the declared region and resource group.
    pub fn encloses(&self, node: &Node) -> bool {
        self.region.iter().all(|region| region.is(node.region()))
            && self.resource_group.iter().all(|group| group.is(node.resource_group()))
    }

    pub fn id_or_name(&self) -> &str {
        self.id.as_deref().unwrap_or(&self.name)
    }

    /// Whether [`choose`](Self::choose) needs to see this node.
    pub fn concerns(&self, node: &Node) -> bool {
        self.id.as_ref().map_or(node.name == self.name, |id| node.id == *id)
    }

    /// Reads the node with the declared ID, or else all nodes with the declared name.
    pub async fn candidates(&self, client: &Client) -> Result<Vec<Live>> {
        let nodes = match &self.id {
            Some(id) => Vec::from_iter(client.node(id).await?),
            None => client.nodes(Some(&self.name)).await?,
        };
        let nodes = nodes.into_iter().filter(|node| self.concerns(node));
        let read = try_join_all(nodes.map(|node| Live::complete(client, node))).await?;
        Ok(read.into_iter().flatten().collect())
    }

    pub fn choose(&self, context: &Context<'_>, mut candidates: Vec<Live>) -> Result<Option<Live>> {
        if self.id.is_some() {
            let found = candidates.pop();
            if let Some(Node { id, name, .. }) = found.as_ref().map(|live| &live.node)
                && ![id, name].contains(&&self.name)
            {
                let problem = format!("{id} belongs to the node named '{name}'");
                return Err(Error::at("id", problem).hint("Correct the ID or the title"));
            }
            return Ok(found);
        }
        let (mut matches, mut elsewhere): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|live| self.encloses(&live.node));
        if matches.len() > 1 {
            let error = Error::refused(format!("several nodes have this name: {}", list(&matches)));
            return Err(error.hint("Pick one with id, region or resource_group_name"));
        }
        elsewhere.retain(|live| !is_declared(context, &live.node));
        let adopts = self.adopts_namesake && elsewhere.len() == 1;
        Ok(matches.pop().or(elsewhere.pop().filter(|_| adopts)))
    }

    /// Why creating the node might be a mistake: others have its name, and nothing declares them.
    pub async fn namesakes(&self, context: &Context<'_>) -> Result<Option<String>> {
        let mut namesakes = self.candidates(context.client).await?;
        namesakes.retain(|live| !self.encloses(&live.node) && !is_declared(context, &live.node));
        Ok((!namesakes.is_empty()).then(|| {
            format!("its name is in use by {}, and a node's region and resource_group_name can't change", list(&namesakes))
        }))
    }
}

pub fn key(name: &str, region: Option<&str>, resource_group: Option<&str>) -> Key {
    let clause = |word: &str, value: Option<&str>| {
        value.map(|value| format!(" in {word} {}", value.to_lowercase())).unwrap_or_default()
    };
    Key::new(Client::NAME, "stateful node", name)
        .qualified(clause("region", region))
        .qualified(clause("resource group", resource_group))
}

/// Whether some declaration of the run singles this node out.
fn is_declared(context: &Context<'_>, node: &Node) -> bool {
    let (region, group) = (Some(node.region()), Some(node.resource_group()));
    let places = [(region, group), (region, None), (None, group)];
    let by_name = places.map(|(region, group)| key(&node.name, region, group));
    let has_intent = |key: &Key| context.ledger.intent(key).is_some();
    has_intent(&key(&node.id, None, None)) || by_name.iter().any(has_intent)
}

fn list(nodes: &[Live]) -> String {
    let describe =
        |node: &Node| format!("{} ({}, {})", node.id, node.region(), node.resource_group());
    nodes.iter().map(|live| describe(&live.node)).join(", ")
}
