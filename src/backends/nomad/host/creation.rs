//! Makes a host volume, and sees to it that two runs make only one.

use std::time::Duration;

use super::volume::{Stub, Volume};
use super::{listing, lookup, records, write};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::record::{Facts, Record};
use crate::backends::nomad::workflow::Workflow;
use crate::model::{Error, ErrorKind, Result};
use crate::support::cache::Age;
use crate::support::wait::{self, Progress};

/// How long another run's volume may take to be listed, once its node has it.
const LISTING_DELAY: Duration = Duration::from_secs(2);

pub struct Creation {
    pub volume: Volume,
    /// Whether a volume of its name on any node would be the one declared. Nomad keeps a name unique only on
    /// one node.
    pub is_sole: bool,
    pub record: Record,
    pub facts: Facts,
}

impl Creation {
    pub async fn apply(
        self,
        context: &Context<'_>,
        workflow: Workflow,
    ) -> Result<(Volume, Record)> {
        let (placement, is_sole) = (records::placement_lock(&self.volume), self.is_sole);
        let on_node = |is_locked| async move {
            if self.volume.node_id.is_empty() {
                return self.make(context, workflow, is_locked).await;
            }
            let lock = records::node_lock(&self.volume);
            lock.hold(context, |is_locked| self.make(context, workflow, is_locked)).await
        };
        if is_sole { placement.hold(context, on_node).await } else { on_node(false).await }
    }

    async fn make(
        mut self,
        context: &Context<'_>,
        workflow: Workflow,
        is_locked: bool,
    ) -> Result<(Volume, Record)> {
        if !self.rivals(context).await?.is_empty() {
            return Err(overtaken());
        }
        self.record.intend(context, self.facts.clone(), &self.volume.likeness(), None).await?;
        self.finish(context, workflow, is_locked).await
    }

    /// The steps that follow the recorded intent.
    pub async fn finish(
        mut self,
        context: &Context<'_>,
        workflow: Workflow,
        is_locked: bool,
    ) -> Result<(Volume, Record)> {
        let made = match send(context, workflow, &self.volume).await {
            Ok(made) => made,
            // It may yet appear, and the intent then speaks for it.
            Err(error) if error.kind == ErrorKind::Uncertain => return Err(error),
            Err(error) => {
                self.record.withdraw(context).await;
                let may_be_race = !is_locked && error.kind == ErrorKind::Rejected;
                return Err(if may_be_race && self.is_overtaken(context).await {
                    overtaken()
                } else {
                    error
                });
            }
        };
        // A run without the right to the lock may have made one too. The later of the two sees the earlier.
        if self.is_sole
            && self.rivals(context).await?.iter().any(|it| it.create_index < made.create_index)
        {
            write::delete(context, &made, false).await?;
            self.record.withdraw(context).await;
            return Err(overtaken());
        }
        self.record.save(context, &made.id, self.facts).await?;
        Ok((made, self.record))
    }

    /// The volumes that the declaration would find.
    async fn rivals(&self, context: &Context<'_>) -> Result<Vec<Stub>> {
        let Volume { namespace, name, node_id, .. } = &self.volume;
        let mut stubs = listing::namesakes(context, namespace, name, Age::Now).await?;
        stubs.retain(|stub| self.is_sole || stub.node_id == *node_id);
        Ok(stubs)
    }

    async fn is_overtaken(&self, context: &Context<'_>) -> bool {
        let look =
            || async { Ok(Progress::unless(self.rivals(context).await?.is_empty().then_some(""))) };
        wait::until("another run's volume", LISTING_DELAY, look).await.is_ok()
    }
}

/// Sends a creation. If the reply is lost it looks for the effect, as further steps follow.
pub async fn send(context: &Context<'_>, workflow: Workflow, new: &Volume) -> Result<Volume> {
    let error = match write::put(context, workflow, new).await {
        Ok(made) => return Ok(made),
        Err(error) => error,
    };
    let look = || async {
        let mut stubs = listing::namesakes(context, &new.namespace, &new.name, Age::Now).await?;
        stubs.retain(|stub| new.node_id.is_empty() || stub.node_id == new.node_id);
        // Of several, none is surely this run's.
        let found = match stubs.as_slice() {
            [stub] => lookup::get(context.client, &stub.namespace, &stub.id).await?,
            _ => None,
        };
        let found = found.filter(|volume| volume.likeness() == new.likeness());
        Ok(found.map_or(Progress::Waiting(String::new()), Progress::Done))
    };
    wait::recover(error, context.timeout, look).await
}

fn overtaken() -> Error {
    Error::new(ErrorKind::Conflict, "another run has made it meanwhile")
}
