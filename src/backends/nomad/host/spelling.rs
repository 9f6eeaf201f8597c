//! The ways in which a declaration may spell a volume's namespace and node.

use itertools::Itertools;

use super::volume::Volume;
use super::wanted::{LOCAL, volume_key};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::namespace;
use crate::backends::nomad::node::lookup::{self as nodes, SHORT_ID};
use crate::model::{Key, Result};

/// The values of `node_id` that name this node wherever the catalog is applied.
pub async fn of_node(context: &Context<'_>, id: &str) -> Result<Vec<String>> {
    let name = nodes::recent(context, id).await?.map(|node| node.name.clone());
    let ids = [id.to_owned(), id.chars().take(SHORT_ID).collect()];
    Ok(ids.into_iter().chain(name).collect())
}

/// The keys of the declarations that may mean this volume. One that names no node, or `local`, means the volume of
/// that name on each node that applies the catalog, and not only on this one.
pub async fn of_volume(context: &Context<'_>, volume: &Volume) -> Result<Vec<Key>> {
    let named = of_node(context, &volume.node_id).await?;
    let nodes = named.iter().map(|node| Some(node.as_str())).chain([None, Some(LOCAL)]);
    let places = nodes.cartesian_product(namespace::spellings(context.client, &volume.namespace));
    Ok(places.map(|(node, namespace)| volume_key(&volume.name, namespace, node)).collect())
}
