//! Making a node from a VM that exists in Azure.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::blocks::{LOCKS, NODE, Name};
use super::losses::{self, SAFE_HOURS};
use super::marks::Marks;
use super::watch::{Watch, stuck};
use crate::backends::spot::api::Import;
use crate::backends::spot::client::{Client, Context};
use crate::backends::spot::status::Status;
use crate::model::{Error, ErrorKind, Loss, Result};
use crate::support::wait::{self, Progress};

/// `import_vms`, which serializes as the request without its node.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all(serialize = "camelCase"))]
pub struct ImportVm {
    original_vm_name: Name,
    resource_group_name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1800))]
    draining_timeout: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 731))]
    resources_retention_time: Option<u64>,
}

impl ImportVm {
    pub fn check(&self) -> Result<()> {
        let (vm, group) = (&self.original_vm_name, &self.resource_group_name);
        for (key, name) in [("original_vm_name", vm), ("resource_group_name", group)] {
            // Azure forbids it too, and `..` would leave the route that these names are part of.
            if name.0.ends_with('.') {
                return Err(Error::at(&format!("import_vms.{key}"), "can't end in a period"));
            }
        }
        Ok(())
    }

    pub fn step(&self) -> String {
        let Self { resource_group_name, original_vm_name, .. } = self;
        format!("import the VM {resource_group_name}/{original_vm_name}, which stops it")
    }

    /// The node to ask for: the declaration laid over what Spot proposes for the VM. Spot deletes the
    /// original, so what the node doesn't keep of it is lost.
    pub async fn node(
        &self,
        context: &Context<'_>,
        declared: &Value,
    ) -> Result<(Value, Vec<Loss>)> {
        let (Name(group), Name(vm)) = (&self.resource_group_name, &self.original_vm_name);
        let mut proposal = context.client.propose_import(group, vm).await?;
        proposal.retain(|key, _| !["id", "createdAt", "updatedAt"].contains(&key.as_str()));
        let mut proposal = Value::from(proposal);
        NODE.normalize_keys(&mut proposal);
        // A VM keeps the tags of a node that it once belonged to.
        Marks::take(&mut proposal);
        // Spot may quote any secret of the proposal, even one that isn't sent back to it.
        context.warnings.conceal(NODE.secrets(&proposal));
        let mut node = NODE.overlay(declared, &proposal);
        let locks: Vec<_> = LOCKS.iter().filter(|lock| lock.holds(declared, &node)).collect();
        for lock in locks {
            for field in NODE.named(lock.attributes) {
                field.remove(&mut node);
                if !declared[&field.name].is_null() {
                    context.warnings.add(format!(
                        "the import of {vm} leaves out {}, because {} keeps what the VM has",
                        field.name, lock.switch
                    ));
                }
            }
        }
        let mut lost = losses::with_vm("the next change of VM", &node, true);
        lost.extend(losses::of_disks(&proposal, &node));
        if self.resources_retention_time.is_some_and(|hours| hours < SAFE_HOURS) {
            let hint = format!("Give it a resources_retention_time of at least {SAFE_HOURS}");
            let clause = format!("Spot would delete the original disks of {vm} within a day");
            lost.push(Loss::own_data(clause).hint(hint));
        }
        Ok((node, lost))
    }

    pub async fn start(&self, client: &Client, node: &Value) -> Result<Import> {
        let mut request = json!(self);
        request["node"] = node.clone();
        client.import(&request).await
    }

    /// Waits until the import has ended and its node has settled, and returns the node's ID.
    pub async fn follow(&self, context: &Context<'_>, started: &Import) -> Result<String> {
        let goal = format!("import {}", started.stateful_import_id);
        wait::until(&goal, context.timeout, || self.progress(context, started)).await
    }

    async fn progress(&self, context: &Context<'_>, started: &Import) -> Result<Progress<String>> {
        let (client, import_id) = (context.client, &started.stateful_import_id);
        let current = client.import_status(import_id).await?;
        let current = current.as_ref().unwrap_or(started);
        // Spot documents only an import's first state, so the others are recognized by keywords.
        let state = current.state.as_deref().unwrap_or_default();
        let says = |words: &[&str]| words.iter().any(|word| state.to_lowercase().contains(word));
        if says(&["fail", "error", "rollback", "cancel"]) {
            let problem = format!("import {import_id} ended as {state}");
            return Err(Error::new(ErrorKind::Rejected, problem).hint("See Spot's console"));
        }
        if let Some(id) = current.stateful_node_id.as_deref().or(started.node["id"].as_str())
            && let Some(status) = client.status(id).await?
            && !status.is_busy()
        {
            if !is_at_rest(&status) {
                return Err(stuck(&status).during(format!("import {import_id}")));
            }
            if state.is_empty() {
                self.warn_unconfirmed(context, "Spot doesn't show its state");
            }
            if !says(&["start", "progress"]) {
                return Ok(Progress::Done(id.to_owned()));
            }
        }
        Ok(Progress::Waiting(format!("its state is '{state}'")))
    }

    /// Warns that the import's own state is unknown. Its node may settle even though the import failed.
    pub fn warn_unconfirmed(&self, context: &Context<'_>, reason: &str) {
        context.warnings.add(format!(
            "the import of {} may have failed: it can't be followed, because {reason}; \
                 check its outcome in Spot's console",
            self.original_vm_name
        ));
    }
}

/// A stopped node counts too, since importing a stopped VM gives one.
fn is_at_rest(status: &Status) -> bool {
    status.state().is_some() || status.is_stopped()
}

/// Waits until a node that was imported has come to rest.
pub async fn await_end(context: &Context<'_>, id: &str) -> Result<()> {
    let status = Watch::new(context, id).at_rest().await?;
    if status.is_stopped() {
        context.warnings.add(format!("{status}, as its VM was. Start it in Spot's console"));
    }
    if is_at_rest(&status) { Ok(()) } else { Err(stuck(&status)) }
}
