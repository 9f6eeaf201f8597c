//! What a VM boots from, the disks that it is launched with, and where its boot log goes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Extent, Name};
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

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Image {
    #[schemars(extend("x-wire" = "marketplace", "x-whole" = true, "x-displaces" = ["galleries", "custom_images"]))]
    marketplace_images: Option<Marketplace>,
    #[schemars(extend("x-wire" = "gallery", "x-whole" = true, "x-displaces" = ["marketplace_images", "custom_images"]))]
    galleries: Option<Gallery>,
    #[schemars(extend("x-wire" = "custom", "x-whole" = true, "x-displaces" = ["marketplace_images", "galleries"]))]
    custom_images: Option<Custom>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Marketplace {
    publisher: Name,
    offer: Name,
    sku: Name,
    #[schemars(extend("default" = "latest"))]
    version: Option<Name>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Gallery {
    #[schemars(extend("x-wire" = "resourceGroupName"))]
    gallery_resource_group_name: Name,
    gallery_name: Name,
    image_name: Name,
    version_name: Name,
    spot_account_id: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Custom {
    #[schemars(extend("x-wire" = "resourceGroupName"))]
    custom_image_resource_group_name: Name,
    name: Name,
}

impl Image {
    /// A marketplace image has no account, so it needs a login. A gallery or custom image may bring its own.
    pub fn needs_login(&self) -> bool {
        self.marketplace_images.is_some()
    }

    pub(super) fn check(&self) -> Result<()> {
        let problem = "needs exactly one of marketplace_images, galleries and custom_images";
        match (&self.marketplace_images, &self.galleries, &self.custom_images) {
            (Some(_), None, None) | (None, Some(_), None) | (None, None, Some(_)) => Ok(()),
            _ => Err(Error::at("image", problem)),
        }
    }
}
