//! `nomad_node`.

pub mod allocations;
pub mod lookup;
mod outputs;
pub mod state;

use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use self::outputs::Outputs;
use super::Client;
use super::client::Context;
use crate::model::{
    Descriptor, Ensure, Error, Export, Found, Key, Listing, Misuse, Relations, ResourceType,
    Result, Transition, Verdict,
};

const TITLE: &str =
    "The node's name or ID, or `local` for the node of the agent that Tautline talks to.";

const EXAMPLE: &str = r#"
nomad_node { 'worker-1':
  filter => 'Status == "ready"',
}"#;

const QUERY: [&str; 4] = ["filter", "prefix", "os", "resources"];

pub struct NomadNode;

/// A Nomad client node, which can only be read.
///
/// List nodes with `puppet resource nomad_node`, `tautline get nomad_node` or the function
/// `tautline::nomad_nodes`. Declaring one asserts that it exists and matches `filter`.
/// `nomad_node_state` drains a node.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Query {
    /// A filter expression that nodes must match, such as `Meta.rack == "r1"`. It sees the fields
    /// of `nomad node status -json ID`.
    filter: Option<String>,
    /// The start of the nodes' IDs: an even number of hexadecimal digits.
    prefix: Option<String>,
    /// Whether to report the operating system, in `attributes`.
    os: Option<bool>,
    /// Whether to report `node_resources` and `reserved_resources`.
    resources: Option<bool>,
}

/// A checked declaration.
pub struct Wanted {
    name: String,
    query: Query,
}

/// A node, and the title that means only it.
#[derive(Clone)]
pub struct Live {
    title: String,
    outputs: Outputs,
    /// The `os` and `resources` options of the read. The export repeats them, so that reading it again
    /// gives the same outputs.
    options: Value,
}

impl Query {
    /// The prefix without the dashes of an ID.
    fn digits(&self) -> Result<String> {
        let digits = digits(self.prefix.as_deref().unwrap_or_default());
        let is_hex = digits.chars().all(|c| c.is_ascii_hexdigit());
        if !is_hex || !digits.len().is_multiple_of(2) || digits.len() > 32 {
            return Err(Error::at("prefix", "must be an even number of hexadecimal digits")
                .hint("It is the start of a node's ID; `filter` can match names"));
        }
        Ok(digits)
    }

    fn options(&self) -> Value {
        json!({ "os": self.os, "resources": self.resources })
    }

    async fn run(&self, client: &Client, prefix: &str) -> Result<Vec<Outputs>> {
        let request = lookup::list_request()
            .query("prefix", prefix)
            .query("filter", self.filter.as_deref().unwrap_or_default())
            .query("os", self.os.unwrap_or_default().to_string())
            .query("resources", self.resources.unwrap_or_default().to_string());
        client.list(request, lookup::RIGHT).await
    }
}

fn digits(id: &str) -> String {
    id.replace('-', "").to_ascii_lowercase()
}

#[async_trait(?Send)]
impl ResourceType for NomadNode {
    type Client = Client;
    type Spec = Query;
    type Wanted = Wanted;
    type Live = Live;
    type Write = std::convert::Infallible;

    const CONDITIONAL_WRITES: bool = false;

    fn descriptor(&self) -> Descriptor {
        let eligible = "To change it, declare a nomad_node_state with eligible";
        Descriptor::new::<Query>(TITLE, Duration::ZERO)
            .outputs::<Outputs>()
            .parameters(&QUERY)
            .filters(&QUERY)
            .misused(&["drain"], Misuse::Action("To drain a node, declare a nomad_node_state"))
            .misused(&["scheduling_eligibility"], Misuse::Action(eligible))
            .read_only()
            .example(EXAMPLE)
    }

    fn resolve(&self, name: &str, _: Ensure, query: Query) -> Result<Wanted> {
        query.digits()?;
        Ok(Wanted { name: name.into(), query })
    }

    fn relations(&self, wanted: &Wanted) -> Relations {
        Relations::of(key(&wanted.name))
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Live>> {
        let Wanted { name, query } = wanted;
        let id = match lookup::find(context.client, name).await? {
            None if name == state::LOCAL => lookup::local_id(context).await?,
            id => id,
        };
        let Some(id) = id else { return Ok(None) };
        if !digits(&id).starts_with(&query.digits()?) {
            return Ok(None);
        }
        let found = query.run(context.client, &digits(&id)).await?;
        let found = found.into_iter().find(|node| node.id == id);
        Ok(found.map(|outputs| Live { title: name.clone(), outputs, options: query.options() }))
    }

    async fn list(&self, context: &Context<'_>, query: Query) -> Result<Listing<Live>> {
        let mut nodes = query.run(context.client, &query.digits()?).await?;
        nodes.sort_by(|a, b| a.node_name.cmp(&b.node_name));
        // A node that the query leaves out can still make a name ambiguous.
        let all = lookup::all(context).await?;
        let shared: HashSet<_> = all.iter().map(|node| &node.name).duplicates().collect();
        let titled = nodes.into_iter().map(|outputs| {
            let Outputs { id, node_name, .. } = &outputs;
            let title = if shared.contains(node_name) { id } else { node_name }.clone();
            Live { title, outputs, options: query.options() }
        });
        Ok(Vec::from_iter(titled).into())
    }

    fn export(&self, live: &Live) -> Result<Export> {
        Export::with_outputs(&live.title, &live.options, &live.outputs)
    }

    async fn plan(
        &self,
        _: &Context<'_>,
        _: &Wanted,
        _: Transition<'_, Live>,
    ) -> Result<Verdict<Self::Write>> {
        Ok(Verdict::InSync)
    }

    async fn apply(&self, _: &Context<'_>, _: &Wanted, write: Self::Write) -> Result<Found<Live>> {
        match write {}
    }
}

/// How other resources refer to a node.
pub fn key(name_or_id: &str) -> Key {
    super::key("node", name_or_id)
}
