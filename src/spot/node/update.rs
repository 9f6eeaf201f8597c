//! All that one run does to an existing node, in the order that Spot allows.

use serde_json::Value;

use super::blocks::NODE;
use super::watch::{Watch, stuck};
use super::{Context, Live, Wanted, edit, power};
use crate::resource::{Change, Result};
use crate::spot::status::{Phase, State};

/// The steps that are decided at planning. State and disks are looked at afresh at their turn.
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
    ) -> Result<(Vec<Change>, Self)> {
        let Live { node, status, .. } = live;
        let mut changes = Vec::new();
        let patch = edit::plan(context, wanted, node, &mut changes)?;
        if edit::needs_replacement(wanted, node) {
            return Ok((changes, Self::default()));
        }
        if wanted.power.state.is_some() {
            wanted.power.warn_of_schedule(
                context,
                &node.name,
                &NODE.overlay(&wanted.declared, &node.wire),
            );
        }
        changes.extend(wanted.power.change(status));
        changes.extend(plan_disks(context, wanted, live).await?);
        let recycle = wanted.power.recycle(context, live);
        let recycles = recycle.is_some();
        changes.extend(recycle);

        match status.phase() {
            Phase::Stuck if changes.is_empty() => context.warnings.add(status.to_string()),
            Phase::Stuck => {
                return Err(stuck(status).during("Spot changes only a running or paused node"));
            }
            _ => {}
        }
        Ok((changes, Self { patch, recycles }))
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

async fn plan_disks(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<Vec<Change>> {
    let Live { node, status, .. } = live;
    if status.state() == Some(State::Running) {
        return wanted.disks.plan(context, &node.id).await;
    }
    if !wanted.disks.are_seen_in_place(context.client, &node.id).await? {
        context.warnings.add(format!(
            "the disks of node {} are attached and detached only once it runs; it is {}",
            node.name, status.status
        ));
    }
    Ok(Vec::new())
}
