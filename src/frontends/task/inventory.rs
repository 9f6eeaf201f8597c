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
    async fn run(self, session: &Session, _: Mode) -> Result<Value> {
        let Self { source, filter, target } = self;
        let nodes = match source {
            Source::Nomad => {
                let query = json!({ "filter": filter, "target": target });
                read(session, "nomad_node", &[], query).await?.items
            }
            Source::Kubernetes => {
                let target = target.as_deref().unwrap_or(DEFAULT_TARGET);
                kubernetes::nodes(&session.connect(target).await?.client, filter).await?
            }
            Source::Spot => {
                let pattern = regex::Regex::new(&filter.unwrap_or_default());
                let pattern = pattern.map_err(|error| Error::at("filter", error))?;
                let all = read(session, spot_node::TYPE, &[], json!({ "target": target })).await?;
                all.items.into_iter().filter(|node| pattern.is_match(&name_of(node))).collect()
            }
        };
        let (addresses, variables) = match source {
            Source::Nomad => ("address", "id status datacenter node_pool node_class"),
            Source::Kubernetes => ("InternalIP ExternalIP Hostname", "ready labels"),
            Source::Spot => ("private_ip public_ip", "id status region resource_group_name"),
        };
        // A node with no address, such as a paused one, can't be a target.
        let targets = nodes.iter().filter_map(|node| {
            let mut known = addresses.split(' ').filter_map(|key| node.get(key)?.as_str());
            let address = known.find(|address| !address.is_empty())?;
            let uri = if address.contains(':') { format!("[{address}]") } else { address.into() };
            let variable = |key| Some((key, node.get(key)?.clone()));
            let variables: Value = variables.split(' ').filter_map(variable).collect();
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
