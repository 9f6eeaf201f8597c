//! A volume's part in the move of its image.

use std::sync::Arc;

use serde::Deserialize;

use super::backing::Backing;
use super::inline::Inline;
use super::spec::Spec;
use super::survey::Pods;
use super::volume::Volume;
use super::{rebind, usage};
use crate::backends::kubernetes::api::Context;
use crate::model::{Changes, Key, Result};
use crate::support::rbd::following::{self, Prospect};
use crate::support::rbd::{Mount, MountKey};

/// What says where a volume's image is.
const PLACE: [&str; 3] = ["image", "pool", "cluster_id"];

/// Marks the changes with which a volume only follows its image, or its Secret its claim.
pub async fn mark(
    context: &Context<'_>,
    spec: &Spec,
    old: &Volume,
    changes: &mut Changes,
) -> Result<()> {
    let mut implied = Vec::from_iter(rebind::takes_secret_along(spec, old).then_some("secret_ref"));
    // The replacement's own plan reports what is wrong with the declaration.
    if changes.first_of(&PLACE).is_some()
        && let Ok(new) = successor(context, spec, old).await
        && following::has_moved(context, mount(old), mount(&new)).await?
    {
        implied.extend(PLACE.into_iter().chain(["volume_handle"]));
    }
    changes.0.iter_mut().for_each(|it| it.is_implied = implied.contains(&it.attribute()));
    Ok(())
}

/// The volume with its declared image, and otherwise as it is.
async fn successor(context: &Context<'_>, spec: &Spec, old: &Volume) -> Result<Volume> {
    let Spec { image, pool, monitors, cluster_id, .. } = spec.clone();
    let place = Spec { image, pool, monitors, cluster_id, ..Spec::default() };
    let backing =
        Backing::declared(context, &place, Some(&old.backing), old.claim().as_ref()).await?;
    let is_encrypted = old.backing.csi.as_ref().is_some_and(|csi| csi.is_encrypted);
    if is_encrypted && backing.source.image != old.backing.source.image {
        return Err(following::encrypted());
    }
    Ok(Volume { backing, ..old.clone() })
}

fn mount(volume: &Volume) -> Mount {
    usage::mount_of(volume, MountKey::Unknown, &[])
}

fn declared(context: &Context<'_>, key: &Key) -> Option<Spec> {
    let spec = Spec::deserialize(&context.ledger.to_be_applied(key)?).ok()?;
    let user = spec.key_from().ok().flatten().map(|it| it.user).or(spec.user.clone());
    Some(Spec { user, ..spec })
}

/// What Ceph needs to know of a volume before it moves the image.
pub async fn describe(context: &Context<'_>, volume: &Volume) -> Result<Mount> {
    let pods = Pods::now_in(context, volume.claim().and_then(|it| it.namespace).as_deref()).await?;
    let mut described = usage::mount_of(volume, MountKey::Unknown, &pods.of_volume(volume));
    let Some(spec) = declared(context, &volume.object.identity()) else { return Ok(described) };
    described.profile.prospect = match successor(context, &spec, volume).await {
        Err(error) => Prospect::Stuck(error),
        Ok(new) => {
            let user = spec.user.or(described.user.clone());
            Prospect::Declared(Arc::new(Mount { user, ..mount(&new) }))
        }
    };
    Ok(described)
}

pub async fn describe_inline(context: &Context<'_>, inline: &Inline) -> Result<Mount> {
    let pods = Pods::now_in(context, Some(&inline.address.namespace)).await?;
    let mut described = usage::inline_mount_of(inline, MountKey::Unknown, &pods.of_inline(inline));
    if let Some(spec) = declared(context, &inline.address.key()) {
        let mut new = inline.clone();
        new.source = inline.source.with(&spec);
        let new = usage::inline_mount_of(&new, MountKey::Unknown, &[]);
        described.profile.prospect = Prospect::Declared(Arc::new(new));
    }
    Ok(described)
}
