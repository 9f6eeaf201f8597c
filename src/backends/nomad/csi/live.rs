//! Reads CSI volumes together with their records.

use super::journal::Journal;
use super::volume::{self, Stub, Volume};
use super::wanted::{self, Wanted};
use crate::backends::nomad::client::{Context, concurrently};
use crate::backends::nomad::namespace;
use crate::backends::nomad::record::{Read, Record};
use crate::model::{Ensure, Listing, Result};

/// A volume, and what Tautline knows of it.
#[derive(Clone)]
pub struct Live {
    /// The title that means only this volume.
    pub title: String,
    pub volume: Volume,
    pub record: Record,
    /// Whether all that is left of it is an interrupted replacement, for a removal to clear away.
    pub is_remnant: bool,
}

impl Live {
    fn new(context: &Context<'_>, volume: Volume, record: Record) -> Self {
        let title = namespace::title(context.client, &volume.namespace, &volume.id);
        Self { title, volume, record, is_remnant: false }
    }
}

pub async fn read(context: &Context<'_>, wanted: &Wanted, how: Read) -> Result<Option<Live>> {
    let namespace = wanted.namespace(context.client);
    let live = get(context, namespace, &wanted.id, how).await?;
    if live.is_some() || wanted.ensure == Ensure::Present {
        return Ok(live);
    }
    let record = record(context, namespace, &wanted.id, None, how).await?;
    let remnant =
        |it: Journal| Live { is_remnant: true, ..Live::new(context, it.old, record.clone()) };
    Ok(record.journal()?.map(remnant))
}

/// Every volume of a namespace, or of [all](namespace::ALL).
pub async fn list(context: &Context<'_>, listed: &str) -> Result<Listing<Live>> {
    let stubs = volume::stubs(context.client, listed, None).await?;
    let (readable, unreadable): (Vec<_>, Vec<_>) =
        stubs.iter().partition(|stub| wanted::check_id(&stub.id).is_ok());
    let reads = readable
        .into_iter()
        .map(|stub| async { (stub.namespace.as_str(), self::listed(context, stub).await) });
    let mut listing = namespace::listing(listed, concurrently(reads.collect()).await)?;

    listing.gaps.extend(unreadable.into_iter().map(gap));
    Ok(listing)
}

/// One of the volumes of a list, unless it has gone since.
pub async fn listed(context: &Context<'_>, stub: &Stub) -> Result<Option<Live>> {
    get(context, &stub.namespace, &stub.id, Read::Listed).await
}

pub fn gap(stub: &Stub) -> String {
    format!("Nomad can't read volume '{}', by its ID", stub.id)
}

async fn get(context: &Context<'_>, namespace: &str, id: &str, how: Read) -> Result<Option<Live>> {
    let Some(volume) = volume::get(context.client, namespace, id).await? else { return Ok(None) };
    let record = record(context, namespace, id, Some(&volume), how).await?;
    record
        .facts()
        .iter()
        .flat_map(|it| it.sent.values())
        .for_each(|it| it.share_salt(context.memo));
    Ok(Some(Live::new(context, volume, record)))
}

pub async fn record(
    context: &Context<'_>,
    namespace: &str,
    id: &str,
    volume: Option<&Volume>,
    how: Read,
) -> Result<Record> {
    let instance = volume.map(Volume::instance);
    Record::read(context, volume::subject(namespace, id), instance.as_ref(), how).await
}
