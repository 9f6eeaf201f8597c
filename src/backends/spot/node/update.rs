//! All that one run does to an existing node, in the order that Spot allows.

use serde_json::Value;

use super::blocks::{Configuration, Extent, LOCKS, NODE};
use super::live::Live;
use super::marks::{self, Marks};
use super::spec::Wanted;
use super::watch::{Watch, stuck};
use super::{losses, power, twins};
use crate::backends::spot::api::Node;
use crate::backends::spot::client::Context;
use crate::backends::spot::status::{Phase, State, Status};
use crate::model::{Change, Error, ErrorKind, Loss, Plan, Result, Verdict};

pub const IMMUTABLE: [&str; 3] = ["region", "resource_group_name", "os"];

/// The parts of an update that the plan decides. The power state and the disks are read again just
/// before they are changed, but nothing is done that the plan didn't foresee and have judged.
#[derive(Default)]
pub struct Update {
    /// The IDs of the twins to remove.
    twins: Vec<String>,
    /// The partial update to send, or null.
    patch: Value,
    moves_disks: bool,
    recycles: bool,
    pauses: bool,
}

pub async fn plan(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<Verdict<Update>> {
    let node = &live.node;
    if needs_replacement(wanted, node) {
        // A replacement creates a new node, so no attribute is locked.
        let (_, changes) = NODE.patch(&wanted.declared, &node.wire, context.refresh);
        return Ok(Verdict::NeedsReplacement(changes));
    }
    let declared = without_locked(context, wanted, node)?;
    let (mut patch, mut changes) = NODE.patch(&declared, &node.wire, context.refresh);
    if !patch.is_null() {
        check_outcome(&node.wire, &patch)?;
    }
    changes.extend(keep_marks(context, wanted, live, &mut patch)?);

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
    let pauses = moves.is_some() && wanted.power.state == Some(State::Paused);
    changes.extend(moves.into_iter().chain(recycle));

    let mut causes = losses::new_triggers(&node.wire, &outcome);
    causes.extend(recycles.then_some("a recycle").or(pauses.then_some("a pause")));
    let is_running = status.state() == Some(State::Running);
    let mut lost = losses_of(context, wanted, live, &outcome, &causes, is_running).await?;
    if changes.iter().any(|change| change.attribute() == "extensions") {
        lost.extend(undeclared_protected_settings(wanted, node));
    }
    let mut steps = Vec::new();
    if is_running {
        let (due, losses) = wanted.disks.plan(context, &node.id).await?;
        changes.extend(due);
        lost.extend(losses);
    } else {
        let in_place = wanted.disks.are_seen_in_place(context.client, &node.id).await?;
        // Any update reads the disks again once the node runs, and may then find one that was hidden.
        if will_run(wanted, status) && !(in_place && changes.is_empty()) {
            changes.extend(wanted.disks.possible_changes());
            steps.extend(wanted.disks.possible_steps());
            lost.extend(wanted.disks.possible_losses());
        } else if !in_place {
            context.warnings.add(format!(
                "the disks of node {} are attached and detached only once it runs; it is {}",
                node.name, status.status
            ));
        }
    }
    if recycles || pauses {
        steps.push(power::step(&outcome));
    }
    let twins = twins::left_behind(context, live);
    for id in &twins {
        changes.push(Change::new(format!("twins.{id}"), "present", "absent"));
        steps
            .push(format!("remove {id}, which an interrupted run created too, and keep its disks"));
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
    let moves_disks = !wanted.disks.is_empty() && will_run(wanted, status);
    let update = Update { twins, patch, moves_disks, recycles, pauses };
    Ok(Plan { steps, ..Plan::new(update, lost) }.changing(changes))
}

/// What is lost if the node comes to be `outcome`, and each of `causes` ends its VM.
async fn losses_of(
    context: &Context<'_>,
    wanted: &Wanted,
    Live { node, marks, .. }: &Live,
    outcome: &Value,
    causes: &[&str],
    is_running: bool,
) -> Result<Vec<Loss>> {
    let may_have_attached = !causes.is_empty()
        && losses::depends_on_disks(outcome)
        && (!NODE.list("data_disks", &node.wire).is_empty()
            || wanted.disks.may_remain(context.client, &node.id, is_running).await?);
    let mut lost = marks.ownership().overruled(context.owner());
    lost.extend(losses::of_persistence(&node.wire, outcome));
    lost.extend(losses::of_disks(&node.wire, outcome));
    lost.extend(causes.iter().flat_map(|it| losses::with_vm(it, outcome, may_have_attached)));
    Ok(lost)
}

/// Spot replaces the tags whole, so a patch that has them needs the marks too. A catalog also takes over a
/// node that was made before it had an owner, which is the change returned.
fn keep_marks(
    context: &Context<'_>,
    wanted: &Wanted,
    Live { node, marks, status, .. }: &Live,
    patch: &mut Value,
) -> Result<Option<Change>> {
    let has_tags = !NODE.get("tags", patch).is_null();
    let own = marks::tags(if has_tags { patch } else { &node.wire }).to_vec();
    let is_free = marks.is_created() && marks.owner.is_none() && status.state().is_some();
    if let Some(owner) = context.owner().filter(|_| is_free && wanted.identity.is_whole)
        && (Marks { owner: Some(owner.into()), ..marks.clone() }).write(&own, patch).is_ok()
    {
        return Ok(Some(Change::new("owner", (), owner)));
    }
    if has_tags {
        marks.write(&own, patch)?;
    }
    Ok(None)
}

impl Update {
    /// What is left to do for a node that has just been created.
    pub fn after_creation(wanted: &Wanted) -> Self {
        let pauses = wanted.power.state == Some(State::Paused);
        Self { moves_disks: !wanted.disks.is_empty(), pauses, ..Self::default() }
    }

    /// The configuration goes first, so that a VM that is launched afterwards has it.
    pub async fn apply(self, watch: Watch<'_>, wanted: &Wanted) -> Result<()> {
        for id in &self.twins {
            twins::remove(Watch { id, ..watch }).await?;
        }
        let mut state = watch.settled().await?.state();
        if !self.patch.is_null() {
            watch.client.update(watch.id, &self.patch).await?;
            if self.recycles || self.pauses {
                confirm_persistence(watch, &self.patch).await?;
            }
        }
        if wanted.power.state == Some(State::Running) && state != Some(State::Running) {
            power::reach(watch, State::Running).await?;
            state = Some(State::Running);
        }
        if state == Some(State::Running) {
            if self.moves_disks {
                wanted.disks.apply(watch).await?;
            }
            if self.recycles {
                power::recycle(watch).await?;
            }
        }
        if self.pauses {
            power::reach(watch, State::Paused).await?;
        }
        Ok(())
    }
}

/// Checks that Spot shows the persistence that a patch has turned on, before the end of a VM relies on it.
async fn confirm_persistence(watch: Watch<'_>, patch: &Value) -> Result<()> {
    let mut turned_on = losses::PARTS.into_iter().filter(|part| part.persists(patch)).peekable();
    if turned_on.peek().is_none() {
        return Ok(());
    }
    let mut node = watch.client.node(watch.id).await?.map(|node| node.wire).unwrap_or_default();
    NODE.normalize_keys(&mut node);
    turned_on.find(|part| !part.persists(&node)).map_or(Ok(()), |part| {
        let problem = format!("Spot accepted {} but doesn't show it, so the VM stays", part.switch);
        Err(Error::new(ErrorKind::Unverified, problem).hint("The next run looks again"))
    })
}

/// Whether a node runs at some point of an update.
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
                .hint("Declare the live value, or a new node under another name"));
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
fn undeclared_protected_settings(wanted: &Wanted, node: &Node) -> Vec<Loss> {
    let live = Configuration::from_wire(&node.wire).and_then(|live| live.launch.extensions);
    let declared = wanted.configuration.launch.extensions.iter().flatten();
    let kept = declared.filter(|it| live.iter().flatten().any(|live| live.name == it.name));
    let doubt = Loss::unseen("it would drop any protected_settings of the extension")
        .hint("Declare them, as {} if there are none");
    kept.filter(|it| it.protected_settings.is_none()).map(|it| doubt.clone().of(&it.name)).collect()
}
