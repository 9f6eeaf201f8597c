//! Text that must not be shown.

use std::borrow::Cow;

use derive_more::Debug;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

/// What stands in the place of a secret in all output.
pub const REDACTED: &str = "[redacted]";

/// A secret attribute value or credential.
///
/// Its schema is marked, so the engine hides the changes of any attribute that holds one, and
/// removes its text from messages.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
#[debug("{REDACTED}")]
pub struct Secret(String);

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl JsonSchema for Secret {
    fn schema_name() -> Cow<'static, str> {
        "Secret".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "x-secret": true })
    }
}
