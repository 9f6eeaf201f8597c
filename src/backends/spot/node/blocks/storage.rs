//! The disks that a VM is launched with, and where its boot log goes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Extent;
use crate::model::{Error, Result};

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OsDisk {
    #[schemars(extend("x-needed" = true))]
    r#type: Option<OsDiskType>,
    #[schemars(range(min = 1, max = 1023), extend("x-wire" = "sizeGB"))]
    size_gb: Option<u64>,
    caching: Option<Caching>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-key" = ["lun"]))]
pub struct DataDisk {
    pub lun: u64,
    #[schemars(range(min = 1, max = 1023), extend("x-wire" = "sizeGB"))]
    size_gb: u64,
    r#type: DataDiskType,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[expect(non_camel_case_types, reason = "these are Azure's names")]
enum OsDiskType {
    Standard_LRS,
    StandardSSD_LRS,
    StandardSSD_ZRS,
    Premium_LRS,
    Premium_ZRS,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[expect(non_camel_case_types, reason = "these are Azure's names")]
pub enum DataDiskType {
    Standard_LRS,
    StandardSSD_LRS,
    StandardSSD_ZRS,
    Premium_LRS,
    Premium_ZRS,
    PremiumV2_LRS,
    UltraSSD_LRS,
}

#[derive(Deserialize, Serialize, JsonSchema)]
enum Caching {
    None,
    ReadOnly,
    ReadWrite,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BootDiagnostics {
    #[schemars(extend("x-needed" = true))]
    is_enabled: Option<bool>,
    #[schemars(extend("x-needed" = true))]
    r#type: Option<LogStorage>,
    #[schemars(extend("x-wire" = "storageUri", "x-alias" = "storageUrl", "x-null" = ""))]
    storage_url: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum LogStorage {
    Managed,
    Unmanaged,
}

impl BootDiagnostics {
    pub(super) fn check(&self, extent: Extent) -> Result<()> {
        let path = "boot_diagnostics.storage_url";
        let url = self.storage_url.as_deref();
        match self.r#type {
            Some(LogStorage::Unmanaged) if extent.lacks(&url) || url == Some("") => {
                Err(Error::at(path, "is needed when type is unmanaged"))
            }
            Some(LogStorage::Managed) if url.is_some_and(|url| !url.is_empty()) => {
                Err(Error::at(path, "can't be set when type is managed")
                    .hint("Declare it as '' to clear it"))
            }
            _ => Ok(()),
        }
    }
}
