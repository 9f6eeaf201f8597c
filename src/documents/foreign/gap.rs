//! Values that a state doesn't hold as they are on the server. Declared, they would overwrite the real ones.

use derive_more::Display;
use heck::ToSnakeCase;
use itertools::Itertools;
use serde_json::Value;

use super::fit::{blocks, is_unset};
use crate::model::{Attributes, Error};

/// What stands in for a secret in Terraform's and Pulumi's output and in sanitized copies of it, and Pulumi's mark
/// for a value that isn't known yet.
const MASKS: [&str; 6] = [
    "<sensitive>",
    "(sensitive value)",
    "(sensitive)",
    "REDACTED_SENSITIVE",
    "[secret]",
    "04da6b54-80e4-46f7-96ec-b56ff0331ba9",
];

/// The endings of a write-only attribute, and of the counter that the state holds in its place.
const WRITE_ONLY: [&str; 3] = ["_wo", "_wo_revision", "_wo_version"];

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum Gap {
    #[display("is encrypted")]
    Encrypted,
    #[display("is write-only, and so not in the state")]
    WriteOnly,
    #[display("has only a placeholder in the state")]
    Masked,
    #[display("is missing from the state")]
    Missing,
    #[display("differs between the program and the server, as when changes to it are ignored")]
    Overwritten,
    /// JSON holds only text, so each byte that is no UTF-8 became U+FFFD.
    #[display("is binary, and was damaged when the state stored it as text")]
    Damaged,
}

impl Gap {
    /// In a value of a Secret or ConfigMap.
    pub fn in_data(value: &Value) -> Option<Self> {
        Self::within(value, true).or(value.is_null().then_some(Self::Missing))
    }

    /// Anywhere in a value. In a hash `of_secrets`, null is no way to leave an entry unset.
    pub fn within(value: &Value, of_secrets: bool) -> Option<Self> {
        match value {
            Value::String(text) if MASKS.contains(&text.as_str()) => Some(Self::Masked),
            Value::String(text) => {
                text.contains(char::REPLACEMENT_CHARACTER).then_some(Self::Damaged)
            }
            Value::Array(items) => items.iter().find_map(|item| Self::within(item, false)),
            Value::Object(entries) if of_secrets => entries.values().find_map(Self::in_data),
            Value::Object(entries) => entries.values().find_map(|it| Self::within(it, false)),
            _ => None,
        }
    }

    pub fn hint(self) -> &'static str {
        match self {
            Self::Encrypted => "Export it with --show-secrets",
            _ => "Declare the real value",
        }
    }

    /// The reason for leaving out a whole resource.
    pub fn error(self, subject: &str) -> Error {
        Error::invalid(format!("{subject} {self}")).hint(self.hint())
    }
}

pub fn is_masked(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(is_masked),
        Value::Object(entries) => entries.values().any(is_masked),
        scalar => Gap::within(scalar, false) == Some(Gap::Masked),
    }
}

/// Whether a name is that of a write-only attribute, or of its counter.
pub fn is_about_write_only(name: &str) -> bool {
    ordinary_name(name).is_some()
}

fn ordinary_name(name: &str) -> Option<String> {
    let name = name.to_snake_case();
    WRITE_ONLY.iter().find_map(|ending| name.strip_suffix(ending)).map(String::from)
}

/// The attributes that were given in their write-only form.
pub fn write_only(values: &Attributes) -> Vec<String> {
    let options = values.iter().filter(|(name, _)| name.to_snake_case() == "mount_options");
    let inner = options.flat_map(|(_, it)| blocks(Some(it.clone()))).flatten().collect_vec();
    let all = values.iter().chain(inner.iter().map(|(name, value)| (name, value)));
    all.filter(|(_, value)| !is_unset(value))
        .filter_map(|(name, _)| ordinary_name(name))
        .unique()
        .collect()
}
