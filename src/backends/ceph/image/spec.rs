//! The attributes of `ceph_rbd_image`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::origin::Origin;
use crate::backends::ceph::client::Client;
use crate::backends::ceph::features::{Feature, Features};
use crate::backends::ceph::live::Image;
use crate::backends::ceph::metadata::{self, Entries, Metadata};
use crate::backends::ceph::names::{self, ImageName, SnapshotName};
use crate::backends::ceph::view::Outline;
use crate::model::{Ensure, Error, Result};
use crate::support::quantity::Size;

const DEFAULT_TRASH_DAYS: u32 = 7;

/// An RBD image in a Ceph pool.
///
/// It grows but never shrinks. Removing it moves it to Ceph's trash, which Tautline never empties.
/// A missing RADOS namespace is created. The pool has to exist, or be declared as a `ceph_rbd_pool`.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub struct Spec {
    /// The size, such as `10Gi`, or a number of bytes. Needed at creation, unless the image is a clone.
    pub size: Option<Size>,
    /// All of its features; the cluster's defaults at creation. `object-map` and `fast-diff` come
    /// together. Changing `layering`, or adding `deep-flatten`, takes `replace => true`.
    pub features: Option<Vec<Feature>>,
    /// The size of the objects that it is stored in: a power of two from `4Ki` to `32Mi`.
    pub object_size: Option<Size>,
    /// Another pool to hold its data, such as an erasure-coded one.
    pub data_pool: Option<String>,
    /// The snapshot that it starts as a clone of: `pool/image@snapshot`. With only `pool/image`, it is the
    /// newest that this image has at the time.
    pub clone_of: Option<String>,
    /// Raise this number to refresh a clone: it is made anew from `clone_of`, and the old image goes to the trash.
    /// Its volumes stay. That is refused while the image is open. A clone that was made without it counts as 1.
    #[schemars(range(min = 1))]
    pub clone_generation: Option<u32>,
    /// Whether a clone gets its own copy of all its data, so that it no longer needs its parent. That can't be
    /// undone. It is `true` by default with `clone_generation`.
    pub flatten: Option<bool>,
    /// Its former name. If only that one exists, the image is renamed, or moved to this pool or RADOS namespace with its
    /// data and snapshots. That is refused while it is in use. A run works at the copy for 20 minutes, or for `timeout`,
    /// and the next one goes on. It may stay in the manifest afterwards.
    pub moved_from: Option<String>,
    /// Keys and values to store with the image. A key that Tautline set is removed when it is dropped
    /// from here, and any key if its value is `''`. Those that others set stay.
    pub metadata: Option<Entries>,
    /// For how many days a removed image can't be purged from the trash. The default is 7.
    #[schemars(range(max = 36_500))]
    pub trash_days: Option<u32>,
    /// What to do if the image is missing, and the trash holds one of its name. `true` brings that
    /// one back, and never makes a new one. `false` makes a new one, which under a volume that has been bound
    /// also takes `force`. Without it, the resource fails in both cases.
    pub restore: Option<bool>,
}

/// The attributes to export, leaving out any that weren't read or that a manifest couldn't declare.
impl From<&Image> for Spec {
    fn from(image: &Image) -> Self {
        let layout = image.layout.as_ref();
        let parent = image.parent.as_ref().map(ToString::to_string);
        Self {
            size: (image.size > 0).then(|| Size::of(image.size)),
            features: layout.map(|layout| layout.features.list()),
            object_size: layout.map(|layout| Size::of(layout.object_size)),
            data_pool: layout.and_then(|layout| layout.data_pool.clone()),
            clone_of: parent.filter(|parent| SnapshotName::parse("clone_of", parent).is_ok()),
            metadata: image.metadata.as_ref().map(Metadata::declarable).filter(|it| !it.is_empty()),
            ..Self::default()
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Outputs {
    /// Ceph's ID of the image, which it keeps in the trash.
    pub id: Option<String>,
}

/// A checked declaration. Sizes are in bytes.
#[derive(Clone)]
pub struct Wanted {
    pub name: ImageName,
    pub ensure: Ensure,
    pub size: Option<u64>,
    pub features: Option<Features>,
    pub object_size: Option<u64>,
    pub data_pool: Option<String>,
    pub clone_of: Option<Origin>,
    pub clone_generation: Option<u32>,
    pub flatten: bool,
    pub moved_from: Option<ImageName>,
    pub metadata: Option<Entries>,
    pub trash_days: u32,
    pub restore: Option<bool>,
}

impl Wanted {
    pub fn resolve(name: &str, ensure: Ensure, spec: Spec) -> Result<Self> {
        let moved_from =
            spec.moved_from.map(|it| ImageName::parse("moved_from", &it)).transpose()?;
        let wanted = Self {
            moved_from: moved_from.filter(|_| ensure == Ensure::Present),
            name: ImageName::parse("name", name)?,
            ensure,
            size: spec.size.map(|size| size.check("size")).transpose()?,
            features: spec.features.map(Features::declared).transpose()?,
            object_size: spec.object_size.map(|size| size.check("object_size")).transpose()?,
            data_pool: spec.data_pool,
            clone_of: spec.clone_of.as_deref().map(Origin::parse).transpose()?,
            clone_generation: spec.clone_generation,
            flatten: ensure == Ensure::Present
                && spec.flatten.unwrap_or(spec.clone_generation.is_some()),
            metadata: spec.metadata,
            trash_days: spec.trash_days.unwrap_or(DEFAULT_TRASH_DAYS),
            restore: spec.restore,
        };
        wanted.check().map(|()| wanted)
    }

    fn check(&self) -> Result<()> {
        // Ceph would silently round any other size up.
        let is_object_size = |it: u64| it.is_power_of_two() && (4 << 10..=32 << 20).contains(&it);
        if self.object_size.is_some_and(|size| !is_object_size(size)) {
            return Err(Error::at("object_size", "must be a power of two from 4Ki to 32Mi"));
        }
        if self.moved_from.as_ref() == Some(&self.name) {
            return Err(Error::at("moved_from", "is this image's own name")
                .hint("Give the name that it had before"));
        }
        if let Some(pool) = self.data_pool.as_ref().filter(|pool| !names::is_plain(pool)) {
            return Err(Error::at("data_pool", format!("{pool:?} is not a pool's name")));
        }
        if self.clone_generation.is_some() && self.clone_of.is_none() {
            return Err(Error::at("clone_generation", "needs clone_of beside it"));
        }
        if let Some(parent) = &self.clone_of {
            if *parent.image() == self.name {
                return Err(Error::at("clone_of", "is a snapshot of this image itself")
                    .hint("Give the clone another name"));
            }
            if !self.has_layering() {
                return Err(Error::at("features", "a clone needs layering"));
            }
        }
        self.metadata.iter().flatten().try_for_each(|(key, value)| metadata::check(key, value))
    }

    /// What other resources will see of an image once the declaration is applied.
    pub async fn outline(&self, client: &Client, live: &Image) -> Result<Outline> {
        let layout = live.layout(client).await?;
        let (has_layering, writable) =
            (layout.features.contains(Feature::Layering), layout.check_primary(&self.name));
        let (name, size) = (self.name.clone(), self.size.unwrap_or(live.size));
        Ok(Outline {
            name,
            id: Some(live.id.clone()),
            size,
            has_layering,
            writable,
            parent: live.parent.clone(),
            snapshots: None,
            moved_from: None,
        })
    }

    /// True too if no features are declared, since Ceph's defaults include layering.
    pub fn has_layering(&self) -> bool {
        self.features.as_ref().is_none_or(|features| features.contains(Feature::Layering))
    }

    /// Whether it declares something that a pool's listing doesn't show.
    pub fn declares_layout(&self) -> bool {
        self.features.is_some() || self.object_size.is_some() || self.data_pool.is_some()
    }
}
