//! Makes a PersistentVolume read-only. Both drivers ignore `readOnly` in its source, so it takes a mount
//! option or an access mode to enforce that.

use serde_json::{Value, json};

use super::spec::{AccessMode, Spec, VolumeMode};
use super::volume::Volume;
use crate::model::{Error, Result};

/// The in-tree driver takes its mount options from here, if a volume has this annotation.
const OPTIONS_ANNOTATION: &str = "volume.beta.kubernetes.io/mount-options";

/// Whether the node keeps pods from writing.
pub fn is_enforced(volume: &Volume) -> bool {
    let has = |wanted| effective_options(volume).any(|option| option == wanted);
    is_mapped_read_only(volume)
        || (volume.settings.volume_mode == VolumeMode::Filesystem && has("ro") && !has("rw"))
}

/// A kubelet passes only the first access mode to ceph-csi.
fn is_mapped_read_only(volume: &Volume) -> bool {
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

/// The mount options that [`enforce`] gives a volume.
pub fn options_for(volume: &Volume) -> &'static [&'static str] {
    let fs_type = volume.backing.source.attributes().fs_type.unwrap_or_default();
    // The in-tree driver maps a ReadOnlyMany volume read-write, even while another node has the image. A
    // plain `ro` mount would then replay that node's filesystem journal.
    let may_meet_writer = volume.backing.csi.is_none()
        && volume.settings.access_modes == [AccessMode::ReadOnlyMany]
        && ["ext3", "ext4", "xfs"].contains(&fs_type.as_str());
    match volume.settings.volume_mode {
        VolumeMode::Block => &[],
        VolumeMode::Filesystem if may_meet_writer => &["ro", "norecovery"],
        VolumeMode::Filesystem => &["ro"],
    }
}

/// The merge patch that keeps pods from writing to a volume, or why there is none.
pub fn enforce(volume: &Volume, spec: &Spec) -> Result<Value> {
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
    let mut options = volume.settings.mount_options.clone();
    let is_missing = |needed: &&&str| !effective_options(volume).any(|option| option == **needed);
    options.extend(options_for(volume).iter().filter(is_missing).map(ToString::to_string));
    Ok(json!({ "spec": { "mountOptions": options } }))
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
            true => json!({"csi": {"driver": "rbd.csi.ceph.com", "readOnly": true}}),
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
