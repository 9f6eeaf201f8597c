//! The single requests that write a CSI volume.

use http::Method;
use serde_json::json;

use super::secrets;
use super::volume::{self, Volume};
use super::wanted::Wanted;
use crate::backends::nomad::client::Context;
use crate::backends::nomad::workflow::{self, Workflow, recover_removal};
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
    let sent = match how {
        Workflow::Create => destroy(context, wanted, old).await,
        Workflow::Register => {
            // A plan with claims gets here only with `force`. Nomad then drops those of ended allocations.
            let request = Request::new(Method::DELETE, volume::path(&old.id));
            send(context, request.query("force", old.claims().is_some().to_string()), old).await
        }
    };
    let Err(error) = sent else { return Ok(()) };
    recover_removal(context, error, || volume::get(context.client, &old.namespace, &old.id)).await
}

/// Nomad lays the declared secrets over those that it stored, which may be outdated. But a replacement's
/// are the new volume's: they go to no other plugin, and may be for another storage system.
async fn destroy(context: &Context<'_>, wanted: &Wanted, old: &Volume) -> Result<()> {
    let is_replaced = wanted.ensure == Ensure::Present;
    let moves =
        is_replaced && wanted.spec.plugin_id.as_ref().is_some_and(|id| *id != old.plugin_id);
    let mut sendable = secrets::exposed(wanted.spec.secrets.as_ref().filter(|_| !moves));
    for (key, _) in sendable.extract_if(.., |key, secret| !secrets::fits_header(key, secret)) {
        context.warnings.add(format!(
            "secret '{key}' can't be sent with a removal, so the plugin gets the stored one"
        ));
    }
    let request = Request::new(Method::DELETE, volume::path(&old.id) + "/delete");
    match send(context, secrets::in_header(request.clone(), &sendable)?, old).await {
        Err(error) if error.kind == ErrorKind::Rejected && is_replaced && !sendable.is_empty() => {
            send(context, request, old).await
        }
        sent => sent,
    }
}

async fn send(context: &Context<'_>, request: Request, volume: &Volume) -> Result<()> {
    workflow::send(context, request, &volume.namespace, "csi-write-volume").await.map(drop)
}
