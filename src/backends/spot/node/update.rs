//! All that one run does to an existing node, in the order that Spot allows.

use serde_json::Value;

use super::blocks::{Configuration, Extent, LOCKS, NODE};
use super::live::Live;
use super::power;
use super::spec::Wanted;
use super::watch::{Watch, stuck};
use crate::backends::spot::api::Node;
use crate::backends::spot::client::Context;
use crate::backends::spot::status::{Phase, State, Status};
use crate::model::{Error, NO_LOSS, Plan, Result, Verdict};

pub const IMMUTABLE: [&str; 3] = ["region", "resource_group_name", "os"];

/// The parts of an update that the plan decides. The power state and the disks are read again just
/// before they are changed.
#[derive(Default)]
pub struct Update {
    /// The partial update to send, or null.
    patch: Value,
    recycles: bool,
}

pub async fn plan(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<Verdict<Update>> {
    let node = &live.node;
    if needs_replacement(wanted, node) {
        // A replacement creates a new node, so no attribute is locked.
        let (_, changes) = NODE.patch(&wanted.declared, &node.wire, context.refresh);
        return Ok(Verdict::NeedsReplacement(changes));
    }
    let declared = without_locked(context, wanted, node)?;
    let (patch, mut changes) = NODE.patch(&declared, &node.wire, context.refresh);
    if !patch.is_null() {
        check_outcome(&node.wire, &patch)?;
    }
    if changes.iter().any(|change| change.attribute() == "extensions") {
        warn_of_protected_settings(context, wanted, node);
    }

    // Only a running node shows which disks are due, so one that is about to run is waited for.
    let is_about_to_run = live.status.is_busy() && !live.status.is_paused_or_pausing();
    let status = match is_about_to_run && !context.noop && !wanted.disks.is_empty() {
        true => &Watch::new(context, &node.id).settled().await?,
        false => &live.status,
    };
    let outcome = NODE.overlay(&wanted.declared, &node.wire);
    wanted.power.warn_of_schedule(context, &node.name, &outcome);
    let moves = wanted.power.change(status);
    let recycle = wanted.power.recycle(context, &node.name, status);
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

    if status.phase() == Phase::Stuck && !changes.is_empty() {
        return Err(stuck(status).during("Spot changes only a running or paused node"));
    }
    // A real run waits for an import instead of warning.
    let is_awaited = !context.noop && wanted.may_be_importing(status);
    let is_abnormal = matches!(status.phase(), Phase::Stuck | Phase::Unknown);
    if changes.is_empty() && is_abnormal && !is_awaited {
        context.warnings.add(status.to_string());
    }
    Ok(Plan { steps, ..Plan::new(Update { patch, recycles }, NO_LOSS) }.changing(changes))
}

impl Update {
    /// The configuration goes first, so that a VM that is launched afterwards has it.
    pub async fn apply(self, watch: Watch<'_>, wanted: &Wanted) -> Result<()> {
        let mut state = watch.settled().await?.state();
        if !self.patch.is_null() {
            watch.client.update(watch.id, &self.patch).await?;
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

/// Whether the declaration differs in what Spot never changes.
fn needs_replacement(wanted: &Wanted, node: &Node) -> bool {
    NODE.named(&IMMUTABLE).any(|field| {
        let declared = &wanted.declared[&field.name];
        !declared.is_null() && !field.agrees(declared, field.get(&node.wire))
    })
}

/// The declaration without the attributes that a `should_persist_*` switch locks. Fails if one of those
/// differs from its live value.
fn without_locked(context: &Context<'_>, wanted: &Wanted, node: &Node) -> Result<Value> {
    let mut declared = wanted.declared.clone();
    for lock in LOCKS.iter().filter(|lock| lock.holds(&wanted.declared, &node.wire)) {
        for field in NODE.named(lock.attributes) {
            let value = declared.get_mut(&field.name).map(Value::take).unwrap_or_default();
            let (name, switch) = (&field.name, lock.switch);
            let is_comparable = !value.is_null() && !lock.hides(&node.wire);
            if is_comparable && !field.agrees(&value, field.get(&node.wire)) {
                return Err(Error::refused(format!(
                    "can't change {name} while {switch} is true, because the next VM reuses what the node has"
                ))
                .hint(format!("Declare the live value, or give that up with {switch} => false")));
            }
            if context.refresh && field.holds_write_only(&value) {
                context.warnings.add(format!(
                    "the refresh doesn't send {name} to node {}, because {switch} is true",
                    node.name
                ));
            }
        }
    }
    Ok(declared)
}

/// Checks the node as the patch would leave it, since a rule may span declared and live values.
fn check_outcome(before: &Value, patch: &Value) -> Result<()> {
    let mut after = before.clone();
    json_patch::merge(&mut after, patch);
    let check =
        |node| Configuration::from_wire(node).map_or(Ok(()), |whole| whole.check(Extent::Whole));
    // If the live node breaks a rule already, Spot has accepted that, so the rules aren't enforced.
    let rules = if check(before).is_ok() { check(&after) } else { Ok(()) };
    Error::all([NODE.require(before, &after, ""), rules])
}

/// Spot replaces the list of extensions whole, and never returns their `protected_settings`. So an
/// update may drop any that aren't declared.
fn warn_of_protected_settings(context: &Context<'_>, wanted: &Wanted, node: &Node) {
    let live = Configuration::from_wire(&node.wire).and_then(|live| live.launch.extensions);
    for extension in wanted.configuration.launch.extensions.iter().flatten() {
        let is_kept = live.iter().flatten().any(|live| live.name == extension.name);
        if is_kept && extension.protected_settings.is_none() {
            context.warnings.add(format!(
                "if extension {} of node {} has protected_settings, this change may drop them, as they are not declared",
                extension.name, node.name
            ));
        }
    }
}
