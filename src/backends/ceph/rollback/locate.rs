//! Finds the image that a restore rolls back.

use crate::backends::ceph::client::Client;
use crate::backends::ceph::names::ImageName;
use crate::backends::ceph::site::{Location, Site};
use crate::engine::{Dependent, Provider};
use crate::model::{Error, Result};
use crate::support::rbd::VolumeKind;

/// The image of the wanted cluster's PersistentVolume of that name, and the target whose Ceph has it.
pub async fn locate(
    providers: &[Provider<'_, Client>],
    dependents: &[Dependent],
    volume: &str,
) -> Result<(String, ImageName)> {
    let Site { silent, volumes, .. } = Site::read(providers, dependents, None).await;
    let wanted = Vec::from_iter(dependents.iter().filter(|it| it.is_wanted).map(|it| &it.server));
    let found = volumes.into_iter().find(|it| {
        let profile = &it.mount.profile;
        wanted.contains(&it.server)
            && profile.kind == VolumeKind::Persistent
            && profile.name == volume
    });
    let refusal = |problem: &str| Error::refused(format!("the volume '{volume}' {problem}"));
    let found = found.ok_or_else(|| refusal("has no RBD image"))?;
    let image = &found.mount.image;
    let nowhere = || {
        refusal(&format!("has the image {image}, which is in no configured Ceph"))
            .hint("Give a target the settings of that Ceph")
    };
    match found.location {
        _ if image.name.contains('@') => Err(refusal("mounts a snapshot, which can't change")),
        Location::Found { ceph, image, .. } => {
            Ok((providers.get(ceph).ok_or_else(nowhere)?.server.target.clone(), image))
        }
        Location::Hidden { error, .. } => Err(error),
        Location::Missing { .. } => {
            Err(refusal(&format!("has the image {image}, which is missing")))
        }
        Location::Ambiguous => Err(refusal("may be in several of the configured Ceph clusters")
            .hint("Say which it is, with uses_ceph in this target's settings")),
        Location::Unanswered => Err(silent.into_iter().next().map_or_else(nowhere, |it| it.error)),
        Location::Elsewhere => Err(nowhere()),
    }
}
