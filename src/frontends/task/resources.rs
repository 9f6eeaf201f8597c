//! The tasks that read and converge resources.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Task, outcome, read};
use crate::documents::declarations::Inputs;
use crate::documents::request::Request;
use crate::engine::{Mode, Run, Session};
use crate::model::{Ensure, Result};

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
    async fn run(self, session: &Session, _: Mode) -> Result<Value> {
        let Self { type_name, names, namespace, kind, target } = self;
        let query = json!({ "namespace": namespace, "kind": kind, "target": target });
        let listing = read(session, &type_name, &names.unwrap_or_default(), query).await?;
        let mut result = json!({ "resources": listing.items });
        if !listing.gaps.is_empty() {
            result["warnings"] = session.unseen(listing.gaps).into();
        }
        Ok(result)
    }
}

/// Converges resources, and returns `changed` and a report for each under `resources`.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Apply {
    #[serde(flatten)]
    request: Request,
    /// With `bundle`: whether to remove its Kubernetes members that the input no longer has.
    prune: Option<bool>,
}

impl Task for Apply {
    async fn run(self, session: &Session, mode: Mode) -> Result<Value> {
        converge(session, mode, Request { prune: self.prune == Some(true), ..self.request }).await
    }
}

/// Removes what `apply` would make of the same input, or all members of `bundle`.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Delete {
    #[serde(flatten)]
    request: Request,
}

impl Task for Delete {
    async fn run(self, session: &Session, mode: Mode) -> Result<Value> {
        converge(session, mode, Request { ensure: Ensure::Absent, ..self.request }).await
    }
}

async fn converge(session: &Session, mode: Mode, request: Request) -> Result<Value> {
    let Inputs { declarations, warnings, .. } = request.read(&session.registry)?;
    let mut result =
        outcome(&Run::with_head_start(session, declarations).converge_all(mode, |_, _| {}).await);
    if !warnings.is_empty() {
        result["warnings"] = warnings.into();
    }
    Ok(result)
}

/// Lists Nomad's client nodes, and returns them under `nodes`.
#[derive(Deserialize, Serialize, JsonSchema)]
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
    async fn run(self, session: &Session, _: Mode) -> Result<Value> {
        Ok(json!({ "nodes": read(session, "nomad_node", &[], json!(self)).await?.items }))
    }
}
