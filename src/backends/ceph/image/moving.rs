//! Plans `moved_from`: whether an image may be moved, and what that would lose. [`migration`](super::migration) has
//! the steps.

use futures::try_join;
use itertools::Itertools;
use serde_json::Value;

use super::migration::{Start, Step};
use super::spec::Wanted;
use super::{flatten, followers, moved, refresh, trash, update};
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::live::{self, Image, Snapshot};
use crate::backends::ceph::metadata::Record;
use crate::backends::ceph::moves::Move;
use crate::backends::ceph::unfinished::Unfinished;
use crate::backends::ceph::view::{self, Outline};
use crate::backends::ceph::{owners, rbd_pool, space, trashed, watchers};
use crate::model::{Change, Error, Loss, NO_LOSS, Plan, Result, Verdict};
use crate::support::cache::Age;
use crate::support::rbd;

/// The image that has yet to be moved to a missing name. Its pool may have gone since an earlier move.
pub async fn source(context: &Context<'_>, wanted: &Wanted) -> Result<Option<Image>> {
    match moved::taken_source(context, wanted).await? {
        Some(from) => live::read_whole(context, from).await,
        None => Ok(None),
    }
}

/// Plans the move of `old` to the declared name.
pub async fn plan(context: &Context<'_>, wanted: &Wanted, old: &Image) -> Result<Plan<Step>> {
    let (client, from, to) = (context.client, &old.name, &wanted.name);
    let by = context.owner().map(Into::into);
    let order = Move { from: from.clone(), to: to.clone(), id: old.id.clone(), by };
    let refusal = |why: &str| Error::refused(format!("refusing to move {from}: {why}"));
    if context.ledger.declared(&from.key()).is_some() {
        return Err(refusal("it is still declared under that name").hint("Drop that declaration"));
    }
    if context.ledger.users(&from.key()).len() > 1 {
        return Err(refusal("several images are declared as moved from it")
            .hint("Keep moved_from on one of them"));
    }
    let layout = old.layout(client).await?;
    layout.check_primary(from)?;
    Unfinished::refuse(context, from, Age::Recent).await?;
    let earlier = Wanted { moved_from: None, ..wanted.clone() };
    if old.is_migrating() || moved::plan_finish(context, &earlier, old).await?.is_some() {
        return Err(refusal("it hasn't finished its last move")
            .hint("Declare it under that name until it has"));
    }
    if let Some(clause) = watchers::clause(client, from, &old.id).await? {
        return Err(refusal(&clause).hint(trash::STOP_HINT));
    }
    let refusing = |error: Error| error.during(format!("refusing to move {from}"));
    let (needs_namespace, rest, snapshots) = try_join!(
        check_destination(context, &order),
        plan_rest(context, wanted, old, &order),
        view::snapshots(context, from),
    )?;
    let Plan { mut changes, mut losses, mut steps, .. } = rest;
    changes.insert(0, Change::new("name", from.to_string(), to.to_string()));
    losses.extend(owners::maker_overruled(context, old).await?);

    let data_pool =
        wanted.data_pool.clone().or(layout.data_pool.clone()).filter(|it| *it != to.place.pool);
    let is_foreign_parent =
        old.parent.as_ref().is_some_and(|it| it.image.place.namespace != to.place.namespace);
    let start = Start {
        order,
        data_pool,
        needs_namespace,
        is_newer_clone: layout.is_newer_clone() || is_foreign_parent,
    };
    losses.extend(
        followers::losses(context, &start.order, old, &start.places()).await.map_err(refusing)?,
    );
    if start.order.is_rename() {
        steps.insert(0, format!("rename {from}"));
    } else {
        steps.insert(0, format!("copy {from} with its snapshots, and then delete the original"));
        losses.extend(losses_of_copy(context, &start, old, &snapshots).await.map_err(refusing)?);
    }
    let ownership = owners::of(context, old).await?;
    let others =
        ownership.owners().into_iter().filter(|it| Some(*it) != context.owner()).join(", ");
    if !others.is_empty() {
        context
            .warnings
            .add(format!("{from} is held by {others} too, which must then declare it as {to}"));
    }

    let renamed = |it: Snapshot| Snapshot { name: to.snapshot(&it.name.name), ..it };
    let outline = Outline {
        snapshots: Some(snapshots.into_iter().map(renamed).collect()),
        moved_from: Some(from.clone()),
        parent: old.parent.clone().filter(|_| !wanted.flatten),
        ..wanted.outline(client, old).await?
    };
    let (alias, projection) = (rbd::image_alias(&to.place.pool, &to.name), outline.projection());
    context.ledger.rehearse(&alias, projection.clone()).await.map_err(refusing)?;
    Ok(Plan { changes, steps, projection, ..Plan::new(Step::Begin(start), losses) })
}

/// What speaks against a migration, and wouldn't against a rename.
async fn losses_of_copy(
    context: &Context<'_>,
    start: &Start,
    old: &Image,
    snapshots: &[Snapshot],
) -> Result<Vec<Loss>> {
    let (client, layout) = (context.client, old.layout(context.client).await?);
    let mut losses = Vec::from_iter(layout.mirroring().map(|_| {
        Loss::foreign("its mirroring would start over, and the peer delete its copy")
            .hint("End that first with `rbd mirror image disable`")
    }));
    if layout.snapshot_count != Some(0) {
        let call = Call::rbd("snap ls").flag("all").operand(&old.name);
        let all: Vec<Value> = client.fetch(call).await?;
        if all
            .iter()
            .any(|it| it["namespace"]["type"] == "group" || it["namespace"]["type"] == "trash")
        {
            return Err(Error::refused("Ceph can't move a group's snapshot, or a removed one that a clone still needs")
                .hint("Find it with `rbd snap ls --all`. Remove the group's snapshot, or flatten the clone"));
        }
        losses.extend(followers::check_clones(context, &old.name, &start.places()).await?);
    }
    if let Some(pool) = &start.data_pool {
        view::check_data_pool(context, pool).await?;
    }
    let most = snapshots.iter().map(|it| it.size).fold(old.size, u64::saturating_add);
    let pool = start.data_pool.as_ref().unwrap_or(&start.order.to.place.pool).clone();
    let copy =
        rbd_pool::Transfer { pool, declared: start.order.to.key(), id: Some(old.id.clone()) };
    losses
        .extend(rbd_pool::overflow(context, copy, space::of_whole(client, &old.name, most)).await?);
    Ok(losses)
}

/// Refuses a name that can't or mustn't take the image. True if its namespace is missing.
async fn check_destination(context: &Context<'_>, Move { from, to, .. }: &Move) -> Result<bool> {
    view::check_replicated(context, &to.place)?;
    if view::is_new_pool(context, &to.place.pool) {
        return Ok(!to.place.namespace.is_empty());
    }
    let Some(trashed) = trashed::namesakes(context.client, to).await? else { return Ok(true) };
    for earlier in &trashed {
        if earlier.is_migrating() {
            return Err(trash::migrating());
        }
        let record = Record::read_by_id(context.client, &to.place, &earlier.id).await?;
        if record.moved_from.as_ref() == Some(from) {
            let problem = format!(
                "refusing to move {from}: the image that had that name was moved earlier, and is in the trash"
            );
            return Err(Error::refused(problem)
                .hint("To bring that one back, drop moved_from and set restore => true"));
        }
    }
    Ok(false)
}

/// What else the declaration changes, which is judged before the move and done after it.
async fn plan_rest(
    context: &Context<'_>,
    wanted: &Wanted,
    old: &Image,
    order: &Move,
) -> Result<Plan<()>> {
    // A migration writes the data anew, and so to any pool.
    let data_pool = wanted.data_pool.clone().filter(|_| order.is_rename());
    let wanted = &Wanted { name: old.name.clone(), data_pool, ..wanted.clone() };
    let refusal = |change: &Change| {
        Error::refused(format!("can't change {change} in a move"))
            .hint("Declare the live value until it has moved")
    };
    if let Some(change) =
        refresh::plan(context, wanted, old).await?.iter().flat_map(|it| &it.changes).next()
    {
        return Err(refusal(change));
    }
    let verdict = update::plan(context, wanted, old).await?;
    match flatten::plan(context, wanted, old, verdict).await? {
        Verdict::Write(plan) => Ok(plan.map(drop)),
        other => other
            .changes()
            .iter()
            .find(|it| it.immutable)
            .map_or(Ok(Plan::new((), NO_LOSS)), |it| Err(refusal(it))),
    }
}
