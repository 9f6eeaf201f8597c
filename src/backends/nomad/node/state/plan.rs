//! Plans a change to a node's state.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::history::{NOTE, Own};
use super::live::Live;
use super::spec::{Meta, Wanted};
use super::withdrawal::peers;
use super::write::{Drain, Scheduling, Write, may_see_all_jobs};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::node::lookup::Node;
use crate::backends::nomad::{Client, key};
use crate::engine::Backend;
use crate::model::{Change, Changes, Error, Lease, Loss, Plan, Result, Verdict};

/// Whether a node takes work, as Nomad has it or as an earlier resource of the run leaves it.
#[derive(Clone)]
struct Standing {
    node_id: String,
    is_eligible: bool,
    is_draining: bool,
    is_drained: bool,
    /// This and the rest are left empty if the declaration has no use for them.
    own: Own,
    note: Option<String>,
    reason: Option<String>,
}

impl Standing {
    async fn of(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Self {
        let projected = context.noop.then(|| Self::projected(context).remove(&live.node.id));
        if let Some(projected) = projected.flatten() {
            return projected;
        }
        let mut now = Self {
            node_id: live.node.id.clone(),
            is_eligible: live.node.is_eligible(),
            is_draining: live.is_draining(),
            is_drained: live.is_drained(),
            own: Own::default(),
            note: None,
            reason: None,
        };
        if !now.is_eligible
            && (wanted.withdraws() || matches!(scheduling(wanted, live, &now), Ok(Some(_))))
        {
            now.note = live.note(context.client).await;
            now.own = live.history.own(now.note.as_deref());
            now.reason = live.history.reason(now.note.as_deref()).map(Into::into);
        }
        now
    }

    /// The latest standing that the run has given each node, by the node's ID.
    fn projected(context: &Context<'_>) -> HashMap<String, Self> {
        let writes = context.ledger.steps(Client::NAME, "node state", None).into_iter();
        let standings = writes.filter_map(|(_, step)| step.effect.projection::<Self>().cloned());
        standings.map(|it| (it.node_id.clone(), it)).collect()
    }

    fn after(self, scheduling: Scheduling) -> Self {
        let is_drained = matches!(scheduling, Scheduling::Drain(_));
        let is_eligible = match scheduling {
            Scheduling::Drain(_) => false,
            Scheduling::Cancel { is_eligible } | Scheduling::Mark { is_eligible } => is_eligible,
        };
        let own = Own { drain: true, ineligibility: self.is_eligible || self.own.ineligibility };
        Self { is_eligible, is_drained, is_draining: false, own, ..self }
    }

    /// What the call would undo of another's work.
    fn overruled(&self, scheduling: Scheduling) -> Option<Loss> {
        let (clause, step) = match scheduling {
            Scheduling::Cancel { .. } if !self.own.drain => {
                ("someone else is draining it", "nomad node drain -disable")
            }
            Scheduling::Cancel { is_eligible: true } | Scheduling::Mark { is_eligible: true }
                if !self.own.ineligibility =>
            {
                ("someone else has taken it out of service", "nomad node eligibility -enable")
            }
            _ => return None,
        };
        Some(Loss::held(clause).hint(format!("Once they are done, run `{step} {}`", self.node_id)))
    }
}

pub async fn update(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<Verdict<Write>> {
    let (node, mut changes) = (&live.node, Changes::default());
    let now = Standing::of(context, wanted, live).await;
    let scheduling = scheduling(wanted, live, &now)?;
    changes.compare("eligible", Some(&now.is_eligible), wanted.eligible.as_ref());
    match scheduling {
        Some(Scheduling::Drain(_)) => changes.0.push(Change::new("drain", false, true)),
        Some(Scheduling::Cancel { .. }) => changes.0.push(Change::new("drain", true, false)),
        _ => {}
    }
    let mut meta = differing_meta(wanted, live, &mut changes)?;
    let reason = match now.is_eligible {
        true => wanted.reason.as_deref(),
        false => wanted.reason_over(now.reason.as_deref()),
    };
    if wanted.withdraws() && now.own.ineligibility && reason != now.reason.as_deref() {
        changes.0.push(Change::new("reason", &now.reason, reason));
        if node.is_reachable() {
            meta.insert(NOTE.into(), Some(live.history.note(now.note.as_deref(), reason)));
        } else if !matches!(scheduling, Some(Scheduling::Drain(_))) {
            return Err(unreachable(node));
        }
    }
    if wanted.withdraws() && !now.is_eligible && !now.own.ineligibility && reason.is_some() {
        let doubt = "nothing shows that Tautline took it out";
        context.warnings.add(format!("node {} gets no reason, as {doubt}", node.name));
    }
    let reason = reason.map(String::from);

    if (wanted.drain, wanted.eligible) == (Some(false), None) && !now.is_eligible {
        let hint = "declare eligible, as true or false";
        context.warnings.add(format!("node {} stays ineligible: {hint}", node.name));
    }
    if wanted.drain == Some(true) {
        warn_of_unseen_work(context, node, &now).await?;
    }
    let now = Standing { reason: reason.clone(), ..now };
    let write = Write { node: node.clone(), scheduling, needs_another: false, reason, meta };
    let mut plan = Plan::new(write, scheduling.and_then(|it| now.overruled(it)));
    if let Some(after) = scheduling.map(|scheduling| now.clone().after(scheduling)) {
        if !after.is_eligible {
            plan.leases.push(out_of_service_lease(node, [wanted.title.clone()].into()));
        }
        plan.projection = Some(Arc::new(after));
    }
    let takes_work_away = match scheduling {
        Some(Scheduling::Drain(drain)) => {
            plan.steps = moves(context, live, drain);
            now.is_eligible || live.running.iter().any(|it| !it.is_system())
        }
        Some(Scheduling::Mark { is_eligible: false }) => node.is_reachable(),
        _ => false,
    };
    // Nothing may be awaited after this check. Then, of two nodes that are planned at once, the later one
    // sees the other's lease.
    if takes_work_away {
        plan.write.needs_another = !is_last(context, node).await?;
        plan.losses.extend((!plan.write.needs_another).then(|| {
            Loss::in_use(format!(
                "no other node of pool '{}' is eligible, so its jobs would have nowhere to run",
                node.node_pool
            ))
        }));
    }
    Ok(plan.changing(changes.0))
}

/// The one call that brings `drain` and `eligible` to what is declared.
fn scheduling(wanted: &Wanted, live: &Live, now: &Standing) -> Result<Option<Scheduling>> {
    let is_eligible = wanted.eligible == Some(true);
    Ok(match (wanted.drain, wanted.eligible) {
        // Asking again would move a running drain's deadline.
        (Some(true), _) if now.is_draining || now.is_drained => None,
        (Some(true), _) => Some(Scheduling::Drain(Drain {
            deadline: wanted.deadline,
            // At a deadline, Nomad would stop a plugin together with the tasks that have yet to unmount.
            ignores_system_jobs: wanted.ignore_system_jobs.unwrap_or(live.has_plugin),
            owns_ineligibility: now.is_eligible || now.own.ineligibility,
        })),
        (Some(false), _) if now.is_draining => Some(Scheduling::Cancel { is_eligible }),
        (None, Some(true)) if now.is_draining => {
            return Err(Error::refused("it can't be eligible while it is draining")
                .hint("Wait for the drain to end, or declare drain => false to cancel it"));
        }
        (_, Some(_)) if is_eligible != now.is_eligible => Some(Scheduling::Mark { is_eligible }),
        _ => None,
    })
}

fn differing_meta(wanted: &Wanted, live: &Live, changes: &mut Changes) -> Result<Meta> {
    let mut differing = Meta::new();
    for (key, value) in &wanted.meta {
        let metadata = live.meta.as_ref().ok_or_else(|| unreachable(&live.node))?;
        if metadata.meta.get(key) != value.as_ref() {
            changes.0.push(Change::new(format!("meta.{key}"), metadata.meta.get(key), value));
            differing.insert(key.clone(), value.clone());
        }
    }
    Ok(differing)
}

fn unreachable(node: &Node) -> Error {
    Error::refused(format!("node {} is {}", node.name, node.status))
        .hint("Start it: a node keeps its own meta and reason")
}

/// Warns of each reason why the node may still run tasks when the resource is done.
async fn warn_of_unseen_work(context: &Context<'_>, node: &Node, now: &Standing) -> Result<()> {
    let warn = |reason: &str| context.warnings.add(format!("node {} {reason}", node.name));
    if context.noop && now.is_draining {
        warn("is draining, so a real run would wait");
    }
    if !node.is_reachable() {
        warn(&format!("is {}, so Nomad can't stop what may still run there", node.status));
    }
    if !may_see_all_jobs(context.client).await? {
        let cause = "the token lacks read-job in namespace \"*\"";
        warn(&format!("may have tasks that are neither listed nor waited for: {cause}"));
    }
    Ok(())
}

/// What a drain does to each allocation.
fn moves(context: &Context<'_>, live: &Live, drain: Drain) -> Vec<String> {
    let name = &live.node.name;
    let steps = live.running.iter().filter(|each| !each.is_leaving()).map(|each| {
        let allocation = &each.allocation;
        for volume in each.host_volumes().iter().filter(|_| !each.is_system()) {
            context.warnings.add(format!(
                "{allocation} uses host volume '{volume}', whose data stays on node {name}. It \
                 will wait, or start on another node's volume of that name"
            ));
        }
        match (each.is_system(), drain.ignores_system_jobs) {
            (false, _) => format!("move {allocation}"),
            (true, false) => format!("stop {allocation}"),
            (true, true) => format!("leave {allocation} running"),
        }
    });
    steps.collect()
}

/// Whether no other node of its pool takes work, counting what this run has planned.
async fn is_last(context: &Context<'_>, node: &Node) -> Result<bool> {
    let peers = peers(context, node).await?;
    let projected = Standing::projected(context);
    let lease = |other: &Node| out_of_service_lease(other, BTreeSet::new());
    let takes_work = |other: &Node| match projected.get(&other.id) {
        Some(standing) => standing.is_eligible && (context.noop || other.is_eligible()),
        None => other.is_eligible() && !context.ledger.is_leased(&lease(other)),
    };
    Ok(!peers.iter().any(takes_work))
}

/// A lease that tells other plans that a node is about to stop taking work. Leases with different
/// `titles` don't conflict, and an empty set matches any of them.
fn out_of_service_lease(node: &Node, titles: BTreeSet<String>) -> Lease {
    Lease {
        key: key("node out of service", &node.id),
        facets: vec![titles],
        holder: "another resource".into(),
        conflict: format!("takes node {} out of service", node.name),
        hint: "Keep one declaration",
    }
}
