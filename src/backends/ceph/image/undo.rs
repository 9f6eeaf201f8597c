//! Undoes an unfinished move: because the old name is declared again, or because it is broken.
//!
//! Neither `rbd migration prepare` nor `abort` takes up every state that is [broken](Stage::Broken).

use futures::try_join;

use super::migration::Step;
use super::spec::Wanted;
use super::{moved, trash};
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::{Client, Context};
use crate::backends::ceph::live::{self, Image, Info, Snapshot};
use crate::backends::ceph::migration_mark::{self, Mark, State};
use crate::backends::ceph::moves::{Move, Stage};
use crate::backends::ceph::names::ImageName;
use crate::backends::ceph::{link, metadata, owners, policy, pool, space, trashed, watchers};
use crate::model::{Change, Error, ErrorKind, Loss, NO_LOSS, Plan, Result};
use crate::support::cache::Age;

/// A move that has left a name without an image to work on: it is broken, or has taken the image away.
#[derive(Clone)]
pub struct Stranded {
    pub name: ImageName,
    pub order: Move,
    pub stage: Stage,
}

impl Stranded {
    pub async fn plan(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Plan<Step>> {
        let Self { name, order, stage } = self;
        let plan = match (order.from == *name, &wanted.moved_from) {
            (true, _) if is_ours(context, order) => undoing(order.clone()),
            (true, _) => return Err(moved::moved_away(order)),
            (false, Some(from)) if *from == order.from => moved::plan_anew(order.clone()),
            (false, _) => return Err(order.cut_short()),
        };
        let hint = match stage {
            Stage::Broken => "Save what you need of that, and take it back with `rbd`",
            _ => "Let the move finish, and then move it back",
        };
        Ok(plan.losing(gained(context.client, order).await?.into_iter().map(|it| it.hint(hint))))
    }
}

/// Plans for an image that is still under its name, with only the notes of a move.
pub async fn plan_called_off(context: &Context<'_>, live: &Image) -> Result<Option<Plan<Step>>> {
    let is_back = Move::arriving_at(context, &live.name).await?.is_some();
    let left = Move::away_from(context, &live.name, Age::Any).await?;
    Ok(left.filter(|it| !is_back && live.id == it.id && is_ours(context, it)).map(undoing))
}

/// Only the catalog that began a move calls it off, by no longer declaring the new name.
fn is_ours(context: &Context<'_>, order: &Move) -> bool {
    order.by.as_deref() == context.owner() && context.ledger.declared(&order.to.key()).is_none()
}

fn undoing(order: Move) -> Plan<Step> {
    let changes = vec![Change::resumption(moved::MOVE, "unfinished", "undone")];
    let steps = vec![format!("undo its unfinished move to {}", order.to)];
    Plan { changes, steps, ..Plan::new(Step::Undo(order), NO_LOSS) }
}

/// What the copy has got that its original lacks. An abort takes back only data, and only within the old size.
async fn gained(client: &Client, Move { from, to, id, .. }: &Move) -> Result<Vec<Loss>> {
    let mark = match Mark::read(client, &from.place, id).await? {
        Some(original) => Mark::read(client, &to.place, &original.peer).await?,
        None => None,
    };
    let Some(mark) = mark.filter(|it| it.state.is_sound()) else { return Ok(Vec::new()) };
    let (original, copy, snapshots) = try_join!(
        client.fetch::<Info>(Call::by_id("info", &from.place, id)),
        Image::fetch(client, to),
        live::snapshots(client, to),
    )?;
    let lost = |what: &str| Loss::own_data(format!("undoing its move would {what}"));
    // By ID, since a later snapshot may have taken the name of one that was copied.
    let is_new = |it: &&Snapshot| !mark.snapshots.contains(&it.id);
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
    Ok(losses)
}

pub async fn apply(context: &Context<'_>, order: &Move) -> Result<()> {
    let (client, Move { from, id, .. }) = (context.client, order);
    watchers::await_none(context, from, id).await?;
    let is_trashed = trashed::is_migrating(client, from, id).await?;
    let name = pool::name_of(client, &from.place, id).await?;
    match Mark::read(client, &from.place, id).await? {
        Some(original) => {
            release_copy(context, order, &original).await?;
            match is_trashed {
                true => {
                    let abort = Call::rbd("migration abort").operand(from);
                    client.write(abort.long("undoing its move", None).shielded()).await?;
                }
                false => migration_mark::remove(client, &from.place, id).await?,
            }
        }
        None if is_trashed && !order.may_be_committed(context).await? => {
            relink(client, from, id).await?;
        }
        None if name.as_ref() == Some(&from.name) => {}
        None => return Err(overtaken()),
    }
    order.note_undone(context).await
}

pub fn overtaken() -> Error {
    Error::new(ErrorKind::Conflict, "another run has finished or undone its move")
}

/// Hands back what the copy was given, and removes one that `abort` would stumble over.
async fn release_copy(context: &Context<'_>, order: &Move, original: &Mark) -> Result<()> {
    let (client, Move { from, to, id, .. }) = (context.client, order);
    let is_marked = Mark::read(client, &to.place, &original.peer).await?.is_some();
    let is_listed =
        pool::name_of(client, &to.place, &original.peer).await?.as_ref() == Some(&to.name);
    // The first thing that a commit does is to take the copy's mark.
    if !is_marked && original.state.is_sound() {
        return Err(match is_listed {
            true => overtaken(),
            false => Error::refused(format!(
                "{to} is missing, and its original {from} is partly deleted"
            ))
            .hint("Look for it in the trash, or under another name"),
        });
    }
    watchers::await_none(context, to, &original.peer).await?;
    owners::pass_on(context, (to, &original.peer), (from, id)).await?;
    policy::pass_on(context, to, from).await?;
    if is_marked || (!is_listed && pool::is_listed(client, to).await?) {
        return Ok(());
    }
    if let Some(blank) = live::find(client, to).await? {
        if original.state == State::Preparing && is_written(client, &blank).await? {
            return Err(Error::refused(format!(
                "its move was cut short and left a blank {to}, which has been written to since"
            ))
            .hint("Save what you need of that with `rbd export`, and remove it with `rbd snap purge` and `rbd rm`"));
        }
        trash::purge_snapshots(client, to, &blank.id).await?;
    }
    // This also takes what is left of an image that can't be opened, and then reports it as missing.
    match client.write(Call::rbd("rm").operand(to).long("removing its blank copy", None)).await {
        Err(error) if pool::is_listed(client, to).await? => Err(error),
        _ => Ok(()),
    }
}

async fn is_written(client: &Client, Image { name, size, .. }: &Image) -> Result<bool> {
    match space::of_whole(client, name, *size).await {
        // The last snapshot may have got no object map, without which it doesn't open.
        Err(error) if error.kind != ErrorKind::Timeout => {
            client.write(Call::rbd("feature disable").operand(name).operand("object-map")).await?;
            space::of_whole(client, name, *size).await
        }
        used => used,
    }
    .map(|bytes| bytes > 0)
}

/// Gives its name back to an original that went to the trash and got no further. `rbd trash restore` refuses it for
/// being a migration's, and `abort` for having no mark.
async fn relink(client: &Client, image: &ImageName, id: &str) -> Result<()> {
    let ImageName { place, name } = image;
    if pool::is_listed(client, image).await?
        && pool::name_of(client, place, id).await?.as_ref() != Some(name)
    {
        return Err(Error::refused(format!(
            "its move was cut short, and another image has become {image}"
        ))
        .hint("Rename that one"));
    }
    link::restore(client, image, id).await
}
