//! Values that several blocks use.

use std::borrow::Cow;
use std::fmt;

use derive_more::Display;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Error, Result};

/// The name of something in Azure, where case makes no difference.
#[derive(Clone, Deserialize, Serialize, JsonSchema, Display)]
#[schemars(extend("x-caseless" = true, "minLength" = 1))]
pub struct Name(pub String);

impl Name {
    pub fn is(&self, other: &str) -> bool {
        self.0.to_lowercase() == other.to_lowercase()
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.is(&other.0)
    }
}

/// Something in an Azure resource group.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reference {
    name: Name,
    resource_group_name: Name,
}

/// An availability zone. Spot wants text, and people write numbers.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(from = "Value")]
pub struct Zone(pub String);

impl From<Value> for Zone {
    fn from(zone: Value) -> Self {
        Self(zone.as_str().map_or_else(|| zone.to_string(), String::from))
    }
}

impl JsonSchema for Zone {
    fn schema_name() -> Cow<'static, str> {
        "Zone".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [
            { "type": "string", "enum": ["1", "2", "3"] },
            { "type": "integer", "minimum": 1, "maximum": 3 },
        ]})
    }
}

/// The first item that equals an earlier one.
pub fn first_repeat<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut seen = Vec::new();
    for item in items {
        if seen.contains(&item) {
            return Some(item);
        }
        seen.push(item);
    }
    None
}

/// Refuses a list in which two elements have the same value for `key`.
pub fn distinct(
    list: &str,
    key: &str,
    values: impl Iterator<Item: PartialEq + fmt::Display>,
) -> Result<()> {
    first_repeat(values)
        .map_or(Ok(()), |value| Err(Error::at(list, format!("has the {key} {value} twice"))))
}
