//! What the Kubernetes and Ceph back ends must agree on: how an RBD image and a Ceph user are
//! named, and what a volume needs of them.

mod image;
pub mod monitor;

pub use image::{Image, lease_key};

use crate::model::Key;

/// The back end that holds the images.
pub const CEPH: &str = "ceph";

/// The key of one image. `namespace` is empty for the pool's default RADOS namespace.
pub fn image_key(pool: &str, namespace: &str, name: &str) -> Key {
    let namespace = Some(namespace).filter(|it| !it.is_empty());
    Key::new(CEPH, "RBD image", name).within(namespace).within(Some(pool))
}

/// The key that a pool's images of one name share. A volume's declaration doesn't tell its RADOS
/// namespace, which is in ceph-csi's settings.
pub fn image_alias(pool: &str, name: &str) -> Key {
    Key::new(CEPH, "RBD image name", name).within(Some(pool))
}

/// The key of a user, named without `client.`.
pub fn user_key(name: &str) -> Key {
    Key::new(CEPH, "Ceph user", name)
}

/// What a live volume needs of Ceph: the details of its [`Usage`](crate::model::Usage).
pub struct Mount {
    pub image: Image,
    pub user: Option<String>,
    /// In bytes. An inline volume has none.
    pub capacity: Option<u64>,
}
