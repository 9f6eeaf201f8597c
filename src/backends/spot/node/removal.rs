//! Removing a node, and what goes with it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::watch::Watch;
use crate::backends::spot::status::Status;
use crate::model::{Error, Result};
use crate::support::wait::{self, Progress};

/// Spot's documented default. It is always sent, because 0 would mean at once.
pub const DEFAULT_HOURS: u64 = 96;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Deletes {
    should_terminate_vm: Option<bool>,
    should_deregister_from_lb: Option<bool>,
    should_revert_to_od: Option<bool>,
    disk_should_deallocate: Option<bool>,
    disk_ttl_in_hours: Option<Hours>,
    snapshot_should_deallocate: Option<bool>,
    snapshot_ttl_in_hours: Option<Hours>,
    network_should_deallocate: Option<bool>,
    network_ttl_in_hours: Option<Hours>,
    public_ip_should_deallocate: Option<bool>,
    public_ip_ttl_in_hours: Option<Hours>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
struct Hours(#[schemars(range(max = 371))] u64);

/// What becomes of one kind of the node's resources.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
struct Fate {
    should_deallocate: bool,
    ttl_in_hours: u64,
}

/// Refuses a node that Spot won't delete.
pub fn check(status: &Status) -> Result<()> {
    if status.is_stopped() {
        return Err(Error::refused(format!("{status}, and Spot doesn't remove a stopped node"))
            .hint("Start it in Spot's console first"));
    }
    Ok(())
}

impl Deletes {
    pub fn check(&self) -> Result<()> {
        let (path, value) = match (self.should_deregister_from_lb, self.should_revert_to_od) {
            (Some(false), _) if self.ends_vm() => ("deletes.should_deregister_from_lb", false),
            (_, Some(true)) if self.ends_vm() => ("deletes.should_revert_to_od", true),
            _ => return Ok(()),
        };
        Err(Error::at(path, format!("can be {value} only when should_terminate_vm is false")))
    }

    /// Refuses to deallocate what a remaining VM or interface still uses. Spot's console forbids that,
    /// but its API might carry it out.
    pub fn check_consistent(&self) -> Result<()> {
        let [disks, _, network, address] = self.fates().map(|fate| fate.should_deallocate);
        let refusal = |key: &str, problem: &str, remedy: &str| {
            Err(Error::refused(format!("deletes.{key}_should_deallocate: {problem}"))
                .hint(format!("Set it to false, or {remedy} to true")))
        };
        let in_use = [("disk", disks), ("network", network), ("public_ip", address)].into_iter();
        let in_use = in_use.filter(|(_, goes)| *goes && !self.ends_vm()).map(|(key, _)| {
            refusal(key, "a VM that is left running still needs that", "should_terminate_vm")
        });
        let attached = (address && !network && self.ends_vm()).then(|| {
            let problem = "the network interfaces that stay still hold the address";
            refusal("public_ip", problem, "network_should_deallocate")
        });
        Error::all(in_use.chain(attached))
    }

    /// What removal does, for the plan.
    pub fn steps(&self) -> Vec<String> {
        let vm = if self.ends_vm() { "end the VM" } else { "leave the VM running" };
        let step = |(kind, fate): (&str, Fate)| match fate.should_deallocate {
            true => format!("delete the {kind} after {} h", fate.ttl_in_hours),
            false => format!("keep the {kind}"),
        };
        let kinds = ["disks", "snapshots", "network interfaces", "public addresses"];
        let fates = kinds.into_iter().zip(self.fates()).map(step);
        [vm.into()].into_iter().chain(fates).collect()
    }

    /// Deletes the node, and waits until Spot is deallocating it.
    pub async fn apply(&self, watch: Watch<'_>) -> Result<()> {
        // `Watch::settled` would refuse a failed node, which can still be removed.
        let at_rest = wait::until("the node to come to rest", watch.timeout, || async {
            Ok(match watch.client.status_unless_gone(watch.id).await?.filter(Status::exists) {
                Some(status) if status.is_busy() => Progress::Waiting(status.to_string()),
                status => Progress::Done(status),
            })
        });
        let Some(status) = at_rest.await? else { return Ok(()) };
        check(&status)?;
        let sent = watch.client.delete(watch.id, &self.request()).await;
        watch.confirm("the node's removal", sent, || watch.removal()).await
    }

    fn ends_vm(&self) -> bool {
        self.should_terminate_vm.unwrap_or(true)
    }

    fn fates(&self) -> [Fate; 4] {
        let fate = |should_deallocate: Option<bool>, hours: Option<Hours>| Fate {
            should_deallocate: should_deallocate.unwrap_or(false),
            ttl_in_hours: hours.map_or(DEFAULT_HOURS, |Hours(hours)| hours),
        };
        [
            fate(self.disk_should_deallocate, self.disk_ttl_in_hours),
            fate(self.snapshot_should_deallocate, self.snapshot_ttl_in_hours),
            fate(self.network_should_deallocate, self.network_ttl_in_hours),
            fate(self.public_ip_should_deallocate, self.public_ip_ttl_in_hours),
        ]
    }

    /// The deallocation settings to send. They name all four kinds of resource, since Spot doesn't
    /// document what omitting one does.
    fn request(&self) -> Value {
        let [disks, snapshots, network, addresses] = self.fates();
        let mut request = json!({
            "shouldTerminateVm": self.ends_vm(),
            "diskDeallocationConfig": disks,
            "snapshotDeallocationConfig": snapshots,
            "networkDeallocationConfig": network,
            "publicIpDeallocationConfig": addresses,
        });
        let if_declared = json!({
            "shouldDeregisterFromLb": self.should_deregister_from_lb,
            "shouldRevertToOd": self.should_revert_to_od,
        });
        json_patch::merge(&mut request, &if_declared);
        request
    }
}
