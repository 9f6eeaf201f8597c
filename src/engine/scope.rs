//! All that converging one resource needs of the run around it.

use std::any::{Any, TypeId};
use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::Session;
use crate::model::{
    Digester, Effect, Error, Fate, Key, Lease, Ledger, Loss, Membership, Purpose, Reason, Result,
};

/// How far to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Plan, and let the server try the write where it has a dry run.
    Noop,
    /// Plan only, as Puppet must before it asks for the write.
    Preview,
    Apply,
}

/// How one resource is being worked on.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub session: &'a Session,
    pub mode: Mode,
    pub purpose: Purpose,
    /// Why it is removed, if it is.
    pub removal: Option<Reason>,
    /// Whether it was notified.
    pub refresh: bool,
    /// Its bundle, if that keeps a record of it.
    pub membership: Option<&'a Membership>,
    /// Whether it is a member of a bundle.
    pub is_member: bool,
    /// Whether it was previewed just before, as under Puppet.
    pub follows_preview: bool,
    /// Whether noop leaves its writes untried, as the credentials may be for reading only.
    pub skips_dry_runs: bool,
    /// Only if the caller keeps baselines.
    pub digester: Option<&'a Digester>,
}

/// One resource's view of its run.
#[async_trait(?Send)]
pub trait Scope: Ledger {
    fn turn(&self) -> Turn<'_>;

    /// The resource, for messages.
    fn reference(&self) -> String;

    /// Whether the run has done already what the declaration asks, though the server may not show it.
    fn is_done(&self) -> bool;

    /// The paths at which its thing is Sensitive, or is known to have been.
    fn sensitive_paths(&self) -> BTreeSet<String>;

    /// Refuses a creation while another part of the same defined type is invalid.
    fn check_whole(&self) -> Result<()>;

    /// A cell that is set once the [`peers`](Self::peers) have been read ahead.
    fn batch(&self, implementation: TypeId, connection: u64) -> Arc<OnceCell<()>>;

    /// The resources of its type and target that are read along with it, itself included.
    fn peers(&self) -> Vec<&dyn Any>;

    /// What the run's other declarations lose by a write that takes `cascade` along.
    fn losses(&self, cascade: &[Key]) -> Result<Vec<Loss>>;

    /// What becomes of a thing that was judged together with this one.
    fn fate(&self, key: &Key) -> Fate;

    /// Whether other declarations may mean the same thing. Only the server can tell.
    fn has_namesakes(&self) -> bool;

    /// The other declarations that mean the thing with this key. Refuses a removal of what they want present.
    async fn duplicates(&self, key: &Key) -> Result<Option<Duplicates>>;

    /// Takes a plan's leases, all or none.
    fn reserve(&self, leases: &[Lease]) -> Result<()>;

    /// Frees the leases of a write that wasn't made.
    fn release(&self);

    /// Records a finished write, with what it took along.
    fn record(&self, effect: Effect, cascade: &[Key]);

    /// Shows warnings before the write that they warn of.
    fn alert(&self, warnings: &[String]);
}

/// Other declarations of the same thing, with the same `ensure`.
pub struct Duplicates {
    /// Says that it is declared twice.
    pub error: Error,
    /// Whether one of them would undo this one's write.
    pub disagree: bool,
    /// Whether one of them comes first, and so makes or removes the thing.
    pub is_second: bool,
}
