//! The single requests that write a CSI volume.

use http::Method;
use serde::Deserialize;
use serde_json::json;

use super::secrets;
use super::volume::{self, Volume};
use super::wanted::Wanted;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::namespace;
use crate::backends::nomad::workflow::{Workflow, recover_removal};
use crate::model::{Ensure, Error, ErrorKind, Result};
use crate::support::wait::{self, Progress};
use crate::transport::http::Request;

/// Makes a volume, and returns it as Nomad holds it. A lost reply is looked up.
pub async fn make(
    context: &Context<'_>,
    wanted: &Wanted,
    how: Workflow,
    new: &Volume,
) -> Result<Volume> {
    let read = || volume::get(context.client, &new.namespace, &new.id);
    if let Err(error) = put(context, wanted, how, new).await {
        let look =
            || async { Ok(read().await?.map_or(Progress::Waiting(String::new()), Progress::Done)) };
        return wait::recover(error, context.timeout, look).await;
    }
    let problem = "the server accepted the write, but the volume doesn't exist";
    read().await?.ok_or_else(|| Error::new(ErrorKind::Unverified, problem))
}

/// Makes a volume, or updates the one that has its ID.
pub async fn put(
    context: &Context<'_>,
    wanted: &Wanted,
    how: Workflow,
    volume: &Volume,
) -> Result<()> {
    let mut body = volume.body();
    let secrets = secrets::exposed(wanted.spec.secrets.as_ref());
    let flags = json!({ "MountFlags": wanted.exposed_flags() });
    json_patch::merge(&mut body, &json!({ "Secrets": secrets, "MountOptions": flags }));
    let verb = if how == Workflow::Create { "/create" } else { "" };
    let request = Request::new(Method::PUT, volume::path(&volume.id) + verb);
    send(context, request.json(&json!({ "Volumes": [body] })), volume).await
}

/// Destroys a volume or deregisters it, as undoes that workflow. A lost reply is looked up.
pub async fn remove(
    context: &Context<'_>,
    wanted: &Wanted,
    how: Workflow,
    old: &Volume,
) -> Result<()> {
    let request = match how {
        Workflow::Create => destruction(context, wanted, old)?,
        // A plan with claims gets here only with `force`. Nomad then drops those of ended allocations.
        Workflow::Register => Request::new(Method::DELETE, volume::path(&old.id))
            .query("force", old.claims().is_some().to_string()),
    };
    let Err(error) = send(context, request, old).await else { return Ok(()) };
    recover_removal(context, error, || volume::get(context.client, &old.namespace, &old.id)).await
}

fn destruction(context: &Context<'_>, wanted: &Wanted, old: &Volume) -> Result<Request> {
    // Nomad adds these to the secrets that it stored. They are meant for the declared plugin alone.
    let is_meant = wanted.ensure == Ensure::Absent
        || wanted.spec.plugin_id.as_ref().is_none_or(|id| *id == old.plugin_id);
    let mut sendable = secrets::exposed(wanted.spec.secrets.as_ref().filter(|_| is_meant));
    for (key, _) in sendable.extract_if(.., |key, secret| !secrets::fits_header(key, secret)) {
        context.warnings.add(format!(
            "secret '{key}' can't be sent with a removal, so the plugin gets the stored one"
        ));
    }
    secrets::in_header(Request::new(Method::DELETE, volume::path(&old.id) + "/delete"), &sendable)
}

#[derive(Default, Deserialize)]
struct Answer {
    #[serde(rename = "Warnings")]
    warnings: String,
}

async fn send(context: &Context<'_>, request: Request, volume: &Volume) -> Result<()> {
    let right = namespace::right("csi-write-volume", &volume.namespace);
    let request = request.query("namespace", &volume.namespace).with_timeout(context.timeout);
    let reply = context.client.call(request, &right).await?;
    // Only a creation or registration has a body. The read that follows checks the outcome.
    let Answer { warnings } = reply.json().unwrap_or_default();
    if !warnings.is_empty() {
        context.warnings.add(warnings);
    }
    Ok(())
}
