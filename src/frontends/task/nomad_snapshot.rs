//! One action on the snapshots of Nomad's CSI volumes.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Task, check_pairing};
use crate::backends::nomad::Client;
use crate::backends::nomad::snapshot::{Selection, Snapshots};
use crate::engine::{Mode, Session};
use crate::model::{Context, Result, Secret, Warnings};
use crate::settings::DEFAULT_TARGET;

const TIMEOUT: u32 = 600;

/// Creates, lists or deletes snapshots of Nomad's CSI volumes. It returns `changed`, and `snapshot` or `snapshots`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NomadSnapshot {
    /// What to do.
    action: Action,
    /// The volume, as `ID` or `NAMESPACE/ID`. `create` needs it. The others then keep to its snapshots.
    #[schemars(length(min = 1))]
    volume: Option<String>,
    /// For `create`: the snapshot's name. A used one is an error, except in a retry within `timeout` and ten minutes.
    #[schemars(length(min = 1))]
    name: Option<String>,
    /// For `delete`: the `id` that `create` or `list` returned.
    #[schemars(length(min = 1))]
    snapshot_id: Option<String>,
    /// For `list` and `delete` without `volume`: the CSI plugin.
    #[schemars(length(min = 1))]
    plugin_id: Option<String>,
    /// The volume's namespace. The default is the target's, or else `default`.
    namespace: Option<String>,
    /// Credentials for the plugin. Only `create` also gets those that Nomad stores with the volume.
    secrets: Option<BTreeMap<String, Secret>>,
    /// For `create`: parameters for the plugin. The default for `clusterID` is the volume's.
    parameters: Option<BTreeMap<String, String>>,
    /// Seconds to wait for the plugin, and for a new snapshot to be ready. The default is 600.
    timeout: Option<u32>,
    /// A target from `tautline.yaml` on the host.
    target: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Create,
    List,
    Delete,
}

impl NomadSnapshot {
    async fn act(&self, context: &Context<'_, Client>) -> Result<Value> {
        let selection = Selection {
            volume: self.volume.as_deref(),
            plugin_id: self.plugin_id.as_deref(),
            namespace: self.namespace.clone(),
            secrets: self.secrets.as_ref(),
        };
        let snapshots = Snapshots::of(context, selection).await?;
        let parameters = self.parameters.clone().unwrap_or_default();
        Ok(match (&self.name, &self.snapshot_id) {
            (Some(name), _) => json!(snapshots.create(name, &parameters).await?),
            (_, Some(id)) => json!(snapshots.delete(id).await?),
            _ => json!({ "changed": false, "snapshots": snapshots.list().await? }),
        })
    }
}

impl Task for NomadSnapshot {
    async fn run(self, session: &Session, mode: Mode) -> Result<Value> {
        let creates = self.action == Action::Create;
        check_pairing("name", self.name.is_some(), creates)?;
        check_pairing("snapshot_id", self.snapshot_id.is_some(), self.action == Action::Delete)?;
        check_pairing("parameters", self.parameters.is_some() && !creates, false)?;

        let warnings = Warnings::default();
        let connection = session.connect(self.target.as_deref().unwrap_or(DEFAULT_TARGET)).await?;
        let noop = mode == Mode::Noop;
        let timeout = Duration::from_secs(self.timeout.unwrap_or(TIMEOUT).into());
        let context = Context { noop, timeout, ..connection.reading(None, &warnings) };
        let mut result = self.act(&context).await.map_err(|error| warnings.scrubbed(error))?;
        let texts = Some(warnings.take()).filter(|texts| !texts.is_empty());
        json_patch::merge(&mut result, &json!({ "noop": context.noop, "warnings": texts }));
        Ok(result)
    }
}
