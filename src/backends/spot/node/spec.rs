//! Everything that a manifest can say about a node.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::blocks::{Configuration, Extent};
use super::disks::{Attach, Detach, Disks};
use super::identity::Identity;
use super::import::ImportVm;
use super::power::{Power, UpdateState};
use super::removal::Deletes;
use crate::backends::spot::status::{State, Status};
use crate::model::{Ensure, Error, Result};

/// A Spot stateful node on Azure: a VM whose disks and network outlive its Spot instances.
///
/// This type follows Spot's published API and has never run against the live service. A refresh
/// sends the values that can't be read back, and recycles the node if `update_states` says so.
#[derive(Deserialize, JsonSchema)]
pub struct Spec {
    /// Spot's ID of the node, `ssn-...`, which picks one of several that have this name. With `replace`, it
    /// also means the node that has replaced that one.
    #[schemars(regex(pattern = "^ssn-[0-9A-Za-z-]+$"))]
    id: Option<String>,
    /// Whether the node has a VM. Pausing ends the VM, and keeps only what the node persists.
    /// If that loses a disk, it takes `force => true`.
    state: Option<State>,
    #[serde(flatten)]
    configuration: Configuration,
    /// Ignored with a warning, because Spot has removed this setting.
    should_persist_vm: Option<bool>,
    /// `pause` and `resume` mean the same as `state`. `recycle` replaces the VM at each refresh, and only then.
    update_states: Option<Vec<UpdateState>>,
    /// Disks to create and attach, unless the node has them. They wait while it isn't running.
    attach_data_disks: Option<Vec<Attach>>,
    /// Disks to detach, if the node has them. `should_deallocate` also deletes one, after `ttl_in_hours`
    /// or else 96. Fewer than 24 take `force => true`. They wait while the node isn't running.
    detach_data_disks: Option<Vec<Detach>>,
    /// An Azure VM to make the node from, while no node has this name. Spot stops the VM after
    /// `draining_timeout` seconds, and deletes its resources after `resources_retention_time` hours, or 96.
    import_vms: Option<ImportVm>,
    /// What removing the node deallocates, and after how many hours; 96 if unset. Without it the VM
    /// is ended, and disks, snapshots, network and addresses stay.
    deletes: Option<Deletes>,
}

/// A checked declaration.
pub struct Wanted {
    pub identity: Identity,
    pub configuration: Configuration,
    /// The same configuration as it is compared and sent, secrets included.
    pub declared: Value,
    pub power: Power,
    pub disks: Disks,
    pub import: Option<ImportVm>,
    pub deletes: Deletes,
    pub names_removed_setting: bool,
}

impl Spec {
    /// The identity that the declaration gives to a node of that name.
    pub fn identity(&self, name: &str) -> Identity {
        let general = &self.configuration.general;
        let is_hex =
            |digits: &str| digits.len() >= 8 && digits.chars().all(|c| c.is_ascii_hexdigit());
        let is_id = name.strip_prefix("ssn-").is_some_and(is_hex);
        Identity {
            name: name.into(),
            id: self.id.clone().or_else(|| is_id.then(|| name.into())),
            region: general.region.clone(),
            resource_group: general.resource_group_name.clone(),
            is_whole: false,
        }
    }

    pub fn resolve(mut self, name: &str, ensure: Ensure) -> Result<Wanted> {
        let power = Power::new(self.state, self.update_states.as_deref().unwrap_or_default());
        let attach = self.attach_data_disks.take().unwrap_or_default();
        let disks = Disks::new(attach, self.detach_data_disks.take().unwrap_or_default());
        Error::all([
            self.configuration.check(Extent::Declared),
            self.import_vms.iter().try_for_each(ImportVm::check),
            self.deletes.iter().try_for_each(Deletes::check),
            power.as_ref().map(drop).map_err(Clone::clone),
            disks.as_ref().map(drop).map_err(Clone::clone),
        ])?;
        let declared = json!(self.configuration);
        let is_whole =
            ensure == Ensure::Present && (!declared["os"].is_null() || self.import_vms.is_some());
        Ok(Wanted {
            identity: Identity { is_whole, ..self.identity(name) },
            power: power?,
            disks: disks?,
            configuration: self.configuration,
            declared,
            import: self.import_vms,
            deletes: self.deletes.unwrap_or_default(),
            names_removed_setting: self.should_persist_vm.is_some(),
        })
    }
}

impl Wanted {
    /// Whether the node may be busy with an import that an earlier run began.
    pub fn may_be_importing(&self, status: &Status) -> bool {
        status.is_busy()
            && (self.import.is_some() || status.status.to_lowercase().contains("import"))
    }
}
