//! What other tools have written down, as declarations: Nomad's volume specifications, Terraform's
//! state and Pulumi's export.

mod fit;
mod kubernetes;
mod pulumi;
mod same_type;
mod stored;
mod terraform;
mod volume_spec;

use serde_json::Value;

use crate::engine::{Declaration, Registry};
use crate::model::Result;

pub use volume_spec::{is_volume_spec, volume_spec};

/// The declarations that say the same as another tool's document.
#[derive(Debug, Default)]
pub struct Translation {
    pub declarations: Vec<Declaration>,
    /// What they leave out, and why.
    pub omissions: Vec<String>,
}

/// Whether a document is Terraform's or Pulumi's.
pub fn is_state(document: &Value) -> bool {
    terraform::is_document(document) || pulumi::is_document(document)
}

pub fn state(registry: &Registry, document: Value) -> Result<Translation> {
    let resources = match terraform::is_document(&document) {
        true => terraform::resources(document)?,
        false => pulumi::resources(document)?,
    };
    Ok(stored::translate(registry, resources))
}
