//! Signs in as the volumes' users: once for all that agree in user, key and place.

use futures::future::join_all;
use itertools::Itertools;

use super::images::Facts;
use super::{Volume, volumes};
use crate::backends::ceph::client::Context;
use crate::backends::ceph::names::{ImageName, Place};
use crate::backends::ceph::osd_map::Pool;
use crate::backends::ceph::sign_in::{self, Obstacle};
use crate::backends::ceph::user::{self, User};
use crate::model::{Error, Result, enumerate, unless_denied};
use crate::support::rbd::{Mount, MountKey, USER_PREFIX, VolumeKind};

/// A volume whose image exists.
pub type Opened<'a> = (&'a Volume<'a>, &'a ImageName, &'a Facts);

type Outcome = Result<Option<Obstacle>>;

/// What stands in the way of each volume. A full pool answers no try at writing, so its volumes are left out: it
/// has a finding of its own. `all` are the volumes that may be this cluster's, checked or not.
pub async fn obstacles<'a>(
    context: &Context<'_>,
    pools: &[Pool],
    mut opened: Vec<Opened<'a>>,
    all: &[&Mount],
) -> Vec<(&'a Volume<'a>, Outcome)> {
    let is_full =
        |place: &Place| pools.iter().any(|it| it.name == place.pool && it.has_flag("full"));
    opened.retain(|(volume, image, _)| !is_full(&image.place) && !volume.mount.profile.is_released);
    let by_user = opened.into_iter().filter_map(|it| Some((it.0.mount.user.as_deref()?, it)));
    let users = by_user.into_group_map().into_iter().map(async |(name, opened)| {
        let user = user::view::live(context, name, false).await;
        let (keyed, keyless): (Vec<_>, Vec<_>) =
            opened.into_iter().partition(|(it, ..)| matches!(it.mount.key, MountKey::Known(_)));
        let mut outcomes = Vec::from_iter(keyless.into_iter().filter_map(|(volume, image, _)| {
            let user = unless_denied(user.clone()).transpose()?;
            Some((volume, user.map(|it| sign_in::foreseen(it.as_ref(), None, image))))
        }));
        let keyed = keyed.into_iter().filter_map(|(volume, image, facts)| {
            let (_, key) = volumes::login(volume.mount)?;
            let parent = facts.parent.as_ref().map(|it| &it.image.place);
            Some(((key.expose(), &image.place, parent), (volume, image)))
        });
        if let (Err(_), Err(error)) = (&user, check_one_key(name, all)) {
            outcomes.extend(keyed.map(|(_, (volume, _))| (volume, Err(error.clone()))));
            return outcomes;
        }
        let is_by_image = user.iter().flatten().any(User::has_caps_by_image);
        let groups = keyed.into_group_map().into_values();
        outcomes
            .extend(join_all(groups.map(|it| of_group(context, it, is_by_image))).await.concat());
        outcomes
    });
    let mut outcomes = join_all(users).await.concat();
    outcomes
        .retain(|(_, it)| !matches!(it, Ok(Some(Obstacle::CantWrite(place))) if is_full(place)));
    outcomes
}

/// Refuses a user whose volumes may have several keys. One may be pending, and signing in with that makes Ceph drop
/// the one that the others still need.
fn check_one_key(user: &str, all: &[&Mount]) -> Result<()> {
    const HINT: &str = "let Tautline's user run `ceph auth get`";
    let may_be_its = |it: &&&Mount| it.user.as_ref().is_none_or(|name| name == user);
    if let Some(mount) = all.iter().filter(may_be_its).find(|it| matches!(it.key, MountKey::Hidden))
    {
        return Err(Error::refused(format!(
            "the key of the {} can't be read, and trying a pending key would make Ceph drop that",
            mount.profile
        ))
        .hint(format!("Grant the right to read its Secret, or {HINT}")));
    }
    let own = || all.iter().filter(|it| it.user.as_deref() == Some(user));
    // Nomad shows neither a volume's key nor, unless Tautline registered it, its user.
    let may_have_other = |it: &&&Mount| match &it.user {
        Some(name) => name == user,
        None => {
            it.profile.kind == VolumeKind::Nomad && own().any(|own| own.image.pool == it.image.pool)
        }
    };
    let mut unknown =
        all.iter().filter(|it| matches!(it.key, MountKey::Unknown) && !it.profile.is_released);
    if let Some(Mount { profile, .. }) = unknown.find(may_have_other) {
        return Err(Error::refused(format!(
            "the {profile} may have another key, which trying a pending one would make Ceph drop"
        ))
        .hint(format!("To have the keys tried, {HINT}")));
    }
    let keys = all.iter().filter_map(|mount| {
        let (_, key) = volumes::login(mount).filter(|(it, _)| *it == user)?;
        Some((key.expose(), &*mount.profile.name))
    });
    let holders = Vec::from_iter(keys.unique_by(|(key, _)| *key).map(|(_, name)| name));
    let clause = enumerate("one user has different keys in the volume", holders.iter().copied());
    clause.filter(|_| holders.len() > 1).map_or(Ok(()), |clause| {
        Err(Error::refused(format!(
            "{clause}, and trying a pending key would make Ceph drop the other"
        ))
        .hint(format!("Give them all the user's present key, or {HINT}")))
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
    let mut is_common = !is_by_image && may_be_common(&outcome, &first.place);
    // Caps that can't be read may be by image too.
    if is_common
        && is_denial(&outcome)
        && let Some((volume, second)) = group.iter().find(|(_, image)| *image != first)
    {
        is_common = is_denial(&attempt(context, volume, second).await);
    }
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

fn is_denial(outcome: &Outcome) -> bool {
    matches!(outcome, Ok(Some(Obstacle::CantRead | Obstacle::CantWrite(_))))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::rbd::key::KeyType;

    #[test]
    fn only_sound_keys_of_one_user_can_displace_each_other() {
        let [old, new] = [(); 2].map(|()| KeyType::Aes.generate().unwrap());
        let mount = |user: &str, key| Mount {
            user: Some(user.into()),
            key: MountKey::of(key),
            ..volumes::tests::mount("db")
        };
        for (user, key, is_safe) in [
            ("kube", Some(old.expose()), true),
            ("kube", Some(new.expose()), false),
            ("other", Some(new.expose()), true),
            ("kube", Some("changeme"), true),
            ("kube", None, false),
            ("other", None, true),
        ] {
            let all = [&mount("kube", Some(old.expose())), &mount(user, key)];
            assert_eq!(check_one_key("kube", &all).is_ok(), is_safe, "{user} {key:?}");
        }
        for (pool, is_safe) in [(mount("", None).image.pool, false), (Some("other".into()), true)] {
            let mut nomad = Mount { user: None, ..mount("", None) };
            (nomad.profile.kind, nomad.image.pool) = (VolumeKind::Nomad, pool);
            assert_eq!(
                check_one_key("kube", &[&mount("kube", Some(old.expose())), &nomad]).is_ok(),
                is_safe
            );
        }
        let hidden = Mount { user: None, key: MountKey::Hidden, ..mount("", None) };
        assert!(check_one_key("kube", &[&mount("kube", Some(old.expose())), &hidden]).is_err());
    }
}
