//! Makes a clone stand alone, by copying into it what it still reads from its parent.
//!
//! The clone is whole and usable throughout, and Ceph passes over the objects that it has already. So a new clone
//! gets its name first, and a run that is cut short leaves nothing to tidy up.

use serde::Deserialize;

use super::spec::Wanted;
use super::update::Difference;
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::{Client, Context};
use crate::backends::ceph::features::Feature;
use crate::backends::ceph::live::{self, Image, Snapshot};
use crate::backends::ceph::moves::Move;
use crate::backends::ceph::names::{ImageName, SnapshotName};
use crate::backends::ceph::rbd_pool::{Transfer, overflow};
use crate::backends::ceph::view::{self, Outline};
use crate::backends::ceph::{lock, owners, space};
use crate::model::{Change, ErrorKind, Loss, NO_LOSS, Plan, Result, Verdict};

/// Adds the flattening of a live image to what else it needs.
pub async fn plan(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Image,
    verdict: Verdict<Difference>,
) -> Result<Verdict<Difference>> {
    let Some(parent) = live.parent.as_ref().filter(|_| wanted.flatten) else { return Ok(verdict) };
    let mut plan = match verdict {
        Verdict::InSync => Plan::new(Difference::default(), NO_LOSS),
        Verdict::Write(plan) => plan,
        other => return Ok(other),
    };
    plan.changes.push(Change::new("parent", parent.to_string(), ()));
    plan.steps.push(step(parent));
    let outline = wanted.outline(context.client, live).await?;
    outline.writable.clone()?;
    plan.projection = Outline { parent: None, ..outline }.projection();
    let overruled = owners::maker_overruled(context, live).await?;
    Ok(plan.losing(overruled).losing(losses(context, live).await?).into())
}

pub fn step(parent: &SnapshotName) -> String {
    format!("copy into it what it shares with {parent}")
}

/// What speaks against flattening a clone. That it is open doesn't: Ceph tells its clients.
pub async fn losses(context: &Context<'_>, clone: &Image) -> Result<Vec<Loss>> {
    let (client, name) = (context.client, &clone.name);
    // A clone that is half way from one parent to the other would leave the first with an entry that nothing removes.
    if let Some(parent) = &clone.parent {
        Move::refuse_broken(context, &parent.image).await?;
    }
    let layout = clone.layout(client).await?;
    let mut losses = Vec::new();
    if !layout.features.contains(Feature::DeepFlatten) {
        let tied =
            Loss::in_use("it lacks deep-flatten, so its parent would stay tied to the snapshot");
        for Snapshot { name, .. } in view::snapshots(context, name).await? {
            let loss = tied.clone().of(&name.name).cleared_by([name.key()]);
            losses.push(loss.hint("Remove its snapshots first"));
        }
    }
    let lacking = async {
        let all = data_in(client, name.to_string(), clone.size).await?;
        Ok(all.saturating_sub(space::of_head(client, name, clone.size).await?))
    };
    let pool = layout.data_pool.as_ref().unwrap_or(&name.place.pool).clone();
    let copy = Transfer { pool, declared: name.key(), id: Some(clone.id.clone()) };
    losses.extend(overflow(context, copy, lacking).await?);
    Ok(losses)
}

/// What speaks against flattening a clone that is yet to be made.
pub async fn losses_of_new(
    context: &Context<'_>,
    Wanted { name, data_pool, .. }: &Wanted,
    parent: &Snapshot,
) -> Result<Option<Loss>> {
    let pool = data_pool.as_ref().unwrap_or(&name.place.pool).clone();
    let lacking = data_in(context.client, parent.name.to_string(), parent.size);
    overflow(context, Transfer { pool, declared: name.key(), id: None }, lacking).await
}

/// The bytes in the objects of an image or snapshot, with those of its ancestors. What noop has only planned has none.
async fn data_in(client: &Client, subject: String, size: u64) -> Result<u64> {
    #[derive(Deserialize)]
    struct Extent {
        length: u64,
    }
    let call = space::measuring("diff", size).flag("whole-object").operand(subject);
    let extents: Vec<Extent> = client.find(call).await?.unwrap_or_default();
    Ok(extents.iter().fold(0, |sum, it| sum.saturating_add(it.length)))
}

/// Flattens the image if it is a clone.
pub async fn apply(context: &Context<'_>, image: &ImageName) -> Result<()> {
    let client = context.client;
    let is_clone =
        async || Ok(live::find(client, image).await?.is_some_and(|it| it.parent.is_some()));
    if !is_clone().await? {
        return Ok(());
    }
    let call =
        Call::rbd("flatten").operand(image).long("flattening it", Some(context.copy_timeout));
    match lock::paused(context, image, client.write(call)).await {
        // Another run has finished first.
        Err(error) if error.kind == ErrorKind::Rejected && !is_clone().await? => Ok(()),
        outcome => outcome,
    }
}
