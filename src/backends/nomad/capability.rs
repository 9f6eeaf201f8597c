//! The ways in which jobs may use a volume.

use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// An access mode and an attachment mode. They are strings, because Nomad stores a CSI volume's modes
/// without checking them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Capability {
    #[serde(alias = "AccessMode")]
    access_mode: String,
    #[serde(alias = "AttachmentMode")]
    attachment_mode: String,
}

impl Capability {
    pub fn writes(&self) -> bool {
        !self.access_mode.ends_with("reader-only")
    }

    /// Whether several nodes may have its filesystem mounted while one of them writes.
    pub fn shares_filesystem(&self) -> bool {
        self.writes()
            && self.access_mode.starts_with("multi-node")
            && self.attachment_mode == "file-system"
    }
}

/// Capabilities as Nomad's API takes them.
pub fn body(capabilities: &[Capability]) -> Value {
    let one = |each: &Capability| json!({ "AccessMode": each.access_mode, "AttachmentMode": each.attachment_mode });
    capabilities.iter().map(one).collect()
}

/// The schema of a host volume's capabilities.
pub fn of_host_volumes(_: &mut SchemaGenerator) -> Schema {
    schema(&["single-node-single-writer", "single-node-multi-writer"])
}

/// The schema of a CSI volume's capabilities.
pub fn of_csi_volumes(_: &mut SchemaGenerator) -> Schema {
    schema(&["multi-node-reader-only", "multi-node-single-writer", "multi-node-multi-writer"])
}

/// `own_modes` are the access modes beyond the two that both kinds of volume have.
fn schema(own_modes: &[&str]) -> Schema {
    let access_modes = [&["single-node-writer", "single-node-reader-only"], own_modes].concat();
    json_schema!({
        "type": "array",
        "minItems": 1,
        "items": {
            "type": "object",
            "properties": {
                "access_mode": { "type": "string", "enum": access_modes },
                "attachment_mode": { "type": "string", "enum": ["file-system", "block-device"] },
            },
            "required": ["access_mode", "attachment_mode"],
            "additionalProperties": false,
        },
    })
}
