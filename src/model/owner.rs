//! Who owns a resource: a catalog, known by its owner's name, and perhaps a bundle.

use std::collections::BTreeMap;

use super::{Error, Key, Result};

/// Short enough to fit into a Kubernetes label's key, after `tautline/owner.`.
const LONGEST_OWNER: usize = 50;

/// Checks the name of a catalog's owner.
pub fn check_owner(name: &str) -> Result<()> {
    let plain = |c: char| c.is_ascii_alphanumeric();
    let is_valid = name.len() <= LONGEST_OWNER
        && name.starts_with(plain)
        && name.ends_with(plain)
        && name.chars().all(|c| plain(c) || "-_.".contains(c));
    is_valid.then_some(()).ok_or_else(|| {
        Error::at("owner", format!("{name:?} is not a valid name"))
            .hint(format!("Use up to {LONGEST_OWNER} letters, digits and inner '-', '_' or '.'"))
    })
}

/// The hazard of changing or removing what another owner also declares.
pub fn other_owner(name: &str) -> String {
    format!("it is also declared by the owner '{name}'")
}

/// What purge or prune may do with a live resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stake {
    /// Nothing: it is someone else's.
    None,
    /// Withdraw from it, and leave it to the others who declare it.
    Shared,
    /// Remove it.
    Sole,
}

impl Stake {
    pub fn sole_if(is_ours: bool) -> Self {
        if is_ours { Self::Sole } else { Self::None }
    }
}

/// A bundle, as its members know it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    pub name: String,
    /// What its members are marked with.
    pub id: String,
    /// The bundle's ID from before its catalog got an owner, for as long as members may still carry it.
    pub former_id: Option<String>,
    /// The [`runs_once`](super::Relations::runs_once) of the members that have run, by their keys.
    pub has_run: BTreeMap<String, String>,
}

impl Membership {
    pub fn ids(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.id).chain(&self.former_id)
    }
}

pub fn bundle_key(name: &str) -> Key {
    Key::new("tautline", "bundle", name)
}
