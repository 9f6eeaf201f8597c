//! What each VM of a node is launched with. A change takes effect at the next launch.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::compute::Os;
use super::network::{LoadBalancer, Network};
use super::script::Script;
use super::security::{Login, Security, VaultSecret};
use super::storage::{BootDiagnostics, DataDisk, Image, OsDisk};
use super::values::{Reference, distinct};
use super::{Extent, Name};
use crate::backends::spot::node::marks;
use crate::model::{Attributes, Error, Result};

const BANNED_IN_VM_NAMES: &str = r#"~!@#$%^&*()=+_[]{}|;:.'",<>/?"#;

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Launch {
    /// What the VM boots from: one of `marketplace_images`, `galleries` and `custom_images`. Needed at
    /// creation. It is fixed while `should_persist_os_disk` is true.
    pub image: Option<Image>,
    /// The virtual network and the VM's interfaces, of which one is primary. Needed at creation. It is
    /// fixed while `should_persist_network` is true.
    #[schemars(extend("x-whole" = true))]
    pub network: Option<Network>,
    /// The administrator's account. Windows needs `password`, and Linux that or `ssh_public_key`. The
    /// password can't be read back; a refresh sends it. It is fixed while `should_persist_os_disk` is true.
    #[schemars(extend("x-whole" = true))]
    pub login: Option<Login>,
    /// The disk that the VM boots from. A new block needs `type`.
    #[schemars(extend("x-whole" = true))]
    os_disk: Option<OsDisk>,
    /// The disks that a VM is launched with, each known by its `lun`. Dropping or shrinking one takes
    /// `force => true`. For a running VM, see `attach_data_disks`.
    data_disks: Option<Vec<DataDisk>>,
    /// Whether and where Azure keeps the boot log. `unmanaged` needs `storage_url`, and `managed` takes none.
    #[schemars(extend("x-whole" = true))]
    boot_diagnostics: Option<BootDiagnostics>,
    /// Provisioning data such as cloud-init's, as text or base64. It is fixed while `should_persist_os_disk` is true.
    #[schemars(extend("x-null" = ""))]
    custom_data: Option<Script>,
    /// Data that the VM can fetch from Azure's metadata service, as text or base64.
    #[schemars(extend("x-null" = ""))]
    user_data: Option<Script>,
    /// A script that runs before a VM is ended, as text or base64. It can't be read back; a refresh
    /// sends it. It is fixed while `should_persist_os_disk` is true.
    #[schemars(extend("writeOnly" = true, "x-null" = ""))]
    shutdown_script: Option<Script>,
    /// Azure VM extensions, each known by its `name`. `protected_settings` can't be read back; a refresh
    /// or any change to the list sends them.
    pub extensions: Option<Vec<Extension>>,
    /// The load balancers and application gateways that the VM joins.
    #[schemars(extend("x-wire" = "loadBalancersConfig.loadBalancers"))]
    load_balancers: Option<Vec<LoadBalancer>>,
    /// The user-assigned identities that the VM acts as. One in another subscription needs `subscription_id`.
    managed_service_identities: Option<Vec<Identity>>,
    /// The groups that keep the VM physically near others.
    proximity_placement_groups: Option<Vec<Reference>>,
    /// Certificates to install from key vaults. `certificate_store` is for Windows, which needs it.
    secrets: Option<Vec<VaultSecret>>,
    /// Secure boot, the virtual TPM and encryption. `confidential_os_disk_encryption` needs `ConfidentialVM`.
    security: Option<Security>,
    /// All the Azure tags of the VM and its resources, except Tautline's own.
    tags: Option<Vec<Tag>>,
    /// A licence that you already own: `Windows_Server`, `Windows_Client`, `RHEL_BYOS` or `SLES_BYOS`.
    license_type: Option<Name>,
    /// The name of every VM that the node launches. It displaces `vm_name_prefix`.
    #[schemars(length(max = 64), extend("x-displaces" = ["vm_name_prefix"]))]
    vm_name: Option<Name>,
    /// How the names of the VMs and their resources start. It displaces `vm_name`.
    #[schemars(length(max = 25), extend("x-displaces" = ["vm_name"]))]
    vm_name_prefix: Option<Name>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Identity {
    name: Name,
    resource_group_name: Name,
    subscription_id: Option<Name>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Tag {
    #[schemars(length(min = 1, max = 512))]
    tag_key: String,
    #[schemars(length(max = 512))]
    tag_value: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-key" = ["name"]))]
pub struct Extension {
    pub name: Name,
    r#type: Name,
    publisher: Name,
    api_version: String,
    minor_version_auto_upgrade: bool,
    public_settings: Option<Attributes>,
    #[schemars(extend("x-secret" = true, "writeOnly" = true))]
    pub protected_settings: Option<Attributes>,
}

impl Launch {
    pub(super) fn check(&self, os: Option<Os>, extent: Extent) -> Result<()> {
        let mut checks = Vec::from_iter(self.image.iter().map(Image::check));
        checks.extend(self.network.iter().map(|network| network.check(extent)));
        checks.extend(self.boot_diagnostics.iter().map(|diagnostics| diagnostics.check(extent)));
        checks.extend(self.security.iter().map(|security| security.check(extent)));
        checks.extend(self.load_balancers.iter().flatten().map(|balancer| balancer.check(extent)));
        checks.extend(self.secrets.iter().flatten().map(|secret| secret.check(os, extent)));
        // Spot never returns the password, so only a declared login can be checked.
        let login = self.login.as_ref().filter(|_| extent == Extent::Declared);
        checks.extend(login.map(|login| login.check(os)));
        checks.extend([
            distinct("data_disks", "lun", self.data_disks.iter().flatten().map(|disk| disk.lun)),
            distinct("extensions", "name", self.extensions.iter().flatten().map(|each| &each.name)),
            distinct("tags", "tag_key", self.tags.iter().flatten().map(|tag| &tag.tag_key)),
            self.check_tags(),
            self.check_license(os),
            self.check_vm_names(),
        ]);
        Error::all(checks)
    }

    fn check_tags(&self) -> Result<()> {
        let reserved = self.tags.iter().flatten().find(|tag| marks::is_reserved(&tag.tag_key));
        reserved.map_or(Ok(()), |Tag { tag_key, .. }| {
            Err(Error::at("tags", format!("{tag_key} is Tautline's own")).hint("Leave it out"))
        })
    }

    fn check_vm_names(&self) -> Result<()> {
        let (attribute, Name(name)) = match (&self.vm_name, &self.vm_name_prefix) {
            (Some(_), Some(_)) => {
                let problem = "can't be set with vm_name_prefix";
                return Err(Error::at("vm_name", problem).hint("Keep one"));
            }
            (Some(name), None) => ("vm_name", name),
            (None, Some(prefix)) => ("vm_name_prefix", prefix),
            (None, None) => return Ok(()),
        };
        let is_banned =
            |c: char| c.is_whitespace() || c.is_control() || BANNED_IN_VM_NAMES.contains(c);
        if name.contains(is_banned) || name.ends_with('-') {
            let problem = "can't end in a hyphen, or hold spaces or other punctuation";
            return Err(Error::at(attribute, problem));
        }
        Ok(())
    }

    fn check_license(&self, os: Option<Os>) -> Result<()> {
        let (Some(license), Some(os)) = (&self.license_type, os) else { return Ok(()) };
        let foreign = match os {
            Os::Linux => ["Windows_Server", "Windows_Client"],
            Os::Windows => ["RHEL_BYOS", "SLES_BYOS"],
        };
        if foreign.iter().any(|name| license.is(name)) {
            return Err(Error::at("license_type", format!("{license} is for another os")));
        }
        Ok(())
    }
}
