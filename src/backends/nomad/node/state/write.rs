//! Changes a node's state, and waits for its drain.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use super::history::drain_mark;
use super::live::{Live, metadata_request};
use super::spec::{LOCAL, Meta, Wanted};
use super::withdrawal::{Withdrawal, set_note};
use crate::backends::nomad::Client;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::errors::is_denial;
use crate::backends::nomad::node::lookup::Node;
use crate::backends::nomad::node::{allocations, lookup};
use crate::backends::nomad::wire::NO_ID;
use crate::model::{Error, ErrorKind, Result, unless_denied};
use crate::support::wait::{self, Progress};
use crate::transport::http::Request;

const RIGHT: &str = "node { policy = \"write\" }";

/// A planned write.
pub struct Write {
    pub node: Node,
    pub scheduling: Option<Scheduling>,
    /// See [`Withdrawal::needs_another`].
    pub needs_another: bool,
    pub reason: Option<String>,
    /// The keys that differ.
    pub meta: Meta,
}

#[derive(Clone, Copy)]
pub enum Scheduling {
    Drain(Drain),
    /// Ends a running drain.
    Cancel {
        is_eligible: bool,
    },
    /// Changes only whether the node takes work.
    Mark {
        is_eligible: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Drain {
    pub deadline: Option<Duration>,
    pub ignores_system_jobs: bool,
    /// False if someone else has made the node ineligible already.
    pub owns_ineligibility: bool,
}

impl Write {
    pub async fn apply(self, context: &Context<'_>) -> Result<()> {
        let Self { node, scheduling, needs_another, reason, meta } = self;
        if !meta.is_empty() {
            write_meta(context.client, &node.id, &meta).await?;
        }
        let drain = match scheduling {
            None => return Ok(()),
            Some(Scheduling::Drain(drain)) => Some(drain),
            Some(Scheduling::Mark { is_eligible: false }) => None,
            Some(
                call @ (Scheduling::Cancel { is_eligible } | Scheduling::Mark { is_eligible }),
            ) => {
                call.send(context.client, &node.id, None).await?;
                // The note goes last, or a run that fails in between would leave the node out of service for good.
                if is_eligible {
                    set_note(context, &node, None).await;
                }
                return Ok(());
            }
        };
        Withdrawal { node, drain, needs_another, reason }.apply(context).await
    }
}

pub async fn write_meta(client: &Client, node_id: &str, meta: &Meta) -> Result<()> {
    let request = metadata_request(Method::POST, node_id).json(&json!({ "Meta": meta }));
    client.call(request, RIGHT).await.map(drop)
}

impl Scheduling {
    /// Only a drain can carry a `reason`.
    pub async fn send(self, client: &Client, node_id: &str, reason: Option<&str>) -> Result<()> {
        client.call(self.request(node_id, reason), RIGHT).await.map(drop)
    }

    fn request(self, node_id: &str, reason: Option<&str>) -> Request {
        let body = match self {
            Self::Drain(drain) => json!({
                "DrainSpec": {
                    "Deadline": nanoseconds(drain.deadline),
                    "IgnoreSystemJobs": drain.ignores_system_jobs,
                },
                "Meta": drain_mark(drain.owns_ineligibility, reason),
            }),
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
    let probe = Scheduling::Mark { is_eligible: true }.request(NO_ID, None).read_only();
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
