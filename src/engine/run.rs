//! The resources that are declared together, and each one's view of the others.

use std::any::TypeId;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::bundle::Expansions;
use super::catalog::{Catalog, Entry, Id};
use super::handler::AnyResource;
use super::ledger::{Book, Books, Party};
use super::members::Rollout;
use super::order::Learned;
use super::{Declaration, Outcome, Report, Session};
use crate::resource::{
    Attributes, Dependent, Effect, Ensure, Error, Intent, Key, Lease, Ledger, Listing, Membership,
    Projection, Relations, Result, Step, Usage, lock,
};

/// How often a run prefetches again after an invalidation. Beyond that, resources are read one by one,
/// since a catalog that interleaves them with other changes would otherwise refetch all each time.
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

/// Shows a run as it goes on.
pub trait Watcher: Sync {
    /// A plan's warning, before its write is made. It is in the report too.
    fn warn(&self, reference: &str, warning: &str);

    /// A resource is done. The run calls this only for the members of bundles.
    fn finished(&self, report: &Report);
}

/// The type's name, its implementation, and the connection.
type BatchKey = (String, TypeId, u64);

/// A set of declarations, and what has become of them.
pub struct Run<'s> {
    pub(super) session: &'s Session,
    pub(super) catalog: Catalog,
    pub(super) expansions: Expansions,
    pub(super) learned: Learned,
    /// Whether something else may have rewritten the bundles' files.
    has_stale_sources: bool,
    /// The resource that the latest call previewed, if nothing has happened since.
    pub(super) previewed: Option<Id>,
    books: Mutex<Books>,
    /// Each cell is set once its batch has been prefetched.
    batches: Mutex<HashMap<BatchKey, Arc<OnceCell<()>>>>,
    invalidations: usize,
    finished: Mutex<HashSet<Id>>,
    /// What this run made or refreshed, so that a refresh has nothing left to do.
    refreshed: Mutex<HashSet<Id>>,
    pub(super) watcher: Option<&'s dyn Watcher>,
}

impl<'s> Run<'s> {
    /// Checks every declaration offline. An invalid one fails alone, when its turn comes.
    pub fn new(session: &'s Session, declarations: Vec<Declaration>) -> Self {
        let mut catalog = Catalog::default();
        for declaration in declarations {
            catalog.push(&session.registry, declaration, None);
        }
        let mut run = Self {
            session,
            catalog,
            expansions: Expansions::new(),
            learned: Learned::default(),
            has_stale_sources: false,
            previewed: None,
            books: Mutex::default(),
            batches: Mutex::default(),
            invalidations: 0,
            finished: Mutex::default(),
            refreshed: Mutex::default(),
            watcher: None,
        };
        (0..run.catalog.next_id()).for_each(|id| run.expand(id));
        run
    }

    pub fn watched_by(self, watcher: &'s dyn Watcher) -> Self {
        Self { watcher: Some(watcher), ..self }
    }

    /// Adds a declaration, in place of any with the same type and title.
    pub fn redeclare(&mut self, declaration: Declaration) -> Id {
        let id = self.catalog.redeclare(&self.session.registry, declaration);
        self.previewed = None;
        self.collapse(id);
        self.expand(id);
        id
    }

    pub fn find(&self, type_name: &str, title: &str) -> Option<Id> {
        self.catalog.find(None, type_name, title)
    }

    /// How many resources it has, with the members of bundles.
    pub fn size(&self) -> usize {
        self.catalog.entries().count()
    }

    /// Reads what ordering the run needs from the servers: the records of bundles, and live relations.
    pub async fn prepare(&mut self) {
        for id in Vec::from_iter(self.expansions.keys().copied()) {
            self.survey(id).await;
        }
        self.learn_live_relations().await;
    }

    /// As [`converge`](Self::converge), for a caller such as Puppet, which picks the order itself and
    /// applies other resources in between.
    pub async fn converge_one(&mut self, id: Id, mode: Mode, refresh: bool) -> Report {
        if std::mem::take(&mut self.has_stale_sources) {
            Vec::from_iter(self.expansions.keys().copied())
                .into_iter()
                .for_each(|it| self.expand(it));
        }
        if self.expansions.contains_key(&id) {
            self.survey(id).await;
            self.learn_live_relations().await;
        }
        let report = self.converge(id, mode, refresh).await;
        self.previewed = Some(id).filter(|_| mode == Mode::Preview);
        if let Some(expansion) = self.expansions.get_mut(&id).filter(|_| mode == Mode::Apply) {
            expansion.is_surveyed = false;
        }
        report
    }

    /// Drops all that was read, because something else may have changed the servers.
    pub fn invalidate(&mut self) {
        let mut batches = lock(&self.batches);
        self.invalidations += usize::from(!batches.is_empty());
        if self.invalidations <= MAX_INVALIDATIONS {
            batches.clear();
        }
        self.catalog.entries().for_each(|(_, entry)| forget(entry));
        self.expansions.values_mut().for_each(|expansion| expansion.is_surveyed = false);
        self.has_stale_sources = true;
        self.session.forget();
    }

    /// Plans or applies one declaration. `refresh` says that it was notified.
    pub(super) async fn converge(&self, id: Id, mode: Mode, refresh: bool) -> Report {
        let Some(entry) = self.catalog.get(id) else {
            return Error::invalid("it is not declared").into();
        };
        let refresh = refresh
            && entry.resource_type.as_ref().is_some_and(|found| found.descriptor().refreshable)
            && !lock(&self.refreshed).contains(&id);
        let scope = Scope { refresh, ..self.scope(id, entry, mode) };
        let resource = self.catalog.validated(id, entry);
        let bundle = entry.as_bundle().zip(self.expansions.get(&id));
        let report = match (resource.and_then(|it| Ok((it, scope.spared()?))), bundle) {
            (Err(error), _) => error.into(),
            (Ok((_, Some(spared))), _) => spared,
            (Ok((resource, None)), Some((bundle, expansion))) => {
                let mut report = Rollout::run(scope, bundle, expansion).await;
                let warnings = resource.output_warnings(&scope).await;
                report.warnings.extend(warnings.unwrap_or_else(|error| vec![error.to_string()]));
                report
            }
            (Ok((resource, None)), None) => {
                self.session.waits.of(entry.reference(), resource.converge(&scope)).await
            }
        };
        lock(&self.finished).insert(id);
        let is_fresh = bundle.is_none() && (report.made_anew() || report.covers_refresh);
        if scope.mode != Mode::Preview && scope.leaves_traces() && is_fresh {
            lock(&self.refreshed).insert(id);
        }
        if scope.mode == Mode::Apply && report.outcome != Outcome::Unchanged {
            // A removal or replacement, even a failed one, may have removed its users too. Drop their
            // cached state.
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

    /// Records a finished write in the ledger, with the dependents that it removed.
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

    /// Whether an earlier removal has cascaded to this resource, or has purged it under another type.
    /// The server may still show it, if noop only planned that or if the removal runs in the
    /// background.
    pub fn is_gone_already(&self) -> bool {
        let Some(Relations { identity, .. }) = &self.entry.relations else { return false };
        let is_removed = |step: Step| matches!(step.effect, Effect::Removed);
        self.book(|book| {
            book.was_taken_along(self.party(), identity)
                || (self.entry.purge && book.step(self.party(), identity).is_some_and(is_removed))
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
