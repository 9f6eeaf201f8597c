//! All that one run does to an existing node, in the order that Spot allows.

use serde_json::Value;

use super::blocks::NODE;
use super::live::Live;
use super::spec::Wanted;
use super::watch::{Watch, stuck};
use super::{edit, import, power};
use crate::backends::spot::client::Context;
use crate::backends::spot::status::{Phase, State, Status};
use crate::model::{NO_LOSS, Plan, Result, Verdict};

/// The parts of an update that the plan decides. The power state and the disks are read again just
/// before they are changed.
#[derive(Default)]
pub struct Update {
    patch: Option<Value>,
    recycles: bool,
}

impl Update {
    pub async fn plan(
        context: &Context<'_>,
        wanted: &Wanted,
        live: &Live,
    ) -> Result<Verdict<Self>> {
        let node = &live.node;
        let mut changes = Vec::new();
        let patch = edit::plan(context, wanted, node, &mut changes)?;
        if edit::needs_replacement(wanted, node) {
            return Ok(Verdict::NeedsReplacement(changes));
        }
        // Only a running node shows which disks are due, so one that is about to run is waited for.
        let settled;
        let live = if !context.noop
            && !wanted.disks.is_empty()
            && live.status.is_busy()
            && !live.status.is_paused_or_pausing()
        {
            let status = Watch::new(context, &node.id).settled().await?;
            settled = Live { status, ..live.clone() };
            &settled
        } else {
            live
        };
        let status = &live.status;
        let outcome = NODE.overlay(&wanted.declared, &node.wire);
        wanted.power.warn_of_schedule(context, &node.name, &outcome);
        let moves = wanted.power.change(status);
        let recycle = wanted.power.recycle(context, live);
        let recycles = recycle.is_some();
        let ends_vm = recycles || (moves.is_some() && wanted.power.state == Some(State::Paused));
        changes.extend(moves.into_iter().chain(recycle));

        let mut steps = Vec::new();
        if status.state() == Some(State::Running) {
            changes.extend(wanted.disks.plan(context, &node.id).await?);
        } else {
            let in_place = wanted.disks.are_seen_in_place(context.client, &node.id).await?;
            // Any update reads the disks again once the node runs, and may then find one that was hidden.
            if will_run(wanted, status) && !(in_place && changes.is_empty()) {
                changes.extend(wanted.disks.possible_changes());
                steps.extend(wanted.disks.possible_steps());
            } else if !in_place {
                context.warnings.add(format!(
                    "the disks of node {} are attached and detached only once it runs; it is {}",
                    node.name, status.status
                ));
            }
        }
        if ends_vm {
            steps.push(power::loss(&outcome));
        }

        match status.phase() {
            Phase::Stuck if changes.is_empty() => context.warnings.add(status.to_string()),
            Phase::Stuck => {
                return Err(stuck(status).during("Spot changes only a running or paused node"));
            }
            // A real run waits for an import instead.
            Phase::Unknown
                if changes.is_empty()
                    && (context.noop || !import::may_be_under_way(wanted, status)) =>
            {
                context.warnings.add(status.to_string());
            }
            _ => {}
        }
        Ok(Plan { steps, ..Plan::new(Self { patch, recycles }, NO_LOSS) }.changing(changes))
    }

    /// The configuration goes first, so that a VM that is launched afterwards has it.
    pub async fn apply(self, watch: Watch<'_>, wanted: &Wanted) -> Result<()> {
        let mut state = watch.settled().await?.state();
        if let Some(patch) = &self.patch {
            watch.client.update(watch.id, patch).await?;
        }
        if wanted.power.state == Some(State::Running) && state != Some(State::Running) {
            power::reach(watch, State::Running).await?;
            state = Some(State::Running);
        }
        if state == Some(State::Running) {
            if !wanted.disks.is_empty() {
                wanted.disks.apply(watch).await?;
            }
            if self.recycles {
                power::recycle(watch).await?;
            }
        }
        if wanted.power.state == Some(State::Paused) {
            power::reach(watch, State::Paused).await?;
        }
        Ok(())
    }
}

/// Whether a node that isn't running will be, in the course of an update.
fn will_run(wanted: &Wanted, status: &Status) -> bool {
    status.phase() != Phase::Stuck
        && (!status.is_paused_or_pausing() || wanted.power.state == Some(State::Running))
}
