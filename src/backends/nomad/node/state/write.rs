//! Changes a node's state, and waits for its drain.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use super::live::{Live, metadata_request};
use super::spec::{LOCAL, Meta, Wanted};
use crate::backends::nomad::Client;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::errors::is_denial;
use crate::backends::nomad::node::{allocations, lookup};
use crate::backends::nomad::wire::NO_ID;
use crate::model::{Error, ErrorKind, Result, unless_denied};
use crate::support::wait::{self, Progress};
use crate::transport::http::Request;

const RIGHT: &str = "node { policy = \"write\" }";

/// A planned write.
pub struct Write {
    pub node_id: String,
    pub scheduling: Option<Scheduling>,
    /// The keys that differ.
    pub meta: Meta,
}

#[derive(Clone, Copy)]
pub enum Scheduling {
    /// With its deadline, if it has one.
    Drain(Option<Duration>),
    /// Ends a running drain.
    Cancel { is_eligible: bool },
    /// Changes only whether the node takes work.
    Mark { is_eligible: bool },
}

impl Write {
    pub async fn apply(self, client: &Client) -> Result<()> {
        if !self.meta.is_empty() {
            let request = metadata_request(Method::POST, &self.node_id);
            client.call(request.json(&json!({ "Meta": self.meta })), RIGHT).await?;
        }
        if let Some(scheduling) = self.scheduling {
            client.call(scheduling.request(&self.node_id), RIGHT).await?;
        }
        Ok(())
    }
}

impl Scheduling {
    fn request(self, node_id: &str) -> Request {
        let body = match self {
            Self::Drain(deadline) => json!({ "DrainSpec": { "Deadline": nanoseconds(deadline) } }),
            Self::Cancel { is_eligible } => {
                json!({ "DrainSpec": null, "MarkEligible": is_eligible })
            }
            Self::Mark { is_eligible: true } => json!({ "Eligibility": "eligible" }),
            Self::Mark { is_eligible: false } => json!({ "Eligibility": "ineligible" }),
        };
        let route = if matches!(self, Self::Mark { .. }) { "/eligibility" } else { "/drain" };
        Request::new(Method::PUT, lookup::path(node_id) + route).json(&body)
    }
}

/// To Nomad, 0 means no deadline, and a negative one means at once.
fn nanoseconds(deadline: Option<Duration>) -> Value {
    match deadline {
        None => json!(0),
        Some(Duration::ZERO) => json!(-1),
        Some(duration) => json!(duration.as_nanos()),
    }
}

/// Waits until the node is empty. Even with a timeout of 0, a node that isn't empty is a failure,
/// because the next resource may reboot it.
pub async fn await_drain(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<()> {
    let look = || async {
        let now = Live::read(context, &live.node.id, &live.title, Some(wanted)).await?;
        let left = now.as_ref().and_then(Live::pending);
        if now.is_some_and(|now| now.is_draining() || now.is_drained()) {
            return Ok(Progress::unless(left));
        }
        let left = left.map(|it| format!(": {it}")).unwrap_or_default();
        let problem = format!("the drain was cancelled, or spared some jobs{left}");
        Err(Error::new(ErrorKind::Unverified, problem).hint("The next run starts another"))
    };
    wait::until(&format!("node {} to drain", live.node.name), context.timeout, look).await
}

/// Whether the token may read jobs in every namespace. It asks about a namespace that doesn't exist,
/// which only a wildcard rule can cover.
pub async fn may_see_all_jobs(client: &Client) -> Result<bool> {
    Ok(unless_denied(allocations::check_visible(client, NO_ID, "").await)?.is_some())
}

/// The rights that the declaration needs and the token lacks. Nomad checks rights before it looks for
/// the node, so a write to an ID that no node has is a harmless probe.
pub async fn missing_rights(context: &Context<'_>, wanted: &Wanted) -> Result<Vec<String>> {
    let (client, mut missing) = (context.client, Vec::new());
    let probe = Scheduling::Mark { is_eligible: true }.request(NO_ID).read_only();
    if is_denial(&client.send(probe).await?) {
        missing.push("node write, to change a node's state".into());
    }
    if wanted.node == LOCAL && unless_denied(lookup::local_id(context).await)?.is_none() {
        missing.push("agent read, to find the local node".into());
    }
    if wanted.drain == Some(true) && !may_see_all_jobs(client).await? {
        missing.push("read-job in namespace \"*\", to see what a drain moves".into());
    }
    Ok(missing)
}
