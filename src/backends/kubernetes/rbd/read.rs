//! Reads the PersistentVolumes that hold an RBD source, with any replacement that is under way.

use std::collections::HashMap;
use std::time::Instant;

use super::volume::Volume;
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::object::{Object, VOLUMES};
use crate::backends::kubernetes::cluster::view;
use crate::backends::kubernetes::lifecycle::replacement::{Journal, journal};
use crate::backends::kubernetes::ownership::marks;
use crate::model::{Found, Purpose, Result};

pub async fn one(context: &Context<'_>, name: &str) -> Result<Option<Volume>> {
    let object = context.client.get(&VOLUMES, None, name).await?;
    let journal =
        Journal::find(context, &VOLUMES, (None, name), object.as_ref(), Instant::now()).await?;
    assemble(context, object, journal).await
}

pub async fn many(context: &Context<'_>, names: &[&str]) -> Result<Vec<Found<Volume>>> {
    let wanted: Vec<_> = names.iter().map(|name| (None, *name)).collect();
    let requested_at = Instant::now();
    let Some(all) = context.client.list_for(&VOLUMES, &wanted).await? else {
        return Ok(Vec::new());
    };
    view::offer(context, &VOLUMES, &all, requested_at).await;
    let by_name: HashMap<&str, &Object> =
        all.iter().map(|object| (object.name(), object)).collect();
    let holders = holders(&all);
    let mut found = Vec::with_capacity(names.len());
    for name in names {
        let volume = match holders.get(name).copied().map(Journal::of_volume).transpose() {
            Ok(journal) => assemble(context, by_name.get(name).copied().cloned(), journal).await,
            Err(error) => Err(error),
        };
        found.push(volume.map_or(Found::Unknown, Found::from));
    }
    Ok(found)
}

pub async fn all(context: &Context<'_>) -> Result<Vec<Volume>> {
    let listed = match context.owner().filter(|_| context.purpose == Purpose::Purge) {
        Some(owner) => context.client.select(&VOLUMES, None, &marks::owner_label(owner)).await?,
        None => context.client.list(&VOLUMES, None).await?,
    };
    let mut volumes = recognise_all(&listed)?;
    for volume in &mut volumes {
        volume.backing.complete(context).await?;
    }
    Ok(volumes)
}

/// The placeholders in a list, by the name of their volume.
fn holders(all: &[Object]) -> HashMap<&str, &Object> {
    all.iter().filter_map(|object| Some((journal::subject(object)?, object))).collect()
}

/// The RBD volumes in a list, with those that are between deletion and recreation.
pub fn recognise_all(all: &[Object]) -> Result<Vec<Volume>> {
    let mut holders = holders(all);
    let mut volumes = Vec::new();
    for object in all {
        let journal = holders.remove(object.name()).map(Journal::of_volume).transpose()?;
        volumes.extend(Volume::recognise(object)?.map(|volume| Volume { journal, ..volume }));
    }
    for holder in holders.into_values() {
        let journal = Journal::of_volume(holder)?;
        let volume = Volume::recognise(&Object::new(&journal.record.object)?)?;
        volumes.extend(volume.map(|volume| Volume { journal: Some(journal), ..volume }));
    }
    Ok(volumes)
}

/// A volume from its object or, while there is none, from its journal.
pub async fn assemble(
    context: &Context<'_>,
    object: Option<Object>,
    journal: Option<Journal>,
) -> Result<Option<Volume>> {
    let mut volume = match (object, &journal) {
        (Some(object), _) => Volume::require(&object)?,
        (None, Some(journal)) => Volume::unsaved(&journal.record.object)?,
        (None, None) => return Ok(None),
    };
    volume.backing.complete(context).await?;
    Ok(Some(Volume { journal, ..volume }))
}
