//! Bundles: declarations that stand for many. Their members join the run's catalog, so that every guard
//! sees them, but are applied only as part of their bundle.

pub mod apply;
pub mod expand;

use async_trait::async_trait;

use super::{Common, Declaration, Registry, Session};
use crate::model::{Error, Export, Key, Listing, Loss, Membership, Relations, Result};

/// Reads a bundle's members. `None` means that their text still has the given fingerprint.
pub type Reader = Box<dyn Fn(&Registry, Option<u64>) -> Result<Option<Members>> + Send + Sync>;

type Locator = Box<dyn Fn(usize, Error) -> Error + Send + Sync>;

/// The valid declaration of a bundle.
pub struct Bundle {
    pub common: Common,
    pub prunes: bool,
    /// [`Relations::files`].
    pub files: Vec<String>,
    /// `None` if it doesn't say what its members are. It then only asserts that the bundle exists, or removes it.
    pub reader: Option<Reader>,
    pub inventory: Box<dyn Inventory>,
}

/// The record on a server by which a later run finds a bundle's members.
#[async_trait(?Send)]
pub trait Inventory: Send + Sync {
    async fn show(&self, session: &Session) -> Result<Option<Export>>;

    /// Reads the record. With `finds_former_members`, also finds the live members that aren't among `declared`.
    async fn survey(
        &self,
        session: &Session,
        declared: &[&Relations],
        finds_former_members: bool,
    ) -> Result<Survey>;

    /// Returns one declared thing of each place that the record has gained ahead of any write there.
    async fn record(&self, session: &Session, update: Update<'_>) -> Result<Vec<Key>>;

    async fn missing_rights(&self, session: &Session) -> Result<Vec<String>>;
}

/// What a bundle declares.
#[derive(Default)]
pub struct Members {
    pub declarations: Vec<Declaration>,
    pub warnings: Vec<String>,
    pub fingerprint: u64,
    /// Adds the file and line to an error in the declaration with that index.
    pub locate: Option<Locator>,
}

/// What the server knows of a bundle.
pub struct Survey {
    pub membership: Membership,
    pub exists: bool,
    /// Whether the record covers every declared member, so that a later run can find them all.
    pub is_complete: bool,
    /// Whether the record says that members were written where none is declared.
    pub is_too_wide: bool,
    /// What would be lost if the record is that of another bundle of this name.
    pub doubts: Vec<Loss>,
    /// The removals of the members that it no longer declares.
    pub former_members: Listing<Declaration>,
    /// The lists that were denied where members may have been written.
    pub denials: Vec<String>,
    /// Where the credentials have no rights at all, and the record doesn't say whether a member was ever written.
    pub unseen: Vec<String>,
}

/// A write to a bundle's record.
pub struct Update<'a> {
    pub change: Record<'a>,
    pub membership: &'a Membership,
    /// Whether it is only a dry run on the server.
    pub noop: bool,
}

pub enum Record<'a> {
    /// Makes the record cover the declared things too. Those that the credentials may not write count as members
    /// only once they are among the `written`.
    Widen {
        declared: Vec<&'a Key>,
        written: Vec<&'a Key>,
    },
    /// Takes back the places of the `refused`, which the record has just gained in vain.
    Withdraw {
        declared: Vec<&'a Key>,
        refused: Vec<Key>,
    },
    /// Makes the record cover only these things, and perhaps what is [unseen](Survey::unseen).
    Narrow {
        kept: Vec<&'a Key>,
        keeps_unseen: bool,
    },
    Remove,
}
