//! The guards on RBD sources, for the types that write a volume or a workload as a whole object.

use serde::Deserialize;
use serde_json::Value;

use super::backing::Backing;
use super::census::{self, Reservations};
use super::inline::Inline;
use super::race;
use super::usage::{self, ImageRequirements};
use super::volume::Volume;
use super::workload::Workload;
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::object::{Collection, Object, VOLUMES};
use crate::backends::kubernetes::api::tree;
use crate::model::{Key, Result};
use crate::support::rbd::{self, Image};

pub use super::race::confirm_creation;

/// The backing in a PersistentVolume's `spec`, or in one of a pod's `volumes`.
fn backing(holder: &Value) -> Option<Backing> {
    let field = |name| holder.get(name).filter(|field: &&Value| field.is_object());
    let rbd = field("rbd").and_then(|rbd| Deserialize::deserialize(rbd).ok());
    let csi = field("csi").and_then(|csi| Deserialize::deserialize(csi).ok());
    Backing::recognise(rbd, csi)
}

/// The keys of the leases that a PersistentVolume with this `spec` is likely to hold.
pub fn lease_keys(spec: &Value) -> Vec<Key> {
    Vec::from_iter(backing(spec).map(|backing| rbd::lease_key(&backing.source.image)))
}

/// The keys of the images and the users that a `spec` names, at any depth.
pub fn needs(spec: &Value) -> Vec<Key> {
    let inner = tree::entries(spec).map(|(_, value)| value).chain(tree::items(spec));
    backing(spec).map_or_else(
        || inner.flat_map(needs).collect(),
        |backing| usage::needs(&backing.attributes()),
    )
}

/// Readies the fields of a new PersistentVolume for [`confirm_creation`].
pub fn prepare_creation(context: &Context<'_>, name: &str, fields: &mut Value) {
    let Some(backing) = backing(&fields["spec"]) else { return };
    if fields["spec"]["claimRef"].is_null()
        && fields["spec"]["storageClassName"].as_str().is_none_or(str::is_empty)
        && context.ledger.users(&VOLUMES.identity(None, name)).is_empty()
    {
        context.warnings.add(format!(
            "any claim that fits can take volume '{name}' and its data. Declare spec.claimRef"
        ));
    }
    race::label(fields, &backing);
}

/// The leases on the images and the handle that `after` uses and `before` didn't. Refuses any that another
/// volume has.
pub async fn reservations(
    context: &Context<'_>,
    collection: &Collection,
    before: Option<&Object>,
    after: &Object,
) -> Result<Reservations> {
    let mut reservations = Reservations::default();
    if *collection == VOLUMES
        && let Some(mut new) = Volume::recognise(after)?
    {
        new.backing.complete_image(context).await?;
        ImageRequirements::of(&new).check_live(context).await?;
        let handle =
            |volume: &Volume| volume.backing.csi.clone().map(|csi| (csi.driver, csi.handle));
        let old = before.map(Volume::recognise).transpose()?.flatten();
        if old.as_ref().is_none_or(|old| old.check_mountable().is_ok()) {
            new.check_mountable()?;
        }
        if old.as_ref().and_then(handle) != handle(&new) {
            census::claim_handle(context, after.name(), &new.backing, &mut reservations).await?;
        }
    }
    let held = match before {
        Some(before) => written_images(context, collection, before).await?,
        None => Vec::new(),
    };
    for (name, image) in written_images(context, collection, after).await? {
        if !held.iter().any(|(_, other)| other.matches(&image)) {
            census::claim_image(context, &name, &image, &mut reservations).await?;
        }
    }
    Ok(reservations)
}

/// The images that an object writes to, each with its volume's title.
async fn written_images(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
) -> Result<Vec<(String, Image)>> {
    if *collection == VOLUMES {
        let Some(mut volume) = Volume::recognise(object)?.filter(Volume::is_writable) else {
            return Ok(Vec::new());
        };
        volume.backing.complete_image(context).await?;
        return Ok(vec![(object.name().into(), volume.backing.image())]);
    }
    let Some(kind) = Workload::kinds().find(|kind| kind.collection == *collection) else {
        return Ok(Vec::new());
    };
    let writers = Inline::all_in(kind, object)?.into_iter().filter(|it| !it.source.read_only);
    Ok(writers.map(|entry| (entry.address.to_string(), entry.source.image())).collect())
}
