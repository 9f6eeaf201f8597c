//! What `clone_of` names: a snapshot, or an image whose newest snapshot is meant.

use derive_more::Display;

use crate::backends::ceph::automatic::Automatic;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::live::Snapshot;
use crate::backends::ceph::names::{ImageName, SnapshotName};
use crate::backends::ceph::view;
use crate::model::{Error, Key, Result};

#[derive(Clone, PartialEq, Eq, Display)]
pub enum Origin {
    Snapshot(SnapshotName),
    /// Whichever snapshot of it is the newest when the clone is made.
    Newest(ImageName),
}

impl Origin {
    pub fn parse(text: &str) -> Result<Self> {
        match text.contains('@') {
            true => SnapshotName::parse("clone_of", text).map(Self::Snapshot),
            false => ImageName::parse("clone_of", text).map(Self::Newest),
        }
    }

    pub fn image(&self) -> &ImageName {
        match self {
            Self::Snapshot(SnapshotName { image, .. }) | Self::Newest(image) => image,
        }
    }

    /// What has to be applied before a clone is made.
    pub fn keys(&self) -> [Key; 2] {
        match self {
            Self::Snapshot(name) => [name.key(), name.image.key()],
            Self::Newest(image) => [image.policy_key(), image.key()],
        }
    }

    /// The policy that might give up the snapshot before the clone is made.
    pub fn rival(&self) -> Option<Key> {
        match self {
            Self::Snapshot(name) => Some(name.image.policy_key()),
            Self::Newest(_) => None,
        }
    }

    /// Whether a clone of that snapshot is as declared. A newer snapshot makes no clone outdated.
    pub fn admits(&self, parent: &SnapshotName) -> bool {
        match self {
            Self::Snapshot(name) => name == parent,
            Self::Newest(image) => *image == parent.image,
        }
    }

    /// The snapshot to clone now.
    pub async fn find(&self, context: &Context<'_>) -> Result<Snapshot> {
        let image = self.image();
        let snapshot =
            self.pick(view::snapshots(context, image).await?).ok_or_else(|| match self {
                Self::Snapshot(name) => {
                    Error::refused(format!("the snapshot {name} doesn't exist"))
                        .hint("Declare it as a ceph_rbd_snapshot, or check its name")
                }
                Self::Newest(_) => {
                    Error::refused(format!("there is no snapshot of {image} to clone"))
                        .hint("Give that image a ceph_rbd_snapshot_policy, or check its name")
                }
            })?;
        match view::image(context, image).await?.is_some_and(|image| image.has_layering) {
            true => Ok(snapshot),
            false => Err(Error::refused(format!(
                "the image {image} lacks the feature layering, so it can't be cloned"
            ))),
        }
    }

    /// Ceph lists snapshots oldest first. The one that a rollback took holds just what was given up.
    fn pick(&self, all: Vec<Snapshot>) -> Option<Snapshot> {
        all.into_iter().rfind(|Snapshot { name, .. }| match self {
            Self::Snapshot(wanted) => name == wanted,
            Self::Newest(_) => !Automatic::is_by_rollback(&name.name),
        })
    }
}
