//! An image as Ceph holds it. Its layout and its metadata each cost a call, so they are read only when
//! needed.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;

use super::features::{Feature, Features};
use super::metadata::Metadata;
use super::spec::{Spec, Wanted};
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::Client;
use crate::backends::ceph::names::{ImageName, SnapshotName};
use crate::backends::ceph::pool::{self, Entry, Parent};
use crate::backends::ceph::snapshot::Snapshot;
use crate::backends::ceph::view::Outline;
use crate::model::Result;
use crate::support::quantity::Size;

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

#[derive(Clone)]
pub struct Layout {
    pub features: Features,
    pub object_size: u64,
    pub data_pool: Option<String>,
    pub has_invalid_object_map: bool,
}

/// What `rbd info` prints.
#[derive(Deserialize)]
pub struct Info {
    #[serde(default)]
    id: String,
    size: u64,
    object_size: u64,
    data_pool: Option<String>,
    parent: Option<Parent>,
    #[serde(default)]
    features: Vec<Value>,
    #[serde(default)]
    flags: Vec<String>,
}

impl Info {
    fn layout(&self) -> Layout {
        Layout {
            features: Features::live(&self.features),
            object_size: self.object_size,
            data_pool: self.data_pool.clone(),
            has_invalid_object_map: self.flags.iter().any(|flag| flag == "object map invalid"),
        }
    }

    pub fn of(self, name: &ImageName) -> Image {
        let (layout, parent) = (Some(self.layout()), self.parent.as_ref().map(Parent::name));
        Image {
            name: name.clone(),
            id: self.id,
            size: self.size,
            parent,
            layout,
            metadata: None,
            is_claimed: false,
        }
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
    match read(client, name).await? {
        Some(image) => image.with_metadata(client).await.map(Some),
        None => Ok(None),
    }
}

impl Image {
    pub fn listed(name: &ImageName, entry: &Entry) -> Self {
        let (id, parent) = (entry.id.clone(), entry.parent.as_ref().map(Parent::name));
        Self {
            name: name.clone(),
            id,
            size: entry.size,
            parent,
            layout: None,
            metadata: None,
            is_claimed: false,
        }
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
            None => Metadata::read(client, &self.name, &self.id).await.map(Cow::Owned),
        }
    }

    /// What other resources will see of the image once the declaration is applied.
    pub async fn outline(
        &self,
        client: &Client,
        wanted: &Wanted,
        snapshots: Option<Vec<Snapshot>>,
    ) -> Result<Outline> {
        Ok(Outline {
            name: wanted.name.clone(),
            size: wanted.size.unwrap_or(self.size),
            has_layering: self.layout(client).await?.features.contains(Feature::Layering),
            parent: self.parent.clone(),
            snapshots,
        })
    }

    /// Whether Tautline made it.
    pub async fn is_ours(&self, client: &Client) -> Result<bool> {
        Ok(self.metadata(client).await?.record.created)
    }

    /// The attributes to export, leaving out any that weren't read or that a manifest couldn't declare.
    pub fn attributes(&self) -> Spec {
        let entries = self.metadata.as_ref().map(Metadata::declarable).unwrap_or_default();
        let layout = self.layout.as_ref();
        Spec {
            size: (self.size > 0).then(|| Size::of(self.size)),
            features: layout.map(|layout| layout.features.list()),
            object_size: layout.map(|layout| Size::of(layout.object_size)),
            data_pool: layout.and_then(|layout| layout.data_pool.clone()),
            clone_of: (self.parent.as_ref().map(SnapshotName::to_string))
                .filter(|parent| SnapshotName::parse("clone_of", parent).is_ok()),
            metadata: Some(entries).filter(|entries| !entries.is_empty()),
            ..Spec::default()
        }
    }
}
