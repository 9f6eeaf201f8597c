//! Plans for a move that has begun: it is finished under the new name, and the old one is refused.

use super::migration::Step;
use super::spec::Wanted;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::live::Image;
use crate::backends::ceph::metadata::Record;
use crate::backends::ceph::migration_mark::Mark;
use crate::backends::ceph::moves::Move;
use crate::backends::ceph::names::ImageName;
use crate::backends::ceph::pool;
use crate::backends::ceph::trashed::{self, Trashed};
use crate::backends::ceph::view::Outline;
use crate::model::{Change, Error, ErrorKind, NO_LOSS, Plan, Result, unless};
use crate::support::cache::Age;

pub const MOVE: &str = "move";

/// The old name, while an image has it.
pub async fn taken_source<'a>(
    context: &Context<'_>,
    wanted: &'a Wanted,
) -> Result<Option<&'a ImageName>> {
    let Some(from) = &wanted.moved_from else { return Ok(None) };
    let is_listed = unless(ErrorKind::Refused, pool::is_listed(context.client, from).await)?;
    Ok((is_listed == Some(true)).then_some(from))
}

/// The move to or from a declared name that hasn't finished, whoever began it.
pub async fn unfinished(context: &Context<'_>, wanted: &Wanted) -> Result<Option<Move>> {
    match Move::unfinished_at(context, &wanted.name).await? {
        None if !is_noted(context, wanted).await? => begun_by_hand(context, wanted).await,
        noted => Ok(noted),
    }
}

/// Whether the old name has a note of the declared move, if one is declared.
async fn is_noted(context: &Context<'_>, wanted: &Wanted) -> Result<bool> {
    let Some(from) = &wanted.moved_from else { return Ok(true) };
    Ok(Move::away_from(context, from, Age::Any).await?.is_some_and(|it| it.to == wanted.name))
}

/// Plans the rest of a move that has brought `live` to its name. `None` if nothing is left of one.
pub async fn plan_finish(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Image,
) -> Result<Option<Plan<Step>>> {
    let (client, to) = (context.client, &live.name);
    let noted = Move::arriving_at(context, to).await?;
    if noted.is_none()
        && is_noted(context, wanted).await?
        && !(wanted.moved_from.is_some() && live.is_migrating())
    {
        return Ok(None);
    }
    let arrived_from = Record::read_by_id(client, &to.place, &live.id).await?.moved_from;
    let migration = Mark::read(client, &to.place, &live.id).await?;
    // A run may have been killed before its first step, and another image have taken the name.
    let has_begun = |order: &Move| match &migration {
        Some(migration) => migration.peer == order.id,
        None if order.is_rename() => live.id == order.id,
        None => arrived_from.as_ref() == Some(&order.from),
    };
    let order = match noted.filter(has_begun) {
        None => begun_by_hand(context, wanted).await?,
        noted => noted,
    };
    let Some(order) = order else {
        return match taken_source(context, wanted)
            .await?
            .filter(|it| Some(*it) != arrived_from.as_ref())
        {
            Some(from) => {
                Err(Error::refused(format!("{from} can't be moved here, as both images exist"))
                    .hint("Remove the one that you don't need, or drop moved_from"))
            }
            None => Ok(None),
        };
    };
    if context.ledger.declared(&order.from.key()).is_some() && migration.is_some() {
        return Err(Error::refused(format!(
            "it is being moved from {}, which is declared too",
            order.from
        ))
        .hint("Drop one of the two declarations"));
    }
    let state = migration.map_or("nearly finished".into(), |it| it.state.to_string());
    let (changes, steps) = (
        vec![Change::resumption(MOVE, &state, "finished")],
        vec![format!("finish its move from {}", order.from)],
    );
    let outline =
        Outline { moved_from: Some(order.from.clone()), ..wanted.outline(client, live).await? };
    Ok(Some(Plan {
        changes,
        steps,
        projection: outline.projection(),
        ..Plan::new(Step::Finish(order), NO_LOSS)
    }))
}

/// The migration from the old name whose copy has the declared one, be that only a blank one so far.
async fn begun_by_hand(context: &Context<'_>, wanted: &Wanted) -> Result<Option<Move>> {
    let (client, to) = (context.client, &wanted.name);
    let Some(from) = &wanted.moved_from else { return Ok(None) };
    for Trashed { id, .. } in
        in_trash(context, from).await?.into_iter().filter(Trashed::is_migrating)
    {
        if let Some(mark) = Mark::read(client, &from.place, &id).await?
            && pool::id_of(client, to).await? == Some(mark.peer)
        {
            let by = context.owner().map(Into::into);
            return Ok(Some(Move { from: from.clone(), to: to.clone(), id, by }));
        }
    }
    Ok(None)
}

pub fn plan_anew(order: Move) -> Plan<Step> {
    let changes = vec![Change::resumption(MOVE, "cut short", "finished")];
    let steps = vec![format!("begin its move from {} anew", order.from)];
    Plan { changes, steps, ..Plan::new(Step::Restart(order), NO_LOSS) }
}

/// For a declaration of the name that an image has left.
pub fn moved_away(Move { to, .. }: &Move) -> Error {
    Error::refused(format!("refusing to create it blank: the image has been moved to {to}")).hint(format!(
        "Declare that name. To move it back, set moved_from => '{to}'. For a new image, set restore => false"
    ))
}

/// Plans a declaration whose two names are both missing, if it has `moved_from`.
pub async fn plan_sourceless(
    context: &Context<'_>,
    wanted: &Wanted,
    is_trashed: bool,
) -> Result<Option<Plan<Step>>> {
    let Some(from) = &wanted.moved_from else { return Ok(None) };
    let order = Move::away_from(context, from, Age::Now).await?;
    if let Some(order) = order.as_ref().filter(|it| it.to == wanted.name)
        && trashed::is_migrating(context.client, from, &order.id).await?
    {
        return Ok(Some(plan_anew(order.clone())));
    }
    if wanted.restore.is_some() || is_trashed {
        return Ok(None);
    }
    let fate = match order.filter(|it| it.to != wanted.name) {
        Some(Move { to, .. }) => format!("has been moved to {to}"),
        None if !in_trash(context, from).await?.is_empty() => {
            return Err(Error::refused(format!(
                "refusing to create it blank: {from}, which it is to be moved from, is in the trash"
            ))
            .hint("First declare that name, with restore => true"));
        }
        None => "doesn't exist".into(),
    };
    Err(Error::refused(format!(
        "refusing to create it blank: {from}, which it is to be moved from, {fate}"
    ))
    .hint("Check moved_from. For a new image, drop that"))
}

/// Its pool may have gone since an earlier move.
async fn in_trash(context: &Context<'_>, image: &ImageName) -> Result<Vec<Trashed>> {
    let namesakes = unless(ErrorKind::Refused, trashed::namesakes(context.client, image).await)?;
    Ok(namesakes.flatten().unwrap_or_default())
}
