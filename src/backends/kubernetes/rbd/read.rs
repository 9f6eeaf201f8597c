//! Reads the PersistentVolumes that hold an RBD source, with any replacement that is under way.

use std::collections::HashMap;

use super::volume::Volume;
use crate::backends::kubernetes::api::{Context, Filter, Object, Place, VOLUMES};
use crate::backends::kubernetes::lifecycle::live::Live;
use crate::backends::kubernetes::lifecycle::replacement::{Journal, journal};
use crate::backends::kubernetes::ownership::marks;
use crate::model::{Found, Purpose, Result};

pub async fn one(context: &Context<'_>, name: &str) -> Result<Option<Volume>> {
    let Some(live) = Live::read(context, &VOLUMES, (None, name)).await? else { return Ok(None) };
    assemble(context, live).await.map(Some)
}

pub async fn many(context: &Context<'_>, places: &[Place<'_>]) -> Result<Vec<Found<Volume>>> {
    let mut volumes = Vec::with_capacity(places.len());
    for found in Live::read_many(context, &VOLUMES, places).await? {
        volumes.push(match found {
            Found::Present(live) => {
                assemble(context, live).await.map_or(Found::Unknown, Found::Present)
            }
            Found::Absent => Found::Absent,
            Found::Unknown => Found::Unknown,
        });
    }
    Ok(volumes)
}

pub async fn all(context: &Context<'_>) -> Result<Vec<Volume>> {
    let label =
        context.owner().filter(|_| context.purpose == Purpose::Purge).map(marks::owner_label);
    let filter = label.as_deref().map_or(Filter::All, Filter::Labels);
    let mut volumes = recognise_all(&context.client.list(VOLUMES.select(None, filter)).await?)?;
    for volume in &mut volumes {
        volume.backing.complete(context).await?;
    }
    Ok(volumes)
}

/// The RBD volume that an object is or, if it is a placeholder, saves.
pub fn stood_for(object: &Object) -> Result<Option<Volume>> {
    let Some(journal) = Journal::of_placeholder(Some(object))? else {
        return Volume::recognise(object);
    };
    let volume = Volume::recognise(&Object::new(&VOLUMES, &journal.record.object)?)?;
    Ok(volume.map(|volume| Volume { journal: Some(journal), ..volume }))
}

/// The RBD volumes in a list, with those that are between deletion and recreation.
pub fn recognise_all(all: &[Object]) -> Result<Vec<Volume>> {
    let mut holders: HashMap<_, _> =
        all.iter().filter_map(|it| Some((journal::subject(it)?, it))).collect();
    let mut volumes = Vec::new();
    for object in all {
        let journal = Journal::of_placeholder(holders.remove(object.name()))?;
        volumes.extend(Volume::recognise(object)?.map(|volume| Volume { journal, ..volume }));
    }
    for holder in holders.into_values() {
        volumes.extend(stood_for(holder)?);
    }
    Ok(volumes)
}

pub async fn assemble(context: &Context<'_>, Live { object, journal }: Live) -> Result<Volume> {
    let mut volume = Volume { journal, ..Volume::require(&object)? };
    volume.backing.complete(context).await.map(|()| volume)
}
