//! A resource as another tool's state holds it.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::gap::Gap;
use crate::model::{Attributes, Error, Result};

pub const DEPOSED: &str = "it was replaced, and waits to be destroyed";

/// The providers that have types which Tautline has too.
pub const PROVIDERS: [&str; 3] = ["kubernetes", "nomad", "spotinst"];

pub fn provider_of(type_name: &str) -> &str {
    type_name.split(['_', ':']).next().unwrap_or_default()
}

/// One resource of a state.
#[derive(Default)]
pub struct Stored {
    /// What its own tool calls it.
    pub address: String,
    /// Its type, as Terraform names it.
    pub type_name: String,
    pub values: Attributes,
    /// The values that are marked as secret.
    pub sensitive: Vec<String>,
    /// The values that the state doesn't hold as they are on the server.
    pub gaps: Vec<(String, Gap)>,
    /// The name of its provider's configuration, unless that is the default one.
    pub provider: Option<String>,
    /// Why it must not be declared.
    pub obstacle: Option<&'static str>,
    /// Whether its tool only reads it.
    pub is_data_source: bool,
    pub is_tainted: bool,
    /// What the user should know about its translation.
    pub notes: Vec<String>,
}

/// Reads a part of a state. The error quotes no value.
pub fn shaped<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| Error::invalid(format!("has an unexpected shape at {}", error.path())))
}
