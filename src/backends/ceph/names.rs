//! The names of images and snapshots. `rbd` takes `/` and `@` for separators wherever they stand,
//! so no part of a name may hold one. They deserialize from `rbd`'s JSON for a parent or a clone.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::model::{Error, Key, Result};
use crate::support::rbd::{self, CEPH, USER_PREFIX};

/// A new image has this prefix until it is complete.
const DRAFT_PREFIX: &str = "tautline-draft.";

/// A pool has this prefix for the last look before it is removed.
const ASIDE_PREFIX: &str = "tautline-removing.";

pub const SNAPSHOT_KIND: &str = "RBD snapshot";

/// A pool, or a RADOS namespace in one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize, Display)]
#[display("{pool}{}{namespace}", if namespace.is_empty() { "" } else { "/" })]
pub struct Place {
    pub pool: String,
    /// Empty for the pool's default namespace.
    #[serde(default, rename = "pool_namespace")]
    pub namespace: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, Display)]
#[display("{place}/{name}")]
pub struct ImageName {
    #[serde(flatten)]
    pub place: Place,
    #[serde(rename = "image")]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Display)]
#[display("{image}@{name}")]
pub struct SnapshotName {
    #[serde(flatten)]
    pub image: ImageName,
    #[serde(rename = "snapshot")]
    pub name: String,
}

/// The object that has the features, metadata and watchers of the image with that ID.
pub fn header(id: &str) -> String {
    format!("rbd_header.{id}")
}

/// Whether `rbd` takes this as one part of a name.
pub fn is_plain(part: &str) -> bool {
    !part.is_empty() && !part.contains(|c: char| c == '/' || c == '@' || c.is_control())
}

/// Refuses a name that a declared pool can't have.
pub fn check_pool(attribute: &str, name: &str) -> Result<()> {
    if !is_plain(name) {
        return Err(Error::at(attribute, format!("{name:?} is not a name that rbd can take"))
            .hint("Use no / or @ in a pool's name"));
    }
    match [".", ASIDE_PREFIX].iter().find(|prefix| name.starts_with(*prefix)) {
        Some(prefix) => {
            Err(Error::at(attribute, format!("a name that starts with '{prefix}' is reserved")))
        }
        None => Ok(()),
    }
}

/// A name for a pool that is about to be removed. No other run uses the same.
pub fn set_aside(pool: &str) -> String {
    format!("{ASIDE_PREFIX}{:08x}.{pool}", fastrand::u32(..))
}

/// The name that a pool had, if a removal has set it aside.
pub fn before_removal(pool: &str) -> Option<&str> {
    Some(pool.strip_prefix(ASIDE_PREFIX)?.split_once('.')?.1)
}

impl Place {
    pub fn new(pool: &str, namespace: &str) -> Self {
        Self { pool: pool.into(), namespace: namespace.into() }
    }

    pub fn pool_key(&self) -> Key {
        rbd::pool_key(&self.pool)
    }

    pub fn image(&self, name: &str) -> ImageName {
        ImageName { place: self.clone(), name: name.into() }
    }
}

impl ImageName {
    /// Parses `pool/image` or `pool/namespace/image`. Errors name `attribute`.
    pub fn parse(attribute: &str, text: &str) -> Result<Self> {
        let parts: Vec<&str> = text.split('/').collect();
        let is_plain = parts.iter().all(|part| is_plain(part));
        let image = match parts[..] {
            [pool, name] if is_plain => Place::new(pool, "").image(name),
            [pool, namespace, name] if is_plain => Place::new(pool, namespace).image(name),
            _ => {
                return Err(Error::at(attribute, format!("{text:?} is not an image's name"))
                    .hint("Write pool/image or pool/namespace/image, with no @ in any part"));
            }
        };
        if image.is_draft() {
            let problem =
                format!("a name that starts with '{DRAFT_PREFIX}' is for an unfinished image");
            return Err(Error::at(attribute, problem));
        }
        Ok(image)
    }

    pub fn key(&self) -> Key {
        rbd::image_key(&self.place.pool, &self.place.namespace, &self.name)
    }

    pub fn policy_key(&self) -> Key {
        Key::new(CEPH, "snapshot policy", self.to_string())
    }

    pub fn snapshot(&self, name: &str) -> SnapshotName {
        SnapshotName { image: self.clone(), name: name.into() }
    }

    pub fn draft(&self) -> Self {
        self.place.image(&format!("{DRAFT_PREFIX}{}", self.name))
    }

    pub fn is_draft(&self) -> bool {
        self.name.starts_with(DRAFT_PREFIX)
    }
}

impl SnapshotName {
    /// Parses an image's name followed by `@snapshot`. Errors name `attribute`.
    pub fn parse(attribute: &str, text: &str) -> Result<Self> {
        match text.split_once('@').filter(|(_, name)| is_plain(name)) {
            Some((image, name)) => Ok(ImageName::parse(attribute, image)?.snapshot(name)),
            None => Err(Error::at(attribute, format!("{text:?} is not a snapshot's name"))
                .hint("Write pool/image@snapshot or pool/namespace/image@snapshot")),
        }
    }

    pub fn key(&self) -> Key {
        Key::new(CEPH, SNAPSHOT_KIND, self.to_string())
    }
}

/// A user's name with `client.` before it.
pub fn entity(attribute: &str, name: &str) -> Result<String> {
    rbd::check_user(attribute, name)?;
    // The name becomes a `[section]` heading in a keyring, so it must hold none of that file's syntax.
    let is_plain = |c: char| c.is_ascii_graphic() && !"[]#;\\\"'*".contains(c);
    match !name.is_empty() && name.chars().all(is_plain) {
        true => Ok(format!("{USER_PREFIX}{name}")),
        false => Err(Error::at(attribute, format!("{name:?} is not a user's name"))
            .hint("Use letters, digits, '.', '-' and '_'")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn refuses_what_rbd_would_take_for_something_else() {
        for title in ["db", "/db", "p/", "p//db", "p/a/b/c", "p/db@s", "p@q/db", "p/d\nb", "p/\0"] {
            assert!(ImageName::parse("name", title).is_err(), "{title}");
        }
        for title in ["p/db", "p/db@", "db@s", "p/db@a@b", "p/db@a/b", "p/tautline-draft.db@s"] {
            assert!(SnapshotName::parse("name", title).is_err(), "{title}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_title_that_parses_prints_as_itself(title in "[a/@ -]{0,3}/[a/@é]{0,4}@[a/@-]{0,2}") {
            if let Ok(name) = SnapshotName::parse("name", &title) {
                prop_assert_eq!(name.to_string(), title);
            }
        }
    }
}
