//! Pausing, resuming and recycling.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::blocks::{Action, NODE, Task};
use super::losses::PARTS;
use super::watch::{Watch, stuck};
use crate::backends::spot::client::Context;
use crate::backends::spot::status::{Phase, State, Status};
use crate::model::{Change, Error, ErrorKind, Result};
use crate::support::wait::Progress;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpdateState {
    state: Action,
}

/// What `state` and `update_states` ask for together.
pub struct Power {
    pub state: Option<State>,
    /// Which attribute gave the state: `state` or `update_states`.
    attribute: &'static str,
    recycles_on_refresh: bool,
}

impl Power {
    pub fn new(state: Option<State>, updates: &[UpdateState]) -> Result<Self> {
        let mut goals =
            state.into_iter().chain(updates.iter().filter_map(|update| update.state.goal()));
        let goal = goals.next();
        if goals.any(|other| Some(other) != goal) {
            return Err(Error::at("update_states", "the node can't be both paused and running")
                .hint("Declare one state, here or in `state`"));
        }
        Ok(Self {
            state: goal,
            attribute: if state.is_some() { "state" } else { "update_states" },
            recycles_on_refresh: updates.iter().any(|update| update.state == Action::Recycle),
        })
    }

    /// The change of state to make. `None` too if the node is already on its way there.
    pub fn change(&self, status: &Status) -> Option<Change> {
        let goal = self.state?;
        let from = match status.phase() {
            Phase::Settled(state) | Phase::Becoming(state) if state == goal => return None,
            Phase::Settled(state) => state.to_string(),
            _ => status.status.to_lowercase(),
        };
        Some(Change::new(self.attribute, from, goal))
    }

    /// The recycle that a refresh asks for, unless the node is paused or is to be paused.
    pub fn recycle(&self, context: &Context<'_>, name: &str, status: &Status) -> Option<Change> {
        if !(context.refresh && self.recycles_on_refresh) {
            return None;
        }
        if status.is_paused_or_pausing() || self.state == Some(State::Paused) {
            context.warnings.add(format!(
                "node {name} is not recycled while paused; resuming gives it a new VM"
            ));
            return None;
        }
        Some(Change::new("update_states", (), Action::Recycle))
    }

    /// Warns if the schedule of `node`, in its wire form, undoes the declared state.
    pub fn warn_of_schedule(&self, context: &Context<'_>, name: &str, node: &Value) {
        let Some(state) = self.state else { return };
        for task in tasks(node).iter().filter(|task| task.fights(state)) {
            context.warnings.add(format!(
                "node {name} is declared {state}, but its scheduled task at '{}' undoes that, \
                 and each run will undo the task; remove the task or {}",
                task.cron_expression, self.attribute
            ));
        }
    }
}

/// Whether a schedule pauses or resumes the node.
pub fn is_scheduled(node: &Value) -> bool {
    tasks(node).iter().any(|task| task.fights(State::Running) || task.fights(State::Paused))
}

/// Describes ending the node's VM as a step of a plan, naming whatever doesn't persist.
pub fn step(node: &Value) -> String {
    let lost = PARTS.iter().filter(|part| !part.persists(node));
    match lost.map(|part| part.name).join(" and ").as_str() {
        "" => "end the VM, and keep its disks and addresses".into(),
        lost => format!("end the VM, and lose its {lost}"),
    }
}

fn tasks(node: &Value) -> Vec<Task> {
    let tasks = NODE.read(node).shift_remove("scheduling_tasks");
    tasks.and_then(|tasks| serde_json::from_value(tasks).ok()).unwrap_or_default()
}

/// Brings the node to a state, and waits until it is there.
pub async fn reach(watch: Watch<'_>, goal: State) -> Result<()> {
    let before = watch.settled().await?;
    match goal {
        _ if before.state() == Some(goal) => Ok(()),
        State::Paused => act(watch, Action::Pause, &before).await,
        State::Running => act(watch, Action::Resume, &before).await,
    }
}

/// Waits for a node that is on its way to a state.
pub async fn await_state(watch: Watch<'_>, goal: State) -> Result<()> {
    let status = watch.settled().await?;
    if status.state() == Some(goal) {
        return Ok(());
    }
    Err(stuck(&status).with_kind(ErrorKind::Unverified).during(format!("it didn't become {goal}")))
}

/// Replaces the node's VM, and waits until the new one runs.
pub async fn recycle(watch: Watch<'_>) -> Result<()> {
    let before = watch.settled().await?;
    act(watch, Action::Recycle, &before).await
}

async fn act(watch: Watch<'_>, action: Action, before: &Status) -> Result<()> {
    let goal = action.goal().unwrap_or(State::Running);
    let is_rolled_back = |now: &Status| {
        now.rollback_reason.as_ref().is_some_and(|reason| !reason.is_empty())
            && now.rollback_reason != before.rollback_reason
    };
    // Spot answers before it acts, so the status must first be seen to change. Otherwise the old status
    // would pass for the outcome.
    let has_begun = |now: &Status| {
        now.phase() != before.phase()
            || now.current_vm_name != before.current_vm_name
            || is_rolled_back(now)
    };
    let sent = watch.client.change_state(watch.id, action).await;
    let begun = || async {
        let now = watch.status().await?;
        Ok(if has_begun(&now) { Progress::Done(()) } else { Progress::Waiting(now.to_string()) })
    };
    watch.confirm(&format!("the {action} to begin"), sent, begun).await?;

    let after = watch.settled().await?;
    if after.state() == Some(goal) && !is_rolled_back(&after) {
        return Ok(());
    }
    Err(stuck(&after).with_kind(ErrorKind::Unverified).during(format!("Spot undid the {action}")))
}
