//! The tasks that read and converge resources.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Task, outcome, read};
use crate::declarations::Inputs;
use crate::engine::{Mode, Run, Session};
use crate::input::Source;
use crate::resource::{Attributes, Result};

/// Reads resources, and returns them under `resources`. `warnings` says what a listing had to leave out.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Get {
    /// The resource type, such as `kubernetes_rbd_volume_source`.
    #[serde(rename = "type")]
    type_name: String,
    /// The names to read. Without any, all are listed.
    names: Option<Vec<String>>,
    /// Only this namespace, for the types that have one.
    namespace: Option<String>,
    /// For `kubernetes_object`: the kind to list.
    kind: Option<String>,
    /// A target from `tautline.yaml` on the host.
    target: Option<String>,
}

impl Task for Get {
    const NAME: &'static str = "get";

    async fn run(self, session: &Session, _: Mode) -> Result<Value> {
        let query =
            json!({ "namespace": self.namespace, "kind": self.kind, "target": self.target });
        let names = self.names.unwrap_or_default();
        let listing = read(session, &self.type_name, &names, query).await?;
        let mut result = json!({ "resources": listing.items });
        if !listing.gaps.is_empty() {
            result["warnings"] = session.unseen(listing.gaps).into();
        }
        Ok(result)
    }
}

/// Converges resources, and returns `changed` and a report for each under `resources`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Apply {
    /// What `tautline apply` takes: `TYPE: {TITLE: {attributes}}`, or a Kubernetes object or List.
    #[schemars(extend("x-secret" = true))]
    resources: Attributes,
}

impl Task for Apply {
    const NAME: &'static str = "apply";
    const WRITES: bool = true;

    async fn run(self, session: &Session, mode: Mode) -> Result<Value> {
        let inputs = Inputs::of_source(
            &session.registry,
            Source::new("resources", Value::from(self.resources).to_string()),
        )?;
        let mut run = Run::new(session, inputs.declarations);
        Ok(outcome(&run.converge_all(mode, |_, _| {}).await))
    }
}

/// Lists Nomad's client nodes, and returns them under `nodes`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NomadNodes {
    /// One of Nomad's filter expressions, such as `Status == "ready"`.
    filter: Option<String>,
    /// The start of the nodes' IDs.
    prefix: Option<String>,
    /// Whether to include the operating system's attributes.
    os: Option<bool>,
    /// Whether to include CPU, memory, disk and network resources.
    resources: Option<bool>,
    /// A target from `tautline.yaml` on the host.
    target: Option<String>,
}

impl Task for NomadNodes {
    const NAME: &'static str = "nomad_nodes";

    async fn run(self, session: &Session, _: Mode) -> Result<Value> {
        let Self { filter, prefix, os, resources, target } = self;
        let query = json!({ "filter": filter, "prefix": prefix, "os": os, "resources": resources, "target": target });
        Ok(json!({ "nodes": read(session, "nomad_node", &[], query).await?.items }))
    }
}
