//! The tasks that read and converge resources.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Task, outcome, read};
use crate::documents::declarations::Inputs;
use crate::documents::request::{Defaults, Request};
use crate::engine::{Mode, Run, Session};
use crate::model::{Attributes, Ensure, Result};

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
#[schemars(deny_unknown_fields)]
pub struct Apply {
    #[serde(flatten)]
    input: Input,
    /// With `bundle`: whether to remove its Kubernetes members that the input no longer has.
    prune: Option<bool>,
}

impl Task for Apply {
    const NAME: &'static str = "apply";
    const WRITES: bool = true;

    async fn run(self, session: &Session, mode: Mode) -> Result<Value> {
        converge(session, mode, Request { prune: self.prune == Some(true), ..self.input.into() })
            .await
    }
}

/// Removes what `apply` would make of the same input, or all members of `bundle`.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Delete {
    #[serde(flatten)]
    input: Input,
}

impl Task for Delete {
    const NAME: &'static str = "delete";
    const WRITES: bool = true;

    async fn run(self, session: &Session, mode: Mode) -> Result<Value> {
        converge(session, mode, Request { ensure: Ensure::Absent, ..self.input.into() }).await
    }
}

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// What `tautline apply` takes: `TYPE: {TITLE: {attributes}}`, or a Kubernetes object or List.
    #[schemars(extend("x-secret" = true))]
    resources: Option<Attributes>,
    /// The same as YAML or JSON text, which may hold several documents.
    #[schemars(extend("x-secret" = true))]
    content: Option<String>,
    /// Files of such text on the host, or folders of them.
    source: Option<Vec<PathBuf>>,
    /// The name of the `tautline_bundle` that the input is.
    bundle: Option<String>,
    /// A target from `tautline.yaml` on the host, for the resources that name none.
    target: Option<String>,
    /// The namespace of the resources that name none.
    namespace: Option<String>,
    /// The name of the catalog, for the resources that give none.
    owner: Option<String>,
    /// Whether to wait until Kubernetes objects are ready.
    wait: Option<bool>,
    /// Whether to replace what can't change in place.
    replace: Option<bool>,
    /// Whether to remove or replace what is bound or in use.
    force: Option<bool>,
    /// Seconds to wait for the server to finish a change.
    timeout: Option<u64>,
}

impl From<Input> for Request {
    fn from(input: Input) -> Self {
        let Input { resources, content, source, bundle, target, namespace, owner, timeout, .. } =
            input;
        let [wait, replace, force] =
            [input.wait, input.replace, input.force].map(Option::unwrap_or_default);
        let defaults = Defaults { target, namespace, owner, wait, replace, force, timeout };
        Self {
            files: source.unwrap_or_default(),
            content,
            resources,
            bundle,
            defaults,
            ..Self::default()
        }
    }
}

async fn converge(session: &Session, mode: Mode, request: Request) -> Result<Value> {
    let Inputs { declarations, warnings, .. } = request.read(&session.registry)?;
    let mut result = outcome(&Run::new(session, declarations).converge_all(mode, |_, _| {}).await);
    if !warnings.is_empty() {
        result["warnings"] = warnings.into();
    }
    Ok(result)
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
