//! A cluster's nodes, for Bolt's inventory.

use serde_json::Value;

use crate::backends::kubernetes::Client;
use crate::backends::kubernetes::api::{Collection, Filter};
use crate::model::{Attributes, Result};

static NODES: Collection = Collection::new(["v1", "Node", "nodes"], false);

/// Each node's `name`, `ready`, `labels`, and its first address of each type, such as `InternalIP`.
pub async fn nodes(client: &Client, label_selector: Option<String>) -> Result<Vec<Attributes>> {
    let selector = label_selector.unwrap_or_default();
    let nodes = client.list(NODES.select(None, Filter::Labels(&selector))).await?;
    let summaries = nodes.iter().map(|node| {
        let whole: Value = node.parse()?;
        let entries = |list: &str| whole["status"][list].as_array().into_iter().flatten();
        let ready = entries("conditions").any(|it| it["type"] == "Ready" && it["status"] == "True");
        let address = |it: &Value| Some((it["type"].as_str()?.to_owned(), it["address"].clone()));
        let facts = [
            ("name", node.name().into()),
            ("ready", ready.into()),
            ("labels", serde_json::json!(node.metadata().labels)),
        ];
        let facts = facts.map(|(key, value)| (key.to_owned(), value));
        Ok(entries("addresses").rev().filter_map(address).chain(facts).collect())
    });
    summaries.collect()
}
