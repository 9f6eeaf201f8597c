//! Writes host volumes, and waits for them.

use http::Method;
use serde::Deserialize;

use super::lookup;
use super::volume::Volume;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::namespace;
use crate::backends::nomad::node::lookup as nodes;
use crate::backends::nomad::workflow::{Workflow, recover_removal};
use crate::model::{Error, ErrorKind, Result};
use crate::support::wait::{self, Progress};
use crate::transport::http::Request;

/// Before Nomad 1.11.2, a policy can't name the narrower `host-volume-delete`.
pub const REMOVAL_RIGHT: &str = "host-volume-write";

/// A planned write.
pub enum Write {
    /// Makes a volume, or updates the one with its ID.
    Put(Volume),
    Remove(Removal),
    Replace(Box<Removal>, Volume),
}

/// A volume to remove.
pub struct Removal {
    pub volume: Volume,
    /// Whether Nomad is to forget the volume although it can't tell the node.
    pub without_node: bool,
}

impl Write {
    pub async fn apply(self, context: &Context<'_>, workflow: Workflow) -> Result<()> {
        match self {
            Self::Put(volume) => put(context, workflow, &volume).await,
            Self::Remove(removal) => removal.apply(context).await,
            Self::Replace(removal, new) => {
                let Volume { namespace, id, .. } = &removal.volume;
                let read = || lookup::get(context.client, namespace, id);
                if let Err(error) = removal.apply(context).await {
                    recover_removal(context, error, read).await?;
                }
                let created = async {
                    if new.node_id.is_empty() && !removal.without_node {
                        removal.await_node(context).await?;
                    }
                    put(context, workflow, &new).await
                };
                created.await.map_err(|error| error.during("the old volume is gone, but"))
            }
        }
    }
}

async fn put(context: &Context<'_>, workflow: Workflow, volume: &Volume) -> Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        #[serde(default)]
        warnings: String,
    }
    let verb = if workflow == Workflow::Create { "create" } else { "register" };
    let request = Request::new(Method::PUT, format!("/v1/volume/host/{verb}"))
        .query("namespace", &volume.namespace)
        .json(&volume.body())
        .with_timeout(context.timeout);
    let right = namespace::right(&format!("host-volume-{verb}"), &volume.namespace);
    let answer: Answer = context.client.call(request, &right).await?.json()?;
    if !answer.warnings.is_empty() {
        context.warnings.add(answer.warnings);
    }
    Ok(())
}

impl Removal {
    async fn apply(&self, context: &Context<'_>) -> Result<()> {
        let Volume { id, namespace, .. } = &self.volume;
        let request = Request::new(Method::DELETE, lookup::path(id)).query("namespace", namespace);
        let request = request.query("force", self.without_node.to_string());
        let right = namespace::right(REMOVAL_RIGHT, namespace);
        context.client.call(request.with_timeout(context.timeout), &right).await.map(drop)
    }

    /// Nomad places no volume on a node that still reports one of that name.
    async fn await_node(&self, context: &Context<'_>) -> Result<()> {
        let look = || async {
            let node = nodes::get(context.client, &self.volume.node_id).await?;
            let mut mounts = node.iter().flat_map(|node| node.host_volumes.values());
            let is_reported = mounts.any(|mount| mount.id == self.volume.id);
            Ok(Progress::unless(is_reported.then_some("it still reports it")))
        };
        wait::until("the node to drop the old volume", context.timeout, look).await
    }
}

/// Waits until the node reports a new volume, which takes some seconds. A timeout of 0 skips the wait.
pub async fn await_ready(context: &Context<'_>, volume: &Volume) -> Result<()> {
    if volume.state == "unavailable" {
        let Volume { name, node_id, .. } = volume;
        context.warnings.add(format!("host volume '{name}' is unavailable: check node {node_id}"));
    }
    if volume.state != "pending" || context.timeout.is_zero() {
        return Ok(());
    }
    wait::until("the volume to be ready", context.timeout, || async {
        match lookup::get(context.client, &volume.namespace, &volume.id).await? {
            Some(now) if now.state == "ready" => Ok(Progress::Done(())),
            Some(now) => Ok(Progress::Waiting(format!("it is {}", now.state))),
            None => Err(Error::new(ErrorKind::Unverified, "it was removed before it was ready")
                .hint("Look for another tool that removes it")),
        }
    })
    .await
}
