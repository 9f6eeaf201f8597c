//! Whether a CSI plugin can serve a write, and what it can do with snapshots.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::backends::nomad::Client;
use crate::backends::nomad::wire::or_empty;
use crate::backends::nomad::workflow::Workflow;
use crate::model::{Error, Result};
use crate::transport::http::{Request, segment};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Plugin {
    controller_required: bool,
    controllers_expected: i64,
    controllers_healthy: i64,
    nodes_healthy: i64,
    /// By node.
    #[serde(default, deserialize_with = "or_empty")]
    controllers: BTreeMap<String, Controller>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Controller {
    healthy: bool,
    controller_info: Option<Snapshotting>,
}

/// What a plugin can do with snapshots.
#[derive(Clone, Copy, Deserialize)]
pub struct Snapshotting {
    /// Whether it creates and deletes them.
    #[serde(rename = "SupportsCreateDeleteSnapshot")]
    pub makes: bool,
    #[serde(rename = "SupportsListSnapshots")]
    pub lists: bool,
}

async fn get(client: &Client, id: &str) -> Result<Option<Plugin>> {
    let request = Request::get(format!("/v1/plugin/csi/{}", segment(id)));
    client.get("plugin", request, "plugin { policy = \"read\" }").await
}

pub async fn snapshotting(client: &Client, id: &str) -> Result<Snapshotting> {
    let mut controllers =
        get(client, id).await?.into_iter().flat_map(|it| it.controllers.into_values());
    controllers.find_map(|it| it.controller_info.filter(|_| it.healthy)).ok_or_else(|| {
        Error::refused(format!("Nomad has no CSI plugin '{id}' with a healthy controller"))
            .hint("Check the plugin with `nomad plugin status`")
    })
}

/// Why the plugin can't serve a write yet, or `None` if it can. A plugin takes some seconds to become
/// healthy after its job starts.
pub async fn obstacle(client: &Client, id: &str, workflow: Workflow) -> Result<Option<String>> {
    let Some(plugin) = get(client, id).await? else {
        return Ok(Some(format!("Nomad has no CSI plugin '{id}'")));
    };
    let needs_controller = workflow == Workflow::Create || plugin.controller_required;
    // Until a controller or node has reported, Nomad doesn't know whether the plugin needs a controller.
    let is_unknown = plugin.controllers_expected > 0 && plugin.nodes_healthy == 0;
    let lacks_controller = plugin.controllers_healthy == 0 && (needs_controller || is_unknown);
    Ok(lacks_controller.then(|| format!("CSI plugin '{id}' has no healthy controller")))
}
