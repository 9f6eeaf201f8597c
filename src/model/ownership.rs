//! Whose a thing is. A back end only decodes and encodes an [`Ownership`]; the rules are here.
//!
//! An *owner* is the name of a catalog. A *holder* is a catalog, or one of its bundles, that declares the thing.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::key::Key;
use super::loss::Loss;

/// Short enough to fit into a Kubernetes label's key, after `tautline/owner.`.
const LONGEST_OWNER: usize = 50;

/// What a write overrules if a thing [is another tool's](Ownership::is_other_tools).
pub const OTHER_TOOL: &str = "it belongs to another tool's ApplySet";

/// Checks the name of a catalog's owner.
pub fn check_owner(name: &str) -> Result<()> {
    if name.len() <= LONGEST_OWNER && is_label_word(name) {
        return Ok(());
    }
    Err(Error::at("owner", format!("{name:?} is not a valid name"))
        .hint(format!("Use up to {LONGEST_OWNER} letters, digits and inner '-', '_' or '.'")))
}

/// Whether text has only the characters that a Kubernetes label may have.
pub fn is_label_word(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || "-_.".contains(c))
}

pub fn bundle_key(name: &str) -> Key {
    Key::new("tautline", "bundle", name)
}

/// Someone who declares a thing. Its JSON form is stored on users' servers.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Holder {
    /// Catalogs without an owner can't be told apart, so they count as one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<BundleName>,
}

impl Holder {
    /// A catalog that declares the thing outside any bundle.
    pub fn plain(owner: Option<&str>) -> Self {
        Self { owner: owner.map(Into::into), bundle: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct BundleName {
    pub name: String,
    /// Tells it from a bundle of the same name whose record is elsewhere.
    pub id: String,
}

/// A bundle, as its members know it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    pub bundle: BundleName,
    /// The bundle's ID from before its catalog got an owner, for as long as members may still carry it.
    pub former_id: Option<String>,
    /// The fingerprints of the members that run once and have run, by their keys.
    pub has_run: BTreeMap<String, String>,
}

/// On whose behalf a resource is applied or removed.
#[derive(Clone, Copy, Default)]
pub struct Declarant<'a> {
    pub owner: Option<&'a str>,
    pub membership: Option<&'a Membership>,
}

impl Declarant<'_> {
    pub fn holder(self) -> Holder {
        Holder { bundle: self.membership.map(|it| it.bundle.clone()), ..Holder::plain(self.owner) }
    }

    pub fn is(self, holder: &Holder) -> bool {
        match (self.membership, &holder.bundle) {
            (Some(own), Some(BundleName { id, .. })) => {
                own.bundle.id == *id || own.former_id.as_ref() == Some(id)
            }
            (None, None) => holder.owner.as_deref() == self.owner,
            _ => false,
        }
    }
}

/// Who made a thing, and who still needs it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ownership {
    /// Whether Tautline created it.
    pub is_created: bool,
    pub holders: BTreeSet<Holder>,
    /// Whether another tool counts it among its own, and would prune it.
    pub is_other_tools: bool,
    /// Whether it has a mark that says "never delete".
    pub is_kept: bool,
    /// When a prune or purge first found it unwanted, if it has to wait.
    pub dropped_at: Option<Timestamp>,
}

/// What a purge, a prune or a bundle's removal does with a thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnPurge {
    /// Nothing: the declarant doesn't hold it.
    Leave,
    /// Give up the hold, and leave the thing, for this reason.
    Release(&'static str),
    Delete,
}

/// What decides how a declaration changes a thing's ownership.
#[derive(Clone, Copy, Default)]
pub struct DeclarationFacts {
    pub is_new: bool,
    /// Whether it declares the whole thing, and doesn't just amend it.
    pub is_whole: bool,
    /// Whether it declares all that an ownerless catalog did, and so is probably that same catalog.
    pub covers_ownerless: bool,
    /// Whether it lacks secret values that an earlier declaration of this owner gave the thing.
    pub drops_values: bool,
}

impl Ownership {
    /// For a back end that records one creator, and nothing else.
    pub fn created_by(owner: Option<&str>) -> Self {
        Self { is_created: true, holders: [Holder::plain(owner)].into(), ..Self::default() }
    }

    /// Counts these owners' catalogs as holders, unless one of their bundles is.
    pub fn include<'a>(&mut self, owners: impl Iterator<Item = Option<&'a str>>) {
        for owner in owners {
            if !self.holders.iter().any(|holder| holder.owner.as_deref() == owner) {
                self.holders.insert(Holder::plain(owner));
            }
        }
    }

    /// Whether its holders are recorded. Nothing prunes or purges a thing of which that is false.
    pub fn is_tracked(&self) -> bool {
        self.is_created || self.holders.iter().any(|holder| holder.bundle.is_some())
    }

    pub fn owners(&self) -> BTreeSet<&str> {
        self.holders.iter().filter_map(|holder| holder.owner.as_deref()).collect()
    }

    pub fn bundles(&self) -> BTreeSet<&str> {
        self.holders.iter().filter_map(|holder| Some(&*holder.bundle.as_ref()?.name)).collect()
    }

    pub fn on_purge(&self, declarant: Declarant<'_>) -> OnPurge {
        if !self.holders.iter().any(|holder| declarant.is(holder)) {
            OnPurge::Leave
        } else if self.is_kept {
            OnPurge::Release("it is marked to be kept")
        } else if self.is_other_tools || !self.holders.iter().all(|holder| declarant.is(holder)) {
            OnPurge::Release("others declare it too")
        } else if !self.is_created {
            OnPurge::Release("Tautline didn't create it")
        } else {
            OnPurge::Delete
        }
    }

    /// What others lose if `owner` removes or overwrites the thing. An ownerless catalog's hold doesn't
    /// count, as it may be this same catalog's, from before it had a name.
    pub fn overruled(&self, owner: Option<&str>) -> Vec<Loss> {
        let others = self.owners().into_iter().filter(|other| Some(*other) != owner);
        let others =
            others.map(|it| Loss::held("it is also declared by the owner").of(format!("'{it}'")));
        let tool = self.is_other_tools.then(|| Loss::held(OTHER_TOOL));
        others.chain(tool).collect()
    }

    /// The ownership once a declaration is applied. `is_in_run` says whether the run declares the bundle of
    /// that name, which then no longer lists the thing.
    pub fn declared(
        &self,
        declarant: Declarant<'_>,
        facts: DeclarationFacts,
        is_in_run: impl Fn(&str) -> bool,
    ) -> Self {
        let mut new =
            Self { is_created: self.is_created || facts.is_new, dropped_at: None, ..self.clone() };
        let own = declarant.holder();
        let can_be_member = facts.is_whole && own.bundle.is_some();
        if !(new.is_tracked() || can_be_member) || (self.is_other_tools && !new.is_created) {
            return new;
        }
        let own = if self.is_other_tools { Holder::plain(declarant.owner) } else { own };
        let joins = !self.holders.contains(&own);
        let is_plain = own.owner.is_some() && own.bundle.is_none();
        let is_renamed = is_plain && facts.covers_ownerless && self.holders.len() == 1;
        new.holders.retain(|holder| match (&holder.bundle, &holder.owner) {
            _ if declarant.is(holder) => false,
            (Some(bundle), _) => holder.owner != own.owner || !is_in_run(&bundle.name),
            // An owner is one catalog, so it has moved the thing into its bundle.
            (None, Some(_)) => !(joins && holder.owner == own.owner),
            (None, None) => !is_renamed,
        });
        // Those values come from a declaration outside any bundle, which may well still stand.
        let was_member = self.holders.iter().any(|it| it.bundle.is_some() && it.owner == own.owner);
        if facts.drops_values && own.bundle.is_some() && !was_member {
            new.holders.insert(Holder::plain(declarant.owner));
        }
        new.holders.insert(own);
        new
    }

    /// The ownership once the declarant has let go.
    pub fn released(&self, declarant: Declarant<'_>) -> Self {
        let mut new = Self { dropped_at: None, ..self.clone() };
        new.holders.retain(|holder| !declarant.is(holder));
        new.is_created &= !new.holders.is_empty();
        new
    }
}

#[cfg(test)]
mod tests;
