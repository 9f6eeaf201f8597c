//! Whether a pool holds anything. Nothing overrides the answer, as a removed pool has no trash.

use futures::future::try_join_all;
use serde::Deserialize;

use super::crush::Crush;
use super::objects::{self, Object, Role};
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::{Client, Context};
use crate::backends::ceph::live::{self, Info};
use crate::backends::ceph::names::Place;
use crate::backends::ceph::osd_map::Pool;
use crate::backends::ceph::{lock, pool};
use crate::model::{Effect, Error, ErrorKind, Listing, Result, enumerate};

/// A line of `rbd trash ls`.
#[derive(Deserialize)]
struct Trashed {
    id: String,
    name: String,
}

const BY_HAND: &str = "Tautline removes only an empty pool, whatever force says";

/// Refuses to `verb` a pool that isn't seen to be empty.
pub async fn check_empty(context: &Context<'_>, pool: &Pool, verb: &str) -> Result<()> {
    look(context, pool).await.map_err(|error| match error.kind {
        ErrorKind::Refused => error.during(format!("refusing to {verb} it")),
        _ => error.during(format!("refusing to {verb} it, as it can't be seen to be empty")),
    })
}

/// The looks come in the order of their cost.
async fn look(context: &Context<'_>, pool: &Pool) -> Result<()> {
    let client = context.client;
    refuse("it also serves the application", pool.other_application(), BY_HAND)?;
    refuse("it has the pool snapshot", pool.pool_snaps.iter().map(|it| &it.name), BY_HAND)?;
    if let Some(why) = Crush::read(client).await?.shortage(pool.crush_rule, pool.min_size) {
        return Err(Error::refused(format!("what it holds can't be seen, as {why}"))
            .hint("Add OSDs, or remove the pool by hand if you know that it is empty"));
    }
    if !pool.is_erasure_coded() {
        check_no_images(context, &Place::new(&pool.name, "")).await?;
    }
    let all = objects::list(client, &pool.name).await?;
    refuse("it holds the object", all.iter().filter(|it| it.is_content()), BY_HAND)?;
    for object in &all {
        let bytes = client.bytes(object.call("get", &pool.name).operand("-")).await?;
        refuse(
            "it holds the object",
            bytes.filter(|it| !object.may_hold(it)).map(|_| object),
            BY_HAND,
        )?;
    }
    // An erasure-coded pool can hold no entries.
    let lists = all.iter().filter(|it| it.role() == Role::Directory && !pool.is_erasure_coded());
    let filled = printing(client, "listomapkeys", pool, lists).await?;
    refuse("RBD has entries in its object", filled, BY_HAND)?;
    let locks = all.iter().filter(|it| lock::is_lock(&it.name));
    let held = printing(client, "listwatchers", pool, locks).await?;
    refuse("another run is at work in it, under the lock", held, "Run again once that has ended")?;
    refuse(
        "it is the data pool of the image",
        images_with_data_in(client, &pool.name).await?,
        BY_HAND,
    )
}

fn refuse(clause: &str, names: impl IntoIterator<Item: ToString>, hint: &str) -> Result<()> {
    let names = Vec::from_iter(names.into_iter().map(|name| name.to_string()));
    let problem = enumerate(clause, names.iter().map(String::as_str));
    problem.map_or(Ok(()), |problem| Err(Error::refused(problem).hint(hint)))
}

async fn trash(client: &Client, place: &Place) -> Result<Vec<Trashed>> {
    client.fetch(Call::rbd("trash ls").flag("all").within(place)).await
}

async fn check_no_images(context: &Context<'_>, place: &Place) -> Result<()> {
    let client = context.client;
    let is_removed = |name: &String| {
        matches!(context.ledger.simulated(&place.image(name).key()), Some(Effect::Removed))
    };
    let names = pool::names(client, place).await?.into_iter().flatten();
    let (mut trashed, images): (Vec<_>, Vec<_>) = names.partition(is_removed);
    refuse("it holds the image", images, BY_HAND)?;
    refuse("it holds the RADOS namespace", pool::namespaces(client, &place.pool).await?, BY_HAND)?;
    trashed.extend(trash(client, place).await?.into_iter().map(|it| it.name));
    trashed.sort();
    let hint = "Once that data is no longer needed, delete it for good with `rbd trash purge` or `rbd trash rm`. \
                If it has snapshots, run `rbd snap purge --pool POOL --image-id ID` first";
    refuse("its trash holds the image", trashed, hint)
}

/// The objects of which a command has something to list.
async fn printing<'a>(
    client: &Client,
    command: &'static str,
    pool: &Pool,
    objects: impl Iterator<Item = &'a Object>,
) -> Result<Vec<&'a Object>> {
    let ask = |object: &'a Object| async move {
        let printed = client.bytes(object.call(command, &pool.name)).await?;
        Ok::<_, Error>(printed.is_some_and(|it| !it.is_empty()).then_some(object))
    };
    let asked = Vec::from_iter(objects.map(ask));
    Ok(try_join_all(asked).await?.into_iter().flatten().collect())
}

/// The images of other pools that keep their data in this one. Until one is written to, only its header shows that.
async fn images_with_data_in(client: &Client, data_pool: &str) -> Result<Vec<String>> {
    let Listing { items: places, gaps } = pool::places(client).await?;
    if let Some(gap) = gaps.first() {
        let problem = format!("an image elsewhere may keep its data in it: {gap}");
        return Err(Error::new(ErrorKind::Denied, problem).hint("Use credentials for all pools"));
    }
    let mut guests = Vec::new();
    for place in places.iter().filter(|place| place.pool != data_pool) {
        let names = pool::names(client, place).await?.unwrap_or_default();
        let images = Vec::from_iter(names.iter().map(|name| place.image(name)));
        let listed =
            try_join_all(images.iter().map(|name| live::read_even_barred(client, name))).await?;
        let trashed = trash(client, place).await?;
        let trashed = try_join_all(trashed.iter().map(|Trashed { id, name }| async move {
            let info = client.find(Call::by_id("info", place, id)).await?;
            Ok::<_, Error>(
                info.map(|it: Info| it.of(&place.image(&format!("{name} (in the trash)")))),
            )
        }));
        for image in listed.into_iter().chain(trashed.await?).flatten() {
            let is_guest =
                image.layout.is_some_and(|it| it.data_pool.as_deref() == Some(data_pool));
            guests.extend(is_guest.then(|| image.name.to_string()));
        }
    }
    Ok(guests)
}
