//! Moves an image: by `rbd rename` within its pool or namespace, and by `rbd migration` to another.
//!
//! ```text
//! note --> prepare --> record, holds --> execute --> commit --> drop the note
//!             '------------ abort ------------'
//! ```
//!
//! From the first step on, the old name has no image, and no volume gets the new one until that has all the data. Each step can
//! be repeated or [undone](super::undo), and the [notes](crate::backends::ceph::moves) tell the next run to do so.

use super::{creation, followers, trash, undo};
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::live::{self, Image};
use crate::backends::ceph::metadata::Record;
use crate::backends::ceph::migration_mark::{self, Mark, State};
use crate::backends::ceph::moves::{self, Move, Stage};
use crate::backends::ceph::names::Place;
use crate::backends::ceph::{lock, owners, policy, pool, trashed, watchers};
use crate::model::{Error, ErrorKind, Result};

pub enum Step {
    Begin(Start),
    Finish(Move),
    /// Undoes a broken move, so that it can begin anew.
    Restart(Move),
    Undo(Move),
}

pub struct Start {
    pub order: Move,
    pub data_pool: Option<String>,
    pub needs_namespace: bool,
    /// A clone's copy is a clone too, by default of a format that needs a protected parent in its own namespace.
    pub is_newer_clone: bool,
}

impl Start {
    /// Where the image has its objects afterwards.
    pub fn places(&self) -> Vec<Place> {
        let place = &self.order.to.place;
        let data = self.data_pool.iter().map(|pool| Place::new(pool, &place.namespace));
        std::iter::once(place.clone()).chain(data).collect()
    }
}

impl Step {
    pub async fn apply(self, context: &Context<'_>) -> Result<()> {
        match self {
            Self::Begin(start) => begin(context, start).await,
            Self::Finish(order) => {
                order.note(context).await?;
                finish(context, &order).await
            }
            Self::Restart(order) => {
                order.note(context).await?;
                // The `prepare` of a killed run goes on by itself.
                watchers::await_none(context, &order.from, &order.id).await?;
                match order.stage(context).await? {
                    Stage::Broken => start_over(context, &order).await,
                    _ => finish(context, &order).await,
                }
            }
            Self::Undo(order) => {
                // The new name's lock keeps a commit and an abort apart, which would each delete one copy.
                let undoing = async {
                    let held = lock::take(context, &order.to).await?;
                    let outcome = undo::apply(context, &order).await;
                    held.release().await;
                    outcome
                };
                lock::paused(context, &order.from, undoing).await
            }
        }
    }
}

async fn begin(
    context: &Context<'_>,
    Start { order, data_pool, needs_namespace, is_newer_clone }: Start,
) -> Result<()> {
    let client = context.client;
    if needs_namespace {
        creation::create_namespace(client, &order.to.place).await?;
    }
    order.note(context).await?;
    let call = match order.is_rename() {
        true => Call::rbd("rename"),
        false => Call::rbd("migration prepare")
            .options("data-pool", data_pool)
            .options("rbd-default-clone-format", is_newer_clone.then_some(2))
            .long("preparing its move", None),
    };
    match client.write(call.operand(&order.from).operand(&order.to).shielded()).await {
        Err(error)
            if error.kind != ErrorKind::Uncertain
                && pool::is_listed(client, &order.from).await? =>
        {
            order.note_undone(context).await.and(Err(error))
        }
        Err(error) => Err(error),
        Ok(()) => finish(context, &order).await,
    }
}

async fn start_over(context: &Context<'_>, order: &Move) -> Result<()> {
    undo::apply(context, order).await?;
    Err(Error::new(ErrorKind::Conflict, "its move had to be undone, and is to begin anew"))
}

async fn finish(context: &Context<'_>, order: &Move) -> Result<()> {
    let (client, to) = (context.client, &order.to);
    let Some(image) = live::find(client, to).await? else {
        return start_over(context, order).await;
    };
    let state = if image.is_migrating() { state(context, order, &image).await? } else { None };

    let record = Record::read_by_id(client, &to.place, &image.id).await?;
    if record.moved_from.as_ref() != Some(&order.from) {
        let record = Record::read_by_id(client, &order.from.place, &order.id).await?;
        let rollback = renumbered(context, order, record.rollback).await?;
        let moved_from = Some(order.from.clone());
        let record = Record { id: image.id.clone(), moved_from, rollback, ..record };
        client.write(record.write(to)).await?;
    }
    owners::pass_on(context, (&order.from, &order.id), (to, &image.id)).await?;
    policy::pass_on(context, &order.from, to).await?;
    moves::note_taken(context, to).await?;

    match state {
        Some(state) => match copy_and_commit(context, order, &image, state).await {
            // To plan it anew would overrule that run.
            Err(_)
                if pool::is_listed(client, &order.from).await?
                    && !pool::is_listed(client, to).await? =>
            {
                return Err(Error::refused("another run has undone its move")
                    .hint("Have every catalog declare it under the same name"));
            }
            outcome => outcome?,
        },
        None if order.may_be_committed(context).await? => delete_original(context, order).await?,
        None => {}
    }
    order.note_finished(context).await
}

/// A migration numbers the snapshots anew. This is the new ID of the last one that had at most that ID.
async fn renumbered(context: &Context<'_>, order: &Move, id: Option<u64>) -> Result<Option<u64>> {
    let Some(id) = id.filter(|_| !order.is_rename()) else { return Ok(id) };
    let old = trash::snapshots(context.client, &order.from, &order.id).await?;
    let mut new = live::snapshots(context.client, &order.to).await?;
    new.retain(|new| old.iter().any(|old| old.id <= id && old.name.name == new.name.name));
    Ok(new.iter().map(|it| it.id).max())
}

/// The state of this move's migration, if that is under way.
async fn state(context: &Context<'_>, order: &Move, copy: &Image) -> Result<Option<State>> {
    let mark = Mark::read(context.client, &order.to.place, &copy.id).await?;
    Ok(mark.filter(|it| it.peer == order.id).map(|it| it.state))
}

async fn copy_and_commit(
    context: &Context<'_>,
    order: &Move,
    copy: &Image,
    state: State,
) -> Result<()> {
    let (client, to) = (context.client, &order.to);
    if state != State::Executed {
        let call = Call::rbd("migration execute").operand(to);
        let copying = client.write(call.long("copying its data", Some(context.copy_timeout)));
        lock::paused(context, to, copying).await?;
    }
    // The flag only says that no clone is open. Ceph commits nothing that it hasn't copied whole, with it or without.
    followers::check_clones(context, to, &[])
        .await
        .map_err(|it| it.during("its move can't be finished"))?;
    order.note_commit(context).await?;
    let call =
        Call::rbd("migration commit").flag("force").operand(to).long("deleting the original", None);
    match client.write(call.shielded()).await {
        Err(error)
            if error.kind == ErrorKind::Rejected
                && self::state(context, order, copy).await?.is_none() =>
        {
            Err(undo::overtaken())
        }
        outcome => outcome,
    }
}

/// Does the rest of a commit that was killed. Ceph frees the new image first, and then refuses every command on what is
/// left of the original, until that no longer has the feature that marks it as migrating.
async fn delete_original(context: &Context<'_>, order: &Move) -> Result<()> {
    let (client, Move { from, id, .. }) = (context.client, order);
    if !trashed::is_migrating(client, from, id).await? {
        return Ok(());
    }
    watchers::await_none(context, from, id).await?;
    if migration_mark::clear_feature(client, &from.place, id).await? {
        trash::purge_snapshots(client, from, id).await?;
    }
    let removal = Call::by_id("trash rm", &from.place, id);
    client.write(removal.long("deleting the original", None)).await
}
