//! The ways in which a declaration may spell a volume's namespace and node.

use super::volume::Volume;
use super::wanted::{LOCAL, volume_key};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::namespace;
use crate::backends::nomad::node::lookup::{self as nodes, SHORT_ID};
use crate::model::{Intent, Key, Result};

/// The values of `node_id` that name this node wherever the catalog is applied.
pub async fn of_node(context: &Context<'_>, id: &str) -> Result<Vec<String>> {
    let name = nodes::recent(context, id).await?.map(|node| node.name.clone());
    let ids = [id.to_owned(), id.chars().take(SHORT_ID).collect()];
    Ok(ids.into_iter().chain(name).collect())
}

/// Whether the run has a declaration that may mean this volume. One that names no node, or `local`, means
/// the volume of that name on each node that applies the catalog, and not only on this one.
pub async fn is_declared(context: &Context<'_>, volume: &Volume) -> Result<bool> {
    let named = of_node(context, &volume.node_id).await?;
    let nodes = named.iter().map(|node| Some(node.as_str())).chain([None, Some(LOCAL)]);
    let is_implied = volume.namespace == namespace::or_default(context.client, None);
    let keys = |node| -> [Option<Key>; 2] {
        let key = |namespace| volume_key(&volume.name, namespace, node);
        [Some(key(Some(&volume.namespace))), is_implied.then(|| key(None))]
    };
    let mut intents = nodes.flat_map(keys).flatten().filter_map(|key| context.ledger.intent(&key));
    Ok(intents.any(|intent| intent != Intent::Purge))
}
