//! What is wrong between a volume and its image or its user.

use itertools::Itertools;

use super::Volume;
use super::images::Facts;
use crate::backends::ceph::names::ImageName;
use crate::backends::ceph::sign_in::Obstacle;
use crate::backends::ceph::site::Location;
use crate::model::{Code, Error, Finding, Secret, Server, enumerate};
use crate::support::quantity::Size;
use crate::support::rbd::key::KeyType;
use crate::support::rbd::{DEREGISTER_ONLY, Mount, MountKey, RETAIN_FIRST, VolumeKind};

/// How many causes one finding names.
const CAUSES: usize = 5;
const NEW_KEY: &str = "Apply the volume with its user's present key, or with key_from";

/// The user and the key to sign in with, if they are known and the key is one.
pub fn login(mount: &Mount) -> Option<(&str, &Secret)> {
    let MountKey::Known(key) = &mount.key else { return None };
    KeyType::of(key.expose()).and(mount.user.as_deref()).map(|user| (user, key))
}

/// It takes no Ceph to tell this.
pub fn malformed_key(volume: &Volume<'_>) -> Option<Finding> {
    let is_malformed =
        matches!(&volume.mount.key, MountKey::Known(key) if KeyType::of(key.expose()).is_none());
    (is_malformed && !volume.mount.profile.is_released).then(|| {
        volume.finding(
            Code::CredentialsRejected,
            "what its Secret holds is not a Ceph key",
            NEW_KEY,
        )
    })
}

/// One finding for each cluster whose volumes have no Ceph to be checked against.
pub fn unlocated(volumes: &[Volume<'_>]) -> Vec<Finding> {
    let unlocated = volumes.iter().filter(|it| it.is_wanted).filter_map(|volume| {
        let why = match volume.location {
            Location::Elsewhere => (
                Code::CephUnconfigured,
                "no configured Ceph is that of the volume",
                "Give a target the settings of that Ceph. If one has them, check the volumes' monitors and pool",
            ),
            Location::Ambiguous => (
                Code::Unseen,
                "several configured Ceph clusters may be that of the volume",
                "Say which it is, with uses_ceph in this target's settings",
            ),
            _ => return None,
        };
        Some(((volume.server, why), &*volume.mount.profile.name))
    });
    let findings = unlocated.into_group_map().into_iter().filter_map(|((server, why), names)| {
        let (code, clause, hint) = why;
        let message = enumerate(clause, names)? + ", so images and keys can't be checked";
        Some(Finding::new(code, server.backend, message, hint).on(server))
    });
    findings.collect()
}

/// One finding for each pool in which errors have kept volumes from being checked.
pub fn unseen(failures: Vec<(&Volume<'_>, Error)>) -> Vec<Finding> {
    let by_pool = failures.into_iter().into_group_map_by(|(it, _)| it.mount.image.pool.clone());
    let findings = by_pool.into_iter().filter_map(|(pool, failures)| {
        let names = failures.iter().map(|(it, _)| &*it.mount.profile.name);
        let clause = enumerate("can't check the volume", names)?;
        let hints = failures.iter().filter_map(|(_, it)| it.hint.as_deref()).unique().join(". ");
        let message = failures.iter().map(|(_, it)| &it.message).unique().take(CAUSES).join("; ");
        let (_, error) = failures.into_iter().next()?;
        let error = Error { message, hint: Some(hints).filter(|it| !it.is_empty()), ..error };
        let subject = pool.map_or_else(|| "pools".into(), |it| format!("pool {it}"));
        Some(Finding::unseen(subject, error.during(clause)))
    });
    findings.collect()
}

/// A hint that may lead someone to remove one of these volumes, with what keeps the image from going too.
pub fn removal_hint(hint: &str, volumes: &[&Volume<'_>]) -> String {
    let profiles = || volumes.iter().map(|it| &it.mount.profile);
    let retain = profiles().any(|it| it.deletes_image).then_some(RETAIN_FIRST);
    let deregister = profiles().any(|it| it.kind == VolumeKind::Nomad).then_some(DEREGISTER_ONLY);
    [retain, Some(hint), deregister].into_iter().flatten().join(". ")
}

pub fn missing(volume: &Volume<'_>, ceph: &Server) -> Finding {
    let (image, target) = (&volume.mount.image, &ceph.target);
    let message = format!("its image {image} is missing from the Ceph of target '{target}'");
    let hint = "Look for it in other pools, or bring it back from the trash with restore => true. A new image would be blank";
    match volume.location {
        Location::Missing { is_sure: false, .. } => {
            let hint =
                format!("{hint}. If it is in another Ceph, give a target the settings of that");
            volume.finding(Code::ImageMissing, message, &hint)
        }
        _ => volume.finding(Code::ImageMissing, message, hint),
    }
}

/// `actual` are the addresses of its cluster's monitors.
pub fn misaddressed(volume: &Volume<'_>, actual: &[String]) -> Finding {
    let (listed, actual) = (volume.mount.image.monitors.join(" "), actual.join(" "));
    let message = format!(
        "it can't be mounted: its driver has the monitors {listed}, but its cluster's are {actual}"
    );
    volume.finding(Code::ClusterUnknown, message, "Correct them in ceph-csi's ConfigMap")
}

pub fn damaged(volume: &Volume<'_>, error: &Error) -> Finding {
    let (subject, hint) = (&volume.mount.profile, "Look at `rbd info`");
    Finding::of_error(Code::ImageMissing, subject, error.clone(), hint).on(volume.server)
}

pub fn against_image(volume: &Volume<'_>, image: &ImageName, facts: &Facts) -> Vec<Finding> {
    let Mount { capacity, profile, .. } = volume.mount;
    let size = match volume.mount.image.name.split_once('@') {
        None => facts.size,
        Some((_, snapshot)) if let Some(size) = facts.snapshots.get(snapshot) => *size,
        Some((_, snapshot)) => {
            let message = format!("its image {image} has no snapshot '{snapshot}'");
            return vec![volume.finding(
                Code::ImageMissing,
                message,
                &removal_hint("Point it at another snapshot, or remove it", &[volume]),
            )];
        }
    };
    let small = capacity.filter(|capacity| size < *capacity).map(|capacity| {
        let [offer, size] = [capacity, size].map(Size::of);
        let message = format!("it offers {offer}, but its image {image} has only {size}");
        volume.finding(Code::ImageTooSmall, message, "Grow the image")
    });
    let unmappable = (facts.has_journaling && !profile.maps_journaling && !profile.is_released).then(|| {
        let message = format!("the kernel can't map its image {image}, which has journaling");
        let hint = "Use ceph-csi with mounter => 'rbd-nbd', or drop that feature if no mirror needs it";
        volume.finding(Code::ImageUnmappable, message, hint)
    });
    unmappable.into_iter().chain(small).collect()
}

/// The user isn't named, as under ceph-csi that is one of a Secret's values.
pub fn barred(volume: &Volume<'_>, obstacle: &Obstacle, ceph: &Server) -> Finding {
    let message = match obstacle {
        Obstacle::Missing => return missing(volume, ceph),
        Obstacle::Rejected if login(volume.mount).is_none() => {
            let message = "Ceph doesn't have its user, or that has no caps for mon";
            return volume.finding(
                Code::CredentialsRejected,
                message,
                "Create the user, or give the volume another",
            );
        }
        Obstacle::Rejected => {
            let message = "Ceph doesn't accept its user with the key in its Secret";
            return volume.finding(Code::CredentialsRejected, message, NEW_KEY);
        }
        Obstacle::CantRead => {
            format!("its user may not read the image {}, or a parent of that", volume.mount.image)
        }
        Obstacle::CantWrite(place) => {
            format!("its user may not write in {place}, which even a reader needs")
        }
    };
    volume.finding(Code::AccessDenied, message, "Give the user osd 'profile rbd' on that pool")
}

#[cfg(test)]
pub(super) mod tests {
    use super::Code::*;
    use super::*;
    use crate::backends::ceph::names::Place;
    use crate::support::rbd::{Image, Profile};

    /// A writer of an image in the pool `kube`.
    pub fn mount(image: &str) -> Mount {
        let (pool, namespace) = (Some("kube".into()), Some(String::new()));
        Mount {
            profile: Profile::default(),
            image: Image { monitors: Vec::new(), pool, namespace, name: image.into() },
            cluster_id: None,
            is_writable: true,
            user: Some("kube".into()),
            key: MountKey::Unknown,
            capacity: None,
            has_been_bound: true,
        }
    }

    #[test]
    fn an_image_must_hold_what_its_volume_offers_in_a_form_that_maps() {
        for (name, capacity, has_journaling, maps_journaling, expected) in [
            ("db", None, false, false, &[][..]),
            ("db", Some(10), false, false, &[]),
            ("db", Some(11), false, false, &[ImageTooSmall]),
            ("db", Some(11), true, false, &[ImageUnmappable, ImageTooSmall]),
            ("db", None, true, true, &[]),
            ("db@monday", Some(5), false, false, &[]),
            ("db@monday", Some(10), false, false, &[ImageTooSmall]),
            ("db@friday", None, false, false, &[ImageMissing]),
        ] {
            let profile = Profile { maps_journaling, ..Profile::default() };
            let (mount, server) = (&Mount { capacity, profile, ..mount(name) }, &Server::default());
            let volume = Volume { server, mount, location: Location::Elsewhere, is_wanted: true };
            let snapshots = [("monday".into(), 5)].into();
            let facts = Facts { size: 10, parent: None, snapshots, has_journaling };
            let findings = against_image(&volume, &Place::new("kube", "").image("db"), &facts);
            assert_eq!(
                Vec::from_iter(findings.iter().map(|it| it.code)),
                expected,
                "{name} {capacity:?}"
            );
        }
    }

    #[test]
    fn a_thousand_volumes_without_a_ceph_make_one_finding() {
        let (mount, server) = (&mount("db"), &Server::default());
        let volume = |_| Volume { server, mount, location: Location::Elsewhere, is_wanted: true };
        let findings = unlocated(&Vec::from_iter((0..1000).map(volume)));
        assert!(
            matches!(&findings[..], [it] if it.code == CephUnconfigured && it.message.contains("997 more"))
        );
    }
}
