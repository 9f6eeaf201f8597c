//! The attributes of the two host volume types.

use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Live;
use super::constraint::Constraint;
use super::volume::Volume;
use super::wanted::Declared;
use crate::backends::nomad::Workflow;
use crate::backends::nomad::capability::{self, Capability};
use crate::backends::nomad::size::{self, DeclaredRange, Size};
use crate::backends::nomad::wire::{Map, if_set};
use crate::model::{Descriptor, Export, Misuse, Result};

const TITLE: &str = "The volume's name, which jobs give as `source`. \
                     `NAMESPACE/NAME@NODE` also gives its namespace and node; either may be left out.";
const TIMEOUT: Duration = Duration::from_secs(60);
const IDENTITY: [&str; 2] = ["namespace", "node_id"];

/// What sets the two types apart.
pub trait HostSpec: DeserializeOwned + Send + 'static {
    const NAME: &str;
    const WORKFLOW: Workflow;

    fn descriptor() -> Descriptor;

    fn declared(self) -> Result<Declared>;

    fn export(live: &Live) -> Result<Export>;
}

/// An existing directory on a Nomad node, offered to jobs as a dynamic host volume.
///
/// Removing the registration never touches the directory. It autorequires the `File` for `host_path`.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Registration {
    /// The node that has the directory, by ID or name. The default is the node of the agent that
    /// Tautline talks to. The same name on another node is another volume.
    #[schemars(length(min = 1))]
    node_id: Option<String>,
    /// The absolute path on the node, which must exist. Needed at creation.
    host_path: Option<String>,
    /// The size that Nomad reports, such as `100GiB`. It limits nothing.
    capacity: Option<Size>,
    #[serde(flatten)]
    common: Common,
}

/// A dynamic host volume that a plugin creates on a Nomad node.
///
/// Removing or replacing it has the plugin destroy its data.
#[derive(Debug, Deserialize, Serialize, JsonSchema)]
pub struct Creation {
    /// The node, by ID or name. Without it, a volume of this name on any node counts, so that no
    /// second one is made. A new one then goes where `node_pool` and `constraints` lead, or else on
    /// the node of the agent that Tautline talks to.
    #[schemars(length(min = 1))]
    node_id: Option<String>,
    /// The host volume plugin; Nomad's own `mkdir` at creation.
    #[schemars(length(min = 1))]
    plugin_id: Option<String>,
    /// The pool that the volume's node must be in.
    #[schemars(length(min = 1))]
    node_pool: Option<String>,
    /// What the volume's node must satisfy, in any order. The default `operator` is `=`.
    constraints: Option<Vec<Constraint>>,
    /// The least size to ask the plugin for, such as `10GiB`. It can grow, and never shrink.
    capacity_min: Option<Size>,
    /// The greatest size to ask the plugin for. Until it is declared, it follows `capacity_min`.
    capacity_max: Option<Size>,
    #[serde(flatten)]
    common: Common,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
struct Common {
    /// The volume's namespace. The default is the target's, or else `default`.
    namespace: Option<String>,
    /// How jobs may use the volume, in any order; `single-node-writer` on a `file-system` at creation.
    #[serde(default)]
    #[schemars(schema_with = "capability::of_host_volumes")]
    capabilities: Option<Vec<Capability>>,
    /// All of the volume's parameters, which Nomad hands to its plugin. `mkdir` applies its own only
    /// to a new directory.
    parameters: Option<Map>,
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
}

#[derive(Serialize, JsonSchema)]
struct RegistrationOutputs {
    #[serde(flatten)]
    common: Outputs,
    /// The pool of the volume's node.
    node_pool: String,
    /// Empty, as no plugin made the volume.
    plugin_id: String,
    /// The constraints that Nomad holds for the volume.
    constraints: Vec<Constraint>,
}

#[derive(Serialize, JsonSchema)]
struct CreationOutputs {
    #[serde(flatten)]
    common: Outputs,
    /// Where the plugin put the volume on its node.
    host_path: String,
    /// The size that the plugin reported, such as `10GiB`.
    capacity: Option<Size>,
}

impl HostSpec for Registration {
    const NAME: &str = "nomad_dynamic_host_volume_registration";
    const WORKFLOW: Workflow = Workflow::Register;

    fn descriptor() -> Descriptor {
        describe::<Self, RegistrationOutputs>()
            .misused(
                &["plugin_id"],
                Misuse::Setting(
                    "To have a plugin make the volume, declare a nomad_dynamic_host_volume",
                ),
            )
            .example(
                "
nomad_dynamic_host_volume_registration { 'uploads':
  ensure    => present,
  host_path => '/srv/uploads',
  capacity  => '100GiB',
}",
            )
    }

    fn declared(self) -> Result<Declared> {
        Ok(Declared {
            node: self.node_id,
            host_path: self.host_path.map(Into::into),
            capacity: size::bytes("capacity", self.capacity.as_ref())?,
            ..self.common.declared()
        })
    }

    fn export(live @ Live { title, volume, .. }: &Live) -> Result<Export> {
        let spec = Self {
            node_id: Some(volume.node_id.clone()),
            host_path: Some(volume.host_path.clone()),
            capacity: Size::of(volume.capacity_bytes),
            common: Common::of(volume),
        };
        let outputs = RegistrationOutputs {
            common: Outputs::of(live),
            node_pool: volume.node_pool.clone(),
            plugin_id: volume.plugin_id.clone(),
            constraints: volume.constraints.clone(),
        };
        Export::with_outputs(title, spec, outputs)
    }
}

impl HostSpec for Creation {
    const NAME: &str = "nomad_dynamic_host_volume";
    const WORKFLOW: Workflow = Workflow::Create;

    fn descriptor() -> Descriptor {
        let register =
            "To offer a directory that exists, declare a nomad_dynamic_host_volume_registration";
        describe::<Self, CreationOutputs>()
            .immutable(&super::plan::IMMUTABLE)
            .misused(&["host_path"], Misuse::ExistingData(register))
            .misused(&["capacity"], size::ASK_FOR_SIZE)
            .example(
                "
nomad_dynamic_host_volume { 'scratch':
  ensure     => present,
  plugin_id  => 'mkdir',
  node_pool  => 'default',
  parameters => { 'mode' => '0770' },
}",
            )
    }

    fn declared(self) -> Result<Declared> {
        Ok(Declared {
            node: self.node_id,
            plugin_id: self.plugin_id,
            node_pool: self.node_pool,
            constraints: self.constraints,
            range: DeclaredRange::new(self.capacity_min.as_ref(), self.capacity_max.as_ref())?,
            ..self.common.declared()
        })
    }

    fn export(live @ Live { title, volume, .. }: &Live) -> Result<Export> {
        let spec = Self {
            node_id: Some(volume.node_id.clone()),
            plugin_id: Some(volume.plugin_id.clone()),
            node_pool: if_set(&volume.node_pool),
            constraints: if_set(&volume.constraints),
            capacity_min: Size::of(volume.requested_capacity_min_bytes),
            capacity_max: Size::of(volume.requested_capacity_max_bytes),
            common: Common::of(volume),
        };
        let outputs = CreationOutputs {
            common: Outputs::of(live),
            host_path: volume.host_path.clone(),
            capacity: Size::of(volume.capacity_bytes),
        };
        Export::with_outputs(title, spec, outputs)
    }
}

fn describe<Spec: JsonSchema, Outputs: JsonSchema>() -> Descriptor {
    Descriptor::new::<Spec>(TITLE, TIMEOUT)
        .outputs::<Outputs>()
        .parameters(&IDENTITY)
        .filters(&IDENTITY)
        .columns(&["namespace", "plugin_id", "state", "capacity", "host_path"])
}

impl Common {
    fn declared(self) -> Declared {
        let Self { namespace, capabilities, parameters } = self;
        Declared { namespace, capabilities, parameters, ..Declared::default() }
    }

    fn of(volume: &Volume) -> Self {
        Self {
            namespace: Some(volume.namespace.clone()),
            capabilities: if_set(&volume.requested_capabilities),
            parameters: if_set(&volume.parameters),
        }
    }
}

impl Outputs {
    fn of(Live { volume, node_name, .. }: &Live) -> Self {
        Self {
            node_name: node_name.clone(),
            id: volume.id.clone(),
            state: volume.state.clone(),
            capacity_bytes: volume.capacity_bytes,
            capacity_min_bytes: volume.requested_capacity_min_bytes,
            capacity_max_bytes: volume.requested_capacity_max_bytes,
        }
    }
}
