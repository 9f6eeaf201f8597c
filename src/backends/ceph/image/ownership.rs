//! Who owns an image. The owner is in the image's record, and reading that costs one call per image.

use std::collections::{BTreeMap, BTreeSet};

use super::live::Image;
use super::metadata::{Metadata, Record};
use super::spec::Wanted;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::names::Place;
use crate::backends::ceph::pool::Survey;
use crate::model::{Ownership, Result};

/// The pools and namespaces whose declared images already carry this catalog's owner. Images are taken
/// over in the order of their declarations, so only the last of each is read, which keeps a quiet run
/// cheap.
pub async fn claimed_places(
    context: &Context<'_>,
    wanted: &[&Wanted],
    surveys: &BTreeMap<Place, Survey>,
) -> BTreeSet<Place> {
    let mut claimed = BTreeSet::new();
    for (place, survey) in surveys.iter().filter(|_| context.owner().is_some()) {
        let mut own = wanted.iter().rev().map(|it| &it.name).filter(|name| name.place == *place);
        let last = own.find_map(|name| Some((name, survey.entries.get(&name.name)?.first()?)));
        if let Some((name, entry)) = last
            && let Ok(metadata) = Metadata::read(context.client, name, &entry.id).await
            && metadata.record.owner.as_deref() == context.owner()
        {
            claimed.insert(place.clone());
        }
    }
    claimed
}

/// The record with the catalog's owner, if the image was made before the catalog had one.
pub fn taken_over(context: &Context<'_>, record: &Record) -> Option<Record> {
    let owner = context.owner().filter(|_| record.created && record.owner.is_none())?;
    Some(Record { owner: Some(owner.into()), ..record.clone() })
}

pub async fn of(context: &Context<'_>, image: &Image) -> Result<Ownership> {
    let Record { created, owner, .. } = &image.metadata(context.client).await?.record;
    Ok(if *created { Ownership::created_by(owner.as_deref()) } else { Ownership::default() })
}
