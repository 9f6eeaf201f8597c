//! Writes CSI volumes.

use http::Method;
use itertools::Itertools;
use serde_json::{Value, json};

use super::volume::{self, Volume};
use super::wanted::Wanted;
use super::{plugin, secrets};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::workflow::{Workflow, recover_removal};
use crate::backends::nomad::{Client, capability, namespace};
use crate::model::{Error, ErrorKind, Result, Secret};
use crate::support::wait::{self, Progress};
use crate::transport::http::Request;

/// A planned write. A replacement has both parts.
pub struct Write {
    pub remove: Option<Volume>,
    /// A volume to make, or to update if its ID exists.
    pub put: Option<Volume>,
}

impl Write {
    pub fn put(volume: Volume) -> Self {
        Self { remove: None, put: Some(volume) }
    }

    pub async fn apply(self, context: &Context<'_>, wanted: &Wanted) -> Result<()> {
        let obstacle = || self.obstacle(context.client, wanted.workflow);
        if obstacle().await?.is_some() {
            let look = || async { obstacle().await.map(Progress::unless) };
            wait::until("the plugin", context.timeout, look).await?;
            // A job may have claimed the volume meanwhile. A conflict has the engine plan again.
            return Err(Error::new(ErrorKind::Conflict, "the plugin keeps losing its health"));
        }
        if let Some(volume) = &self.remove {
            let read = || volume::get(context.client, &volume.namespace, &volume.id);
            match send(context, removal(context, wanted, volume)?, volume).await {
                Err(error) if self.put.is_some() => recover_removal(context, error, read).await?,
                sent => sent?,
            }
        }
        let Some(volume) = &self.put else { return Ok(()) };
        let verb = if wanted.workflow == Workflow::Create { "/create" } else { "" };
        let request = Request::new(Method::PUT, volume::path(&volume.id) + verb);
        let sent = send(context, request.json(&body(wanted, volume)), volume).await;
        sent.map_err(|error| match self.remove {
            Some(_) => error.during("the old volume is gone, but"),
            None => error,
        })
    }

    /// Why a plugin that this write needs isn't ready. Deregistering needs none.
    pub async fn obstacle(&self, client: &Client, workflow: Workflow) -> Result<Option<String>> {
        let destroyed = self.remove.iter().filter(|_| workflow == Workflow::Create);
        for volume in destroyed.chain(&self.put) {
            let obstacle = plugin::obstacle(client, &volume.plugin_id, workflow).await?;
            if obstacle.is_some() {
                return Ok(obstacle);
            }
        }
        Ok(None)
    }
}

async fn send(context: &Context<'_>, request: Request, volume: &Volume) -> Result<()> {
    let right = namespace::right("csi-write-volume", &volume.namespace);
    let request = request.query("namespace", &volume.namespace).with_timeout(context.timeout);
    let reply = context.client.call(request, &right).await?;
    // Only a creation or registration has a body. The read that follows checks the outcome.
    let answer: Value = reply.json().unwrap_or_default();
    if let Some(warnings) = answer["Warnings"].as_str().filter(|text| !text.is_empty()) {
        context.warnings.add(warnings);
    }
    Ok(())
}

/// Every field that can be written, and no other: sending a volume's claims back can crash the server.
fn body(wanted: &Wanted, volume: &Volume) -> Value {
    let flags = wanted.mount_flags().unwrap_or_default().iter().map(Secret::expose).collect_vec();
    json!({ "Volumes": [{
        "ID": volume.id,
        "Name": volume.name,
        "Namespace": volume.namespace,
        "PluginID": volume.plugin_id,
        "ExternalID": volume.external_id,
        "SnapshotID": volume.snapshot_id,
        "CloneID": volume.clone_id,
        "RequestedCapacityMin": volume.requested_capacity_min,
        "RequestedCapacityMax": volume.requested_capacity_max,
        "RequestedCapabilities": capability::body(&volume.requested_capabilities),
        "RequestedTopologies": volume.requested_topologies,
        "MountOptions": { "FSType": volume.mount_options.fs_type, "MountFlags": flags },
        "Parameters": volume.parameters,
        "Context": volume.context,
        "Secrets": secrets::exposed(wanted.spec.secrets.as_ref()),
    }]})
}

fn removal(context: &Context<'_>, wanted: &Wanted, volume: &Volume) -> Result<Request> {
    let path = volume::path(&volume.id);
    if wanted.workflow == Workflow::Register {
        // A plan with claims gets here only with `force`. Nomad then drops those of ended allocations.
        let force = volume.claims().is_some();
        return Ok(Request::new(Method::DELETE, path).query("force", force.to_string()));
    }
    // Nomad adds these to the secrets that it stored.
    let mut sendable = secrets::exposed(wanted.spec.secrets.as_ref());
    for (key, _) in sendable.extract_if(.., |key, secret| !secrets::fits_header(key, secret)) {
        context.warnings.add(format!(
            "secret '{key}' can't be sent with a removal, so the plugin gets the stored one"
        ));
    }
    secrets::in_header(Request::new(Method::DELETE, path + "/delete"), &sendable)
}
