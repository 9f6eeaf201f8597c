//! The attributes of the two host volume types.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::constraint::Constraint;
use super::volume::Live;
use crate::backends::nomad::capability::{self, Capability};
use crate::backends::nomad::size::{self, Size};
use crate::backends::nomad::wire::{Map, if_set};
use crate::backends::nomad::workflow::{VolumeType, Workflow};
use crate::model::{Descriptor, Export, Misuse, Result};

const TITLE: &str = "The volume's name, which jobs give as `source`. \
                     `NAMESPACE/NAME@NODE` also gives its namespace and node; either may be left out.";
const IDENTITY: [&str; 2] = ["namespace", "node_id"];

/// What `node_id` means to a registration.
const REGISTERED_NODE: &str = "The node that has the directory, by ID or name. The default is \
    `local`, the node of the agent that Tautline talks to. The same name on another node is another volume.";

/// What only a replacement can change. Nomad would accept new constraints, and ignore them.
pub const IMMUTABLE: [&str; 3] = ["plugin_id", "node_pool", "constraints"];

const CREATION_ONLY: &[&str] =
    &["plugin_id", "node_pool", "constraints", "capacity_min", "capacity_max"];
const REGISTRATION_ONLY: &[&str] = &["host_path", "capacity"];

pub const CREATION: VolumeType = VolumeType {
    workflow: Workflow::Create,
    docs: "A dynamic host volume that a plugin creates on a Nomad node.\n\n\
           Removing or replacing it has the plugin destroy its data.",
    example: "
nomad_dynamic_host_volume { 'scratch':
  ensure     => present,
  plugin_id  => 'mkdir',
  node_pool  => 'default',
  parameters => { 'mode' => '0770' },
}",
    own: CREATION_ONLY,
    foreign: REGISTRATION_ONLY,
};

pub const REGISTRATION: VolumeType = VolumeType {
    workflow: Workflow::Register,
    docs: "An existing directory on a Nomad node, offered to jobs as a dynamic host volume.\n\n\
           Removing the registration never touches the directory. It autorequires the `File` for `host_path`.",
    example: "
nomad_dynamic_host_volume_registration { 'uploads':
  ensure    => present,
  host_path => '/srv/uploads',
  capacity  => '100GiB',
}",
    own: REGISTRATION_ONLY,
    foreign: CREATION_ONLY,
};

/// The attributes of both types. Those that a type lacks are `None`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Spec {
    /// The node, by ID or name, or `local` for the node of the agent that Tautline talks to. Without it, a
    /// volume of this name on any node counts, so that no second one is made. A new one then goes where
    /// `node_pool` and `constraints` lead, or else on the local node.
    #[schemars(length(min = 1))]
    pub node_id: Option<String>,
    /// The host volume plugin; Nomad's own `mkdir` at creation.
    #[schemars(length(min = 1))]
    pub plugin_id: Option<String>,
    /// The pool that the volume's node must be in.
    #[schemars(length(min = 1))]
    pub node_pool: Option<String>,
    /// What the volume's node must satisfy, in any order. The default `operator` is `=`. Those that
    /// the node meets already are no change.
    pub constraints: Option<Vec<Constraint>>,
    /// The least size to ask the plugin for, such as `10GiB`. It can grow, and never shrink.
    pub capacity_min: Option<Size>,
    /// The greatest size to ask the plugin for. Until it is declared, it follows `capacity_min`.
    pub capacity_max: Option<Size>,
    /// The absolute path on the node, which must exist. Needed at creation.
    pub host_path: Option<PathBuf>,
    /// The size that Nomad reports, such as `100GiB`. It limits nothing.
    pub capacity: Option<Size>,
    /// The volume's namespace. The default is the target's, or else `default`.
    pub namespace: Option<String>,
    /// How jobs may use the volume, in any order; `single-node-writer` on a `file-system` at creation.
    #[serde(default)]
    #[schemars(schema_with = "capability::of_host_volumes")]
    pub capabilities: Option<Vec<Capability>>,
    /// All of the volume's parameters, which Nomad hands to its plugin. `mkdir` applies its own only
    /// to a new directory.
    pub parameters: Option<Map>,
}

#[derive(Serialize, JsonSchema)]
struct Outputs {
    /// The name of the volume's node.
    node_name: Option<String>,
    /// The ID that Nomad gave the volume.
    id: String,
    /// `pending` until its node reports it, then `ready` or `unavailable`.
    state: String,
    /// The volume's size.
    capacity_bytes: i64,
    /// The least size that was asked for.
    capacity_min_bytes: i64,
    /// The greatest size that was asked for.
    capacity_max_bytes: i64,
    /// The pool of the volume's node.
    node_pool: String,
    /// Empty, as no plugin made the volume.
    plugin_id: String,
    /// The constraints that Nomad holds for the volume.
    constraints: Vec<Constraint>,
    /// Where the plugin put the volume on its node.
    host_path: String,
    /// The size that the plugin reported, such as `10GiB`.
    capacity: Option<Size>,
}

pub fn descriptor(volume_type: &VolumeType) -> Descriptor {
    let create = "To have a plugin make the volume, declare a nomad_dynamic_host_volume";
    let register =
        "To offer a directory that exists, declare a nomad_dynamic_host_volume_registration";
    let mut both = Descriptor::new::<Spec>(TITLE, Duration::from_secs(60))
        .owned()
        .immutable(&IMMUTABLE)
        .parameters(&IDENTITY)
        .free_text(&["parameters"])
        .filters(&IDENTITY)
        .outputs::<Outputs>()
        .misused(&["plugin_id"], Misuse::Setting(create))
        .misused(&["host_path"], Misuse::ExistingData(register))
        .misused(&["capacity"], size::ASK_FOR_SIZE)
        .columns(&["namespace", "plugin_id", "state", "capacity", "host_path"]);
    if volume_type.workflow == Workflow::Register
        && let Some(node_id) = both.attributes.iter_mut().find(|it| it.name == "node_id")
    {
        node_id.schema["description"] = REGISTERED_NODE.into();
    }
    volume_type.describe(both)
}

pub fn export(volume_type: &VolumeType, live: &Live) -> Result<Export> {
    let Live { title, volume, node_name, .. } = live.clone();
    let columns = vec![("node", node_name.clone().unwrap_or_else(|| volume.node_id.clone()))];
    let spec = Spec {
        node_id: Some(volume.node_id),
        plugin_id: Some(volume.plugin_id.clone()),
        node_pool: if_set(&volume.node_pool),
        constraints: if_set(&volume.constraints),
        capacity_min: Size::of(volume.requested_capacity_min_bytes),
        capacity_max: Size::of(volume.requested_capacity_max_bytes),
        host_path: Some(PathBuf::from(&volume.host_path)),
        capacity: Size::of(volume.capacity_bytes),
        namespace: Some(volume.namespace),
        capabilities: if_set(&volume.requested_capabilities),
        parameters: if_set(&volume.parameters),
    };
    let outputs = Outputs {
        node_name,
        id: volume.id,
        state: volume.state,
        capacity_bytes: volume.capacity_bytes,
        capacity_min_bytes: volume.requested_capacity_min_bytes,
        capacity_max_bytes: volume.requested_capacity_max_bytes,
        node_pool: volume.node_pool,
        plugin_id: volume.plugin_id,
        constraints: volume.constraints,
        host_path: volume.host_path,
        capacity: Size::of(volume.capacity_bytes),
    };
    Ok(Export { columns, ..volume_type.export(&title, spec, outputs)? })
}
