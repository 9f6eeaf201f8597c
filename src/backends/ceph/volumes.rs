//! The Kubernetes volumes that depend on this cluster.

use serde_json::Value;

use super::call::Call;
use super::client::{Client, Context};
use super::names::ImageName;
use crate::model::{Loss, Result, Usage};
use crate::support::rbd::{Image, Mount, monitor};

/// The addresses of this cluster's monitors.
pub struct Monitors(pub Vec<String>);

impl Monitors {
    pub async fn read(client: &Client) -> Result<Self> {
        let map: Value = client.fetch(Call::ceph("mon dump")).await?;
        let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let addresses = items(&map["mons"]).into_iter();
        let addresses = addresses.flat_map(|monitor| items(&monitor["public_addrs"]["addrvec"]));
        Ok(Self(addresses.filter_map(|it| it["addr"].as_str().map(String::from)).collect()))
    }

    /// False only if the volume names other monitors by address. A host's name proves nothing.
    pub fn may_serve(&self, Mount { image, .. }: &Mount) -> bool {
        !monitor::are_apart(&self.0, &image.monitors)
    }
}

pub fn mount(usage: &Usage) -> Option<&Mount> {
    usage.details.downcast_ref()
}

/// Whether a volume's image may be this one, if the two are in one cluster.
pub fn names(mount: &Mount, ImageName { place, name }: &ImageName) -> bool {
    let (pool, namespace) = (Some(place.pool.clone()), Some(place.namespace.clone()));
    let image = Image { monitors: Vec::new(), pool, namespace, name: name.clone() };
    mount.image.as_opened().is_namesake_of(&image)
}

/// What volumes lose with an image or a user. `needs_it` picks those volumes.
pub async fn losses(context: &Context<'_>, needs_it: impl Fn(&Mount) -> bool) -> Result<Vec<Loss>> {
    let mut listing = context.ledger.usages().await;
    listing.items.retain(|usage| mount(usage).is_some_and(&needs_it));
    // A volume in this target counts whatever monitors it names, as they may just be outdated. One in
    // another target counts only if they may be this cluster's.
    if listing.items.iter().any(|usage| usage.elsewhere.is_some()) {
        let monitors = Monitors::read(context.client).await?;
        let may_be_here = |usage: &Usage| mount(usage).is_some_and(|it| monitors.may_serve(it));
        listing.items.retain(|usage| usage.elsewhere.is_none() || may_be_here(usage));
    }
    let named = listing.items.iter().map(|usage| {
        let keys = usage.keys.iter().filter(|_| usage.elsewhere.is_none()).cloned();
        Loss::in_use("it is named by the volume").of(usage).cleared_by(keys)
    });
    let unseen =
        listing.gaps.iter().map(|gap| Loss::unseen(format!("a volume may name it, and {gap}")));
    Ok(named.chain(unseen).collect())
}
