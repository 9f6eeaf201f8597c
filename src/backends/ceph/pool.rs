//! What the pools hold.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::future::join_all;
use itertools::Itertools;
use serde::Deserialize;

use super::call::Call;
use super::client::{Client, Context};
use super::exit::missing_pool;
use super::live::Snapshot;
use super::names::{self, ImageName, Place, SnapshotName};
use super::osd_map::{self, Pool};
use crate::model::{ErrorKind, Listing, Result, lock};

/// Up to this many images of a pool are read one by one.
pub const FEW: usize = 4;
/// `rbd ls -l` opens every image, so it pays only while there are at most this many for each one wanted.
const LISTED_PER_WANTED: usize = 50;

/// It gets another deadline for this many images.
const LISTED_PER_DEADLINE: u64 = 250;

/// A line of `rbd ls -l`: an image, or one of its snapshots.
#[derive(Clone, Deserialize)]
pub struct Entry {
    pub image: String,
    #[serde(default)]
    pub id: String,
    pub size: u64,
    /// The snapshot that a clone was made from.
    pub parent: Option<SnapshotName>,
    pub snapshot: Option<String>,
    pub protected: Option<String>,
}

impl Entry {
    /// `None` for the line of the image itself.
    pub fn snapshot_of(&self, image: &ImageName) -> Option<Snapshot> {
        let name = image.snapshot(self.snapshot.as_ref()?);
        Some(Snapshot::new(name, self.size, self.protected.as_deref()))
    }
}

/// The names of the images in a place. `None` if it is a namespace that its pool lacks.
/// A missing pool is an error, though `rbd` reports it like a missing image.
pub async fn names(client: &Client, place: &Place) -> Result<Option<BTreeSet<String>>> {
    if let Some(names) = client.find(Call::rbd("ls").within(place)).await? {
        return Ok(Some(names));
    }
    let namespaces = namespaces(client, &place.pool).await?;
    if !place.namespace.is_empty() && !namespaces.contains(&place.namespace) {
        return Ok(None);
    }
    client.fetch(Call::rbd("ls").within(place)).await.map(Some)
}

/// Whether `rbd ls` would list an image, which it also does if that is damaged. A missing pool is an error.
pub async fn is_listed(client: &Client, image: &ImageName) -> Result<bool> {
    Ok(id_of(client, image).await?.is_some())
}

/// The ID of the image that is listed under a name.
pub async fn id_of(
    client: &Client,
    ImageName { place, name }: &ImageName,
) -> Result<Option<String>> {
    look_up(client, place, format!("name_{name}")).await
}

/// The name of the image with that ID, unless it is gone or in the trash.
pub async fn name_of(client: &Client, place: &Place, id: &str) -> Result<Option<String>> {
    look_up(client, place, format!("id_{id}")).await
}

async fn look_up(client: &Client, place: &Place, key: String) -> Result<Option<String>> {
    let call = Call::rados("getomapval", place, "rbd_directory").operand(key).operand("-");
    // Four bytes give its length.
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(bytes.get(4..).unwrap_or_default()).into();
    Ok(client.bytes(call).await?.map(text))
}

pub async fn namespaces(client: &Client, pool: &str) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Namespace {
        name: String,
    }
    let call = Call::rbd("namespace ls").within(&Place::new(pool, ""));
    let found: Vec<Namespace> = client.find(call).await?.ok_or_else(|| missing_pool(pool))?;
    Ok(found.into_iter().map(|namespace| namespace.name).collect())
}

/// `rbd ls -l` of a place that holds `count` images.
pub async fn entries(client: &Client, place: &Place, count: usize) -> Result<Vec<Entry>> {
    client.fetch(long_listing(place, count)).await
}

pub fn long_listing(place: &Place, count: usize) -> Call {
    let count = u64::try_from(count).unwrap_or(u64::MAX);
    Call::rbd("ls").flag("long").within(place).extended(count, LISTED_PER_DEADLINE)
}

/// What `rbd ls` and `rbd ls -l` show of a pool or namespace.
pub struct Survey {
    pub names: BTreeSet<String>,
    /// By image. Empty if the long listing failed or doesn't pay.
    pub entries: HashMap<String, Vec<Entry>>,
    pub read_at: Instant,
}

pub type Surveys = BTreeMap<Place, Arc<Survey>>;

/// The run's latest surveys that have entries.
#[derive(Default)]
struct Latest(Mutex<Surveys>);

/// Lists each pool or namespace that holds more than a few of `images`. An image's flag says whether
/// the long listing would spare reading that image alone. Errors are dropped, since reading each image
/// alone reports them.
pub async fn survey(context: &Context<'_>, images: Vec<(&ImageName, bool)>) -> Surveys {
    let (client, read_at) = (context.client, Instant::now());
    let mut wanted = BTreeMap::<&Place, Vec<Option<&String>>>::new();
    for (image, wants_entries) in images {
        wanted.entry(&image.place).or_default().push(wants_entries.then_some(&image.name));
    }
    wanted.retain(|_, names| names.len() > FEW);
    let surveys = wanted.into_iter().map(async |(place, wanted)| {
        let names = names(client, place).await.ok()?.unwrap_or_default();
        let present = wanted.into_iter().flatten().filter(|name| names.contains(*name)).count();
        let pays = present > FEW && names.len() <= present * LISTED_PER_WANTED;
        let listed = if pays { entries(client, place, names.len()).await.ok() } else { None };
        let entries = listed.into_iter().flatten().into_group_map_by(|entry| entry.image.clone());
        Some((place.clone(), Arc::new(Survey { names, entries, read_at })))
    });
    let surveys = Surveys::from_iter(join_all(surveys).await.into_iter().flatten());
    let long = surveys.clone().into_iter().filter(|(_, it)| !it.entries.is_empty());
    lock(&context.memo.get::<Latest>().0).extend(long);
    surveys
}

/// As [`survey`], but content with a long listing from any time in this run.
pub async fn survey_once(context: &Context<'_>, images: &[&ImageName]) -> Surveys {
    let mut known = lock(&context.memo.get::<Latest>().0).clone();
    let rest = images.iter().filter(|it| !known.contains_key(&it.place)).map(|it| (*it, true));
    known.extend(survey(context, rest.collect()).await);
    known
}

/// The places in a pool. An erasure-coded one has none, as it can hold only images' data.
pub async fn places_in(client: &Client, pool: &Pool) -> Result<Vec<Place>> {
    if pool.is_erasure_coded() {
        return Ok(Vec::new());
    }
    let found = namespaces(client, &pool.name).await?;
    let all = std::iter::once("").chain(found.iter().map(String::as_str));
    Ok(all.map(|namespace| Place::new(&pool.name, namespace)).collect())
}

/// Every place that may hold images. A pool that the credentials can't read is a gap.
pub async fn places(client: &Client) -> Result<Listing<Place>> {
    let mut listing = Listing::default();
    // `rbd` works in a pool that was never initialised, too.
    for pool in osd_map::pools(client).await?.iter().filter(|it| it.foreign_application().is_none())
    {
        if !names::is_plain(&pool.name) {
            listing.gaps.push(format!("the pool {:?} has a name that rbd can't take", pool.name));
            continue;
        }
        match places_in(client, pool).await {
            Ok(found) => listing.items.extend(found),
            Err(error) if error.kind == ErrorKind::Unreachable => return Err(error),
            Err(error) => listing.gaps.push(error.message),
        }
    }
    Ok(listing)
}

/// Every image that can be seen, drafts too.
pub async fn images(client: &Client) -> Result<Listing<ImageName>> {
    let Listing { items: places, mut gaps } = places(client).await?;
    let mut items = Vec::new();
    for place in places {
        match names(client, &place).await {
            Ok(found) => {
                let (plain, odd): (Vec<_>, Vec<_>) =
                    found.into_iter().flatten().partition(|name| names::is_plain(name));
                items.extend(plain.iter().map(|name| place.image(name)));
                let gap = |name| format!("rbd can't take the name {name:?} in {place}");
                gaps.extend(odd.iter().map(gap));
            }
            Err(error) if error.kind == ErrorKind::Denied => gaps.push(error.message),
            Err(error) => return Err(error),
        }
    }
    Ok(Listing { items, gaps })
}

/// Every image that can be seen and is no draft, by place.
pub async fn finished_images(client: &Client) -> Result<Listing<(Place, Vec<ImageName>)>> {
    let Listing { items, gaps } = images(client).await?;
    let by_place = items.into_iter().filter(|it| !it.is_draft()).chunk_by(|it| it.place.clone());
    Ok(Listing {
        items: by_place.into_iter().map(|(place, all)| (place, all.collect())).collect(),
        gaps,
    })
}

/// Calls `read` for each image. An image that can't be read is a gap in the listing.
pub async fn read_each<Items: IntoIterator, Reading: Future<Output = Result<Items>>>(
    images: Vec<ImageName>,
    read: impl Fn(ImageName) -> Reading,
    listing: &mut Listing<Items::Item>,
) -> Result<()> {
    for found in join_all(images.into_iter().map(read)).await {
        match found {
            Ok(found) => listing.items.extend(found),
            Err(error) if error.kind == ErrorKind::Unreachable => return Err(error),
            Err(error) => listing.gaps.push(error.message),
        }
    }
    Ok(())
}

/// Lists all images or snapshots. A place with up to `few` images is read image by image, and so is what the
/// long listing lacks. Ceph 16 fails beside an image that can't be opened, and 18 leaves that out.
pub async fn read_all<Items: IntoIterator, Reading: Future<Output = Result<Items>>>(
    client: &Client,
    few: usize,
    listed: impl Fn(ImageName, Entry) -> Option<Items::Item>,
    read: impl Fn(ImageName) -> Reading,
) -> Result<Listing<Items::Item>> {
    let Listing { items: places, gaps } = finished_images(client).await?;
    let mut listing = Listing { items: Vec::new(), gaps };
    for (place, mut images) in places {
        let long = if images.len() > few {
            entries(client, &place, images.len()).await.unwrap_or_default()
        } else {
            Vec::new()
        };
        let shown = BTreeSet::from_iter(long.iter().map(|entry| &entry.image));
        images.retain(|image| !shown.contains(&image.name));
        read_each(images, &read, &mut listing).await?;
        let named = long.into_iter().map(|entry| (place.image(&entry.image), entry));
        let plain = named.filter(|(image, _)| !image.is_draft() && names::is_plain(&image.name));
        listing.items.extend(plain.filter_map(|(image, entry)| listed(image, entry)));
    }
    Ok(listing)
}
