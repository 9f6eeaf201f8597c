//! What a VM boots from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Name;
use crate::model::{Error, Result};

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
        match (&self.marketplace_images, &self.galleries, &self.custom_images) {
            (Some(_), None, None) | (None, Some(_), None) | (None, None, Some(_)) => Ok(()),
            _ => Err(Error::at(
                "image",
                "needs exactly one of marketplace_images, galleries and custom_images",
            )),
        }
    }
}
