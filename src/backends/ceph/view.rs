//! Images and snapshots as a real run would find them at this point. Under noop, that is what Ceph
//! has, with the changes of earlier resources laid over it.

use std::sync::Arc;

use serde::Deserialize;

use super::call::Call;
use super::client::Context;
use super::image::{self, Feature};
use super::names::{ImageName, Place, SNAPSHOT_KIND, SnapshotName};
use super::snapshot::{self, Snapshot};
use crate::model::{Effect, Projection, Result};
use crate::support::rbd::CEPH;

/// What other resources need to know of an image.
#[derive(Clone)]
pub struct Outline {
    pub name: ImageName,
    pub size: u64,
    pub has_layering: bool,
    pub parent: Option<SnapshotName>,
    /// Set for an image that is yet to be created or restored, whose snapshots can't be read by its name.
    pub snapshots: Option<Vec<Snapshot>>,
}

impl Outline {
    pub fn projection(self) -> Option<Projection> {
        Some(Arc::new(self))
    }
}

pub async fn image(context: &Context<'_>, name: &ImageName) -> Result<Option<Outline>> {
    if let Some(effect) = context.ledger.simulated(&name.key()) {
        return Ok(effect.projection().cloned());
    }
    Ok(image::read(context.client, name).await?.map(|live| Outline {
        has_layering: live.layout.is_some_and(|it| it.features.contains(Feature::Layering)),
        name: live.name,
        size: live.size,
        parent: live.parent,
        snapshots: None,
    }))
}

/// An image's snapshots. A missing image has none.
pub async fn snapshots(context: &Context<'_>, image: &ImageName) -> Result<Vec<Snapshot>> {
    let mut all = match context.ledger.simulated(&image.key()).map(|it| it.projection().cloned()) {
        Some(None) => return Ok(Vec::new()),
        Some(Some(Outline { snapshots: Some(own), .. })) => own,
        _ => snapshot::of_image(context.client, image).await?,
    };
    all.retain(|snapshot| context.ledger.simulated(&snapshot.name.key()).is_none());
    let simulated = context.ledger.simulated_steps(CEPH, SNAPSHOT_KIND);
    let simulated = simulated.values().filter_map(|effect| effect.projection::<Snapshot>());
    all.extend(simulated.filter(|snapshot| snapshot.name.image == *image).cloned());
    Ok(all)
}

/// A clone of a snapshot.
pub struct Child {
    pub name: ImageName,
    /// Its ID, if it is in the trash, where it still needs its parent.
    pub in_trash: Option<String>,
}

/// The clones of one snapshot of an image, or of all its snapshots if `snapshot` is `None`.
pub async fn clones(
    context: &Context<'_>,
    image: &ImageName,
    snapshot: Option<&str>,
) -> Result<Vec<Child>> {
    #[derive(Deserialize)]
    struct Listed {
        pool: String,
        #[serde(default)]
        pool_namespace: String,
        image: String,
        id: String,
        trash: bool,
    }
    let call = Call::rbd("children").flag("all");
    let call = match snapshot {
        Some(snapshot) => call.operand(image.snapshot(snapshot)),
        None => call.operand(image),
    };
    let listed: Vec<Listed> =
        match context.ledger.simulated(&image.key()).map(|it| it.projection().cloned()) {
            Some(Some(Outline { snapshots: Some(_), .. })) => Vec::new(),
            _ => context.client.fetch(call).await?,
        };
    let live = listed.into_iter().map(|child| {
        let name = Place::new(&child.pool, &child.pool_namespace).image(&child.image);
        let is_removed = matches!(context.ledger.simulated(&name.key()), Some(Effect::Removed));
        Child { name, in_trash: (child.trash || is_removed).then_some(child.id) }
    });
    let mut all: Vec<Child> = live.collect();

    let is_parent = |it: &SnapshotName| it.image == *image && snapshot.is_none_or(|s| s == it.name);
    for (_, effect) in context.ledger.simulated_steps(CEPH, &image.key().kind) {
        if let Some(Outline { name, parent: Some(parent), .. }) = effect.projection()
            && is_parent(parent)
            && !all.iter().any(|child| child.name == *name)
        {
            all.push(Child { name: name.clone(), in_trash: None });
        }
    }
    Ok(all)
}

impl std::fmt::Display for Child {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}", self.name)?;
        self.in_trash.iter().try_for_each(|id| write!(formatter, " (in the trash, with ID {id})"))
    }
}
