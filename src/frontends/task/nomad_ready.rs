//! The maintenance plan's wait for a node. Polling from the plan would upload the executable for each look.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Task, read};
use crate::engine::{Mode, Session};
use crate::model::{ErrorKind, Result};
use crate::support::wait::{Progress, until};

/// Waits until a Nomad node is ready.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NomadReady {
    /// The node's name or ID.
    node: String,
    /// Seconds to wait.
    timeout: u32,
    /// A target from `tautline.yaml` on the host.
    target: Option<String>,
}

impl Task for NomadReady {
    async fn run(self, session: &Session, _: Mode) -> Result<Value> {
        let (names, query) = ([self.node], json!({ "target": self.target }));
        let look = || async {
            let nodes = read(session, "nomad_node", &names, query.clone()).await?.items;
            Ok(match nodes.first().and_then(|node| node.get("status")?.as_str()) {
                Some("ready") => Progress::Done(json!({})),
                status => Progress::Waiting(format!("it is {}", status.unwrap_or("absent"))),
            })
        };
        let timeout = Duration::from_secs(self.timeout.into());
        until("the node", timeout, look).await.map_err(|error| match error.kind {
            ErrorKind::Timeout => {
                error.hint("If it needs longer, raise the plan's `ready_timeout`")
            }
            _ => error,
        })
    }
}
