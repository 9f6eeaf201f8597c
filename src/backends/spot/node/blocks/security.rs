//! A VM's hardening and certificates, and its administrator's account.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::Extent;
use super::compute::Os;
use super::values::Reference;
use crate::model::{Error, REDACTED, Result, Secret};

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Security {
    security_type: Option<SecurityType>,
    secure_boot_enabled: Option<bool>,
    #[schemars(extend("x-wire" = "vTpmEnabled"))]
    vtpm_enabled: Option<bool>,
    encryption_at_host: Option<bool>,
    #[schemars(extend("x-null" = false))]
    confidential_os_disk_encryption: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
enum SecurityType {
    Standard,
    TrustedLaunch,
    ConfidentialVM,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-key" = ["source_vaults"]))]
pub struct VaultSecret {
    #[schemars(extend("x-wire" = "sourceVault"))]
    source_vaults: Reference,
    vault_certificates: Vec<Certificate>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Certificate {
    certificate_url: String,
    certificate_store: Option<String>,
}

impl Security {
    pub(super) fn check(&self, extent: Extent) -> Result<()> {
        let is_ordinary = match self.security_type {
            Some(SecurityType::Standard | SecurityType::TrustedLaunch) => true,
            _ => extent.lacks(&self.security_type),
        };
        if is_ordinary && self.confidential_os_disk_encryption == Some(true) {
            let path = "security.confidential_os_disk_encryption";
            return Err(Error::at(path, "needs the security_type ConfidentialVM"));
        }
        Ok(())
    }
}

impl VaultSecret {
    pub(super) fn check(&self, os: Option<Os>, extent: Extent) -> Result<()> {
        let mut stores = self.vault_certificates.iter().map(|each| &each.certificate_store);
        let problem = match os {
            Some(Os::Windows) if stores.any(|store| extent.lacks(store)) => {
                "each certificate needs a certificate_store on Windows"
            }
            Some(Os::Linux) if stores.any(Option::is_some) => {
                "certificate_store can't be set on Linux"
            }
            _ => return Ok(()),
        };
        Err(Error::at("secrets", problem))
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Login {
    #[schemars(length(min = 1))]
    user_name: String,
    ssh_public_key: Option<String>,
    #[schemars(length(min = 1), extend("writeOnly" = true))]
    password: Option<Password>,
}

#[derive(Deserialize, JsonSchema)]
struct Password(Secret);

impl Password {
    /// `None` for the placeholder in an export, which stands for whatever the node has.
    fn text(&self) -> Option<&str> {
        Some(self.0.expose()).filter(|text| *text != REDACTED)
    }
}

impl Serialize for Password {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.text().serialize(serializer)
    }
}

impl Login {
    pub fn has_placeholder(&self) -> bool {
        self.password.as_ref().is_some_and(|password| password.text().is_none())
    }

    pub(super) fn check(&self, os: Option<Os>) -> Result<()> {
        let (path, problem) = match (os, &self.password, &self.ssh_public_key) {
            (Some(Os::Windows), None, _) => ("login.password", "is needed on Windows"),
            (Some(Os::Linux), None, None) => ("login", "needs ssh_public_key or password on Linux"),
            _ => return Ok(()),
        };
        Err(Error::at(path, problem))
    }
}
