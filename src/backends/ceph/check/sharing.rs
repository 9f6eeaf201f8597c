//! The volumes that share an image and mustn't, within a cluster or across several.

use itertools::Itertools;

use super::Volume;
use super::volumes::removal_hint;
use crate::backends::ceph::site::Location;
use crate::model::{Code, Finding, enumerate};
use crate::support::rbd::{Role, VolumeKind};

pub fn judge(volumes: &[Volume<'_>]) -> Vec<Finding> {
    // A snapshot never changes, and is mapped apart from its image.
    let of_images = volumes.iter().filter(|it| !it.mount.image.name.contains('@'));
    let of_images = of_images.filter(|it| !it.mount.profile.is_released);
    let mut findings = Vec::new();
    for namesakes in of_images.into_group_map_by(|it| it.mount.image.as_opened().name).into_values()
    {
        for &volume in namesakes.iter().filter(|it| it.is_wanted) {
            let others = namesakes.iter().filter(|other| !std::ptr::eq(volume, **other));
            let clashes = others.filter_map(|other| Some((clash(volume, other)?, *other)));
            findings
                .extend(clashes.into_group_map().into_iter().filter_map(|it| finding(volume, it)));
        }
    }
    findings
}

fn name(other: &Volume<'_>, beside: &Volume<'_>) -> String {
    let (profile, target) = (&other.mount.profile, &other.server.target);
    let place = if profile.kind == VolumeKind::Nomad { " in Nomad" } else { "" };
    match *target == beside.server.target {
        true => format!("'{}'{place}", profile.name),
        false => format!("'{}'{place} on target '{target}'", profile.name),
    }
}

/// What `volume` suffers from `other`.
fn clash(volume: &Volume<'_>, other: &Volume<'_>) -> Option<Code> {
    let (ours, theirs) = (volume.mount, other.mount);
    let (image, their_image) = (ours.image.as_opened(), theirs.image.as_opened());
    let names_no_monitor = image.monitors.is_empty() || their_image.monitors.is_empty();
    let has_other_id = ours.cluster_id.iter().zip(&theirs.cluster_id).any(|(a, b)| a != b);
    let located = match (&volume.location, &other.location) {
        (
            Location::Found { cluster: a, image: x, is_sure, .. },
            Location::Found { cluster: b, image: y, is_sure: too, .. },
        ) if (*is_sure && *too) || names_no_monitor => Some((a, x) == (b, y)),
        _ => None,
    };
    let is_same = located
        .unwrap_or_else(|| image.matches(&their_image) && !(names_no_monitor && has_other_id));
    let [role, their_role] =
        [ours, theirs].map(|it| Role::of(it.is_writable, it.cluster_id.is_some()));
    match (is_same, ours.is_writable, theirs.is_writable) {
        (true, true, true) => Some(Code::TwoWriters),
        (true, false, true) if role.clashes_with(their_role) => Some(Code::ReaderBesideWriter),
        (true, ..) => None,
        _ if !image.is_namesake_of(&their_image) || !image.shares_no_monitor_with(&their_image) => {
            None
        }
        // Volumes of two Kubernetes clusters never meet on a node, but may be two writers.
        (false, ours, theirs) => {
            let may_be_same = ours && theirs && located.is_none() && image.may_be(&their_image);
            (volume.server == other.server || may_be_same).then_some(Code::ImageAmbiguous)
        }
    }
}

fn finding<'a>(
    volume: &'a Volume<'a>,
    (code, mut all): (Code, Vec<&'a Volume<'a>>),
) -> Option<Finding> {
    let others = Vec::from_iter(all.iter().map(|other| name(other, volume)));
    all.push(volume);
    let (image, others) =
        (&volume.mount.image, enumerate("the volume", others.iter().map(String::as_str))?);
    let (message, hint) = match code {
        Code::TwoWriters => (
            format!("it writes to the image {image} beside {others}, which can corrupt it"),
            removal_hint("Stop what uses one of them, and remove that volume", &all),
        ),
        Code::ReaderBesideWriter => (
            format!(
                "it is read-only, but shares the image {image} with {others}, and ceph-csi can't keep a reader apart from a writer"
            ),
            removal_hint("Give the reader a clone of the image", &all),
        ),
        _ => (
            format!(
                "its image {image} has the name of that of {others}, with no monitor in common"
            ),
            "If that is one Ceph, name its monitors alike. If two, keep the pods on different nodes, as a node would take one image for the other".into(),
        ),
    };
    Some(volume.finding(code, message, &hint))
}

#[cfg(test)]
mod tests {
    use super::super::volumes::tests::mount;
    use super::*;
    use crate::backends::ceph::names::Place;
    use crate::model::Server;

    /// Each volume is given in words: `m=` its monitor, `id=` its cluster ID, `t=` its target, `in=` the Ceph that
    /// has its image, `sure` if that is, `ro` and `released`.
    #[test]
    fn volumes_clash_only_over_one_image() {
        for (first, second, expected) in [
            ("m=a", "m=a", "two-writers two-writers"),
            ("m=a t=x", "m=a t=y", "two-writers two-writers"),
            ("m=a", "m=a ro", ""),
            ("m=a", "m=a released", ""),
            ("m=a id=1", "m=a id=1 ro", "reader-beside-writer"),
            ("m=a id=1 ro", "m=a id=1 ro", ""),
            ("m=a id=1", "m=a ro snapshot", ""),
            ("m=a", "m=b", "image-ambiguous image-ambiguous"),
            ("m=a t=x", "m=b t=y", "image-ambiguous image-ambiguous"),
            ("m=10.0.0.1 t=x", "m=10.0.0.2 t=y", ""),
            ("m=10.0.0.1 in=0 sure", "m=10.0.0.2 in=0 sure", "two-writers two-writers"),
            ("m=a t=x in=0 sure", "m=b t=y in=1 sure", ""),
            ("m=a id=1", "id=1", "two-writers two-writers"),
            ("m=a id=1", "id=2", ""),
            ("m=a id=1 in=0", "id=2 in=0", "two-writers two-writers"),
            ("m=a in=0", "id=2 in=1", ""),
        ] {
            let value =
                |words: &'static str, key| words.split(' ').find_map(|it| it.strip_prefix(key));
            let parts = [first, second].map(|words| {
                let mut mount = mount(if words.contains("snapshot") { "db@monday" } else { "db" });
                mount.image.monitors = Vec::from_iter(value(words, "m=").map(Into::into));
                mount.cluster_id = value(words, "id=").map(Into::into);
                mount.profile.is_released = words.contains("released");
                mount.is_writable = value(words, "ro").is_none();
                (
                    words,
                    mount,
                    Server { target: value(words, "t=").unwrap_or("").into(), backend: "" },
                )
            });
            let volumes = parts.iter().map(|(words, mount, server)| {
                let location =
                    value(words, "in=").map_or(Location::Elsewhere, |cluster| Location::Found {
                        ceph: 0,
                        cluster: cluster.parse().unwrap(),
                        image: Place::new("kube", "").image("db"),
                        is_sure: words.contains("sure"),
                    });
                Volume { server, mount, location, is_wanted: true }
            });
            let codes = judge(&Vec::from_iter(volumes)).iter().map(|it| it.code).join(" ");
            assert_eq!(codes, expected, "{first}, and {second}");
        }
    }

    #[test]
    fn no_hint_leads_to_a_removal_that_takes_the_image() {
        for (kind, deletes_image, expected) in [
            (VolumeKind::Persistent, false, "Stop what"),
            (VolumeKind::Persistent, true, "First set the reclaim policy to Retain"),
            (VolumeKind::Nomad, false, "only deregister"),
        ] {
            let (server, mut mounts) = (&Server::default(), [mount("db"), mount("db")]);
            (mounts[1].profile.kind, mounts[1].profile.deletes_image) = (kind, deletes_image);
            let volume =
                |mount| Volume { server, mount, location: Location::Elsewhere, is_wanted: true };
            let findings = judge(&mounts.each_ref().map(volume));
            assert_eq!(
                findings.iter().filter(|it| it.hint.contains(expected)).count(),
                2,
                "{expected}"
            );
        }
    }
}
