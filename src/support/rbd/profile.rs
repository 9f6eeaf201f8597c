//! What tells a person which volume it is that needs an image, and who has that volume.

use derive_more::Display;
use serde::Serialize;

use super::following::Prospect;

/// A volume, by the names that its own cluster has for it.
#[derive(Clone, Default, Display, Serialize)]
#[display("{kind} {name}")]
pub struct Profile {
    pub kind: VolumeKind,
    /// Its title as a resource.
    pub name: String,
    /// That of its claim, of its workload, or in Nomad.
    pub namespace: Option<String>,
    /// A PersistentVolume's.
    pub phase: Option<String>,
    #[serde(skip)]
    pub owners: Vec<String>,
    /// The claim that it is bound to or reserved for, as `namespace/name`.
    pub claim: Option<String>,
    /// Whether its mounter can map an image that has journaling, which the kernel can't.
    #[serde(skip)]
    pub maps_journaling: bool,
    /// Whether the in-tree driver is about to get monitors that it hasn't had. It can't choose their protocol.
    #[serde(skip)]
    pub needs_msgr1: bool,
    /// The unfinished pods, as `namespace/name`, or the Nomad jobs that use it. They are looked up only if the
    /// inquiry is about everything, and pods also for a move.
    pub workloads: Vec<String>,
    /// Whether one of those runs, and so has it mounted.
    #[serde(rename = "mounted")]
    pub is_mounted: bool,
    /// Whether its claim was deleted, so that nothing can mount it.
    pub is_released: bool,
    /// Whether its reclaim policy has the image go with the volume.
    pub deletes_image: bool,
    #[serde(skip)]
    pub prospect: Prospect,
}

#[derive(Clone, Copy, Debug, Default, Display, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum VolumeKind {
    #[default]
    #[display("volume")]
    Persistent,
    #[display("inline volume")]
    Inline,
    #[display("Nomad volume")]
    Nomad,
}
