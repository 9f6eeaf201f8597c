//! Azure VM extensions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Name;
use crate::model::Attributes;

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
