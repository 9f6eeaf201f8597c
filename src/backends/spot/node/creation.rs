//! Making a node, from an image or from a VM.

use serde_json::Value;

use super::blocks::{Configuration, Extent, NODE};
use super::spec::Wanted;
use crate::backends::spot::client::Context;
use crate::model::{Error, ErrorKind, REDACTED, Result};
use crate::support::wait::{self, Progress};

/// Builds the `statefulNode` to create, and checks that it has all that a new node needs.
pub async fn plan(context: &Context<'_>, wanted: &Wanted) -> Result<Value> {
    if let Some(id) = &wanted.identity.id {
        let problem = format!("a node can't be created with the ID {id}, as Spot chooses IDs");
        let hint = "Correct the ID, or declare the node by its name alone";
        return Err(Error::refused(problem).hint(hint));
    }
    let mut node = match &wanted.import {
        Some(import) => import.node(context, &wanted.declared).await?,
        None => NODE.overlay(&wanted.declared, &Value::Null),
    };
    node["name"] = wanted.identity.name.as_str().into();
    let mut checks = vec![NODE.require(&Value::Null, &node, "")];
    if wanted.import.is_none() {
        checks.push(require_launch(&wanted.configuration));
        checks.extend(Configuration::from_wire(&node).map(|whole| whole.check(Extent::Whole)));
    }
    Error::all(checks)?;
    wanted.power.warn_of_schedule(context, &wanted.identity.name, &node);
    Ok(node)
}

/// Requires the image, network and login of a new node. An import takes these from its VM instead.
fn require_launch(Configuration { launch, .. }: &Configuration) -> Result<()> {
    let need =
        |name, is_there: bool| is_there.then_some(()).ok_or_else(|| Error::needed_to_create(name));
    let needs_login = launch.image.as_ref().is_some_and(|image| image.needs_login());
    let mut checks = vec![
        need("image", launch.image.is_some()),
        need("network", launch.network.is_some()),
        need("login", launch.login.is_some() || !needs_login),
    ];
    if launch.login.as_ref().is_some_and(|login| login.has_placeholder()) {
        let problem = format!("is the placeholder {REDACTED} from an export");
        checks.push(Err(Error::at("login.password", problem).hint("Declare the real password")));
    }
    Error::all(checks)
}

/// Asks for the node once, and returns its ID.
pub async fn apply(context: &Context<'_>, wanted: &Wanted, node: &Value) -> Result<String> {
    let error = match &wanted.import {
        None => match context.client.create(node).await {
            Ok(id) => return Ok(id),
            Err(error) => error,
        },
        Some(vm) => match vm.start(context.client, node).await {
            Ok(started) => return vm.follow(context, &started).await,
            Err(error) => {
                // Only the reply has the import's ID, and imports can't be listed.
                if error.kind == ErrorKind::Uncertain {
                    vm.warn_unconfirmed(context, "its reply was lost");
                }
                error
            }
        },
    };
    let look = || async {
        let candidates = wanted.identity.candidates(context.client).await?;
        let found = candidates.into_iter().find(|live| wanted.identity.encloses(&live.node));
        let missing = Progress::Waiting("no node has that name".into());
        Ok(found.map_or(missing, |live| Progress::Done(live.node.id)))
    };
    wait::recover(error, context.timeout, look).await
}
