//! A registered volume's part in the move of its RBD image.

use std::sync::Arc;

use super::volume::Volume;
use super::wanted::Wanted;
use super::{ceph, usage};
use crate::backends::nomad::client::Context;
use crate::model::{Error, Result};
use crate::support::rbd::following::{self, Prospect};
use crate::support::rbd::{Mount, MountKey};

/// Whether `new` differs from `old` in where its image is, and Ceph has moved that.
pub async fn follows(context: &Context<'_>, old: &Volume, new: &Volume) -> Result<bool> {
    let is_elsewhere = ceph::abandoned(old, new).is_some() && old.plugin_id == new.plugin_id;
    match mount(old, None).zip(mount(new, None)) {
        Some((from, to)) if is_elsewhere && check(old, new).is_ok() => {
            following::has_moved(context, from, to).await
        }
        _ => Ok(false),
    }
}

fn mount(volume: &Volume, user: Option<String>) -> Option<Mount> {
    usage::mount_of(volume, user, MountKey::Unknown)
}

fn check(old: &Volume, new: &Volume) -> Result<()> {
    if !ceph::is_static(&old.context) {
        return Err(Error::refused(
            "ceph-csi provisioned it, and finds its image by its own records",
        ));
    }
    let is_encrypted = old.context.get("encrypted").is_some_and(|it| it == "true");
    if is_encrypted && old.external_id != new.external_id {
        Err(following::encrypted())
    } else {
        Ok(())
    }
}

/// What Ceph needs to know of a volume before it moves the image.
pub fn prospect(volume: &Volume, wanted: Option<Result<Wanted>>, user: Option<String>) -> Prospect {
    let Some(wanted) = wanted else { return Prospect::Undeclared };
    let new = wanted
        .and_then(|wanted| wanted.successor(volume))
        .and_then(|new| check(volume, &new).map(|()| mount(&new, user)));
    match new {
        Ok(new) => new.map(Arc::new).map_or(Prospect::Undeclared, Prospect::Declared),
        Err(error) => Prospect::Stuck(error),
    }
}
