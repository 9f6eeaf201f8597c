//! What is wrong with a volume, as far as Kubernetes can tell.

use itertools::Itertools;

use crate::backends::kubernetes::rbd::inline::Inline;
use crate::backends::kubernetes::rbd::read_only;
use crate::backends::kubernetes::rbd::spec::{AccessMode, Driver, Reference, VolumeMode};
use crate::backends::kubernetes::rbd::survey::{Content, Surveyed};
use crate::backends::kubernetes::rbd::volume::Volume;
use crate::model::{Code, Error, Finding, Result, enumerate};
use crate::support::rbd::{RETAIN_FIRST, VolumeKind};

const CORRECT: &str = "Correct its declaration";

/// Whether the cluster has a driver for a volume.
#[derive(Clone, Debug)]
pub enum Support {
    Ready,
    /// The in-tree driver, where it still exists.
    Deprecated,
    Removed,
    NotInstalled(String),
    /// That driver's ConfigMap is gone, or has another name.
    NoConfig(String),
    /// The entry of that ID lists none.
    NoMonitors(String),
    UnknownCluster {
        id: String,
        known: String,
    },
}

fn subject(volume: &Volume) -> String {
    format!("{} {}", VolumeKind::Persistent, volume.name())
}

/// `all` are the cluster's volumes.
pub fn of_persistent(
    surveyed: &Surveyed<Volume>,
    support: &Support,
    all: &[&Volume],
) -> Vec<Finding> {
    let (volume, subject) = (&surveyed.volume, subject(&surveyed.volume));
    if volume.is_released() && volume.journal.is_none() {
        return vec![released(volume, all)];
    }
    let advice = "Install ceph-csi, and apply the volume with driver => csi and replace => true";
    let checks =
        [volume.check_mountable(), volume.check_source(), read_only::check_mountable(volume)];
    let misconfigured = match check_stageable(volume) {
        Err(error) => Some(unmountable(&subject, error)),
        Ok(()) => checks
            .into_iter()
            .find_map(Result::err)
            .map(|error| Finding::of_error(Code::VolumeMisconfigured, &subject, error, CORRECT)),
    };
    let unenforced = (volume.backing.source.read_only && volume.is_writable()).then(|| {
        let message = "it is marked readOnly, but pods can write to it";
        Finding::new(Code::ReadOnlyWritable, &subject, message, "Apply it with read_only => true")
    });
    let findings = [
        of_driver(&subject, support, advice),
        of_secret(&subject, surveyed.secret.as_ref(), volume.backing.driver()),
        misconfigured.map(|it| retaining(it, &[volume])),
        unenforced,
        of_phase(&subject, volume),
    ];
    findings.into_iter().flatten().collect()
}

pub fn of_inline(surveyed: &Surveyed<Inline>, support: &Support) -> Vec<Finding> {
    let subject = format!("{} {}", VolumeKind::Inline, surveyed.volume.address);
    let advice = "Install ceph-csi, and give the workload a PersistentVolume and a claim instead";
    let secret = of_secret(&subject, surveyed.secret.as_ref(), Driver::InTree);
    let misconfigured =
        surveyed.volume.source.check_filesystem().err().map(|it| unmountable(&subject, it));
    [of_driver(&subject, support, advice), secret, misconfigured].into_iter().flatten().collect()
}

/// Refuses a volume that surely doesn't mount.
fn check_stageable(volume: &Volume) -> Result<()> {
    let (source, settings) = (&volume.backing.source, &volume.settings);
    let is_filesystem = settings.volume_mode == VolumeMode::Filesystem;
    if is_filesystem {
        source.check_filesystem()?;
    }
    let Some(csi) = &volume.backing.csi else { return Ok(()) };
    if is_filesystem && settings.access_modes.first() == Some(&AccessMode::ReadWriteMany) {
        volume.check_mountable()?;
    }
    csi.check_stageable(source)
}

fn unmountable(subject: &str, error: Error) -> Finding {
    Finding::of_error(
        Code::VolumeUnmountable,
        subject,
        error.during("it can't be mounted"),
        CORRECT,
    )
}

/// For a finding whose hint may lead someone to remove one of these volumes.
fn retaining(mut finding: Finding, volumes: &[&Volume]) -> Finding {
    if volumes.iter().any(|it| it.deletes_image()) {
        finding.hint = format!("{RETAIN_FIRST}. {}", finding.hint);
    }
    finding
}

/// Nothing mounts such a volume, so whatever else is wrong with it does no harm.
fn released(volume: &Volume, all: &[&Volume]) -> Finding {
    let image = volume.backing.image();
    let is_heir = |it: &&&Volume| !it.is_released() && it.backing.image().matches(&image);
    let finding =
        |message: String, hint| Finding::new(Code::VolumeReleased, subject(volume), message, hint);
    let claim = volume.claim().map(|it| format!(" {it}")).unwrap_or_default();
    match all.iter().find(is_heir) {
        Some(heir) => {
            let message = format!(
                "its claim{claim} was deleted, and the volume '{}' has its image",
                heir.name()
            );
            retaining(finding(message, "Remove this volume, and keep the image"), &[volume])
        }
        None => finding(
            format!("its claim{claim} was deleted, and no new claim can have it"),
            "To give its data to a claim, see that no other volume has its image, and apply it with that claim and rebind => true",
        ),
    }
}

/// `advice` says how to leave the in-tree driver.
fn of_driver(subject: &str, support: &Support, advice: &str) -> Option<Finding> {
    let (code, message, hint) = match support {
        Support::Ready => return None,
        Support::Deprecated => (
            Code::DriverDeprecated,
            "it is in-tree, and can't be mounted after an upgrade to Kubernetes 1.31".into(),
            advice,
        ),
        Support::Removed => (
            Code::DriverMissing,
            "it can't be mounted: it is in-tree, and Kubernetes 1.31 removed that driver".into(),
            advice,
        ),
        Support::NotInstalled(driver) => (
            Code::DriverMissing,
            format!("it can't be mounted: the CSIDriver {driver} is not installed"),
            "Install ceph-csi under that name",
        ),
        Support::NoConfig(driver) => {
            let message = "its ConfigMap can't be found, so its volumes' clusters are unknown";
            let hint = "Restore the ConfigMap ceph-csi-config. If the driver reads one of another name, keep a copy under this one";
            return Some(Finding::new(Code::Unseen, format!("driver {driver}"), message, hint));
        }
        Support::NoMonitors(id) => (
            Code::ClusterUnknown,
            format!("it can't be mounted: its driver has no monitors for cluster '{id}'"),
            "Add them to ceph-csi's ConfigMap",
        ),
        Support::UnknownCluster { id, known } => (
            Code::ClusterUnknown,
            format!("it can't be mounted: its driver has no cluster '{id}', only {known}"),
            "Add that cluster to ceph-csi's ConfigMap",
        ),
    };
    Some(Finding::new(code, subject, message, hint))
}

fn of_secret(
    subject: &str,
    secret: Option<&(Reference, Content)>,
    driver: Driver,
) -> Option<Finding> {
    let declare = "Apply the volume with secret_ref, and key or key_from";
    let (code, message, hint) = match secret {
        Some((_, Content::Key(_) | Content::Hidden)) => return None,
        // It signs in with a keyring on the nodes.
        None if driver == Driver::InTree => return None,
        None => (Code::SecretMissing, "it names no Secret, which ceph-csi needs".into(), declare),
        Some((name, Content::Missing)) => {
            (Code::SecretMissing, format!("its Secret {name} doesn't exist"), declare)
        }
        Some((name, Content::NoKey)) => {
            let message = format!("its Secret {name} has no credentials that its driver can use");
            (Code::SecretMissing, message, declare)
        }
        Some((name, Content::SeveralEntries)) => (
            Code::VolumeMisconfigured,
            format!("its Secret {name} has several entries, any of which may be taken for the key"),
            "Give it a Secret that holds only the key",
        ),
    };
    Some(Finding::new(code, subject, message, hint))
}

fn of_phase(subject: &str, volume: &Volume) -> Option<Finding> {
    let has_class = volume.attributes().storage_class.is_some();
    let (code, message, hint) = match (volume.claim(), volume.phase.as_deref()) {
        _ if volume.journal.is_some() => return Some(interrupted(subject.into())),
        (Some(claim), Some("Bound")) if volume.object.is_terminating() => (
            Code::VolumeTerminating,
            format!("it was deleted, and goes as soon as its claim {claim} does"),
            "Check that its reclaim policy is Retain, before anyone deletes the claim",
        ),
        (None, _) if !has_class => (
            Code::VolumeUnreserved,
            "any claim that fits can take it and its data, in any namespace".into(),
            "Apply it with claim => 'NAMESPACE/NAME'",
        ),
        _ => return None,
    };
    Some(Finding::new(code, subject, message, hint))
}

pub fn interrupted(subject: String) -> Finding {
    let hint = "Apply its declaration again, which finishes the job. If someone has made it anew meanwhile, compare that with the record, and delete the record";
    Finding::new(Code::Interrupted, subject, "it has an unfinished replacement", hint)
}

/// A node takes volumes with one handle for one volume.
pub fn sharing_handles(volumes: &[&Volume]) -> Vec<Finding> {
    let handles = volumes
        .iter()
        .filter(|it| !it.is_released())
        .filter_map(|it| Some((it.backing.handle()?, *it)));
    let shared = handles.into_group_map().into_iter();
    let findings = shared.flat_map(|(handle, all)| {
        let finding = |volume: &&Volume| {
            let others = all.iter().map(|it| it.name()).filter(|it| *it != volume.name());
            let clause = format!("it shares the handle '{}' with the volume", handle.name);
            let message = enumerate(&clause, others)? + ", so a pod may get the wrong image";
            let hint = "Stop their pods, and apply one of them with replace => true";
            Some(retaining(Finding::new(Code::SharedHandle, subject(volume), message, hint), &all))
        };
        Vec::from_iter(all.iter().filter_map(finding))
    });
    findings.collect()
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};

    use super::Code::*;
    use super::*;

    /// A bound in-tree volume, with a merge patch.
    pub fn volume(patch: Value) -> Volume {
        let mut volume = json!({
            "metadata": { "name": "db" },
            "spec": {
                "rbd": { "monitors": ["a"], "image": "db" },
                "accessModes": ["ReadWriteOnce"],
                "claimRef": { "namespace": "shop", "name": "db", "uid": "1" },
            },
            "status": { "phase": "Bound" },
        });
        json_patch::merge(&mut volume, &patch);
        Volume::unsaved(&volume).unwrap()
    }

    pub fn csi(name: &str, driver: &str) -> Value {
        let attributes = json!({ "clusterID": "main", "pool": name, "staticVolume": "true" });
        let csi = json!({ "driver": driver, "volumeHandle": "db", "volumeAttributes": attributes });
        json!({ "metadata": { "name": name }, "spec": { "rbd": null, "csi": csi } })
    }

    fn codes(patch: Value, content: Option<Content>, support: &Support) -> Vec<Code> {
        let secret = content.map(|it| (Reference::new(Some("shop"), "ceph"), it));
        let surveyed = Surveyed { volume: volume(patch), secret, pods: Vec::new() };
        of_persistent(&surveyed, support, &[]).iter().map(|it| it.code).collect()
    }

    #[test]
    fn judges_a_volume_by_its_own_fields() {
        let open = |class: &str| json!({ "spec": { "claimRef": null, "storageClassName": class } });
        let read_only =
            |options| json!({ "spec": { "rbd": { "readOnly": true }, "mountOptions": options } });
        for (patch, expected) in [
            (json!({}), &[][..]),
            (json!({ "status": { "phase": "Available" } }), &[]),
            (json!({ "status": { "phase": "Released" } }), &[VolumeReleased]),
            (json!({ "status": { "phase": "Failed" } }), &[VolumeReleased]),
            (json!({ "metadata": { "deletionTimestamp": "now" } }), &[VolumeTerminating]),
            (open(""), &[VolumeUnreserved]),
            (open("fast"), &[]),
            (read_only(json!([])), &[ReadOnlyWritable]),
            (read_only(json!(["ro"])), &[]),
            (json!({ "spec": { "accessModes": ["ReadWriteMany"] } }), &[VolumeMisconfigured]),
        ] {
            assert_eq!(codes(patch.clone(), None, &Support::Ready), expected, "{patch}");
        }
    }

    #[test]
    fn judges_a_volume_by_its_driver_and_its_secret() {
        let unknown = Support::UnknownCluster { id: "main".into(), known: "other".into() };
        let key = || Some(Content::Key(String::new().into()));
        for (is_csi, content, support, expected) in [
            (false, key(), Support::Deprecated, &[DriverDeprecated][..]),
            (false, Some(Content::Missing), Support::Removed, &[DriverMissing, SecretMissing]),
            (false, Some(Content::SeveralEntries), Support::Ready, &[VolumeMisconfigured]),
            (true, key(), Support::Ready, &[]),
            (true, key(), Support::NotInstalled("rbd.csi.ceph.com".into()), &[DriverMissing]),
            (true, key(), unknown, &[ClusterUnknown]),
            (true, None, Support::Ready, &[SecretMissing]),
            (true, Some(Content::NoKey), Support::Ready, &[SecretMissing]),
            (true, Some(Content::Hidden), Support::Ready, &[]),
        ] {
            let patch = if is_csi { csi("db", "rbd.csi.ceph.com") } else { json!({}) };
            assert_eq!(codes(patch, content, &support), expected);
        }
    }

    #[test]
    fn finds_what_ceph_csi_would_fail_on() {
        let many = ["ReadOnlyMany"];
        let attributes = |it| json!({ "csi": { "volumeAttributes": it } });
        let made = "0001-0004-main-0000000000000002-b0285c97-a0ce-11eb-8c66-0242ac110002";
        let provisioned =
            json!({ "volumeHandle": made, "volumeAttributes": { "staticVolume": null } });
        for (spec, expected) in [
            (json!({ "csi": { "fsType": "xsf" } }), &[VolumeUnmountable][..]),
            (json!({ "csi": { "fsType": "xsf" }, "volumeMode": "Block" }), &[]),
            (json!({ "csi": { "volumeHandle": "a/b" } }), &[VolumeUnmountable]),
            (json!({ "accessModes": ["ReadWriteMany"] }), &[VolumeUnmountable]),
            (attributes(json!({ "staticVolume": null })), &[VolumeUnmountable]),
            (attributes(json!({ "mapOptions": "crush_location=zone:a" })), &[VolumeUnmountable]),
            (attributes(json!({ "mapOptions": "krbd:crush_location=zone:a;nbd:b" })), &[]),
            (attributes(json!({ "pool": null })), &[VolumeUnmountable]),
            (attributes(json!({ "imageFeatures": "layering,bogus" })), &[VolumeUnmountable]),
            (json!({ "mountOptions": ["ro", "norecovery"] }), &[VolumeMisconfigured]),
            (json!({ "accessModes": many }), &[VolumeMisconfigured]),
            (json!({ "accessModes": many, "mountOptions": ["norecovery"] }), &[]),
            (json!({ "accessModes": many, "csi": provisioned }), &[]),
        ] {
            let mut patch = csi("db", "rbd.csi.ceph.com");
            json_patch::merge(&mut patch["spec"], &spec);
            assert_eq!(codes(patch, Some(Content::Hidden), &Support::Ready), expected, "{spec}");
        }
    }

    #[test]
    fn a_released_volume_is_rebound_only_if_no_other_has_its_image() {
        let live = volume(json!({}));
        for (policy, all, hint) in [
            ("Retain", &[][..], "To give its data"),
            ("Retain", &[&live], "Remove this"),
            ("Delete", &[&live], RETAIN_FIRST),
        ] {
            let old = json!({ "spec": { "persistentVolumeReclaimPolicy": policy }, "status": { "phase": "Released" } });
            assert!(released(&volume(old), all).hint.starts_with(hint), "{hint}");
        }
        let twins = ["Bound", "Released"].map(|phase| Volume {
            phase: Some(phase.into()),
            ..volume(csi("db", "rbd.csi.ceph.com"))
        });
        assert_eq!(sharing_handles(&Vec::from_iter(&twins)), []);
    }

    #[test]
    fn a_handle_is_shared_only_under_one_driver() {
        let all =
            [("a", "rbd.csi.ceph.com"), ("b", "rbd.csi.ceph.com"), ("c", "x.rbd.csi.ceph.com")]
                .map(|(name, driver)| volume(csi(name, driver)));
        let findings = sharing_handles(&Vec::from_iter(&all));
        assert_eq!(Vec::from_iter(findings.iter().map(|it| &it.subject)), ["volume a", "volume b"]);
    }
}
