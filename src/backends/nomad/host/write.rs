//! Writes host volumes and their records, and waits for them.

use http::Method;
use serde::Deserialize;

use super::creation::Creation;
use super::replacement::{self, Replacement};
use super::volume::Volume;
use super::{listing, lookup, records};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::record::{Facts, Record};
use crate::backends::nomad::workflow::{self, Workflow, recover_removal};
use crate::model::{Error, ErrorKind, Result};
use crate::support::wait::{self, Progress};
use crate::transport::http::Request;

/// Before Nomad 1.11.2, a policy can't name the narrower `host-volume-delete`.
pub const REMOVAL_RIGHT: &str = "host-volume-write";

/// A planned write.
pub enum Write {
    Create(Box<Creation>),
    Update(Box<Update>),
    Replace(Box<Replacement>),
    Remove(Box<Removal>),
}

/// A change to a volume, to its record, or to both.
pub struct Update {
    pub live: Volume,
    pub updated: Option<Volume>,
    pub record: Record,
    pub facts: Facts,
}

/// A volume to remove.
pub struct Removal {
    pub volume: Volume,
    pub record: Record,
    /// Whether Nomad is to forget the volume although it can't tell the node.
    pub without_node: bool,
}

impl Write {
    /// Returns a new volume, as Nomad's reply shows it, with its record.
    pub async fn apply(
        self,
        context: &Context<'_>,
        workflow: Workflow,
    ) -> Result<Option<(Volume, Record)>> {
        match self {
            Self::Create(creation) => creation.apply(context, workflow).await.map(Some),
            Self::Replace(replacement) => replacement.apply(context).await.map(Some),
            Self::Update(update) => {
                let lock = records::node_lock(&update.live);
                lock.hold(context, |_| update.apply(context, workflow)).await.map(|()| None)
            }
            Self::Remove(removal) => {
                let lock = records::node_lock(&removal.volume);
                lock.hold(context, |_| removal.apply(context)).await.map(|()| None)
            }
        }
    }
}

impl Update {
    async fn apply(mut self, context: &Context<'_>, workflow: Workflow) -> Result<()> {
        if self.updated.is_some() || self.record.is_unfinished() {
            self.record.confirm(context).await?;
            confirm(context, &self.live).await?;
        }
        if self.record.is_unfinished() {
            replacement::clear_trials(context, &self.live).await?;
        }
        if let Some(updated) = &self.updated {
            put(context, workflow, updated).await?;
        }
        self.record.save(context, &self.live.id, self.facts).await
    }
}

impl Removal {
    async fn apply(mut self, context: &Context<'_>) -> Result<()> {
        self.record.confirm(context).await?;
        if self.record.is_unfinished() {
            replacement::clear_trials(context, &self.volume).await?;
        }
        delete(context, &self.volume, self.without_node).await?;
        self.record.remove(context).await;
        Ok(())
    }
}

/// Checks that a volume is still as it was read. Nomad would let a write undo another's.
pub async fn confirm(context: &Context<'_>, volume: &Volume) -> Result<()> {
    match lookup::get(context.client, &volume.namespace, &volume.id).await? {
        Some(now) if now.body() == volume.body() => Ok(()),
        _ => Err(Error::new(ErrorKind::Conflict, "it has changed since it was read")),
    }
}

/// Makes a volume, or updates the one with its ID.
pub async fn put(context: &Context<'_>, workflow: Workflow, volume: &Volume) -> Result<Volume> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        volume: Volume,
        index: u64,
    }
    let verb = if workflow == Workflow::Create { "create" } else { "register" };
    let request = Request::new(Method::PUT, format!("/v1/volume/host/{verb}"))
        .json(&serde_json::json!({ "Volume": volume.body() }));
    let right = format!("host-volume-{verb}");
    let Answer { volume: mut written, index } =
        workflow::send(context, request, &volume.namespace, &right).await?.json()?;
    if volume.id.is_empty() {
        written.create_index = index;
    }
    Ok(written)
}

/// Removes a volume. If the reply is lost it looks for the effect, as further steps follow.
pub async fn delete(context: &Context<'_>, volume: &Volume, without_node: bool) -> Result<()> {
    let Volume { id, namespace, .. } = volume;
    let request =
        Request::new(Method::DELETE, lookup::path(id)).query("force", without_node.to_string());
    match workflow::send(context, request, namespace, REMOVAL_RIGHT).await {
        Err(error) => {
            recover_removal(context, error, || lookup::get(context.client, namespace, id)).await
        }
        Ok(_) => Ok(()),
    }
}

/// Waits until the node reports a new volume, which takes some seconds. A timeout of 0 skips the wait.
pub async fn await_ready(context: &Context<'_>, volume: &Volume) -> Result<()> {
    let Volume { name, node_id, state, .. } = volume;
    if state == "unavailable" {
        context.warnings.add(format!("host volume '{name}' is unavailable: check node {node_id}"));
    }
    if state != "pending" || context.timeout.is_zero() {
        return Ok(());
    }
    wait::until("the volume to be ready", context.timeout, || async {
        match listing::state(context, volume).await? {
            Some(state) if state == "ready" => Ok(Progress::Done(())),
            Some(state) => Ok(Progress::Waiting(format!("it is {state}"))),
            None => Err(Error::new(ErrorKind::Unverified, "it was removed before it was ready")
                .hint("Look for another tool that removes it")),
        }
    })
    .await
}
