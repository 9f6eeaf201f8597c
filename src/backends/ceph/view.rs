//! Pools, images and snapshots as a real run would find them at this point. Under noop, that is what Ceph
//! has, with the changes of earlier resources laid over it.

use std::sync::Arc;

use derive_more::Display;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::call::Call;
use super::client::Context;
use super::exit::missing_pool;
use super::features::Feature;
use super::live::{self, Image, Snapshot};
use super::moves::Move;
use super::names::{ImageName, Place, SNAPSHOT_KIND, SnapshotName};
use super::{osd_map, volumes};
use crate::model::{Effect, Error, ErrorKind, Inquiry, Loss, Projection, Result};
use crate::support::rbd::{self, CEPH};

/// What the creation or an update of a pool leaves.
#[derive(Clone, Copy)]
pub struct PoolOutline {
    /// A new one holds nothing.
    pub is_new: bool,
    /// Of bytes and of objects, with 0 for none.
    pub quotas: [u64; 2],
}

/// The pool, if noop has only planned its creation or an update.
pub fn planned_pool(context: &Context<'_>, pool: &str) -> Option<PoolOutline> {
    context.ledger.simulated(&rbd::pool_key(pool))?.projection().copied()
}

pub fn is_new_pool(context: &Context<'_>, pool: &str) -> bool {
    planned_pool(context, pool).is_some_and(|it| it.is_new)
}

/// Fails unless the pool exists, and could hold an image's data.
pub async fn check_data_pool(context: &Context<'_>, name: &str) -> Result<()> {
    if matches!(context.ledger.simulated(&rbd::pool_key(name)), Some(Effect::Written(_))) {
        return Ok(());
    }
    let pool = osd_map::pool(context.client, name).await?.ok_or_else(|| missing_pool(name))?;
    if pool.is_erasure_coded() && !pool.has_flag("ec_overwrites") {
        return Err(Error::refused(format!(
            "the erasure-coded pool '{name}' allows no overwrites"
        ))
        .hint("Declare it as a ceph_rbd_pool, which allows them"));
    }
    Ok(())
}

/// Refuses a place for an image in a pool that the run declares as erasure-coded.
pub fn check_replicated(context: &Context<'_>, place: &Place) -> Result<()> {
    let pool = context.ledger.declared(&place.pool_key()).unwrap_or_default();
    if pool.get("erasure_code_profile").is_some_and(|profile| profile != "") {
        return Err(Error::refused("an erasure-coded pool can hold only an image's data")
            .hint("Put the image in a replicated pool, and name this one as its data_pool"));
    }
    Ok(())
}

/// Reads something in a pool. A missing pool is an error, as its name may be mistyped, unless the run declares it.
pub async fn in_pool<T: Default>(
    context: &Context<'_>,
    place: &Place,
    read: impl Future<Output = Result<T>>,
) -> Result<T> {
    if is_new_pool(context, &place.pool) {
        return Ok(T::default());
    }
    match read.await {
        Err(error)
            if error.kind == ErrorKind::Refused
                && context.ledger.intent(&place.pool_key()).is_some()
                && osd_map::pool(context.client, &place.pool).await?.is_none() =>
        {
            Ok(T::default())
        }
        outcome => outcome,
    }
}

/// What other resources need to know of an image.
#[derive(Clone)]
pub struct Outline {
    pub name: ImageName,
    /// That of the image as Ceph has it so far. `None` for one that is yet to be created.
    pub id: Option<String>,
    pub size: u64,
    pub has_layering: bool,
    /// An error if it is a mirror's copy.
    pub writable: Result<()>,
    pub parent: Option<SnapshotName>,
    /// Set for an image that is yet to be created or restored, whose snapshots can't be read by its name.
    pub snapshots: Option<Vec<Snapshot>>,
    /// Set for one that is yet to be moved to its name.
    pub moved_from: Option<ImageName>,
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
    let live = in_pool(context, &name.place, live::read(context, name)).await?;
    let Some(live) = live else { return Ok(None) };
    Move::refuse_broken(context, name).await?;
    let Image { name, id, size, parent, layout, .. } = live;
    let writable = layout.as_ref().map_or(Ok(()), |it| it.check_primary(&name));
    let has_layering = layout.is_some_and(|it| it.features.contains(Feature::Layering));
    Ok(Some(Outline {
        name,
        id: Some(id),
        size,
        has_layering,
        writable,
        parent,
        snapshots: None,
        moved_from: None,
    }))
}

/// Whether noop has only planned that an image leaves this name.
pub fn is_moved_away(context: &Context<'_>, name: &ImageName) -> bool {
    let planned = context.ledger.simulated_steps(CEPH, &name.key().kind);
    let mut outlines = planned.values().filter_map(Effect::projection::<Outline>);
    outlines.any(|it| it.moved_from.as_ref() == Some(name))
}

/// What a policy does to its image's snapshots.
#[derive(Default)]
pub struct Rotation {
    pub taken: Option<Snapshot>,
    pub removed: Vec<SnapshotName>,
}

/// An image's snapshots. A missing image has none.
pub async fn snapshots(context: &Context<'_>, image: &ImageName) -> Result<Vec<Snapshot>> {
    let mut all = match context.ledger.simulated(&image.key()).map(|it| it.projection().cloned()) {
        Some(None) => return Ok(Vec::new()),
        Some(Some(Outline { snapshots: Some(own), .. })) => own,
        _ => in_pool(context, &image.place, live::snapshots(context.client, image)).await?,
    };
    let policy = context.ledger.simulated(&image.policy_key());
    if let Some(Rotation { taken, removed }) = policy.as_ref().and_then(Effect::projection) {
        all.retain(|snapshot| !removed.contains(&snapshot.name));
        all.extend(taken.clone());
    }
    all.retain(|snapshot| context.ledger.simulated(&snapshot.name.key()).is_none());
    let simulated = context.ledger.simulated_steps(CEPH, SNAPSHOT_KIND);
    let simulated = simulated.values().filter_map(|effect| effect.projection::<Snapshot>());
    all.extend(simulated.filter(|snapshot| snapshot.name.image == *image).cloned());
    Ok(all)
}

/// A clone of a snapshot: a line of `rbd children`.
#[derive(Deserialize, Display)]
#[display("{name}{}", if *trash { format!(" (in the trash, with ID {id})") } else { "".into() })]
pub struct Child {
    #[serde(flatten)]
    pub name: ImageName,
    pub id: String,
    /// Whether it is in the trash, where it still needs its parent.
    trash: bool,
}

/// The clones of one snapshot of an image, or of all its snapshots if `snapshot` is `None`.
pub async fn clones(
    context: &Context<'_>,
    image: &ImageName,
    snapshot: Option<&str>,
) -> Result<Vec<Child>> {
    let children = |image: &ImageName| {
        let target = snapshot.map_or(image.to_string(), |name| image.snapshot(name).to_string());
        Call::rbd("children").flag("all").operand(target)
    };
    let simulated = context.ledger.simulated(&image.key());
    let mut all: Vec<Child> = match simulated.as_ref().and_then(Effect::projection) {
        Some(Outline { snapshots: Some(_), .. }) => Vec::new(),
        _ => live::ask(context.client, image, children).await?,
    };
    all.retain(|child| {
        let effect = context.ledger.simulated(&child.name.key());
        !matches!(effect.as_ref().and_then(Effect::projection), Some(Outline { parent: None, .. }))
    });
    for child in &mut all {
        child.trash |= matches!(context.ledger.simulated(&child.name.key()), Some(Effect::Removed));
    }

    let is_parent = |it: &SnapshotName| it.image == *image && snapshot.is_none_or(|s| s == it.name);
    for (_, effect) in context.ledger.simulated_steps(CEPH, &image.key().kind) {
        if let Some(Outline { name, parent: Some(parent), .. }) = effect.projection()
            && is_parent(parent)
            && !all.iter().any(|child| child.name == *name)
        {
            all.push(Child { name: name.clone(), id: String::new(), trash: false });
        }
    }
    Ok(all)
}

pub async fn is_migrating(context: &Context<'_>, image: &ImageName) -> Result<bool> {
    let simulated = context.ledger.simulated(&image.key());
    match simulated.as_ref().and_then(Effect::projection) {
        Some(Outline { snapshots: Some(_), .. }) => Ok(false),
        _ => Ok(Status::read(context, image).await?.migration.is_some()),
    }
}

/// What `rbd status` prints.
#[derive(Deserialize)]
pub struct Status {
    watchers: Vec<Watcher>,
    pub migration: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Watcher {
    address: String,
}

impl Status {
    pub async fn read(context: &Context<'_>, image: &ImageName) -> Result<Self> {
        live::ask(context.client, image, |it| Call::rbd("status").operand(it)).await
    }

    /// Who has the image open. A lock proves nothing, since it outlives a killed client.
    pub fn watched(&self) -> impl Iterator<Item = Loss> {
        self.watchers.iter().map(|it| Loss::in_use("it is open at the watcher").of(&it.address))
    }

    /// Who has the image open, or may open it. `is_final` if the write can't be undone.
    pub async fn users(
        &self,
        context: &Context<'_>,
        image: &ImageName,
        is_final: bool,
    ) -> Result<Vec<Loss>> {
        let inquiry = Inquiry { subject: Some(&image.key()), is_for_destruction: true };
        let usages = volumes::find(context, inquiry, |mount| volumes::names(mount, image)).await?;
        // A volume's pod may be the watcher, which then shows again once that volume has gone.
        let volumes = || usages.items.iter().flat_map(|usage| usage.keys.clone());
        let watched = self.watched().map(|loss| loss.cleared_by(volumes()));
        let unseen = if is_final { volumes::unseen_for_good } else { volumes::unseen };
        Ok(watched.chain(volumes::naming(&usages)).chain(unseen(context, &usages)).collect())
    }
}
