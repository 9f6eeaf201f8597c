//! The administrator's account on a VM.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::compute::Os;
use crate::model::{Error, REDACTED, Result, Secret};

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
        match (os, &self.password, &self.ssh_public_key) {
            (Some(Os::Windows), None, _) => {
                Err(Error::at("login.password", "is needed on Windows"))
            }
            (Some(Os::Linux), None, None) => {
                Err(Error::at("login", "needs ssh_public_key or password on Linux"))
            }
            _ => Ok(()),
        }
    }
}
