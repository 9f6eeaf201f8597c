//! The resources that are declared together, and each one's view of the others.

use std::any::TypeId;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::catalog::{Catalog, Entry, Id};
use super::handler::AnyResource;
use super::ledger::{Book, Books, Party};
use super::{Declaration, Outcome, Report, Session};
use crate::resource::{
    Attributes, Dependent, Effect, Ensure, Error, Intent, Key, Lease, Ledger, Listing, Projection,
    Relations, Result, Step, Usage, lock,
};

/// How often a run reads a type ahead anew. After that, resources that are interleaved with other
/// changes are read one by one, and not all of them each time.
const MAX_INVALIDATIONS: usize = 3;

/// How far to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Plan, and let the server try the write where it has a dry run.
    Noop,
    /// Plan only, as Puppet must before it asks for the write.
    Preview,
    Apply,
}

/// Shows a warning at once: the resource's reference, and the text.
pub type Alert<'a> = &'a (dyn Fn(&str, &str) + Sync);

/// The type's name, its implementation, and the connection.
type BatchKey = (String, TypeId, u64);

/// A set of declarations, and what has become of them.
pub struct Run<'s> {
    pub(super) session: &'s Session,
    pub(super) catalog: Catalog,
    books: Mutex<Books>,
    /// Each is set once it has been read ahead.
    batches: Mutex<HashMap<BatchKey, Arc<OnceCell<()>>>>,
    invalidations: usize,
    finished: Mutex<HashSet<Id>>,
    /// What this run made, so that a refresh has nothing left to push.
    created: Mutex<HashSet<Id>>,
    alert: Option<Alert<'s>>,
}

impl<'s> Run<'s> {
    /// Checks every declaration offline. An invalid one fails alone, when its turn comes.
    pub fn new(session: &'s Session, declarations: Vec<Declaration>) -> Self {
        let mut catalog = Catalog::default();
        for declaration in declarations {
            catalog.push(&session.registry, declaration);
        }
        Self {
            session,
            catalog,
            books: Mutex::default(),
            batches: Mutex::default(),
            invalidations: 0,
            finished: Mutex::default(),
            created: Mutex::default(),
            alert: None,
        }
    }

    /// Has a plan's warnings shown before its write is made. They are in its report too.
    pub fn alerting(self, alert: Alert<'s>) -> Self {
        Self { alert: Some(alert), ..self }
    }

    /// Adds a declaration, in place of any with the same type and title.
    pub fn redeclare(&mut self, declaration: Declaration) -> Id {
        self.catalog.redeclare(&self.session.registry, declaration)
    }

    pub fn find(&self, type_name: &str, title: &str) -> Option<Id> {
        self.catalog.find(type_name, title)
    }

    /// Drops all that was read, because something else may have changed the servers.
    pub fn invalidate(&mut self) {
        let mut batches = lock(&self.batches);
        self.invalidations += usize::from(!batches.is_empty());
        if self.invalidations <= MAX_INVALIDATIONS {
            batches.clear();
        }
        self.catalog.entries().for_each(|(_, entry)| forget(entry));
        self.session.forget();
    }

    /// Plans or applies one declaration. `refresh` says that it was notified.
    pub async fn converge(&self, id: Id, mode: Mode, refresh: bool) -> Report {
        let Some(entry) = self.catalog.get(id) else {
            return Error::invalid("it is not declared").into();
        };
        let refresh = refresh
            && entry.resource_type.as_ref().is_some_and(|found| found.descriptor().refreshable)
            && !lock(&self.created).contains(&id);
        let scope = Scope { refresh, ..self.scope(id, entry, mode) };
        let resource = self.catalog.validated(id, entry);
        let report = match resource.and_then(|resource| Ok((resource, scope.is_spared()?))) {
            Ok((resource, false)) => resource.converge(&scope).await,
            Ok((_, true)) => Report::default(),
            Err(error) => error.into(),
        };
        lock(&self.finished).insert(id);
        if scope.mode != Mode::Preview && scope.leaves_traces() && report.made_anew() {
            lock(&self.created).insert(id);
        }
        if scope.mode == Mode::Apply && report.outcome != Outcome::Unchanged {
            // Its users may have gone with it, also if it then failed.
            let is_gone = !matches!(report.outcome, Outcome::Created | Outcome::Updated);
            let keys = entry.relations.iter().flat_map(Relations::keys).filter(|_| is_gone);
            keys.flat_map(|key| self.catalog.needing(key)).for_each(|(_, user)| forget(user));
        }
        self.label(entry, mode, report)
    }

    pub(super) fn label(&self, entry: &Entry, mode: Mode, report: Report) -> Report {
        Report {
            type_name: entry.type_name.clone(),
            title: entry.title.clone(),
            noop: mode == Mode::Noop || entry.meta.noop,
            is_held_back: entry.meta.noop && mode != Mode::Noop,
            warnings: self.session.unseen(report.warnings),
            ..report
        }
    }

    pub(super) fn scope<'a>(&'a self, id: Id, entry: &'a Entry, mode: Mode) -> Scope<'a> {
        let mode = if entry.meta.noop { Mode::Noop } else { mode };
        Scope { run: self, id, entry, mode, refresh: false, is_lookup: false }
    }
}

fn forget(entry: &Entry) {
    entry.resource.iter().for_each(|resource| resource.forget());
}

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
    fn party(&self) -> Party {
        Party { id: self.id, simulates: self.mode == Mode::Noop }
    }

    fn book<T>(&self, action: impl FnOnce(&mut Book) -> T) -> T {
        action(lock(&self.run.books).of(self.entry.target().unwrap_or_default()))
    }

    /// False for a resource with `noop: true`. No run makes its change, so no other may count on it.
    fn leaves_traces(&self) -> bool {
        !self.entry.meta.noop
    }

    /// Takes a plan's leases, all or none.
    pub fn reserve(&self, leases: &[Lease]) -> Result<()> {
        if leases.is_empty() {
            return Ok(());
        }
        self.book(|book| {
            if let Some(refusal) = leases.iter().find_map(|it| book.conflict(self.party(), it)) {
                return Err(refusal);
            }
            if self.mode != Mode::Preview && self.leaves_traces() {
                book.reserve(self.party(), leases);
            }
            Ok(())
        })
    }

    /// Frees the leases of a write that wasn't made.
    pub fn release(&self) {
        self.book(|book| book.release(self.id));
    }

    /// Enters a finished write in the ledger, with what it took along.
    pub fn record(&self, effect: Effect, taken_along: &[Dependent]) {
        let Some(relations) = self.entry.relations.as_ref().filter(|_| self.leaves_traces()) else {
            return;
        };
        self.book(|book| {
            relations.keys().for_each(|key| book.record(self.party(), key.clone(), effect.clone()));
            for (key, _) in relations.shares.iter().filter(|_| self.entry.ensure == Ensure::Present)
            {
                if book.step(self.party(), key).is_none() {
                    book.record(self.party(), key.clone(), Effect::Written(None));
                }
            }
            taken_along.iter().for_each(|it| book.record_taken_along(self.party(), &it.key));
        });
        let declared = taken_along.iter().flat_map(|it| self.run.catalog.naming(&it.key));
        declared.for_each(|(_, entry)| forget(entry));
    }

    /// Whether an earlier resource has taken this one along, though the server may still show it:
    /// noop only planned that, or the server removes it in the background.
    pub fn was_taken_along(&self) -> bool {
        let mut own = self.entry.relations.iter().map(|relations| &relations.identity);
        own.any(|key| self.book(|book| book.was_taken_along(self.party(), key)))
    }

    pub fn alert(&self, warnings: &[String]) {
        if let Some(alert) = self.run.alert {
            warnings.iter().for_each(|warning| alert(&self.entry.reference(), warning));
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
                && other.is_beside(self.entry)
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
            self.run.catalog.naming(key).filter(|(_, other)| other.is_beside(self.entry));
        declared.filter_map(|(_, other)| other.intent()).min()
    }

    fn step(&self, key: &Key) -> Option<Step> {
        self.book(|book| book.step(self.party(), key))
    }

    fn simulated_steps(&self, backend: &str, kind: &str) -> Vec<(Key, Effect)> {
        self.book(|book| book.simulated_steps(self.party(), backend, kind))
    }

    fn projections(&self) -> Vec<(Key, Projection)> {
        self.book(|book| book.projections(self.party()))
    }

    fn revision(&self, backend: &str, kind: &str) -> usize {
        self.book(|book| book.revision(backend, kind))
    }

    fn is_leased(&self, lease: &Lease) -> bool {
        self.book(|book| book.conflict(self.party(), lease)).is_some()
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
