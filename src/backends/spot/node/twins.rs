//! Nodes that two runs created at once. Spot has no conditional write, so each run looks again after its
//! creation: the eldest node stays, and whoever made another removes it.

use std::collections::HashSet;
use std::sync::Mutex;

use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};

use super::live::Live;
use super::marks::Marks;
use super::removal::Deletes;
use super::watch::{Watch, stuck};
use crate::backends::spot::api::Node;
use crate::backends::spot::client::Context;
use crate::backends::spot::status::Phase;
use crate::model::{Error, ErrorKind, Result, lock};
use crate::support::wait::{self, Progress};

/// The longest that a run takes from finding no node to creating one, if it is throttled at each try.
const RACE: SignedDuration = SignedDuration::from_mins(15);

/// The names of the nodes that this run has asked for. Any twin of those is still looked after by its own run.
#[derive(Default)]
struct Entered(Mutex<HashSet<String>>);

pub fn enter(context: &Context<'_>, name: &str) {
    lock(&context.memo.get::<Entered>().0).insert(name.into());
}

/// Sorts the eldest first, in the same way for every run.
fn seniority(node: &Node) -> (Timestamp, &str) {
    (node.created_at().unwrap_or(Timestamp::MIN), &node.id)
}

/// The eldest of several nodes, with the others as its twins, if their marks show that they came of one race.
pub fn eldest(nodes: &[Live]) -> Option<Live> {
    let eldest = nodes.iter().min_by_key(|live| seniority(&live.node))?;
    let twins = Vec::from_iter(nodes.iter().filter(|it| it.node.id != eldest.node.id).cloned());
    let has_raced = |Live { node, marks, .. }: &Live| {
        let times = node.created_at().zip(eldest.node.created_at());
        node.shares_place(&eldest.node)
            && marks.is_created()
            // A copy that a person made has the same token.
            && marks.token != eldest.marks.token
            && (&marks.owner, &marks.replaces) == (&eldest.marks.owner, &eldest.marks.replaces)
            && times.is_some_and(|(later, first)| later.duration_since(first) <= RACE)
    };
    // Beside a failed node, it may be the twin that is in use.
    let is_sound = eldest.marks.is_created() && eldest.status.phase() != Phase::Stuck;
    (is_sound && twins.iter().all(has_raced)).then(|| Live { twins, ..eldest.clone() })
}

/// The IDs of the twins that an interrupted run on this host has left. Any others get a warning.
pub fn left_behind(context: &Context<'_>, live: &Live) -> Vec<String> {
    if lock(&context.memo.get::<Entered>().0).contains(&live.node.name) {
        return Vec::new();
    }
    let mut own = Vec::new();
    for Live { node, marks, status, .. } in &live.twins {
        let is_own = marks.is_from_here(&node.wire) && marks.owner.as_deref() == context.owner();
        match is_own && !status.is_stopped() {
            true => own.push(node.id.clone()),
            false => context.warnings.add(format!(
                "node {} was created twice, and {} is the one that counts. The host that created {id} \
                 removes that in its next run, or you can declare '{id}' absent",
                node.name,
                live.node.id,
                id = node.id
            )),
        }
    }
    own
}

/// Removes the node `id`, which this run has just created, if another run was first. That is a conflict, so
/// the engine plans again with the other's node.
pub async fn give_way(
    context: &Context<'_>,
    name: &str,
    id: &str,
    marks: &Marks,
    is_imported: bool,
) -> Result<()> {
    let look = || async {
        let nodes = context.client.nodes(Some(name)).await?;
        let Some(own) = nodes.iter().find(|node| node.id == id) else {
            return Ok(Progress::Waiting("Spot doesn't list it".into()));
        };
        let is_elder = |node: &&Node| node.shares_place(own) && seniority(node) < seniority(own);
        let elders = nodes.iter().filter(is_elder).cloned();
        let elders = try_join_all(elders.map(|node| Live::complete(context.client, node))).await?;
        // A node that is declared by its ID may have namesakes.
        let is_rival = |it: &Live| marks.replaces.is_none() || it.marks.replaces == marks.replaces;
        let rivals = elders.into_iter().flatten().filter(is_rival);
        Ok(Progress::Done(rivals.min_by(|a, b| seniority(&a.node).cmp(&seniority(&b.node)))))
    };
    let Some(winner) = wait::until("the new node", context.timeout, look).await? else {
        return Ok(());
    };
    let first = Watch::new(context, &winner.node.id);
    if is_imported {
        let status = first.at_rest().await?;
        if status.phase() == Phase::Stuck {
            return Err(stuck(&status).during(format!("{id} has the VM's data, but the earlier")));
        }
    }
    remove(Watch::new(context, id)).await?;
    let problem = format!("another run created node {name} first, as {}", winner.node.id);
    context.warnings.add(format!("{problem}, so {id} was removed again. Its disks stay in Azure"));
    first.at_rest().await?;
    Err(Error::new(ErrorKind::Conflict, problem))
}

/// Ends a twin's VM and keeps all else, whatever `deletes` says.
pub async fn remove(watch: Watch<'_>) -> Result<()> {
    match Deletes::default().apply(watch).await {
        // Another run on this host may have been removing it too.
        Err(error) if error.kind == ErrorKind::Rejected => {
            let look = || watch.removal();
            let found =
                wait::recover(error.clone().with_kind(ErrorKind::Uncertain), watch.timeout, look);
            found.await.map_err(|_| error)
        }
        outcome => outcome,
    }
}
