//! What the engine tells a type about the run and the resource at hand.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::{
    Attributes, Error, Key, Lease, Listing, Membership, Projection, Result, Secrets, Usage,
};

/// What the engine passes to each method of a type.
pub struct Context<'a, Client> {
    pub client: &'a Client,
    pub memo: &'a Memo,
    pub warnings: &'a Warnings,
    pub ledger: &'a dyn Ledger,
    /// Whether nothing will be written, so that a plan has no reason to wait for the server.
    pub noop: bool,
    /// Whether the resource is read in order to be shown, so that every attribute is wanted.
    pub is_lookup: bool,
    /// The name of the catalog, if it has one.
    pub owner: Option<&'a str>,
    /// The bundle that the resource is a member of.
    pub bundle: Option<&'a Membership>,
    /// Whether the resource is being purged or, if it has a `bundle`, pruned.
    pub is_purge: bool,
    /// Whether the resource was notified, so that write-only values are to be pushed.
    pub refresh: bool,
    /// Whether the declaration allows a replacement.
    pub replace: bool,
    /// How long to wait for the server to reach a state.
    pub timeout: Duration,
}

/// The rest of the run in this resource's target: what it declares, and what it has done so far.
#[async_trait]
pub trait Ledger: Sync {
    /// What the run means to do with a thing, whether or not that has happened.
    fn intent(&self, key: &Key) -> Option<Intent>;

    /// What an earlier resource did to a thing.
    fn step(&self, key: &Key) -> Option<Step>;

    /// The changes that noop has planned so far to things of one kind.
    fn simulated_steps(&self, backend: &str, kind: &str) -> Vec<(Key, Effect)>;

    /// The latest step on each thing of one kind.
    fn steps(&self, backend: &str, kind: &str) -> Vec<(Key, Step)>;

    /// The writes with a projection, oldest first: all of them, or those from that moment on.
    fn projected_writes(&self, since: Option<Instant>) -> Vec<(Key, Step)>;

    /// Counts the real writes to things of one kind, so that a cache can tell when it is outdated.
    fn revision(&self, backend: &str, kind: &str) -> usize;

    /// Whether another resource of the run holds an overlapping lease.
    fn is_leased(&self, lease: &Lease) -> bool;

    /// The attributes with which the run declares a thing present.
    fn declared(&self, key: &Key) -> Option<Attributes>;

    /// The live attributes of a thing that the run declares present, on any back end.
    async fn live(&self, key: &Key) -> Result<Option<Attributes>>;

    /// What depends on this resource's back end from other back ends, declared or not.
    async fn usages(&self) -> Listing<Usage>;
}

/// What a run means to do with a thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Intent {
    Keep,
    Remove,
    /// To remove it if Tautline created it.
    Purge,
}

/// A change that an earlier resource made.
#[derive(Clone)]
pub struct Step {
    pub effect: Effect,
    /// Whether noop only planned it, so that the server doesn't show it.
    pub is_simulated: bool,
    pub finished_at: Instant,
}

impl Step {
    /// Whether a list that was requested at that moment may fail to show it.
    pub fn is_missing_from_list(&self, requested_at: Instant) -> bool {
        self.is_simulated || self.finished_at > requested_at
    }
}

#[derive(Clone)]
pub enum Effect {
    Written(Option<Projection>),
    Removed,
}

impl Effect {
    /// What a write left, if its plan projected a `T`.
    pub fn projection<T: 'static>(&self) -> Option<&T> {
        match self {
            Self::Written(Some(projection)) => projection.downcast_ref(),
            _ => None,
        }
    }
}

impl dyn Ledger + '_ {
    /// A change that the server doesn't show, but that a real run would have made by now.
    pub fn simulated(&self, key: &Key) -> Option<Effect> {
        self.step(key).filter(|step| step.is_simulated).map(|step| step.effect)
    }
}

/// Outside any run, nothing is declared and nothing has happened.
#[async_trait]
impl Ledger for () {
    fn intent(&self, _: &Key) -> Option<Intent> {
        None
    }

    fn step(&self, _: &Key) -> Option<Step> {
        None
    }

    fn simulated_steps(&self, _: &str, _: &str) -> Vec<(Key, Effect)> {
        Vec::new()
    }

    fn steps(&self, _: &str, _: &str) -> Vec<(Key, Step)> {
        Vec::new()
    }

    fn projected_writes(&self, _: Option<Instant>) -> Vec<(Key, Step)> {
        Vec::new()
    }

    fn revision(&self, _: &str, _: &str) -> usize {
        0
    }

    fn is_leased(&self, _: &Lease) -> bool {
        false
    }

    fn declared(&self, _: &Key) -> Option<Attributes> {
        None
    }

    async fn live(&self, _: &Key) -> Result<Option<Attributes>> {
        Ok(None)
    }

    async fn usages(&self) -> Listing<Usage> {
        Listing::default()
    }
}

impl<'a, Client> Context<'a, Client> {
    /// For reading outside any run.
    pub fn reading(client: &'a Client, memo: &'a Memo, warnings: &'a Warnings) -> Self {
        Self {
            client,
            memo,
            warnings,
            ledger: &(),
            noop: true,
            is_lookup: true,
            owner: None,
            bundle: None,
            is_purge: false,
            refresh: false,
            replace: false,
            timeout: Duration::ZERO,
        }
    }
}

/// Messages for the user that don't fail the resource, and the secrets that no message may quote.
#[derive(Debug, Default)]
pub struct Warnings {
    texts: Mutex<Vec<String>>,
    secrets: Mutex<Secrets>,
}

impl Warnings {
    /// Each text is shown once per run.
    pub fn add(&self, warning: impl Into<String>) {
        lock(&self.texts).push(warning.into());
    }

    /// Registers secrets that came from the server, so that they are redacted if it echoes them.
    pub fn conceal(&self, secrets: Vec<String>) {
        if !secrets.is_empty() {
            lock(&self.secrets).extend(secrets);
        }
    }

    /// The warnings so far, without the concealed secrets.
    pub fn take(&self) -> Vec<String> {
        let mut texts = std::mem::take(&mut *lock(&self.texts));
        texts.iter_mut().for_each(|text| self.scrub(text));
        texts
    }

    pub fn scrub(&self, text: &mut String) {
        lock(&self.secrets).scrub(text);
    }

    pub fn scrubbed(&self, error: Error) -> Error {
        lock(&self.secrets).scrubbed(error)
    }
}

/// Values that resources share for as long as a connection lasts, one per Rust type.
#[derive(Default)]
pub struct Memo(Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>);

impl Memo {
    pub fn get<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut values = lock(&self.0);
        let value = values.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(T::default()));
        Arc::clone(value).downcast().unwrap_or_default()
    }

    /// Drops the value of one type, which starts afresh when it is next asked for.
    pub fn forget<T: 'static>(&self) {
        lock(&self.0).remove(&TypeId::of::<T>());
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}

/// Locks a mutex. Poisoning is ignored: no holder leaves its data half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
