//! Signs in as the volumes' users: once for all that agree in user, key and place.

use futures::future::join_all;
use itertools::Itertools;

use super::images::Facts;
use super::{Volume, volumes};
use crate::backends::ceph::client::Context;
use crate::backends::ceph::names::{ImageName, Place};
use crate::backends::ceph::osd_map::Pool;
use crate::backends::ceph::sign_in::{self, Obstacle};
use crate::model::{Error, Result};
use crate::support::rbd::USER_PREFIX;

/// A volume whose image exists.
pub type Opened<'a> = (&'a Volume<'a>, &'a ImageName, &'a Facts);

/// What stands in the way of each volume whose key is known. A full pool answers no try at writing, so its
/// volumes are left out: it has a finding of its own.
pub async fn obstacles<'a>(
    context: &Context<'_>,
    pools: &[Pool],
    mut opened: Vec<Opened<'a>>,
) -> Vec<(&'a Volume<'a>, Result<Option<Obstacle>>)> {
    let is_full =
        |place: &Place| pools.iter().any(|it| it.name == place.pool && it.has_flag("full"));
    opened.retain(|(_, image, _)| !is_full(&image.place));
    let keyed = opened.into_iter().filter_map(|(volume, image, facts)| {
        let (user, key) = volumes::login(volume.mount)?;
        let parent = facts.parent.as_ref().map(|it| &it.image.place);
        Some(((user, key.expose(), &image.place, parent), (volume, image)))
    });
    let groups = keyed.into_group_map().into_values().map(async |group| {
        let Some(&(volume, image)) = group.first() else { return Vec::new() };
        let outcome = attempt(context, volume, image).await;
        let is_common = match &outcome {
            Ok(Some(Obstacle::Missing)) => false,
            Ok(Some(Obstacle::CantWrite(place))) if is_full(place) => return Vec::new(),
            // Images of one place may have their data in different pools.
            Ok(Some(Obstacle::CantWrite(place))) => *place == image.place,
            _ => true,
        };
        let each = group.into_iter().map(async |(volume, image)| match is_common {
            true => (volume, outcome.clone()),
            false => (volume, attempt(context, volume, image).await),
        });
        join_all(each).await
    });
    join_all(groups).await.into_iter().flatten().collect()
}

async fn attempt(
    context: &Context<'_>,
    volume: &Volume<'_>,
    image: &ImageName,
) -> Result<Option<Obstacle>> {
    let Some(login @ (user, _)) = volumes::login(volume.mount) else { return Ok(None) };
    // Under ceph-csi, the user's name is one of a Secret's values.
    let unnamed = |error: Error| Error {
        message: error.message.replace(&format!("{USER_PREFIX}{user}"), "its user"),
        ..error
    };
    sign_in::open(context, login, image).await.map(std::result::Result::err).map_err(unnamed)
}
