//! Whether a CSI plugin can serve a write.

use serde::Deserialize;

use crate::http::{Request, segment};
use crate::nomad::{Client, Workflow};
use crate::resource::Result;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Plugin {
    controller_required: bool,
    controllers_expected: i64,
    controllers_healthy: i64,
    nodes_healthy: i64,
}

/// Why the plugin can't yet, if so. One takes some seconds to become healthy after its job starts.
pub async fn obstacle(client: &Client, id: &str, workflow: Workflow) -> Result<Option<String>> {
    let request = Request::get(format!("/v1/plugin/csi/{}", segment(id)));
    let plugin: Option<Plugin> =
        client.get("plugin", request, "plugin { policy = \"read\" }").await?;
    let Some(plugin) = plugin else { return Ok(Some(format!("Nomad has no CSI plugin '{id}'"))) };
    let needs_controller = workflow == Workflow::Create || plugin.controller_required;
    // Until a part of it has reported, Nomad doesn't know whether the plugin needs a controller.
    let is_unknown = plugin.controllers_expected > 0 && plugin.nodes_healthy == 0;
    let lacks_controller = plugin.controllers_healthy == 0 && (needs_controller || is_unknown);
    Ok(lacks_controller.then(|| format!("CSI plugin '{id}' has no healthy controller")))
}
