//! Which of Spot's nodes a declaration means. Spot lets any number of them have one name.

use futures::future::try_join_all;
use itertools::Itertools;

use super::blocks::Name;
use super::live::Live;
use super::twins;
use crate::backends::spot::api::Node;
use crate::backends::spot::client::{Client, Context};
use crate::engine::Backend;
use crate::model::{Error, Intent, Key, Loss, Result};

pub struct Identity {
    pub name: String,
    pub id: Option<String>,
    pub region: Option<Name>,
    pub resource_group: Option<Name>,
    /// Whether the declaration could create the node. Any other, such as a lookup or a removal, means only
    /// a node that matches exactly.
    pub is_whole: bool,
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

    /// Whether the node that has replaced the one with the declared ID is meant too.
    pub fn follows_replacement(&self, context: &Context<'_>) -> bool {
        context.replace && self.is_whole && self.id.as_ref().is_some_and(|id| *id != self.name)
    }

    pub async fn read(&self, context: &Context<'_>) -> Result<Option<Live>> {
        let candidates = match &self.id {
            None => self.named(context.client).await?,
            Some(id) => match context.client.node(id).await?.filter(|node| node.id == *id) {
                Some(node) => Vec::from_iter(Live::complete(context.client, node).await?),
                None => Vec::new(),
            },
        };
        if candidates.is_empty() && self.follows_replacement(context) {
            let mut successors = self.named(context.client).await?;
            successors.retain(|live| live.marks.replaces == self.id);
            return single(context, successors);
        }
        self.choose(context, candidates)
    }

    /// Reads all nodes with the declared name.
    pub async fn named(&self, client: &Client) -> Result<Vec<Live>> {
        let nodes = client.nodes(Some(&self.name)).await?;
        let nodes = nodes.into_iter().filter(|node| node.name == self.name);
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
        let (matches, mut elsewhere): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|live| self.encloses(&live.node));
        if !matches.is_empty() {
            return single(context, matches);
        }
        // Editing the region or resource group is then a change, and doesn't make a second node.
        elsewhere
            .retain(|live| self.was_made_for(context, live) && !is_declared(context, &live.node));
        Ok(elsewhere.into_iter().exactly_one().ok())
    }

    /// Whether the marks of a node in another place show it to be this catalog's. Any team may have a catalog
    /// without an owner, so that one must also keep to the node's resource group.
    fn was_made_for(&self, context: &Context<'_>, Live { node, marks, .. }: &Live) -> bool {
        let is_in_group = self.resource_group.iter().any(|it| it.is(node.resource_group()));
        self.is_whole
            && marks.is_created()
            && marks.owner.as_deref() == context.owner()
            && (marks.owner.is_some() || is_in_group)
    }

    /// Why a new, empty node might be a mistake: one that exists, or did, may be the one meant.
    pub async fn doubts(&self, context: &Context<'_>) -> Result<Vec<Loss>> {
        let mut namesakes = self.named(context.client).await?;
        let mut doubts = Vec::new();
        if let Some(id) = &self.id {
            if namesakes.iter().any(|live| self.encloses(&live.node)) {
                return Err(unknown_id(id));
            }
            let clause = format!("node {id} is gone, and a new one would have empty disks");
            doubts.push(Loss::unseen(clause).hint("Correct the ID"));
        }
        namesakes.retain(|Live { node, marks, .. }| {
            let is_anothers = marks.owner.as_deref().is_some_and(|it| Some(it) != context.owner());
            !(self.encloses(node) || is_anothers || is_declared(context, node))
        });
        doubts.extend((!namesakes.is_empty()).then(|| {
            let clause = format!("its name is in use by {}, and this would be another node", list(&namesakes));
            Loss::unseen(clause).hint("Choose another name, or declare the region and resource_group_name of a node that is yours")
        }));
        Ok(doubts)
    }
}

pub fn unknown_id(id: &str) -> Error {
    Error::refused(format!("a node can't be created with the ID {id}, as Spot chooses IDs"))
        .hint("Correct the ID, or declare the node by its name alone")
}

pub fn several<'a>(nodes: impl IntoIterator<Item = &'a Live>) -> Error {
    Error::refused(format!("several nodes have this name: {}", list(nodes)))
        .hint("Pick one with id, region or resource_group_name")
}

/// The one node that is meant, of those that match.
fn single(context: &Context<'_>, mut matches: Vec<Live>) -> Result<Option<Live>> {
    if matches.len() < 2 {
        return Ok(matches.pop());
    }
    let is_kept =
        |it: &Live| context.ledger.intent(&key(&it.node.id, None, None)) == Some(Intent::Keep);
    let eldest = twins::eldest(&matches).filter(|eldest| !eldest.twins.iter().any(is_kept));
    let mut eldest = eldest.ok_or_else(|| several(&matches))?;
    // One that the run removes by its ID is left to that declaration.
    eldest.twins.retain(|it| context.ledger.intent(&key(&it.node.id, None, None)).is_none());
    Ok(Some(eldest))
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

fn list<'a>(nodes: impl IntoIterator<Item = &'a Live>) -> String {
    let describe =
        |node: &Node| format!("{} ({}, {})", node.id, node.region(), node.resource_group());
    nodes.into_iter().map(|live| describe(&live.node)).join(", ")
}
