//! Makes a PersistentVolume read-only. Both drivers ignore `readOnly` in its source, so it takes a mount
//! option or an access mode to enforce that.

use serde_json::{Value, json};

use super::spec::{AccessMode, Driver, Spec, VolumeMode};
use super::volume::Volume;
use crate::model::{Changes, Error, Result};
use crate::support::rbd::filesystem;

/// The in-tree driver takes its mount options from here, if a volume has this annotation.
const OPTIONS_ANNOTATION: &str = "volume.beta.kubernetes.io/mount-options";

const NO_RECOVERY: &str = "norecovery";

/// Whether the node keeps pods from writing.
pub fn is_enforced(volume: &Volume) -> bool {
    let has = |wanted| effective_options(volume).any(|option| option == wanted);
    is_mapped_read_only(volume)
        || (volume.settings.volume_mode == VolumeMode::Filesystem && has("ro") && !has("rw"))
}

/// A kubelet passes only the first access mode to ceph-csi.
pub fn is_mapped_read_only(volume: &Volume) -> bool {
    volume.backing.csi.is_some()
        && volume.settings.access_modes.first() == Some(&AccessMode::ReadOnlyMany)
}

fn overriding_options(volume: &Volume) -> Option<&String> {
    let annotations = &volume.object.metadata().annotations;
    annotations.get(OPTIONS_ANNOTATION).filter(|_| volume.backing.csi.is_none())
}

fn effective_options(volume: &Volume) -> impl Iterator<Item = &str> {
    let lists = overriding_options(volume)
        .map_or(volume.settings.mount_options.as_slice(), std::slice::from_ref);
    lists.iter().flat_map(|list| list.split(',')).map(str::trim)
}

/// Whether a mount must leave the filesystem's journal alone. Under ceph-csi it can't write to the device, and would
/// fail on the copy of a mounted filesystem. The in-tree driver maps a ReadOnlyMany volume read-write, even while
/// another node has the image, and would replay that node's journal.
fn needs_no_recovery(volume: &Volume) -> bool {
    let source = &volume.backing.source;
    let is_due = match volume.backing.csi {
        Some(_) => is_mapped_read_only(volume) || needs_mode(volume),
        None => source.read_only && volume.settings.access_modes == [AccessMode::ReadOnlyMany],
    };
    is_due
        && volume.settings.volume_mode == VolumeMode::Filesystem
        && filesystem::takes_norecovery(source.fs_type.as_deref().unwrap_or_default())
}

/// Whether ReadOnlyMany has to come before a filesystem's other modes. Under any other, ceph-csi tries to grow a
/// filesystem that is smaller than its image, and fails if that is mounted `ro`.
fn needs_mode(volume: &Volume) -> bool {
    volume.backing.csi.is_some()
        && volume.backing.source.read_only
        && volume.settings.volume_mode == VolumeMode::Filesystem
        && !volume.settings.access_modes.contains(&AccessMode::ReadWriteOncePod)
}

/// The other modes stay, so that a claim that asks for one still binds.
fn led_by_read_only(modes: &[AccessMode]) -> Vec<AccessMode> {
    let others = modes.iter().copied().filter(|mode| *mode != AccessMode::ReadOnlyMany);
    std::iter::once(AccessMode::ReadOnlyMany).chain(others).collect()
}

/// The access modes that a declaration means for a volume that stands, with or without the one that [`enforce`]
/// puts first.
pub fn modes_for(volume: &Volume, spec: &Spec) -> Option<Vec<AccessMode>> {
    let declared = spec.access_modes.clone();
    let is_led = needs_mode(volume) && is_mapped_read_only(volume);
    let stays = spec.read_only != Some(false) && spec.chosen_driver() != Some(Driver::InTree);
    match declared {
        _ if !is_led => declared,
        Some(modes) if stays && !modes.contains(&AccessMode::ReadWriteOncePod) => {
            Some(led_by_read_only(&modes))
        }
        None if !stays => {
            volume.settings.access_modes.get(1..).filter(|it| !it.is_empty()).map(Vec::from)
        }
        declared => declared,
    }
}

/// The mount options that [`enforce`] gives a volume.
pub fn options_for(volume: &Volume) -> Vec<&'static str> {
    let is_marked =
        volume.backing.source.read_only && volume.settings.volume_mode == VolumeMode::Filesystem;
    let no_recovery = needs_no_recovery(volume).then_some(NO_RECOVERY);
    is_marked.then_some("ro").into_iter().chain(no_recovery).collect()
}

/// Refuses a read-only filesystem that ceph-csi mounts only while its image is in the right state.
pub fn check_mountable(volume: &Volume) -> Result<()> {
    let is_filesystem = volume.settings.volume_mode == VolumeMode::Filesystem;
    let is_static = volume.backing.csi.as_ref().is_some_and(|csi| csi.is_static);
    if !is_static || !is_filesystem || !is_enforced(volume) {
        return Ok(());
    }
    if !is_mapped_read_only(volume) {
        return Err(Error::refused(
            "ceph-csi can't mount it read-only once its image is larger than its filesystem, as its first access mode isn't ReadOnlyMany",
        )
        .hint("Declare read_only => true, and access_modes with ReadOnlyMany first"));
    }
    if needs_no_recovery(volume)
        && !effective_options(volume).any(|it| [NO_RECOVERY, "noload"].contains(&it))
    {
        return Err(Error::refused(
            "ceph-csi can't mount it if its filesystem wasn't unmounted cleanly, as in the clone of a volume in use",
        )
        .hint("Declare mount_options with norecovery"));
    }
    Ok(())
}

/// Whether an update gives a volume what [`enforce`] adds. One that someone else made is adopted as it is, until its
/// mount or its size changes, or the declaration names the missing option.
pub fn is_to_be_completed(volume: &Volume, spec: &Spec, changes: &Changes) -> bool {
    if volume.backing.source.read_only && !is_enforced(volume) {
        return false;
    }
    let is_asked = spec.mount_options.iter().flatten().any(|option| option == NO_RECOVERY);
    let is_own = spec.read_only == Some(true) && volume.marks().ownership.is_created;
    changes.first_of(&["capacity", "access_modes", "mount_options"]).is_some()
        || ((is_asked || is_own) && check_mountable(volume).is_err())
}

/// Reports the first access mode of `new`, if that is [`enforce`]'s doing.
pub fn report_modes(old: &Volume, new: &Volume, changes: &mut Changes) {
    let [from, to] = [old, new].map(|it| &it.settings.access_modes);
    if from.first() != to.first() && changes.first_of(&["access_modes"]).is_none() {
        changes.compare("access_modes", Some(from), Some(to));
    }
}

/// Reports what an update adds to a reader, beyond what is declared.
pub fn report_completion(old: &Volume, new: &Volume, changes: &mut Changes) {
    report_modes(old, new, changes);
    let [from, to] = [old, new].map(|it| it.settings.mount_options.as_slice());
    if changes.first_of(&["mount_options"]).is_none() {
        changes.compare_sets("mount_options", Some(from), Some(to));
    }
}

/// The merge patch that keeps pods from writing to a volume that is marked read-only, and lets any reader mount.
pub fn enforce(volume: &Volume, spec: &Spec) -> Result<Value> {
    if !volume.backing.source.read_only {
        return Ok(with_options(volume));
    }
    if volume.settings.volume_mode == VolumeMode::Block {
        return enforce_on_device(volume, spec);
    }
    if overriding_options(volume).is_some() && !is_enforced(volume) {
        return Err(Error::refused(format!(
            "it can't be made read-only, as its annotation {OPTIONS_ANNOTATION} overrides mount options"
        ))
        .hint("Move those options to mount_options, and remove the annotation"));
    }
    if effective_options(volume).any(|option| option == "rw") {
        let problem = "the mount option rw would let pods write to a read-only volume";
        return Err(Error::refused(problem).hint("Declare mount_options without it"));
    }
    let mut patch = with_options(volume);
    if needs_mode(volume) {
        let modes = led_by_read_only(&volume.settings.access_modes);
        json_patch::merge(&mut patch, &json!({ "spec": { "accessModes": modes } }));
    }
    Ok(patch)
}

fn with_options(volume: &Volume) -> Value {
    let mut missing = options_for(volume);
    missing.retain(|needed| !effective_options(volume).any(|option| option == *needed));
    if missing.is_empty() {
        return json!({});
    }
    let own = volume.settings.mount_options.iter().map(String::as_str);
    json!({ "spec": { "mountOptions": Vec::from_iter(own.chain(missing)) } })
}

/// Mount options mean nothing to a device, so only mapping it read-only will do.
fn enforce_on_device(volume: &Volume, spec: &Spec) -> Result<Value> {
    match &volume.backing.csi {
        None => Err(Error::refused("the in-tree driver can't keep a Block volume read-only").hint(
            "Use driver => csi with access_modes => ['ReadOnlyMany'], or a Filesystem volume",
        )),
        Some(_) if is_mapped_read_only(volume) => Ok(json!({})),
        Some(_) if spec.access_modes.is_some() => Err(Error::refused(
            "ceph-csi keeps a Block volume read-only only if its first access mode is ReadOnlyMany",
        )
        .hint("Declare access_modes => ['ReadOnlyMany']")),
        Some(_) => Ok(json!({ "spec": { "accessModes": [AccessMode::ReadOnlyMany] } })),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn volume(csi: bool, fields: Value) -> Value {
        let mut spec = match csi {
            true => {
                json!({"csi": {"driver": "rbd.csi.ceph.com", "readOnly": true, "volumeAttributes": {"staticVolume": "true"}}})
            }
            false => json!({"rbd": {"readOnly": true}}),
        };
        json_patch::merge(&mut spec, &json!({"accessModes": ["ReadWriteOnce"]}));
        json_patch::merge(&mut spec, &fields);
        json!({"metadata": {"name": "db"}, "spec": spec})
    }

    fn enforced(volume: &Value) -> bool {
        is_enforced(&Volume::unsaved(volume).unwrap())
    }

    #[test]
    fn only_what_the_node_acts_on_counts() {
        let many = json!({"accessModes": ["ReadOnlyMany"]});
        for (csi, fields, expected) in [
            (false, json!({}), false),
            (true, json!({}), false),
            (false, many.clone(), false),
            (true, many, true),
            (true, json!({"accessModes": ["ReadWriteOnce", "ReadOnlyMany"]}), false),
            (false, json!({"mountOptions": ["noatime,ro"]}), true),
            (true, json!({"mountOptions": ["rw", "ro"]}), false),
            (true, json!({"mountOptions": ["ro"], "volumeMode": "Block"}), false),
        ] {
            assert_eq!(enforced(&volume(csi, fields.clone())), expected, "{csi} {fields}");
        }
        let mut overridden = volume(false, json!({"mountOptions": ["ro"]}));
        overridden["metadata"]["annotations"] = json!({OPTIONS_ANNOTATION: "discard"});
        assert!(!enforced(&overridden));
    }

    #[test]
    fn a_reader_gets_what_its_driver_needs_to_mount_any_image() {
        let modes = |modes: &[&str]| json!({"accessModes": modes});
        let (many, once, pod) = ("ReadOnlyMany", "ReadWriteOnce", "ReadWriteOncePod");
        let unmarked = json!({"csi": {"readOnly": false}, "accessModes": [many]});
        for (csi, fields, expected_modes, options, mounts) in [
            (true, json!({}), &[many, once][..], &["ro", "norecovery"][..], true),
            (true, modes(&[once, many]), &[many, once], &["ro", "norecovery"], true),
            (true, modes(&[many]), &[many], &["ro", "norecovery"], true),
            (true, json!({"csi": {"fsType": "ext2"}}), &[many, once], &["ro"], true),
            (true, unmarked, &[many], &["norecovery"], true),
            (true, json!({"csi": {"readOnly": false}}), &[once], &[], true),
            (
                true,
                json!({"csi": {"readOnly": false}, "mountOptions": ["ro"]}),
                &[once],
                &["ro"],
                false,
            ),
            (true, modes(&[pod]), &[pod], &["ro"], false),
            (true, json!({"volumeMode": "Block"}), &[many], &[], true),
            (false, json!({}), &[once], &["ro"], true),
            (false, modes(&[many]), &[many], &["ro", "norecovery"], true),
        ] {
            let mut body = volume(csi, fields.clone());
            let patch = enforce(&Volume::unsaved(&body).unwrap(), &Spec::default()).unwrap();
            json_patch::merge(&mut body, &patch);
            let new = Volume::unsaved(&body).unwrap();
            assert_eq!(body["spec"]["accessModes"], json!(expected_modes), "{fields}");
            assert_eq!(new.settings.mount_options, options, "{fields}");
            assert_eq!(check_mountable(&new).is_ok(), mounts, "{fields}");
        }
    }

    #[test]
    fn enforcing_either_works_or_is_refused() {
        let outcome = |csi, fields| {
            let mut volume = volume(csi, fields);
            let patch = enforce(&Volume::unsaved(&volume).unwrap(), &Spec::default()).ok()?;
            json_patch::merge(&mut volume, &patch);
            Some(enforced(&volume))
        };
        assert_eq!(outcome(false, json!({})), Some(true));
        assert_eq!(outcome(true, json!({"volumeMode": "Block"})), Some(true));
        assert_eq!(outcome(false, json!({"volumeMode": "Block"})), None);
        assert_eq!(outcome(true, json!({"mountOptions": ["rw"]})), None);
    }
}
