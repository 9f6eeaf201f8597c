//! What `check` needs to know of the images that volumes mount, read pool by pool where that pays.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;

use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::{Client, Context};
use crate::backends::ceph::live;
use crate::backends::ceph::names::{ImageName, Place, SnapshotName};
use crate::backends::ceph::pool::{self, Entry};
use crate::model::Result;
use crate::support::rbd::Mount;

/// About what it costs to read one image, with several calls side by side.
const READING_ONE: Duration = Duration::from_millis(50);
/// What it may take to start any program, on a busy machine.
const STARTING: Duration = Duration::from_secs(5);
/// Up to this many images of a place are asked for their features one by one.
const FEW: usize = 4;

/// What is wanted of an image beyond its size and its parent.
#[derive(Clone, Copy, Default)]
pub struct Questions {
    snapshots: bool,
    journaling: bool,
}

impl Questions {
    /// Adds those of one more volume. One that is mounted has shown that it can be mapped.
    pub fn add(&mut self, Mount { image, profile, .. }: &Mount) {
        self.snapshots |= image.name.contains('@');
        self.journaling |= !profile.maps_journaling && !profile.is_mounted;
    }
}

pub struct Facts {
    pub size: u64,
    pub parent: Option<SnapshotName>,
    /// Their sizes by name, if they were asked for.
    pub snapshots: BTreeMap<String, u64>,
    /// It may be false if it wasn't asked for.
    pub has_journaling: bool,
}

pub struct Images {
    /// `None` for one that has gone since it was listed.
    pub facts: BTreeMap<ImageName, Result<Option<Facts>>>,
    /// The images that are known to have clones.
    pub parents: BTreeSet<ImageName>,
}

pub async fn read(context: &Context<'_>, wanted: &BTreeMap<&ImageName, Questions>) -> Images {
    let client = context.client;
    let surveys = pool::survey(context, wanted.keys().map(|name| (*name, true)).collect()).await;
    let mut journals = BTreeMap::new();
    for place in surveys.keys() {
        let asked =
            wanted.iter().filter(|(name, it)| it.journaling && name.place == *place).count();
        journals.insert(place, journaled(client, place, asked).await);
    }
    let reads = wanted.iter().map(async |(&name, &questions)| {
        let entries = surveys.get(&name.place).and_then(|it| it.entries.get(&name.name));
        let journals = journals.get(&name.place).and_then(Option::as_ref);
        let facts = match entries.filter(|_| journals.is_some() || !questions.journaling) {
            Some(entries) => Ok(listed(entries, journals)),
            None => read_one(context, name, questions).await,
        };
        (name.clone(), facts)
    });
    let facts = BTreeMap::from_iter(join_all(reads).await);
    let listed = surveys.values().flat_map(|it| it.entries.values().flatten()).map(|it| &it.parent);
    let parents = listed.chain(facts.values().flatten().flatten().map(|it| &it.parent));
    Images { parents: parents.flatten().map(|it| it.image.clone()).collect(), facts }
}

fn listed(entries: &[Entry], journals: Option<&BTreeSet<String>>) -> Option<Facts> {
    let Entry { id, size, parent, .. } = entries.iter().find(|it| it.snapshot.is_none())?;
    Some(Facts {
        size: *size,
        parent: parent.clone(),
        snapshots: entries.iter().filter_map(|it| Some((it.snapshot.clone()?, it.size))).collect(),
        has_journaling: journals.is_some_and(|it| it.contains(id)),
    })
}

async fn read_one(
    context: &Context<'_>,
    name: &ImageName,
    asked: Questions,
) -> Result<Option<Facts>> {
    let client = context.client;
    let Some(image) = live::read(context, name).await? else { return Ok(None) };
    let snapshots = if asked.snapshots { live::snapshots(client, name).await? } else { Vec::new() };
    Ok(Some(Facts {
        has_journaling: image.has_journaling(),
        size: image.size,
        parent: image.parent,
        snapshots: snapshots.into_iter().map(|it| (it.name.name, it.size)).collect(),
    }))
}

/// The IDs of a place's images that have journaling. No listing of images shows features, but each journal has an
/// object that is named after its image. A pool may have millions of objects, so their listing is given up once
/// it has taken as long as reading the `asked` images one by one would.
async fn journaled(client: &Client, place: &Place, asked: usize) -> Option<BTreeSet<String>> {
    let patience = READING_ONE.saturating_mul(u32::try_from(asked).ok().filter(|_| asked > FEW)?);
    let listing = client.text(Call::rados_in("ls", place));
    let objects =
        tokio::time::timeout((STARTING + patience).min(client.gate.deadline / 2), listing)
            .await
            .ok()?
            .ok()??;
    Some(objects.lines().filter_map(|it| it.strip_prefix("journal.")).map_into().collect())
}
