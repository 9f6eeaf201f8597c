//! Whose an image is: its record names who made it, and the index all who hold it.

use std::collections::BTreeSet;

use super::client::Context;
use super::index::{self, Hold, Index, NOBODY};
use super::live::{self, Image};
use super::metadata::Record;
use super::names::ImageName;
use super::{moves, pool};
use crate::model::{Holder, Listing, Loss, Ownership, Result};
use crate::support::cache::Age;

/// A place with up to this many images is scanned by each purge, so that nothing is written to others' pools.
const FEW_TO_SCAN: usize = 20;

pub async fn of(context: &Context<'_>, image: &Image) -> Result<Ownership> {
    let holds =
        Index::read(context, &image.name.place, Age::Since(image.read_at)).await?.on(&image.id);
    let Record { created, owner, .. } = &match &image.metadata {
        Some(metadata) => metadata.record.clone(),
        // Unlike `rbd image-meta`, this answers in a full pool too.
        None => Record::read_by_id(context.client, &image.name.place, &image.id).await?,
    };
    let owners =
        owner.iter().chain(holds.iter().map(|hold| &hold.owner).filter(|it| *it != NOBODY));
    let holders = owners.map(|owner| Holder::plain(Some(owner))).collect();
    let ownership = Ownership { is_created: *created, holders, ..Ownership::default() };
    Ok(if *created && ownership.holders.is_empty() {
        Ownership::created_by(None)
    } else {
        ownership
    })
}

/// What its maker loses if this catalog changes an image. Other holders only keep it from going.
pub async fn maker_overruled(context: &Context<'_>, image: &Image) -> Result<Vec<Loss>> {
    let record = &image.metadata(context.client).await?.record;
    Ok(Ownership::created_by(record.owner.as_deref()).overruled(context.owner()))
}

/// Whether the index has this catalog among an image's holders.  One without an owner needn't be.
pub async fn is_entered(context: &Context<'_>, image: &Image) -> Result<bool> {
    let Some(owner) = context.owner() else { return Ok(true) };
    let holds = Index::read(context, &image.name.place, Age::Any).await?.on(&image.id);
    Ok(holds.iter().any(|hold| hold.owner == owner))
}

/// Enters this catalog as a holder of the image with that ID.
pub async fn enter(context: &Context<'_>, name: &ImageName, id: &str) -> Result<()> {
    let Some(owner) = context.owner() else { return Ok(()) };
    index::enter(context, &name.place, Hold::new(name, id, owner)).await
}

/// Notes that the image with that ID is about to take a name, in place of those that have had it.
pub async fn enter_new(context: &Context<'_>, name: &ImageName, id: &str) -> Result<()> {
    take_name(context, name, id).await?;
    moves::note_taken(context, name).await
}

async fn take_name(context: &Context<'_>, name: &ImageName, id: &str) -> Result<()> {
    let place = &name.place;
    index::enter(context, place, Hold::new(name, id, context.owner().unwrap_or(NOBODY))).await?;
    let holds = Index::read(context, place, Age::Any).await?.own_named(context, &name.name);
    for former in holds.into_iter().filter(|hold| hold.id != id) {
        match pool::name_of(context.client, place, &former.id).await? {
            None => index::leave(context, place, &former.id).await?,
            Some(now) if now != name.name => index::retire(context, place, &former.id).await?,
            Some(_) => {}
        }
    }
    Ok(())
}

/// Takes out this catalog's hold on a draft that is about to go. It would pass for a later image of that name.
pub async fn leave_draft(context: &Context<'_>, name: &ImageName) -> Result<()> {
    let place = &name.place;
    for hold in Index::read(context, place, Age::Any).await?.own_named(context, &name.name) {
        if pool::name_of(context.client, place, &hold.id).await? == Some(name.draft().name) {
            index::leave(context, place, &hold.id).await?;
        }
    }
    Ok(())
}

/// Passes all holds on an image to what it has become by a move. Others' keep the names under which they declare it.
pub async fn pass_on(
    context: &Context<'_>,
    (old, old_id): (&ImageName, &str),
    (new, new_id): (&ImageName, &str),
) -> Result<()> {
    take_name(context, new, new_id).await?;
    if (&old.place, old_id) == (&new.place, new_id) {
        return Ok(());
    }
    index::transfer(context, (&old.place, old_id), (&new.place, new_id)).await
}

/// Gives up this catalog's hold. If it made the image, another holder takes its place.
pub async fn let_go(context: &Context<'_>, image: &Image) -> Result<()> {
    let record = image.metadata(context.client).await?.record.clone();
    if record.owner.is_some() && record.owner.as_deref() == context.owner() {
        let rest = of(context, image).await?.released(context.declarant);
        let owner = rest.owners().first().map(|owner| String::from(*owner));
        let record = Record { created: rest.is_created, owner, ..record };
        context.client.write(record.write(&image.name)).await?;
    }
    index::leave(context, &image.name.place, &image.id).await
}

/// An image that this catalog had under a name, and didn't itself move to the trash.
pub struct Stray {
    pub id: String,
    /// `None` if it is in the trash, or gone from its place.
    pub renamed_to: Option<ImageName>,
}

pub async fn strays(context: &Context<'_>, image: &ImageName) -> Result<Vec<Stray>> {
    let mut strays = Vec::new();
    for Hold { id, .. } in
        Index::read(context, &image.place, Age::Recent).await?.own_named(context, &image.name)
    {
        let now = pool::name_of(context.client, &image.place, &id)
            .await?
            .map(|it| image.place.image(&it));
        if now.as_ref().is_none_or(|now| now != image && !now.is_draft()) {
            strays.push(Stray { id, renamed_to: now });
        }
    }
    Ok(strays)
}

/// The images that this catalog may hold, in all pools.
pub async fn held(context: &Context<'_>) -> Result<Listing<ImageName>> {
    let Listing { items: places, gaps } = pool::finished_images(context.client).await?;
    let mut listing = Listing { items: Vec::new(), gaps };
    for (place, mut images) in places {
        let index = Index::read(context, &place, Age::Now).await?;
        let mut holds = index.all();
        if !index.is_complete {
            let scanned = scan(context, &images, &holds).await?;
            if scanned.gaps.is_empty() && !context.noop && images.len() > FEW_TO_SCAN {
                let saved = async {
                    for hold in &scanned.items {
                        index::enter(context, &place, hold.clone()).await?;
                    }
                    index.mark_complete(context).await
                };
                if let Err(error) = saved.await {
                    context
                        .warnings
                        .add(format!("each purge has to read every image of {place}: {error}"));
                }
            }
            holds.extend(scanned.items);
            listing.gaps.extend(scanned.gaps);
        }
        let own = holds.into_iter().filter(|hold| Some(&*hold.owner) == context.owner());
        let own = BTreeSet::from_iter(own.map(|hold| hold.name));
        images.retain(|image| own.contains(&image.name));
        listing.items.extend(images);
    }
    Ok(listing)
}

/// The holds that only the images' records have, as they come from a release that kept no index.
async fn scan(
    context: &Context<'_>,
    images: &[ImageName],
    known: &[Hold],
) -> Result<Listing<Hold>> {
    let ids = BTreeSet::from_iter(known.iter().map(|hold| &hold.id));
    let (client, known) =
        (context.client, BTreeSet::from_iter(known.iter().map(|hold| &hold.name)));
    let read = |name: ImageName| async move {
        if !Record::exists(client, &name).await? {
            return Ok(None);
        }
        let record =
            live::read_whole(context, &name).await?.and_then(|it| it.metadata).map(|it| it.record);
        Ok(record.and_then(|it| Some(Hold::new(&name, &it.id, &it.owner?))))
    };
    let unknown = images.iter().filter(|image| !known.contains(&image.name)).cloned().collect();
    let mut listing = Listing::default();
    pool::read_each(unknown, read, &mut listing).await?;
    // An image that was renamed by hand may well be declared still, under the name that the index has.
    listing.items.retain(|hold| !ids.contains(&hold.id));
    Ok(listing)
}
