//! What the engine tells a type about the run and the resource at hand.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::Ensure;

/// The surroundings of one call to a type.
pub struct Context<'a, Client> {
    pub client: &'a Client,
    pub memo: &'a Memo,
    pub warnings: &'a Warnings,
    /// Whether nothing is written in this run, so that earlier resources may not exist yet.
    pub noop: bool,
    /// Whether the resource was notified, so that write-only values are to be pushed.
    pub refresh: bool,
    /// Whether a removal is purge's, which may take nothing that Tautline didn't create.
    pub purge: bool,
    /// Whether the declaration allows a replacement.
    pub replace: bool,
    /// How long to wait for the server to reach a state.
    pub timeout: Duration,
    pub run: &'a dyn Declarations,
}

/// The other resources of a run, by their [`Relations`](super::Relations) keys.
pub trait Declarations: Sync {
    /// Whether the run declares the thing, and how.
    fn ensure(&self, key: &str) -> Option<Ensure>;

    /// Whether its turn has passed, with a change that noop left unmade.
    fn is_unmade(&self, key: &str) -> bool;
}

/// Outside any run, nothing is declared.
impl Declarations for () {
    fn ensure(&self, _: &str) -> Option<Ensure> {
        None
    }

    fn is_unmade(&self, _: &str) -> bool {
        false
    }
}

impl<'a, Client> Context<'a, Client> {
    /// For reading outside any run.
    pub fn reading(client: &'a Client, memo: &'a Memo, warnings: &'a Warnings) -> Self {
        Self {
            client,
            memo,
            warnings,
            noop: true,
            refresh: false,
            timeout: Duration::ZERO,
            purge: false,
            replace: false,
            run: &(),
        }
    }

    pub fn declared(&self, key: &str) -> Option<Ensure> {
        self.run.ensure(key)
    }

    /// Under noop, whether a real run would have written the thing with that key by now.
    pub fn would_have_written(&self, key: &str) -> bool {
        self.noop && self.declared(key) == Some(Ensure::Present) && self.run.is_unmade(key)
    }

    /// Under noop, whether a real run would have removed it by now.
    pub fn would_have_removed(&self, key: &str) -> bool {
        self.noop && self.declared(key) == Some(Ensure::Absent)
    }
}

/// Messages for the user that don't fail the resource. Each text is shown once per run.
#[derive(Debug, Default)]
pub struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    pub fn add(&self, warning: impl Into<String>) {
        lock(&self.0).push(warning.into());
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0))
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
}

/// Locks a mutex. Poisoning is ignored: no holder leaves its data half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
