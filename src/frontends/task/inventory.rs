//! The inventory plugin: nodes as Bolt targets.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Task, read, spot_node};
use crate::backends::kubernetes;
use crate::engine::{Mode, Session, State, split_target};
use crate::model::{Error, Result};
use crate::settings::DEFAULT_TARGET;

/// Turns nodes into Bolt targets, for `_plugin: tautline` in an inventory.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResolveReference {
    /// Whose nodes to list.
    source: Source,
    /// For Nomad, a filter expression; for Kubernetes, a label selector; for Spot, a regular expression on the name.
    filter: Option<String>,
    /// A target from `tautline.yaml`, which may also be in the Bolt project.
    target: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Source {
    Nomad,
    Kubernetes,
    Spot,
}

impl Task for ResolveReference {
    const NAME: &'static str = "resolve_reference";
    const PLUGIN: bool = true;

    async fn run(self, session: &Session, _: Mode) -> Result<Value> {
        let Self { source, filter, target } = self;
        let (nodes, addresses, variables): (_, &[&str], &[&str]) = match source {
            Source::Nomad => {
                let nodes =
                    read(session, "nomad_node", &[], json!({ "filter": filter, "target": target }))
                        .await?
                        .items;
                (nodes, &["address"], &["id", "status", "datacenter", "node_pool", "node_class"])
            }
            Source::Kubernetes => {
                let connection =
                    session.connect(target.as_deref().unwrap_or(DEFAULT_TARGET)).await?;
                (
                    kubernetes::nodes(&connection.client, filter).await?,
                    &["InternalIP", "ExternalIP", "Hostname"],
                    &["ready", "labels"],
                )
            }
            Source::Spot => {
                let pattern = regex::Regex::new(&filter.unwrap_or_default())
                    .map_err(|error| Error::at("filter", error))?;
                let mut nodes =
                    read(session, spot_node::TYPE, &[], json!({ "target": target })).await?.items;
                nodes.retain(|node| pattern.is_match(&name_of(node)));
                (
                    nodes,
                    &["private_ip", "public_ip"],
                    &["id", "status", "region", "resource_group_name"],
                )
            }
        };
        // A node with no address, such as a paused one, can't be a target.
        let targets = nodes.iter().filter_map(|node| {
            let address = addresses
                .iter()
                .find_map(|key| node.get(*key)?.as_str().filter(|text| !text.is_empty()))?;
            let uri = if address.contains(':') { format!("[{address}]") } else { address.into() };
            let variables: State = variables
                .iter()
                .filter_map(|key| Some((key.to_string(), node.get(*key)?.clone())))
                .collect();
            Some(json!({ "name": name_of(node), "uri": uri, "vars": { "tautline": variables } }))
        });
        Ok(json!({ "value": targets.collect::<Vec<_>>() }))
    }
}

/// The name without its target.
fn name_of(node: &State) -> String {
    let name = node.get("name").and_then(Value::as_str).unwrap_or_default();
    split_target(name, None).map_or_else(|_| name.into(), |(plain, _)| plain)
}
