//! What a node is doing. Spot publishes no list of statuses, so an unknown one is no error.

use std::fmt;

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The states that a node rests in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum State {
    Running,
    Paused,
}

/// What a status means for Tautline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Settled(State),
    Becoming(State),
    /// Failed or stopped: waiting won't help.
    Stuck,
    Deallocated,
    Unknown,
}

/// Spot's report on a node. Its fields are the type's read-only attributes.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all(deserialize = "camelCase"))]
#[schemars(rename_all = "snake_case")]
pub struct Status {
    #[serde(default, skip_serializing)]
    #[schemars(skip)]
    pub id: String,
    /// Spot's word for what the node is doing, such as `ACTIVE`, `PAUSED`, `RECYCLING` or `ERROR`.
    pub status: String,
    /// The name of the VM that the node has now.
    #[serde(rename(deserialize = "vmName"))]
    #[schemars(rename = "current_vm_name")]
    pub current_vm_name: Option<String>,
    /// The size of that VM.
    vm_size: Option<String>,
    /// Whether that VM is `spot` or on demand, `od`.
    #[serde(alias = "lifecycle")]
    life_cycle: Option<String>,
    /// The VM's private address.
    #[serde(alias = "privateIP")]
    private_ip: Option<String>,
    /// The VM's public address.
    #[serde(alias = "publicIP")]
    public_ip: Option<String>,
    /// Why the node failed.
    pub error_reason: Option<String>,
    /// Why Spot undid the node's last action.
    pub rollback_reason: Option<String>,
}

impl Status {
    pub fn phase(&self) -> Phase {
        match self.status.to_ascii_uppercase().as_str() {
            "ACTIVE" => Phase::Settled(State::Running),
            "PAUSED" => Phase::Settled(State::Paused),
            "PAUSE" | "PAUSING" => Phase::Becoming(State::Paused),
            "RESUME" | "RESUMING" | "RECYCLE" | "RECYCLING" => Phase::Becoming(State::Running),
            "ERROR" | "STOPPED" => Phase::Stuck,
            "DEALLOCATE" | "DEALLOCATING" | "DEALLOCATED" => Phase::Deallocated,
            _ => Phase::Unknown,
        }
    }

    /// The state that the node rests in, unless it is busy or stuck.
    pub fn state(&self) -> Option<State> {
        if let Phase::Settled(state) = self.phase() { Some(state) } else { None }
    }

    pub fn is_paused_or_pausing(&self) -> bool {
        matches!(self.phase(), Phase::Settled(State::Paused) | Phase::Becoming(State::Paused))
    }

    /// Whether waiting may bring the node to rest.
    pub fn is_busy(&self) -> bool {
        matches!(self.phase(), Phase::Becoming(_) | Phase::Unknown)
    }

    pub fn is_stopped(&self) -> bool {
        self.status.eq_ignore_ascii_case("STOPPED")
    }

    pub fn exists(&self) -> bool {
        self.phase() != Phase::Deallocated
    }
}

/// A clause: "node ssn-1 is ERROR (out of quota)".
impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "node {} is {}", self.id, self.status)?;
        let reasons = [&self.error_reason, &self.rollback_reason].into_iter().flatten();
        reasons.filter(|it| !it.is_empty()).try_for_each(|reason| write!(formatter, " ({reason})"))
    }
}
