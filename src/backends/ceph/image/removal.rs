//! The hazards of moving an image to the trash. Ceph itself would allow it while a pod uses the image.

use serde::Deserialize;

use super::live::Image;
use super::{ownership, trash};
use crate::backends::ceph::call::Call;
use crate::backends::ceph::names::ImageName;
use crate::backends::ceph::{Context, view, volumes};
use crate::model::{Dependent, Plan, Result, enumerate};

/// Who uses an image, each as a clause. A lock proves nothing, since it outlives a killed client.
pub async fn users(context: &Context<'_>, image: &ImageName) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Status {
        watchers: Vec<Watcher>,
    }
    #[derive(Deserialize)]
    struct Watcher {
        address: String,
    }
    let status: Status = context.client.fetch(Call::rbd("status").operand(image)).await?;
    let watchers = status.watchers.iter().map(|watcher| watcher.address.as_str());
    let watched = enumerate("it is open at the watcher", watchers);
    let named = volumes::hazards(context, |mount| volumes::names(mount, image)).await?;
    Ok(watched.into_iter().chain(named).collect())
}

pub async fn plan(context: &Context<'_>, live: &Image, trash_days: u32) -> Result<Plan<()>> {
    let image = &live.name;
    let snapshots = view::snapshots(context, image).await?;
    let clones = view::clones(context, image, None).await?;
    let clones: Vec<String> = clones.iter().map(ToString::to_string).collect();
    let along = snapshots.iter().map(|it| Dependent { key: it.name.key(), is_foreign: false });
    let plan = Plan {
        steps: vec![trash::step(trash_days)],
        cascade: along.collect::<Vec<_>>().into(),
        ..Plan::new(())
    };
    Ok(plan
        .hazards(ownership::hazard(context, live).await?)
        .hazards(users(context, image).await?)
        .hazards(enumerate("it has the snapshot", snapshots.iter().map(|it| it.name.name.as_str())))
        .hazards(enumerate("it has the clone", clones.iter().map(String::as_str))))
}
