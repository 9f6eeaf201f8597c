//! Signs in as the volumes' users: once for all that agree in user, key and place.

use futures::future::join_all;
use itertools::Itertools;

use super::images::Facts;
use super::{Volume, volumes};
use crate::backends::ceph::client::Context;
use crate::backends::ceph::names::{self, ImageName, Place};
use crate::backends::ceph::osd_map::Pool;
use crate::backends::ceph::sign_in::{self, Obstacle};
use crate::backends::ceph::user::{self, User};
use crate::model::{Error, ErrorKind, Result};
use crate::support::rbd::{USER_PREFIX, key};

/// A volume whose image exists.
pub type Opened<'a> = (&'a Volume<'a>, &'a ImageName, &'a Facts);

type Outcome = Result<Option<Obstacle>>;

/// What stands in the way of each volume. A full pool answers no try at writing, so its volumes are left out: it
/// has a finding of its own.
pub async fn obstacles<'a>(
    context: &Context<'_>,
    pools: &[Pool],
    mut opened: Vec<Opened<'a>>,
) -> Vec<(&'a Volume<'a>, Outcome)> {
    let is_full =
        |place: &Place| pools.iter().any(|it| it.name == place.pool && it.has_flag("full"));
    opened.retain(|(volume, image, _)| {
        !is_full(&image.place)
            && !volume.mount.profile.is_released
            && volumes::malformed_key(volume).is_none()
    });
    let by_user = opened.into_iter().filter_map(|it| Some((it.0.mount.user.as_deref()?, it)));
    let users = by_user.into_group_map().into_iter().map(async |(name, opened)| {
        let user = match read(context, name).await {
            Ok(user) => user,
            Err(error) => return opened.iter().map(|it| (it.0, Err(error.clone()))).collect(),
        };
        let (mut outcomes, mut keyed) = (Vec::new(), Vec::new());
        for (volume, image, facts) in opened {
            let parent = facts.parent.as_ref().map(|it| &it.image.place);
            match volumes::login(volume.mount).filter(|_| user.is_some()) {
                Some((_, key)) => {
                    keyed.push(((key.expose(), &image.place, parent), (volume, image)))
                }
                None => outcomes.push((volume, Ok(sign_in::foreseen(user.as_ref(), None, image)))),
            }
        }
        let is_by_image = user.iter().any(User::has_caps_by_image);
        let groups = keyed.into_iter().into_group_map().into_values();
        outcomes
            .extend(join_all(groups.map(|it| of_group(context, it, is_by_image))).await.concat());
        outcomes
    });
    let mut outcomes = join_all(users).await.concat();
    outcomes
        .retain(|(_, it)| !matches!(it, Ok(Some(Obstacle::CantWrite(place))) if is_full(place)));
    outcomes
}

/// No key of a user is tried unless this succeeds. Only Ceph's record tells a pending key, and signing in with that
/// would make Ceph drop the one that others still need.
async fn read(context: &Context<'_>, name: &str) -> Result<Option<User>> {
    // A key in the place of the name must not be quoted.
    let Some(entity) = names::entity("user", name).ok().filter(|_| !key::is_in(name)) else {
        return Ok(None);
    };
    let own = &context.client.config.entity;
    user::view::live(context, name, false).await.map_err(|error| match error.kind {
        ErrorKind::Denied => {
            let hint = match name {
                "admin" => "Give the volumes of client.admin a narrower user, as reading it would show its key".into(),
                _ => format!("Add to the caps of {own} for mon: allow command 'auth get' with entity='{entity}'"),
            };
            Error::new(error.kind, format!("{own} may not read the user {entity}")).hint(hint)
        }
        _ => error,
    })
}

/// Tries as few images of a group as tell about all.
async fn of_group<'a>(
    context: &Context<'_>,
    group: Vec<(&'a Volume<'a>, &'a ImageName)>,
    is_by_image: bool,
) -> Vec<(&'a Volume<'a>, Outcome)> {
    let Some(&(volume, first)) = group.first() else { return Vec::new() };
    let outcome = attempt(context, volume, first).await;
    let is_common = !is_by_image && may_be_common(&outcome, &first.place);
    let each = group.into_iter().map(async |(volume, image)| match is_common || image == first {
        true => (volume, outcome.clone()),
        false => (volume, attempt(context, volume, image).await),
    });
    join_all(each).await
}

fn may_be_common(outcome: &Outcome, place: &Place) -> bool {
    match outcome {
        Ok(Some(Obstacle::Missing)) => false,
        // Images of one place may have their data in different pools.
        Ok(Some(Obstacle::CantWrite(denied))) => denied == place,
        _ => true,
    }
}

async fn attempt(context: &Context<'_>, volume: &Volume<'_>, image: &ImageName) -> Outcome {
    let Some(login @ (user, _)) = volumes::login(volume.mount) else { return Ok(None) };
    // Under ceph-csi, the user's name is one of a Secret's values.
    let unnamed = |error: Error| Error {
        message: error.message.replace(&format!("{USER_PREFIX}{user}"), "its user"),
        ..error
    };
    sign_in::open(context, login, image).await.map(std::result::Result::err).map_err(unnamed)
}
