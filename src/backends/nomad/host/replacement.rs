//! Replaces a host volume. Nomad has no dry run, so the new one is first made under another name, as a trial.
//! The old one goes only once that has worked and the new one is in the record, from which any run can finish.

use super::creation::{self, Creation};
use super::volume::Volume;
use super::write::{self, Removal};
use super::{listing, lookup, records};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::namespace;
use crate::backends::nomad::record::Record;
use crate::backends::nomad::wire::random_id;
use crate::backends::nomad::workflow::Workflow;
use crate::model::{Error, ErrorKind, Result, short_hash};
use crate::support::cache::Age;
use crate::transport::Tally;

pub struct Replacement {
    pub old: Removal,
    /// Its record is another than the old volume's if the declaration has come to name a node, or ceased to.
    pub new: Creation,
}

impl Replacement {
    pub async fn apply(self, context: &Context<'_>) -> Result<(Volume, Record)> {
        let (placement, node) =
            (records::placement_lock(&self.old.volume), records::node_lock(&self.old.volume));
        let is_placed = self.new.volume.node_id.is_empty();
        let on_node = |_| node.hold(context, |is_locked| self.make(context, is_locked));
        if is_placed { placement.hold(context, on_node).await } else { on_node(false).await }
    }

    async fn make(mut self, context: &Context<'_>, is_locked: bool) -> Result<(Volume, Record)> {
        self.old.record.confirm(context).await?;
        write::confirm(context, &self.old.volume).await?;
        // A trial leaves nothing behind, so it is no change to report.
        if let Err(error) = Tally::of(self.prepare(context)).await.0 {
            let is_unknown = matches!(error.kind, ErrorKind::Uncertain | ErrorKind::Unreachable);
            let kind = if is_unknown { ErrorKind::Unverified } else { error.kind };
            return Err(error
                .during("the old volume is kept, as a trial of the new one failed")
                .with_kind(kind));
        }
        write::delete(context, &self.old.volume, self.old.without_node).await?;
        let made = self.new.finish(context, Workflow::Create, is_locked).await;
        made.map_err(|error| error.during("the old volume is gone, but"))
    }

    async fn prepare(&mut self, context: &Context<'_>) -> Result<()> {
        let (old, facts) = (self.old.volume.clone(), self.old.record.recorded());
        self.new.record.speak_for(&old.id, facts.clone());
        self.record(context).await?;
        if !self.old.record.is_same(&self.new.record) {
            self.old.record.remove(context).await;
        }
        clear_trials(context, &old).await?;
        match self.try_out(context).await {
            Ok(node_id) => self.new.volume.node_id = node_id,
            // A trial may be left. The record then stays unfinished, so that the next run looks for it.
            Err(error) if !matches!(error.kind, ErrorKind::Rejected | ErrorKind::Refused) => {
                return Err(error);
            }
            Err(error) => {
                clear_trials(context, &old).await?;
                return self.new.record.save(context, &old.id, facts).await.and(Err(error));
            }
        }
        self.record(context).await
    }

    async fn record(&mut self, context: &Context<'_>) -> Result<()> {
        let Creation { volume, record, facts, .. } = &mut self.new;
        record.intend(context, facts.clone(), &volume.likeness(), Some(volume.body())).await
    }

    /// Returns the node on which it worked.
    async fn try_out(&self, context: &Context<'_>) -> Result<String> {
        let (old, new) = (&self.old.volume, &self.new.volume);
        // Nomad places no volume on a node that still reports an earlier trial of its name.
        let name = trial_prefix(old) + &short_hash(&random_id(), 4);
        let trial =
            creation::send(context, Workflow::Create, &Volume { name, ..new.clone() }).await?;
        write::delete(context, &trial, false).await?;
        let namesakes = listing::namesakes(context, namespace::ALL, &new.name, Age::Now).await?;
        if namesakes.iter().any(|stub| stub.node_id == trial.node_id && stub.id != old.id) {
            return Err(Error::refused(format!(
                "node {} has another volume of this name",
                trial.node_id
            ))
            .hint("Choose another node with constraints"));
        }
        Ok(trial.node_id)
    }
}

fn trial_prefix(old: &Volume) -> String {
    format!("tautline-trial-{}-", short_hash(&old.id, 6))
}

/// Removes the trials that an interrupted replacement of this volume has left.
pub async fn clear_trials(context: &Context<'_>, old: &Volume) -> Result<()> {
    let prefix = trial_prefix(old);
    let stubs = listing::stubs(context.client, &old.namespace, None, &prefix).await?;
    for stub in stubs.iter().filter(|stub| stub.name.starts_with(&prefix)) {
        if let Some(trial) = lookup::get(context.client, &stub.namespace, &stub.id).await? {
            write::delete(context, &trial, false).await?;
        }
    }
    Ok(())
}
