//! What a volume of ceph-csi names in Ceph.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::volume::Volume;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::wire::Map;
use crate::model::{Key, Result, Secret};
use crate::support::quantity::Size;
use crate::support::rbd::{self, Image};

/// The parameter that says which Ceph a call is about.
pub const CLUSTER: &str = "clusterID";

/// Whether a volume is an image that ceph-csi didn't make. It mounts that, and can do nothing else with it.
pub fn is_static(context: &Map) -> bool {
    let value = context.get("staticVolume").map(|it| it.to_lowercase());
    matches!(value.as_deref(), Some("true" | "t" | "1"))
}

/// The RBD image behind a volume. Its cluster is in ceph-csi's own settings, and so is a static image's
/// RADOS namespace.
pub fn image(external_id: &str, context: &Map) -> Option<Image> {
    let (name, namespace) = match is_static(context) {
        // CephFS has static volumes too.
        true if context.contains_key("fsName") => return None,
        true => (external_id, None),
        false => {
            let namespace = context.get("radosNamespace").cloned().unwrap_or_default();
            (context.get("imageName")?.as_str(), Some(namespace))
        }
    };
    let pool = Some(context.get("pool")?.clone());
    (!name.is_empty()).then(|| Image { monitors: Vec::new(), pool, namespace, name: name.into() })
}

/// Whether a volume is for ceph-csi's RBD driver, even if it doesn't tell its image.
pub fn is_rbd(Volume { provider, external_id, context, .. }: &Volume) -> bool {
    let has = |key| context.contains_key(key);
    rbd::has_rbd_name(provider)
        || image(external_id, context).is_some()
        || (has(CLUSTER) && has("pool") && !has("fsName") && !has("subsystemNQN"))
}

/// Whether a volume's image may have this name, by its external ID alone. ceph-csi ends the ID and the name of
/// what it makes with one UUID.
pub fn may_name(external_id: &str, image: &str) -> bool {
    let uuid = external_id.get(external_id.len().saturating_sub(36)..);
    uuid.is_some_and(|uuid| !uuid.is_empty() && image.ends_with(uuid))
}

pub fn alias(image: &Image) -> Key {
    rbd::image_alias(image.pool.as_deref().unwrap_or_default(), &image.name)
}

/// The Ceph user that a volume's secrets name.
pub fn user(secrets: &BTreeMap<String, Secret>) -> Option<&str> {
    secrets.get("userID").or_else(|| secrets.get("adminID")).map(Secret::expose)
}

/// That user's key.
pub fn key(secrets: &BTreeMap<String, Secret>) -> Option<&str> {
    secrets.get("userKey").or_else(|| secrets.get("adminKey")).map(Secret::expose)
}

/// The image that a volume leaves, if its new context leads to another.
pub fn abandoned(old: &Volume, new: &Volume) -> Option<Image> {
    let place = |it: &Volume| {
        Some((image(&it.external_id, &it.context)?, it.context.get(CLUSTER).cloned()))
    };
    place(old).filter(|from| Some(from) != place(new).as_ref()).map(|(image, _)| image)
}

/// The size in bytes that an image has by the end of this run. Only one that the run declares is known.
pub async fn size(context: &Context<'_>, image: &Image) -> Result<Option<u64>> {
    let key = alias(image);
    let attributes = match context.ledger.declared(&key) {
        Some(declared) if !declared.contains_key("size") => context.ledger.live(&key).await?,
        declared => declared,
    };
    Ok(attributes.and_then(|it| Size::deserialize(it.get("size")?).ok()?.bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_image_of_a_static_volume_and_of_one_that_the_plugin_made() {
        for (context, expected) in [
            ("pool=ssd staticVolume=true", Some("ssd/db")),
            ("pool=ssd staticVolume=1 imageName=other", Some("ssd/db")),
            ("pool=ssd imageName=csi-vol-1", Some("ssd/csi-vol-1")),
            ("pool=ssd imageName=csi-vol-1 radosNamespace=a", Some("ssd/a/csi-vol-1")),
            ("pool=ssd staticVolume=false", None),
            ("pool=ssd staticVolume=true fsName=files", None),
            ("staticVolume=true", None),
        ] {
            let pairs = context.split(' ').filter_map(|pair| pair.split_once('='));
            let context = Map::from_iter(pairs.map(|(key, value)| (key.into(), value.into())));
            assert_eq!(image("db", &context).map(|it| it.to_string()).as_deref(), expected);
        }
    }
}
