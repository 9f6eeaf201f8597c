//! What is lost if an image moves to the trash. Ceph itself would allow it while a pod uses the image.

use serde::Deserialize;

use super::live::Image;
use super::trash;
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::names::ImageName;
use crate::backends::ceph::{view, volumes};
use crate::model::{Loss, Plan, Result};

/// Who uses an image. A lock proves nothing, since it outlives a killed client.
pub async fn users(context: &Context<'_>, image: &ImageName) -> Result<Vec<Loss>> {
    #[derive(Deserialize)]
    struct Status {
        watchers: Vec<Watcher>,
    }
    #[derive(Deserialize)]
    struct Watcher {
        address: String,
    }
    let status: Status = context.client.fetch(Call::rbd("status").operand(image)).await?;
    let named = volumes::losses(context, |mount| volumes::names(mount, image)).await?;
    // A volume's pod may be the watcher, which then shows again once that volume has gone.
    let volumes = || named.iter().flat_map(|loss| loss.cleared_by.clone());
    let watched = status
        .watchers
        .iter()
        .map(|it| Loss::in_use("it is open at the watcher").of(&it.address).cleared_by(volumes()));
    Ok(watched.chain(named.clone()).collect())
}

pub async fn plan(context: &Context<'_>, live: &Image, trash_days: u32) -> Result<Plan<()>> {
    let image = &live.name;
    let snapshots = view::snapshots(context, image).await?;
    let clones = view::clones(context, image, None).await?;
    let losses = (users(context, image).await?.into_iter())
        .chain(snapshots.iter().map(|it| {
            Loss::in_use("it has the snapshot").of(&it.name.name).cleared_by([it.name.key()])
        }))
        .chain(clones.iter().map(|it| Loss::in_use("it has the clone").of(it)))
        .chain(
            (trash_days == 0)
                .then(|| Loss::own_data("with trash_days 0, its data could be purged at once")),
        );
    let cascade = snapshots.iter().map(|it| it.name.key()).collect();
    Ok(Plan { steps: vec![trash::step(trash_days)], cascade, ..Plan::new((), losses) })
}
