//! Taking a node out of service, so that two runs at once don't leave its pool without one.

use super::history::NOTE;
use super::live::Live;
use super::write::{Drain, Scheduling, write_meta};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::lock::{Lock, SHARED_NAMESPACE};
use crate::backends::nomad::node::lookup::{self, Node};
use crate::model::{Error, ErrorKind, Result};
use crate::support::wait::{self, Progress};
use crate::transport::Tally;

/// Makes a node ineligible, and drains it if `drain` says so.
pub struct Withdrawal {
    /// As the plan saw it.
    pub node: Node,
    pub drain: Option<Drain>,
    /// Whether the plan was judged on the grounds that another node of the pool takes work.
    pub needs_another: bool,
    pub reason: Option<String>,
}

impl Withdrawal {
    pub async fn apply(&self, context: &Context<'_>) -> Result<()> {
        let lock =
            Lock::new(SHARED_NAMESPACE, format!("the nodes of pool {}", self.node.node_pool));
        // Even the lock's holder looks again after its write, as another run's token may get no lock.
        lock.hold(context, |_| self.withdraw(context)).await
    }

    async fn withdraw(&self, context: &Context<'_>) -> Result<()> {
        let (client, id) = (context.client, &self.node.id);
        let now = Live::bare(client, id).await?;
        let is_as_planned =
            |now: &Live| now.node.is_eligible() == self.node.is_eligible() && !now.is_draining();
        let now =
            now.filter(is_as_planned).ok_or_else(|| conflict("its state has just changed"))?;
        self.check_pool(context).await?;
        if !now.node.is_eligible() {
            return self.start_drain(context).await;
        }

        // Unlike a drain, this moves nothing, and so can be taken back.
        let is_noted =
            set_note(context, &now.node, Some(now.history.note(None, self.reason.as_deref())))
                .await;
        self.mark(context, false).await?;
        let rest = async {
            self.check_pool(context).await?;
            self.start_drain(context).await
        };
        match rest.await {
            // A drain whose reply was lost may be running.
            Err(error) if error.kind != ErrorKind::Uncertain => {
                let undone = self.mark(context, true).await;
                undone.map_err(|it| {
                    it.during(format!("{}, and it stays ineligible", error.message))
                })?;
                set_note(context, &now.node, None).await;
                Err(error)
            }
            Ok(()) if !is_noted && self.drain.is_none() => {
                context.warnings.add(format!(
                    "node {} can't be reached to note who made it ineligible, so undoing that will take force",
                    self.node.name
                ));
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn start_drain(&self, context: &Context<'_>) -> Result<()> {
        let Some(drain) = self.drain else { return Ok(()) };
        Scheduling::Drain(drain).send(context.client, &self.node.id, self.reason.as_deref()).await
    }

    async fn mark(&self, context: &Context<'_>, is_eligible: bool) -> Result<()> {
        let (client, id) = (context.client, &self.node.id);
        let Err(error) = Scheduling::Mark { is_eligible }.send(client, id, None).await else {
            return Ok(());
        };
        let look = || async {
            let has_landed =
                lookup::get(client, id).await?.is_some_and(|it| it.is_eligible() == is_eligible);
            Ok(Progress::unless((!has_landed).then_some("its eligibility is as it was")))
        };
        wait::recover(error, context.timeout, look).await
    }

    /// A conflict has the engine plan again, and the judge then sees that this node is the last.
    async fn check_pool(&self, context: &Context<'_>) -> Result<()> {
        if self.needs_another && !peers(context, &self.node).await?.iter().any(Node::is_eligible) {
            return Err(conflict("the other nodes of its pool have just left service"));
        }
        Ok(())
    }
}

/// The other nodes of the pool that are ready, as they are now.
pub async fn peers(context: &Context<'_>, node: &Node) -> Result<Vec<Node>> {
    let mut all: Vec<Node> = context.client.list(lookup::list_request(), lookup::RIGHT).await?;
    all.retain(|it| it.id != node.id && it.node_pool == node.node_pool && it.status == "ready");
    Ok(all)
}

/// Says whether that worked. Only the node itself can store the note, and one that is failing must still be
/// taken out of service. The note changes no attribute, so it doesn't count as a write.
pub async fn set_note(context: &Context<'_>, node: &Node, note: Option<String>) -> bool {
    let meta = [(NOTE.into(), note)].into();
    node.is_reachable() && Tally::of(write_meta(context.client, &node.id, &meta)).await.0.is_ok()
}

fn conflict(problem: &str) -> Error {
    Error::new(ErrorKind::Conflict, problem)
}
