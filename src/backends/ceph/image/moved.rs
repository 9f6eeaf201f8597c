//! Plans for the two names of a move that has begun: it is finished under the new one, and undone or refused under the old.

use bytes::Buf;
use futures::try_join;

use super::migration::Step;
use super::spec::Wanted;
use super::trash::{self, Trashed};
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::live::{self, Image, Info, Snapshot};
use crate::backends::ceph::metadata::{self, Record};
use crate::backends::ceph::moves::Move;
use crate::backends::ceph::names::{self, ImageName};
use crate::backends::ceph::pool;
use crate::backends::ceph::view::{Migration, Outline, Status};
use crate::model::{Change, Error, ErrorKind, Loss, NO_LOSS, Plan, Result, unless};
use crate::support::cache::Age;

const MOVE: &str = "move";

/// The old name, while an image has it.
pub async fn taken_source<'a>(
    context: &Context<'_>,
    wanted: &'a Wanted,
) -> Result<Option<&'a ImageName>> {
    let Some(from) = &wanted.moved_from else { return Ok(None) };
    let is_listed = unless(ErrorKind::Refused, pool::is_listed(context.client, from).await)?;
    Ok((is_listed == Some(true)).then_some(from))
}

/// Plans the rest of a move that has brought `live` to its name. `None` if nothing is left of one.
pub async fn plan_finish(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Image,
) -> Result<Option<Plan<Step>>> {
    let (client, to) = (context.client, &live.name);
    let noted = Move::arriving_at(context, to).await?;
    let is_settled = match (&noted, &wanted.moved_from) {
        (Some(_), _) => false,
        (None, Some(from)) => {
            Move::away_from(context, from, Age::Any).await?.is_some_and(|it| it.to == *to)
        }
        (None, None) => true,
    };
    if is_settled {
        return Ok(None);
    }
    let arrived_from = Record::read_by_id(client, &to.place, &live.id).await?.moved_from;
    let migration = Status::read(context, to).await?.migration;
    // A run may have been killed before its first step, and another image have taken the name.
    let has_begun = |order: &Move| match &migration {
        Some(migration) => migration.source_image_id == order.id,
        None if order.is_rename() => live.id == order.id,
        None => arrived_from.as_ref() == Some(&order.from),
    };
    let by_hand = migration.as_ref().filter(|it| Some(it.source()) == wanted.moved_from).map(
        |it: &Migration| Move {
            from: it.source(),
            to: to.clone(),
            id: it.source_image_id.clone(),
            by: context.owner().map(Into::into),
        },
    );
    let Some(order) = noted.filter(has_begun).or(by_hand) else {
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
    let state = migration.map_or("nearly finished".into(), |it| it.state);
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

/// Plans to undo the unfinished move that has left `original` in the trash. That is for the catalog that began it, once
/// it declares the old name again.
pub async fn plan_undo(
    context: &Context<'_>,
    wanted: &Wanted,
    original: &Trashed,
) -> Result<Plan<Step>> {
    let (client, name) = (context.client, &wanted.name);
    let order = Move::away_from(context, name, Age::Now).await?.filter(|it| it.id == original.id);
    let order = order.ok_or_else(trash::migrating)?;
    let copy = live::find(client, &order.to).await?;
    let is_ours = order.by.as_deref() == context.owner()
        && context.ledger.declared(&order.to.key()).is_none();
    if !is_ours || copy.as_ref().is_some_and(|it| !it.is_migrating()) {
        return Err(moved_away(&order));
    }
    let losses = match &copy {
        Some(copy) => gained(context, &order, copy).await?,
        None => Vec::new(),
    };
    let steps = vec![format!("undo its unfinished move to {}", order.to)];
    Ok(Plan { steps, ..Plan::new(Step::Undo(order), losses) })
}

/// What the copy has got that its original lacks. An abort takes back only data, and only within the old size.
async fn gained(
    context: &Context<'_>,
    Move { from, id, .. }: &Move,
    copy: &Image,
) -> Result<Vec<Loss>> {
    let client = context.client;
    let spec = Call::rados("getomapval", &copy.name.place, &names::header(&copy.id));
    let (original, spec, snapshots) = try_join!(
        client.fetch::<Info>(Call::rbd("info").within(&from.place).option("image-id", id)),
        client.bytes(spec.operand("migration").operand("-")),
        live::snapshots(client, &copy.name),
    )?;
    let lost = |what: &str| Loss::own_data(format!("undoing its move would {what}"));
    // By ID, since a later snapshot may have taken the name of one that was copied.
    let copied = spec.as_deref().and_then(copied_snapshots).unwrap_or_default();
    let is_new = |it: &&Snapshot| !copied.contains(&it.id);
    let mut losses = Vec::from_iter(
        snapshots.iter().filter(is_new).map(|it| lost("delete the later snapshot").of(&it.name)),
    );
    losses
        .extend((copy.size > original.of(from).size).then(|| lost("shrink it to its former size")));
    for (key, value) in &copy.metadata(client).await?.entries {
        if metadata::read_by_id(client, &from.place, id, key).await?.as_ref() != Some(value) {
            losses.push(lost("drop the later value of the metadata key").of(key));
        }
    }
    Ok(losses.into_iter().map(|it| it.hint("Let the move finish, and then move it back")).collect())
}

/// The IDs of the snapshots that `migration prepare` gave the copy, from Ceph's `MigrationSpec`. No command prints them.
fn copied_snapshots(spec: &[u8]) -> Option<Vec<u64>> {
    // It starts with two versions, its length, the header's type and the pool, and then the namespace, name and ID.
    let mut rest = spec.get(2 + 4 + 1 + 8..)?;
    for _ in 0..3 {
        let length = rest.try_get_u32_le().ok()?;
        rest = rest.get(length.try_into().ok()?..)?;
    }
    let count = rest.try_get_u32_le().ok()?;
    (0..count).map(|_| rest.try_get_u64_le().and_then(|_| rest.try_get_u64_le()).ok()).collect()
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
        && trash::is_migrating(context.client, from, &order.id).await?
    {
        let steps = vec![format!("begin its move from {from} anew")];
        return Ok(Some(Plan { steps, ..Plan::new(Step::Finish(order.clone()), NO_LOSS) }));
    }
    if wanted.restore.is_some() || is_trashed {
        return Ok(None);
    }
    let fate = match order.filter(|it| it.to != wanted.name) {
        Some(Move { to, .. }) => format!("has been moved to {to}"),
        None if is_in_trash(context, from).await? => {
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

async fn is_in_trash(context: &Context<'_>, image: &ImageName) -> Result<bool> {
    let namesakes = unless(ErrorKind::Refused, trash::namesakes(context.client, image).await)?;
    Ok(namesakes.flatten().is_some_and(|it| !it.is_empty()))
}
