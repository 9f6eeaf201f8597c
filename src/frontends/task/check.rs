//! The task that checks volumes.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Task;
use crate::documents;
use crate::documents::request::{Defaults, Request};
use crate::engine::{Inspection, Mode, Session};
use crate::model::{Finding, Health, Result};

/// Checks all RBD volumes, and returns `status` and `findings`. It fails if the status is `critical` or `unknown`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Check {
    /// Files on the host, or folders of them, whose drift is to be reported too.
    source: Option<Vec<PathBuf>>,
    /// Only this target from `tautline.yaml` on the host. It is also that of the resources that name none.
    target: Option<String>,
    /// The namespace of the resources that name none.
    namespace: Option<String>,
}

impl Task for Check {
    async fn run(self, session: &Session, _: Mode) -> Result<Value> {
        let Self { source, target, namespace } = self;
        let defaults = Defaults { target, namespace, ..Defaults::default() };
        let request = Request { files: source.unwrap_or_default(), defaults, ..Request::default() };
        let Inspection { findings, volumes, .. } = documents::check::run(session, request).await;
        let health = Health::of(&findings);
        let mut result = json!({ "status": health, "volumes": volumes, "findings": findings });
        let mut worst =
            findings.iter().filter(|it| health > Health::Warning && it.code.health() == health);
        if let Some(Finding { subject, message, .. }) = worst.next() {
            let more =
                Some(worst.count()).filter(|it| *it > 0).map(|it| format!(" (and {it} more)"));
            result["_error"] = json!({
                "kind": format!("tautline/{}", health.to_string().to_lowercase()),
                "msg": format!("{subject}: {message}{}", more.unwrap_or_default()),
                "details": {},
            });
        }
        Ok(result)
    }
}
