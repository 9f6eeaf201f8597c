//! What Ceph's back end and those of its volumes must agree on: how an RBD image and a Ceph user are
//! named, and what a volume needs of them.

pub mod access;
pub mod features;
pub mod filesystem;
pub mod following;
pub mod handle;
mod image;
mod inventory;
pub mod key;
mod key_from;
pub mod monitor;
mod profile;
mod sharing;

pub use image::{Image, lease_key};
pub use inventory::{Field, Offer, Remarks, Row, Selection, Status};
pub use key_from::{KeyFrom, KeyOf};
pub use profile::{Profile, VolumeKind};
pub use sharing::{CLONE_HINT, Role};

use std::fmt::Display;

use crate::model::{Error, Inquiry, Key, Result, Secret};

/// The back end that holds the images.
pub const CEPH: &str = "ceph";

pub const USER_PREFIX: &str = "client.";

/// The usual name of ceph-csi's driver for RBD. Rook puts a prefix and a dot in front: its namespace, by default.
pub const DRIVER: &str = "rbd.csi.ceph.com";

/// What precedes a hint that may lead someone to remove a volume whose image would go with it.
pub const RETAIN_FIRST: &str = "First set the reclaim policy to Retain, as removing a volume that has Delete destroys its image";

/// The same for Nomad.
pub const DEREGISTER_ONLY: &str =
    "In Nomad, only deregister a volume, as deleting it destroys its image";

const IMAGE: &str = "RBD image";
const MOVE: &str = "move of an RBD image";
const USER: &str = "Ceph user";

pub fn has_rbd_name(driver: &str) -> bool {
    driver.strip_suffix(DRIVER).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('.'))
}

/// The key of one image. `namespace` is empty for the pool's default RADOS namespace.
pub fn image_key(pool: &str, namespace: &str, name: &str) -> Key {
    let namespace = Some(namespace).filter(|it| !it.is_empty());
    Key::new(CEPH, IMAGE, name).within(namespace).within(Some(pool))
}

/// The key that a pool's images of one name share. A volume's declaration doesn't tell its RADOS
/// namespace, which is in ceph-csi's settings.
pub fn image_alias(pool: &str, name: &str) -> Key {
    Key::new(CEPH, "RBD image name", name).within(Some(pool))
}

/// The subject of an inquiry about the volumes that would have to follow an image of this name.
pub fn move_key(name: &str) -> Key {
    Key::new(CEPH, MOVE, name)
}

pub fn pool_key(name: &str) -> Key {
    Key::new(CEPH, "pool", name)
}

/// The key of a user, named without `client.`.
pub fn user_key(name: &str) -> Key {
    Key::new(CEPH, USER, name)
}

/// Refuses a user's name that has the prefix which Ceph's clients add themselves.
pub fn check_user(attribute: &str, name: &str) -> Result<()> {
    match name.strip_prefix(USER_PREFIX) {
        Some(_) => Err(Error::at(attribute, format!("must not start with '{USER_PREFIX}'"))
            .hint("Leave that out")),
        None => Ok(()),
    }
}

/// For a volume whose image has journaling, and whose mounter is the kernel.
pub fn unmappable(image: &impl Display) -> Error {
    Error::refused(format!("the kernel can't map the image {image}, which has journaling"))
        .hint("Drop that feature, or use ceph-csi with mounter => 'rbd-nbd'")
}

/// For a question to Ceph, or an answer, of a form that the other side doesn't know.
pub fn misunderstood() -> Error {
    Error::refused("Ceph's back end and the volume's don't agree on a question")
}

/// The name of the user that an inquiry is about, if it is about one.
pub fn user_in<'a>(inquiry: Inquiry<'a>) -> Option<&'a str> {
    inquiry.subject.filter(|key| key.kind == USER).map(|key| key.name.as_str())
}

/// The bare name of the image that an inquiry is about, if it is about one.
pub fn image_in<'a>(inquiry: Inquiry<'a>) -> Option<&'a str> {
    inquiry.subject.filter(|key| key.kind == IMAGE || key.kind == MOVE).map(|key| key.name.as_str())
}

pub fn is_about_move(inquiry: Inquiry<'_>) -> bool {
    inquiry.subject.is_some_and(|key| key.kind == MOVE)
}

/// What a live volume needs of Ceph: the details of its [`Usage`](crate::model::Usage).
pub struct Mount {
    pub profile: Profile,
    /// Its name is empty for what only signs in, as a StorageClass or a CephFS volume does.
    pub image: Image,
    /// What ceph-csi knows the cluster by.
    pub cluster_id: Option<String>,
    /// Whether a workload can write through it.
    pub is_writable: bool,
    pub user: Option<String>,
    /// Looked up only if the inquiry is about that user, or about everything.
    pub key: MountKey,
    /// In bytes. An inline volume has none.
    pub capacity: Option<u64>,
    /// Whether a workload may have had it, so that data is expected in its image.
    pub has_been_bound: bool,
}

/// The key that a volume signs in with once the run is over.
#[derive(Clone)]
pub enum MountKey {
    Known(Secret),
    /// The run declares it with a Deferred value.
    Deferred,
    /// The run declares it with `key_from`, and so gives it whichever its user has.
    OfUser,
    Unknown,
}

impl MountKey {
    pub fn of(text: Option<&str>) -> Self {
        text.map_or(Self::Unknown, |text| Self::Known(text.trim().to_owned().into()))
    }
}
