//! Images and snapshots as Ceph holds them. An image's layout and its metadata each cost a call, so they
//! are read only when needed.

use std::borrow::Cow;
use std::time::Instant;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::automatic::Automatic;
use super::call::Call;
use super::client::{Client, Context};
use super::features::{Feature, Features};
use super::metadata::Metadata;
use super::names::{ImageName, SnapshotName};
use super::pool::{self, Entry};
use super::unfinished::Unfinished;
use super::{link, lock};
use crate::model::{Error, ErrorKind, Result};
use crate::support::cache::Age;

#[derive(Clone)]
pub struct Image {
    pub name: ImageName,
    pub id: String,
    pub size: u64,
    pub parent: Option<SnapshotName>,
    /// `None` if it came from a pool's listing.
    pub layout: Option<Layout>,
    /// `None` if it hasn't been read.
    pub metadata: Option<Metadata>,
    pub read_at: Instant,
    /// Whether a rollback has [barred](link) it.
    pub is_barred: bool,
}

#[derive(Clone, Deserialize)]
pub struct Layout {
    #[serde(skip)]
    pub features: Features,
    #[serde(skip)]
    is_migrating: bool,
    pub object_size: u64,
    pub data_pool: Option<String>,
    /// How the names of its data's objects start.
    #[serde(default)]
    pub block_name_prefix: String,
    #[serde(default)]
    pub flags: Vec<String>,
    #[serde(default)]
    op_features: Vec<String>,
    /// Hidden ones count too.
    pub snapshot_count: Option<u64>,
    mirroring: Option<Mirroring>,
    /// The group that it belongs to: `pool/group`, or `pool/namespace/group`.
    pub group: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct Mirroring {
    state: String,
    /// `journal` or `snapshot`.
    pub mode: Option<String>,
    primary: Option<bool>,
}

impl Layout {
    /// Whether it is a clone of format 2, whose parent needn't be protected.
    pub fn is_newer_clone(&self) -> bool {
        self.op_features.iter().any(|it| it == "clone-child")
    }

    pub fn mirroring(&self) -> Option<&Mirroring> {
        self.mirroring.as_ref().filter(|it| it.state != "disabled")
    }

    /// Refuses to write to a peer's copy, as Ceph would.
    pub fn check_primary(&self, image: &ImageName) -> Result<()> {
        match self.mirroring().is_some_and(|it| it.primary == Some(false)) {
            true => Err(Error::refused(format!(
                "the image {image} is a mirror's non-primary copy, which can't be changed"
            ))
            .hint("Make the change where the image is primary")),
            false => Ok(()),
        }
    }
}

/// What `rbd info` prints.
#[derive(Deserialize)]
pub struct Info {
    #[serde(default)]
    id: String,
    size: u64,
    parent: Option<SnapshotName>,
    #[serde(default)]
    features: Vec<Value>,
    #[serde(flatten)]
    layout: Layout,
}

impl Info {
    fn layout(&self) -> Layout {
        let is_migrating = self.features.contains(&"migrating".into());
        Layout { features: self.features.clone().into(), is_migrating, ..self.layout.clone() }
    }

    pub fn of(self, name: &ImageName) -> Image {
        let layout = Some(self.layout());
        let Self { id, size, parent, .. } = self;
        Image {
            name: name.clone(),
            id,
            size,
            parent,
            layout,
            metadata: None,
            read_at: Instant::now(),
            is_barred: false,
        }
    }
}

/// The image without its metadata. `None` may also mean a missing pool, or an image that is damaged or barred.
pub async fn find(client: &Client, name: &ImageName) -> Result<Option<Image>> {
    Ok(client.find(Call::rbd("info").operand(name)).await?.map(|info: Info| info.of(name)))
}

/// The image without its metadata. One that is barred fails with its rollback's error.
pub async fn read(context: &Context<'_>, name: &ImageName) -> Result<Option<Image>> {
    let found = read_even_barred(context.client, name).await?;
    if found.as_ref().is_some_and(|it| it.is_barred) {
        Unfinished::refuse(context, name, Age::Now).await?;
        let problem = format!("the image {name} can't be opened until its rollback has finished");
        return Err(Error::new(ErrorKind::Rejected, problem)
            .hint("Repeat that, unless it is still running"));
    }
    Ok(found)
}

pub async fn read_even_barred(client: &Client, name: &ImageName) -> Result<Option<Image>> {
    let found = open::<Info>(client, name, |it| Call::rbd("info").operand(it)).await?;
    Ok(found.map(|(info, is_barred)| Image { is_barred, ..info.of(name) }))
}

/// Reads something of an image that has to exist, and may be barred.
pub async fn ask<T: DeserializeOwned>(
    client: &Client,
    name: &ImageName,
    call: impl Fn(&ImageName) -> Call,
) -> Result<T> {
    let gone = || Error::new(ErrorKind::Rejected, format!("the image {name} has just gone"));
    Ok(open(client, name, call).await?.ok_or_else(gone)?.0)
}

/// Makes a call that opens an image, and tells a missing image from a damaged one. It also returns whether that took
/// the alias of a [barred](link) image.
async fn open<T: DeserializeOwned>(
    client: &Client,
    name: &ImageName,
    call: impl Fn(&ImageName) -> Call,
) -> Result<Option<(T, bool)>> {
    for is_first in [true, false] {
        if let Some(found) = client.find(call(name)).await? {
            return Ok(Some((found, false)));
        }
        let Some(id) = pool::id_of(client, name).await? else { return Ok(None) };
        if let Some(found) = client.find(call(&link::alias(&name.place, &id))).await? {
            return Ok(Some((found, true)));
        }
        if is_first {
            lock::await_others(client, name).await;
        }
    }
    Err(Error::new(ErrorKind::Rejected, format!("the image {name} is listed, but can't be opened"))
        .hint("Its header may be lost, or it is just being made or removed; look at `rbd info`"))
}

pub async fn read_whole(context: &Context<'_>, name: &ImageName) -> Result<Option<Image>> {
    let Some(image) = read(context, name).await? else { return Ok(None) };
    image.with_metadata(context.client).await.map(Some)
}

impl Image {
    pub fn listed(name: ImageName, entry: Entry) -> Self {
        let Entry { id, size, parent, .. } = entry;
        Self {
            name,
            id,
            size,
            parent,
            layout: None,
            metadata: None,
            read_at: Instant::now(),
            is_barred: false,
        }
    }

    /// The name by which `rbd` gets at it.
    pub fn opened_as(&self) -> ImageName {
        if self.is_barred { link::alias(&self.name.place, &self.id) } else { self.name.clone() }
    }

    /// False if it came from a pool's listing, which shows no features.
    pub fn has_journaling(&self) -> bool {
        self.layout.as_ref().is_some_and(|it| it.features.contains(Feature::Journaling))
    }

    /// Likewise. The kernel can't map an image in the middle of an `rbd migration`.
    pub fn is_migrating(&self) -> bool {
        self.layout.as_ref().is_some_and(|it| it.is_migrating)
    }

    /// Reads an image with its metadata, and fails if it is missing.
    pub async fn fetch(client: &Client, name: &ImageName) -> Result<Self> {
        let info: Info = client.fetch(Call::rbd("info").operand(name)).await?;
        info.of(name).with_metadata(client).await
    }

    pub async fn with_metadata(self, client: &Client) -> Result<Self> {
        Ok(Self { metadata: Some(self.metadata(client).await?.into_owned()), ..self })
    }

    pub async fn layout(&self, client: &Client) -> Result<Layout> {
        match &self.layout {
            Some(layout) => Ok(layout.clone()),
            None => Ok(client.fetch::<Info>(Call::rbd("info").operand(&self.name)).await?.layout()),
        }
    }

    pub async fn metadata(&self, client: &Client) -> Result<Cow<'_, Metadata>> {
        match &self.metadata {
            Some(metadata) => Ok(Cow::Borrowed(metadata)),
            None => Metadata::read(client, &self.opened_as(), &self.id).await.map(Cow::Owned),
        }
    }
}

#[derive(Clone)]
pub struct Snapshot {
    pub name: SnapshotName,
    /// Ceph's own, which rises with each snapshot and is never used again. 0 unless it came from its image's list.
    pub id: u64,
    pub size: u64,
    pub is_protected: bool,
    /// `None` if it came from a pool's listing.
    pub taken_at: Option<Timestamp>,
}

impl Snapshot {
    pub fn new(name: SnapshotName, size: u64, protected: Option<&str>) -> Self {
        Self { name, id: 0, size, is_protected: protected == Some("true"), taken_at: None }
    }
}

/// A line of `rbd snap ls`.
#[derive(Deserialize)]
pub struct ListedSnapshot {
    id: u64,
    name: String,
    size: u64,
    protected: Option<String>,
    #[serde(default)]
    timestamp: String,
}

/// A time as `rbd` prints it: in words, and in UTC, because it runs with `TZ=UTC`.
pub fn printed_time(text: &str) -> Option<Timestamp> {
    Offset::UTC.to_timestamp(DateTime::strptime("%a %b %e %H:%M:%S %Y", text).ok()?).ok()
}

impl ListedSnapshot {
    pub fn of(self, image: &ImageName) -> Snapshot {
        let Self { id, name, size, protected, timestamp } = self;
        // A migration sets Ceph's own times anew.
        let named = Automatic::of(&name).and_then(|kind| kind.time(&name));
        let taken_at = named.or_else(|| printed_time(&timestamp));
        Snapshot {
            id,
            taken_at,
            ..Snapshot::new(image.snapshot(&name), size, protected.as_deref())
        }
    }
}

/// An image's snapshots. A missing image has none.
pub async fn snapshots(client: &Client, image: &ImageName) -> Result<Vec<Snapshot>> {
    let listed =
        open::<Vec<ListedSnapshot>>(client, image, |it| Call::rbd("snap ls").operand(it)).await?;
    Ok(listed.into_iter().flat_map(|(all, _)| all).map(|it| it.of(image)).collect())
}
