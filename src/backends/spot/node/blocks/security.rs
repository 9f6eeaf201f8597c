//! A VM's hardening and certificates.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Extent;
use super::compute::Os;
use super::values::Reference;
use crate::model::{Error, Result};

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
        let is_ordinary = extent.lacks(&self.security_type)
            || matches!(
                self.security_type,
                Some(SecurityType::Standard | SecurityType::TrustedLaunch)
            );
        if is_ordinary && self.confidential_os_disk_encryption == Some(true) {
            return Err(Error::at(
                "security.confidential_os_disk_encryption",
                "needs the security_type ConfidentialVM",
            ));
        }
        Ok(())
    }
}

impl VaultSecret {
    pub(super) fn check(&self, os: Option<Os>, extent: Extent) -> Result<()> {
        self.vault_certificates.iter().try_for_each(
            |Certificate { certificate_store: store, .. }| {
                let problem = match os {
                    Some(Os::Windows) if extent.lacks(store) => {
                        "each certificate needs a certificate_store on Windows"
                    }
                    Some(Os::Linux) if store.is_some() => "certificate_store can't be set on Linux",
                    _ => return Ok(()),
                };
                Err(Error::at("secrets", problem))
            },
        )
    }
}
