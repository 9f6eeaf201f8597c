//! What is wrong with pools, and with the images in them that no volume mounts.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::Volume;
use crate::backends::ceph::index::Hold;
use crate::backends::ceph::names::{self, ImageName, Place};
use crate::backends::ceph::osd_map::Pool;
use crate::backends::ceph::site::Holdings;
use crate::backends::ceph::volumes;
use crate::model::{Code, Error, Finding, enumerate};
use crate::support::rbd::Mount;

/// Beyond this many, others' images in a place share one finding.
const MOST_STRANGERS: usize = 20;

/// The pools that volumes have `used`, and those that hold no image and so may hold their data.
pub fn fullness(pools: &[Pool], holdings: &Holdings, used: &BTreeSet<&str>) -> Vec<Finding> {
    let with_images = BTreeSet::from_iter(holdings.images().map(|it| it.place.pool));
    let may_hold_data = |pool: &Pool| {
        let is_seen = holdings.0.get(&pool.name).is_some_and(Result::is_ok);
        !used.is_empty() && pool.is_initialised() && is_seen && !with_images.contains(&pool.name)
    };
    let finding = |pool: &Pool| {
        let (code, message) = match ["full_quota", "full", "nearfull"].map(|it| pool.has_flag(it)) {
            [true, ..] => (Code::PoolFull, "it has reached its quota, so writes hang"),
            [_, true, _] => (Code::PoolFull, "it is full, so writes hang"),
            [.., true] => (Code::PoolNearlyFull, "it is nearly full"),
            _ => return None,
        };
        let hint = "Look at `ceph df`. Raise its quota, or add disks";
        Some(Finding::new(code, format!("pool {}", pool.name), message, hint))
    };
    pools
        .iter()
        .filter(|it| used.contains(&*it.name) || may_hold_data(it))
        .filter_map(finding)
        .collect()
}

pub fn set_aside(pools: &[Pool]) -> impl Iterator<Item = Finding> {
    pools.iter().filter_map(|Pool { name, .. }| {
        let subject = format!("pool {}", names::before_removal(name)?);
        let message = format!("a removal that was cut short has left it under the name {name}");
        let hint = "Apply its declaration again. If that is gone, give it its name back with `ceph osd pool rename`";
        Some(Finding::new(Code::Interrupted, subject, message, hint))
    })
}

pub fn drafts(holdings: &Holdings) -> impl Iterator<Item = Finding> {
    holdings.images().filter(ImageName::is_draft).map(|draft| {
        let message = "it is left from a creation that was cut short";
        let hint =
            "Apply the image's declaration again. If the draft stays, discard it with `rbd rm`";
        Finding::new(Code::Interrupted, format!("image {draft}"), message, hint)
    })
}

/// The places that can't be read, in pools that no volume names. They have no bearing on any volume.
pub fn skipped(holdings: &Holdings, volumes: &[Volume<'_>]) -> Vec<Finding> {
    let named = BTreeSet::from_iter(volumes.iter().filter_map(|it| it.mount.image.pool.as_ref()));
    let finding = |(place, error): (Place, &Error)| {
        let message = format!(
            "no volume names it, and it can't be searched for leftovers: {}",
            error.message
        );
        let hint = "To have it searched, give Tautline's user osd 'profile rbd-read-only' on it";
        Finding::new(Code::Unchecked, format!("pool {place}"), message, hint)
    };
    holdings.gaps().filter(|(place, _)| !named.contains(&place.pool)).map(finding).collect()
}

/// The images that no volume may name, and that aren't known to serve one that does.
pub fn unused(
    holdings: &Holdings,
    mounts: &[&Mount],
    parents: &BTreeSet<ImageName>,
) -> BTreeMap<Place, Vec<ImageName>> {
    let by_name = mounts.iter().into_group_map_by(|it| it.image.as_opened().name);
    let is_used = |image: &ImageName| {
        by_name.get(&image.name).into_iter().flatten().any(|mount| volumes::names(mount, image))
    };
    // ceph-csi keeps a volume's snapshots, and a step between a volume and its clone, as images.
    let is_aid = |ImageName { name, .. }: &ImageName| {
        name.starts_with("csi-snap-")
            || name.strip_suffix("-temp").is_some_and(|it| it.starts_with("csi-vol-"))
    };
    let unused = holdings
        .images()
        .filter(|it| !(it.is_draft() || is_aid(it) || parents.contains(it) || is_used(it)));
    unused.into_group_map_by(|it| it.place.clone()).into_iter().collect()
}

/// Among a place's `unused` images, those that Tautline holds. Others' count only in a pool that `is_shared` with
/// volumes: a pool of virtual machines' disks has no orphans.
pub fn orphans(
    place: &Place,
    unused: Vec<ImageName>,
    holds: &[Hold],
    is_shared: bool,
) -> Vec<Finding> {
    let held = BTreeSet::from_iter(holds.iter().map(|it| &it.name));
    let (own, mut others): (Vec<_>, Vec<_>) =
        unused.into_iter().partition(|it| held.contains(&it.name));
    others.retain(|_| is_shared);
    let hint =
        "Something else may need it: look at `rbd status` and `rbd children` before you remove it";
    let finding =
        |subject: String, message: &str| Finding::new(Code::OrphanImage, subject, message, hint);
    let each = |images: &[ImageName], message| {
        Vec::from_iter(images.iter().map(|it| finding(format!("image {it}"), message)))
    };
    let mut findings = each(&own, "Tautline manages it, and no volume uses it");
    if others.len() <= MOST_STRANGERS {
        findings.extend(each(&others, "no volume uses it"));
    } else {
        let message = enumerate("no volume uses its image", others.iter().map(|it| &*it.name));
        findings.extend(message.map(|it| finding(format!("pool {place}"), &it)));
    }
    findings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::volumes::tests::mount;
    use super::*;

    fn holdings(pools: &[(&str, &[&str])]) -> Holdings {
        let names = |names: &[&str]| Ok(names.iter().map(ToString::to_string).collect());
        Holdings(
            pools
                .iter()
                .map(|(pool, all)| (pool.to_string(), Ok([(String::new(), names(all))].into())))
                .collect(),
        )
    }

    #[test]
    fn a_full_pool_counts_if_it_may_hold_a_volume_or_its_data() {
        let holdings = holdings(&[("kube", &["db"]), ("data", &[]), ("vms", &["disk"])]);
        for (name, flags, expected) in [
            ("kube", "hashpspool", None),
            ("kube", "hashpspool,nearfull", Some(Code::PoolNearlyFull)),
            ("kube", "full,nearfull", Some(Code::PoolFull)),
            ("data", "full_quota", Some(Code::PoolFull)),
            ("vms", "full", None),
        ] {
            let pool = json!({
                "pool_name": name, "flags_names": flags, "application_metadata": { "rbd": {} },
                "type": 1, "size": 3, "min_size": 2, "pg_num_target": 8, "pg_autoscale_mode": "on", "crush_rule": 0,
                "erasure_code_profile": "", "quota_max_bytes": 0, "quota_max_objects": 0, "pool_snaps": [],
            });
            let findings =
                fullness(&[serde_json::from_value(pool).unwrap()], &holdings, &["kube"].into());
            assert_eq!(findings.first().map(|it| it.code), expected, "{name} {flags}");
        }
    }

    #[test]
    fn an_orphan_serves_no_volume_and_is_ours_or_among_volumes() {
        let names =
            ["db", "golden", "csi-snap-1", "csi-vol-1-temp", "tautline-draft.a", "ours", "theirs"];
        let place = Place::new("kube", "");
        let parents = [place.image("golden")].into();
        let unused = unused(&holdings(&[("kube", &names)]), &[&mount("db@monday")], &parents)
            .remove(&place)
            .unwrap();
        let holds = [Hold::new(&place.image("ours"), "1", "-")];
        let subjects = |unused: &[ImageName], is_shared| {
            orphans(&place, unused.into(), &holds, is_shared)
                .iter()
                .map(|it| &it.subject)
                .join(", ")
        };
        assert_eq!(subjects(&unused, true), "image kube/ours, image kube/theirs");
        assert_eq!(subjects(&unused, false), "image kube/ours");
        let many = (0..MOST_STRANGERS).map(|it| place.image(&format!("vm-{it}"))).chain(unused);
        assert_eq!(subjects(&Vec::from_iter(many), true), "image kube/ours, pool kube");
    }
}
