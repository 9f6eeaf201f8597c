//! One resource's view of its run.

use std::any::TypeId;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::ledger::{Actor, Book};
use crate::engine::catalog::{Entry, Id};
use crate::engine::converge::handler::AnyResource;
use crate::engine::{Mode, Run};
use crate::model::{
    Attributes, Dependent, Effect, Ensure, Intent, Key, Lease, Ledger, Listing, Membership,
    Relations, Result, Step, Usage, lock,
};

/// One resource's place in its run, while it is being worked on.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub run: &'a Run<'a>,
    pub id: Id,
    pub entry: &'a Entry,
    pub mode: Mode,
    pub refresh: bool,
    pub is_lookup: bool,
}

impl Scope<'_> {
    fn actor(&self) -> Actor {
        Actor { id: self.id, simulates: self.mode == Mode::Noop }
    }

    fn book<T>(&self, action: impl FnOnce(&mut Book) -> T) -> T {
        action(lock(&self.run.books).of(self.entry.target().unwrap_or_default()))
    }

    /// False for a resource with `noop: true`. No run makes its change, so no other may count on it.
    pub fn leaves_traces(&self) -> bool {
        !self.entry.meta.noop
    }

    /// Takes a plan's leases, all or none.
    pub fn reserve(&self, leases: &[Lease]) -> Result<()> {
        if leases.is_empty() {
            return Ok(());
        }
        self.book(|book| {
            if let Some(refusal) = leases.iter().find_map(|it| book.conflict(self.actor(), it)) {
                return Err(refusal);
            }
            if self.mode != Mode::Preview && self.leaves_traces() {
                book.reserve(self.actor(), leases);
            }
            Ok(())
        })
    }

    /// Frees the leases of a write that wasn't made.
    pub fn release(&self) {
        self.book(|book| book.release(self.id));
    }

    /// Records a finished write in the ledger, with the dependents that it removed.
    pub fn record(&self, effect: Effect, taken_along: &[Dependent]) {
        let Some(relations) = self.entry.relations.as_ref().filter(|_| self.leaves_traces()) else {
            return;
        };
        self.book(|book| {
            relations.keys().for_each(|key| book.record(self.actor(), key.clone(), effect.clone()));
            for (key, _) in relations.shares.iter().filter(|_| self.entry.ensure == Ensure::Present)
            {
                if book.step(self.actor(), key).is_none() {
                    book.record(self.actor(), key.clone(), Effect::Written(None));
                }
            }
            taken_along.iter().for_each(|it| book.record_taken_along(self.actor(), &it.key));
        });
        let declared = taken_along.iter().flat_map(|it| self.run.catalog.naming(&it.key));
        declared.for_each(|(_, entry)| entry.forget());
    }

    /// Whether an earlier removal has cascaded to this resource, or has purged it under another type.
    /// The server may still show it, if noop only planned that or if the removal runs in the
    /// background.
    pub fn is_gone_already(&self) -> bool {
        let Some(Relations { identity, .. }) = &self.entry.relations else { return false };
        let is_removed = |step: Step| matches!(step.effect, Effect::Removed);
        self.book(|book| {
            book.was_taken_along(self.actor(), identity)
                || (self.entry.purge && book.step(self.actor(), identity).is_some_and(is_removed))
        })
    }

    /// This resource's bundle, if that keeps a record on the server.
    pub fn membership(&self) -> Option<&Membership> {
        let survey = self.run.expansions.get(&self.entry.bundle?)?.survey.as_ref()?;
        Some(&survey.as_ref().ok()?.membership)
    }

    /// Whether it runs only once, and its bundle's record says that it has run with this content.
    pub fn has_run(&self) -> bool {
        let (Some(own), Some(bundle)) = (&self.entry.relations, self.membership()) else {
            return false;
        };
        own.runs_once.is_some()
            && bundle.has_run.get(&own.identity.to_string()) == own.runs_once.as_ref()
    }

    pub fn alert(&self, warnings: &[String]) {
        if let Some(watcher) = self.run.watcher {
            warnings.iter().for_each(|warning| watcher.warn(&self.entry.reference(), warning));
        }
    }

    pub fn batch(&self, implementation: TypeId, connection: u64) -> Arc<OnceCell<()>> {
        let key = (self.entry.type_name.clone(), implementation, connection);
        Arc::clone(lock(&self.run.batches).entry(key).or_default())
    }

    /// The resources of this type and target that are still to come, this one included.
    pub fn peers(&self) -> Vec<&dyn AnyResource> {
        let finished = lock(&self.run.finished);
        let peers = self.run.catalog.entries().filter(|(id, other)| {
            other.type_name == self.entry.type_name
                && other.has_same_target(self.entry)
                && !other.partial
                && !finished.contains(id)
        });
        peers.filter_map(|(_, peer)| peer.resource.as_deref().ok()).collect()
    }
}

#[async_trait]
impl Ledger for Scope<'_> {
    fn intent(&self, key: &Key) -> Option<Intent> {
        let declared =
            self.run.catalog.naming(key).filter(|(_, other)| other.has_same_target(self.entry));
        declared.filter_map(|(_, other)| other.intent()).min()
    }

    fn step(&self, key: &Key) -> Option<Step> {
        self.book(|book| book.step(self.actor(), key))
    }

    fn simulated_steps(&self, backend: &str, kind: &str) -> Vec<(Key, Effect)> {
        self.book(|book| book.simulated_steps(self.actor(), backend, kind))
    }

    fn steps(&self, backend: &str, kind: &str) -> Vec<(Key, Step)> {
        self.book(|book| book.steps(self.actor(), backend, kind))
    }

    fn projected_writes(&self, since: Option<Instant>) -> Vec<(Key, Step)> {
        self.book(|book| book.projected_writes(self.actor(), since))
    }

    fn revision(&self, backend: &str, kind: &str) -> usize {
        self.book(|book| book.revision(backend, kind))
    }

    fn is_leased(&self, lease: &Lease) -> bool {
        self.book(|book| book.conflict(self.actor(), lease)).is_some()
    }

    fn declared(&self, key: &Key) -> Option<Attributes> {
        Some(self.keeper(key)?.1.resource.as_ref().ok()?.common().own.clone())
    }

    async fn live(&self, key: &Key) -> Result<Option<Attributes>> {
        self.read_kept(key).await
    }

    async fn usages(&self) -> Listing<Usage> {
        self.gather_usages().await
    }
}
