//! One action on a Spot stateful node. It runs as a declaration, so that all the type's safeguards apply.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Task, attributes, check_pairing, outcome, read};
use crate::engine::{Declaration, Mode, Outcome, Run, Session, State};
use crate::model::{Attributes, Error, Result};

pub const TYPE: &str = "spotinst_stateful_node_azure";

/// Acts on a Spot stateful node on Azure, waits for the result, and returns the node under `node`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SpotNode {
    /// What to do. Only `recycle` does something when it is repeated.
    action: Action,
    /// The node's name, or its ID.
    name: String,
    /// The node's region, if several nodes have that name.
    region: Option<String>,
    /// The node's resource group, if several nodes have that name.
    resource_group_name: Option<String>,
    /// For `attach` and `detach`: one entry of the type's `attach_data_disks` or `detach_data_disks`.
    disk: Option<Attributes>,
    /// For `import`: the VM, as in the type's `import_vms`.
    vm: Option<Attributes>,
    /// For `import`: attributes of the new node, in place of those that Spot proposes.
    #[schemars(extend("x-secret" = true))]
    attributes: Option<Attributes>,
    /// Allows an action that loses a disk, or changes another owner's node.
    force: Option<bool>,
    /// The owner to act as. The default is `TAUTLINE_OWNER`, or else `owner` in `tautline.yaml`.
    owner: Option<String>,
    /// Seconds to wait for the result.
    timeout: Option<u32>,
    /// A target from `tautline.yaml` on the host.
    target: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Pause,
    Resume,
    Recycle,
    Attach,
    Detach,
    Import,
    Status,
}

impl SpotNode {
    /// The attributes that ask for the action.
    fn request(&self) -> Result<Attributes> {
        let (moves_disk, imports) =
            (matches!(self.action, Action::Attach | Action::Detach), self.action == Action::Import);
        check_pairing("disk", self.disk.is_some(), moves_disk)?;
        check_pairing("vm", self.vm.is_some(), imports)?;
        check_pairing("attributes", self.attributes.is_some() && !imports, false)?;
        Ok(attributes(match self.action {
            Action::Pause => json!({ "state": "paused" }),
            Action::Resume => json!({ "state": "running" }),
            Action::Recycle => json!({ "update_states": [{ "state": "recycle" }] }),
            Action::Attach => json!({ "attach_data_disks": [self.disk] }),
            Action::Detach => json!({ "detach_data_disks": [self.disk] }),
            Action::Import => json!({ "import_vms": self.vm }),
            Action::Status => Value::Null,
        }))
    }
}

impl Task for SpotNode {
    async fn run(self, session: &Session, mode: Mode) -> Result<Value> {
        let request = self.request()?;
        let identity = json!({ "region": self.region, "resource_group_name": self.resource_group_name, "target": self.target });
        let look = async || -> Result<State> {
            let found = read(session, TYPE, std::slice::from_ref(&self.name), identity.clone());
            Ok(found.await?.items.pop().unwrap_or_default())
        };
        let node = look().await?;
        let exists = node.get("ensure").is_some_and(|ensure| ensure == "present");
        if self.action == Action::Status {
            return Ok(json!({ "changed": false, "node": node }));
        }
        if !exists && self.action != Action::Import {
            return Err(Error::refused(format!("there is no stateful node '{}'", self.name)));
        }

        let parts = [
            // An import that has begun is only waited for, and must not go on to edit the node.
            self.attributes.clone().filter(|_| !exists).unwrap_or_default(),
            attributes(&identity),
            attributes(
                json!({ "timeout": self.timeout, "force": self.force, "owner": self.owner }),
            ),
            request,
        ];
        let declaration = Declaration::new(TYPE, &self.name, parts.into_iter().flatten().collect());
        let mut run = Run::new(session, vec![declaration]);
        let report = run.converge_one(0, mode, self.action == Action::Recycle).await;
        // A manifest only warns, and defers these actions until the node runs. A task has no later run,
        // so it fails.
        let put_off = matches!(self.action, Action::Recycle | Action::Attach | Action::Detach);
        let status = node.get("status").and_then(Value::as_str);
        // Likewise, a manifest only warns of a node in ERROR, but an import task must fail on one.
        let failed = self.action == Action::Import
            && status.is_some_and(|status| status.eq_ignore_ascii_case("ERROR"));
        let only_warned = report.outcome == Outcome::Unchanged && !report.warnings.is_empty();
        if (put_off || failed) && only_warned {
            return Err(Error::refused(report.warnings.join("; ")));
        }
        let mut result = outcome(&[report]);
        // The action's result stands even if this look fails.
        json_patch::merge(&mut result, &json!({ "node": look().await.ok() }));
        Ok(result)
    }
}
