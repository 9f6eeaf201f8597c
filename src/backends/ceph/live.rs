//! Images and snapshots as Ceph holds them. An image's layout and its metadata each cost a call, so they
//! are read only when needed.

use std::borrow::Cow;

use serde::Deserialize;

use super::call::Call;
use super::client::Client;
use super::features::Features;
use super::metadata::Metadata;
use super::names::{ImageName, SnapshotName};
use super::pool::{self, Entry};
use crate::model::Result;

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
    /// True if the image is assumed to carry the catalog's owner already, which spares reading its metadata.
    pub is_claimed: bool,
}

#[derive(Clone, Deserialize)]
pub struct Layout {
    #[serde(default)]
    pub features: Features,
    pub object_size: u64,
    pub data_pool: Option<String>,
    #[serde(default)]
    pub flags: Vec<String>,
}

/// What `rbd info` prints.
#[derive(Deserialize)]
pub struct Info {
    #[serde(default)]
    id: String,
    size: u64,
    parent: Option<SnapshotName>,
    #[serde(flatten)]
    layout: Layout,
}

impl Info {
    pub fn of(self, name: &ImageName) -> Image {
        let Self { id, size, parent, layout } = self;
        let layout = Some(layout);
        Image { name: name.clone(), id, size, parent, layout, metadata: None, is_claimed: false }
    }
}

/// The image without its metadata. `None` may also mean a missing pool, or a damaged image.
pub async fn find(client: &Client, name: &ImageName) -> Result<Option<Image>> {
    Ok(client.find(Call::rbd("info").operand(name)).await?.map(|info: Info| info.of(name)))
}

/// The image without its metadata.
pub async fn read(client: &Client, name: &ImageName) -> Result<Option<Image>> {
    match find(client, name).await? {
        None => pool::confirm_absence(client, name).await.map(|_| None),
        found => Ok(found),
    }
}

pub async fn read_whole(client: &Client, name: &ImageName) -> Result<Option<Image>> {
    let Some(image) = read(client, name).await? else { return Ok(None) };
    image.with_metadata(client).await.map(Some)
}

impl Image {
    pub fn listed(name: ImageName, entry: Entry, is_claimed: bool) -> Self {
        let Entry { id, size, parent, .. } = entry;
        Self { name, id, size, parent, layout: None, metadata: None, is_claimed }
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
            None => Ok(client.fetch::<Info>(Call::rbd("info").operand(&self.name)).await?.layout),
        }
    }

    pub async fn metadata(&self, client: &Client) -> Result<Cow<'_, Metadata>> {
        match &self.metadata {
            Some(metadata) => Ok(Cow::Borrowed(metadata)),
            None => Metadata::read(client, &self.name, &self.id).await.map(Cow::Owned),
        }
    }
}

#[derive(Clone)]
pub struct Snapshot {
    pub name: SnapshotName,
    pub size: u64,
    pub is_protected: bool,
}

impl Snapshot {
    pub fn new(name: SnapshotName, size: u64, protected: Option<&str>) -> Self {
        Self { name, size, is_protected: protected == Some("true") }
    }
}

/// A line of `rbd snap ls`.
#[derive(Deserialize)]
pub struct ListedSnapshot {
    name: String,
    size: u64,
    protected: Option<String>,
}

impl ListedSnapshot {
    pub fn of(self, image: &ImageName) -> Snapshot {
        Snapshot::new(image.snapshot(&self.name), self.size, self.protected.as_deref())
    }
}

/// An image's snapshots. A missing image has none.
pub async fn snapshots(client: &Client, image: &ImageName) -> Result<Vec<Snapshot>> {
    match client.find::<Vec<ListedSnapshot>>(Call::rbd("snap ls").operand(image)).await? {
        Some(listed) => Ok(listed.into_iter().map(|it| it.of(image)).collect()),
        None => pool::confirm_absence(client, image).await.map(|_| Vec::new()),
    }
}
