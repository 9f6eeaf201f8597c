//! Lets a clone mount beside its parent. XFS refuses a second filesystem with the same UUID, unless it is mounted
//! `nouuid`. ceph-csi always does that, and the in-tree driver never.

use super::spec::{Driver, Spec, VolumeMode};
use super::volume::Volume;
use crate::backends::kubernetes::api::Context;
use crate::support::rbd;

const XFS: &str = "xfs";
const NO_UUID: &str = "nouuid";

/// A volume's mount options with `nouuid`. `None` if nothing has to be added.
pub fn added_to(context: &Context<'_>, volume: &Volume, options: &[String]) -> Option<Vec<String>> {
    (!has_it(options) && needs_it(context, volume))
        .then(|| options.iter().cloned().chain([NO_UUID.into()]).collect())
}

fn has_it(options: &[String]) -> bool {
    options.iter().flat_map(|it| it.split(',')).any(|it| it.trim() == NO_UUID)
}

/// The mount options that a declaration means for a volume that stands. `None` leaves them as they are.
pub fn options_for(context: &Context<'_>, volume: &Volume, spec: &Spec) -> Option<Vec<String>> {
    let (declared, own) = (spec.mount_options.clone(), &volume.settings.mount_options);
    if is_xfs(volume) && spec.fs_type.as_ref().is_some_and(|it| it != XFS) {
        // No other filesystem would mount with it.
        return declared
            .or_else(|| Some(own.iter().filter(|it| *it != NO_UUID).cloned().collect()));
    }
    let added = added_to(context, volume, declared.as_ref().unwrap_or(own));
    added.filter(|_| spec.chosen_driver() != Some(Driver::Csi)).or(declared)
}

fn is_xfs(volume: &Volume) -> bool {
    volume.settings.volume_mode == VolumeMode::Filesystem
        && volume.backing.source.fs_type.as_deref() == Some(XFS)
}

/// One that has it keeps it, as its image is a clone still when no manifest says so any more.
fn needs_it(context: &Context<'_>, volume: &Volume) -> bool {
    let is_clone = || {
        let image = volume.backing.image();
        let declared = context.ledger.declared(&rbd::image_key(&image.pool?, "", &image.name))?;
        Some(declared.get("clone_of")?.is_string())
    };
    volume.backing.csi.is_none()
        && is_xfs(volume)
        && (has_it(&volume.settings.mount_options) || is_clone() == Some(true))
}
