//! The attributes of the two CSI volume types.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::topology::{Topology, TopologyRequest};
use super::volume::Volume;
use crate::backends::nomad::capability::{self, Capability};
use crate::backends::nomad::size::Size;
use crate::backends::nomad::wire::{Map, if_set};
use crate::backends::nomad::workflow::{VolumeType, Workflow};
use crate::model::Secret;

const CREATION_ONLY: &[&str] = &["snapshot_id", "clone_id"];
const REGISTRATION_ONLY: &[&str] = &["external_id", "context", "deregister_on_destroy"];

pub const CREATION: VolumeType = VolumeType {
    workflow: Workflow::Create,
    docs: "A volume that a CSI plugin creates for Nomad.\n\n\
           Removing or replacing it has the plugin destroy its storage. A refresh sends `secrets` and \
           mount flags again.",
    example: "
nomad_csi_volume { 'db':
  ensure       => present,
  plugin_id    => 'ceph',
  capacity_min => '10GiB',
  parameters   => { 'clusterID' => 'main', 'pool' => 'nomad' },
  secrets      => { 'userID' => 'nomad', 'userKey' => Sensitive(lookup('ceph_key')) },
  capabilities => [{ 'access_mode' => 'single-node-writer', 'attachment_mode' => 'file-system' }],
}",
    own: CREATION_ONLY,
    foreign: REGISTRATION_ONLY,
};

pub const REGISTRATION: VolumeType = VolumeType {
    workflow: Workflow::Register,
    docs: "Existing storage, offered to Nomad's jobs through a CSI plugin.\n\n\
           Removing it only deregisters: the storage stays. A refresh sends `secrets` and mount flags again.",
    example: "
nomad_csi_volume_registration { 'archive':
  ensure       => present,
  plugin_id    => 'nfs',
  external_id  => 'archive',
  context      => { 'server' => 'nas.example.com', 'share' => '/archive' },
  capabilities => [{ 'access_mode' => 'multi-node-reader-only', 'attachment_mode' => 'file-system' }],
}",
    own: REGISTRATION_ONLY,
    foreign: CREATION_ONLY,
};

/// The attributes of both types. Those that a type lacks are `None`.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Spec {
    /// The ID that jobs give as `source`. The default is the title.
    pub volume_id: Option<String>,
    /// The volume's namespace. The default is the target's, or else `default`.
    pub namespace: Option<String>,
    /// The name that Nomad shows and the storage system knows; the volume's ID at creation.
    #[schemars(length(min = 1))]
    pub display_name: Option<String>,
    /// The ID of the CSI plugin. Needed at creation.
    #[schemars(length(min = 1))]
    pub plugin_id: Option<String>,
    /// How jobs may use the volume, in any order. Needed at creation.
    #[serde(default)]
    #[schemars(schema_with = "capability::of_csi_volumes")]
    pub capabilities: Option<Vec<Capability>>,
    /// The least size, such as `10GiB`. Raising it grows the volume; it never shrinks.
    pub capacity_min: Option<Size>,
    /// The greatest size that the plugin may choose.
    pub capacity_max: Option<Size>,
    /// The filesystem, and flags for mounting it. The flags are secret, and are compared with those last sent.
    pub mount_options: Option<MountOptions>,
    /// All of the volume's parameters, which Nomad hands to the plugin.
    pub parameters: Option<Map>,
    /// Credentials for the plugin. They are compared with those last sent.
    /// Every change has to send them again, so declare them, or `{}` if there are none.
    #[serde(skip_serializing)]
    pub secrets: Option<BTreeMap<String, Secret>>,
    /// For ceph-csi: the title of a `ceph_client`, such as `nomad` or `prod//nomad`. Each run reads its key from Ceph,
    /// and adds `userID` and `userKey` to `secrets`. So no catalog holds the key, and a rotation reaches the volume.
    pub key_from: Option<String>,
    /// Where the volume must be, and where it had best be, accessible from.
    pub topology_request: Option<TopologyRequest>,
    /// The storage system's ID of a snapshot to restore. It excludes `clone_id`.
    pub snapshot_id: Option<String>,
    /// The storage system's ID of a volume to copy. It excludes `snapshot_id`.
    pub clone_id: Option<String>,
    /// The storage system's ID of the volume. Needed at creation.
    #[schemars(length(min = 1))]
    pub external_id: Option<String>,
    /// All that the plugin must be told in order to mount the volume.
    pub context: Option<Map>,
    /// `false` keeps the volume registered: removing or replacing it is then refused.
    pub deregister_on_destroy: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MountOptions {
    pub fs_type: Option<String>,
    #[serde(skip_serializing)]
    pub mount_flags: Option<Vec<Secret>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Outputs {
    /// The volume's ID.
    id: String,
    /// The volume's size in bytes, or 0 if the plugin hasn't said.
    capacity: i64,
    /// The least size that was asked for.
    capacity_min_bytes: i64,
    /// The greatest size that was asked for.
    capacity_max_bytes: i64,
    /// Whether jobs can be placed with the volume now.
    schedulable: bool,
    /// Whether the plugin needs a controller.
    controller_required: bool,
    /// How many of the plugin's controllers should run.
    controllers_expected: i64,
    /// How many of the plugin's controllers are healthy.
    controllers_healthy: i64,
    /// How many nodes should run the plugin.
    nodes_expected: i64,
    /// On how many nodes the plugin is healthy.
    nodes_healthy: i64,
    /// The name that the plugin gives itself.
    plugin_provider: String,
    /// The plugin's version.
    plugin_provider_version: String,
    /// Where the volume is accessible from.
    topologies: Vec<Topology>,
    /// The storage system's ID of the volume.
    external_id: String,
    /// What the plugin noted in order to mount the volume.
    context: Map,
}

impl Spec {
    pub fn of(volume: &Volume) -> Self {
        Self {
            volume_id: Some(volume.id.clone()),
            namespace: Some(volume.namespace.clone()),
            display_name: if_set(&volume.name),
            plugin_id: Some(volume.plugin_id.clone()),
            capabilities: if_set(&volume.requested_capabilities),
            capacity_min: Size::of(volume.requested_capacity_min),
            capacity_max: Size::of(volume.requested_capacity_max),
            mount_options: if_set(&volume.mount_options.fs_type)
                .map(|fs_type| MountOptions { fs_type: Some(fs_type), mount_flags: None }),
            parameters: if_set(&volume.parameters),
            topology_request: volume.requested_topologies.as_ref().and_then(TopologyRequest::of),
            snapshot_id: if_set(&volume.snapshot_id),
            clone_id: if_set(&volume.clone_id),
            external_id: if_set(&volume.external_id),
            context: if_set(&volume.context),
            ..Self::default()
        }
    }
}

impl Outputs {
    pub fn of(volume: &Volume) -> Self {
        Self {
            id: volume.id.clone(),
            capacity: volume.capacity,
            capacity_min_bytes: volume.requested_capacity_min,
            capacity_max_bytes: volume.requested_capacity_max,
            schedulable: volume.schedulable,
            controller_required: volume.controller_required,
            controllers_expected: volume.controllers_expected,
            controllers_healthy: volume.controllers_healthy,
            nodes_expected: volume.nodes_expected,
            nodes_healthy: volume.nodes_healthy,
            plugin_provider: volume.provider.clone(),
            plugin_provider_version: volume.provider_version.clone(),
            topologies: Topology::all(&volume.topologies),
            external_id: volume.external_id.clone(),
            context: volume.context.clone(),
        }
    }
}
