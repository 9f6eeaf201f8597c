//! `kubernetes_rbd_volume_source`: an RBD image, held by a PersistentVolume or inline in a workload.

pub mod access;
pub mod adoption;
mod backing;
pub mod check;
mod cloned;
mod credentials;
mod csi;
mod csi_config;
pub mod embedded;
mod following;
pub mod growth;
mod handover;
mod imageless;
mod inline;
mod key;
mod leftovers;
mod persistent;
pub mod race;
mod read;
mod read_only;
mod rebind;
mod replace;
mod reservation;
mod source;
mod spec;
mod survey;
mod update;
pub mod usage;
mod volume;
mod volume_index;
mod workload;

use std::sync::Arc;
use std::time::Duration;

use self::spec::{Outputs, Spec};
use super::api::Context;
use crate::engine::{AnyType, Either, register};
use crate::model::Descriptor;

const NAME: &str = "kubernetes_rbd_volume_source";

/// What a PersistentVolume can't change in place.
const IMMUTABLE: [&str; 15] = [
    "monitors",
    "image",
    "pool",
    "user",
    "keyring",
    "secret_ref",
    "fs_type",
    "read_only",
    "volume_mode",
    "driver",
    "cluster_id",
    "csi_driver",
    "mounter",
    "map_options",
    "image_features",
];

const COLUMNS: [&str; 8] =
    ["phase", "claim", "capacity", "pool", "image", "driver", "read_only", "mount_path"];

const EXAMPLE: &str = "
kubernetes_rbd_volume_source { 'db':
  ensure     => present,
  monitors   => ['ceph-a:6789', 'ceph-b:6789'],
  image      => 'db',
  pool       => 'kube',
  secret_ref => { 'name' => 'ceph' },
  claim      => 'default/db',
}";

/// The type. A title with a `/` means an inline volume, and any other a PersistentVolume.
pub fn resource_type() -> Arc<dyn AnyType> {
    let first = register(NAME, persistent::PersistentSource);
    let second = register(NAME, inline::InlineSource);
    Arc::new(Either { first, second, is_second: |name| name.contains('/') })
}

fn descriptor() -> Descriptor {
    let name = "The name of the PersistentVolume, or `namespace/kind/workload/volume` for an inline volume.";
    Descriptor::new::<Spec>(name, Duration::from_secs(60))
        .outputs::<Outputs>()
        .immutable(&IMMUTABLE)
        .parameters(&["rebind"])
        .free_text(&["mount_options", "map_options"])
        .owned()
        .columns(&COLUMNS)
        .example(EXAMPLE)
}

/// Adds advice on moving to ceph-csi to the server's warning about the in-tree driver.
fn advise<T>(context: &Context<'_>, outcome: T) -> T {
    for warning in context.warnings.take() {
        // Without its field's path, the warning is the same for all volumes and is shown once.
        context.warnings.add(match warning.split_once(".rbd: ") {
            Some((_, text)) => format!(
                "in-tree RBD is {text}. To mount it there, install ceph-csi, then use a PersistentVolume with driver => csi and replace => true"
            ),
            None => warning,
        });
    }
    outcome
}
