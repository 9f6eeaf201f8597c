//! A pool's objects, as its OSDs list them. Ceph's statistics come from a manager, and may be missing or stale.

use derive_more::Display;
use serde::Deserialize;

use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::Client;
use crate::backends::ceph::names::Place;
use crate::backends::ceph::{index, lock};
use crate::model::Result;

/// RBD writes this to each pool that it uses, for data alone too. It holds only settings.
pub const RBD_INFO: &str = "rbd_info";

/// RBD's lists, which stay when their last entry has gone.
const DIRECTORIES: [&str; 9] = [
    "rbd_directory",
    "rbd_trash",
    "rbd_namespace",
    "rbd_children",
    "rbd_group_directory",
    "rbd_mirroring",
    "rbd_task",
    "rbd_mirror_snapshot_schedule",
    "rbd_trash_purge_schedule",
];

/// A line of `rados ls --all`.
#[derive(Deserialize, Display)]
#[display("{namespace}{}{name}", if namespace.is_empty() { "" } else { "/" })]
pub struct Object {
    namespace: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is of no use without the rest.
    Bookkeeping,
    /// It counts only while it has entries.
    Directory,
    /// The small objects that describe an image.
    Header,
    ImageData,
    Foreign,
}

impl Object {
    pub fn role(&self) -> Role {
        let name = self.name.as_str();
        let starts = |prefix: &&str| name.starts_with(prefix);
        match name {
            RBD_INFO | index::OBJECT => Role::Bookkeeping,
            _ if lock::is_lock(name) => Role::Bookkeeping,
            _ if DIRECTORIES.contains(&name) => Role::Directory,
            _ if ["rbd_id.", "rbd_header.", "rbd_object_map."].iter().any(starts) => Role::Header,
            _ if starts(&"rbd_data.") => Role::ImageData,
            _ => Role::Foreign,
        }
    }

    pub fn is_content(&self) -> bool {
        !matches!(self.role(), Role::Bookkeeping | Role::Directory)
    }

    /// Whether these bytes are what RBD or Tautline keeps in an object of this name, and not a namesake's data.
    pub fn may_hold(&self, bytes: &[u8]) -> bool {
        let notes: [&[u8]; 2] = [b"validate", b"overwrite validated"];
        bytes.is_empty() || (self.name == RBD_INFO && notes.contains(&bytes))
    }

    pub fn call(&self, command: &'static str, pool: &str) -> Call {
        Call::rados(command, &Place::new(pool, &self.namespace), &self.name)
    }
}

/// The objects of all namespaces.
pub async fn list(client: &Client, pool: &str) -> Result<Vec<Object>> {
    client.fetch(Call::rados_in("ls", &Place::new(pool, "")).flag("all")).await
}

/// Whether RBD has ever used the pool.
pub async fn has_served_rbd(client: &Client, pool: &str) -> Result<bool> {
    let call = Call::rados("get", &Place::new(pool, ""), RBD_INFO).operand("-");
    Ok(client.bytes(call).await?.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_names_are_bookkeeping() {
        let is_content =
            |name: &str| Object { namespace: "n".into(), name: name.into() }.is_content();
        for name in
            ["tautline.index", "tautline.lock.0", "tautline.lock.f", "rbd_info", "rbd_trash"]
        {
            assert!(!is_content(name), "{name}");
        }
        for name in ["tautline.lock.", "tautline.lock.10", "tautline.x", "rbd_info.bak", "rbd_id.a"]
        {
            assert!(is_content(name), "{name}");
        }
    }
}
