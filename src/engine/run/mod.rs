//! The resources that are declared together, and what has become of them.

pub mod doctor;
pub mod guards;
pub mod learned;
pub mod ledger;
pub mod neighbours;
pub mod order;
pub mod read;
pub mod schedule;
pub mod scope;

use std::any::TypeId;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

use self::learned::Learned;
use self::ledger::Books;
use self::scope::Scope;
use super::bundle::Expansions;
use super::bundle::apply::Rollout;
use super::catalog::{Catalog, Entry, Id};
use super::{Declaration, Outcome, Report, Session};
use crate::model::{Error, Relations, lock};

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
    pub session: &'s Session,
    pub catalog: Catalog,
    pub expansions: Expansions,
    pub learned: Learned,
    /// Whether something else may have rewritten the bundles' files.
    has_stale_sources: bool,
    /// The resource that the latest call previewed, if nothing has happened since.
    pub previewed: Option<Id>,
    pub books: Mutex<Books>,
    /// Each cell is set once its batch has been prefetched.
    pub batches: Mutex<HashMap<BatchKey, Arc<OnceCell<()>>>>,
    invalidations: usize,
    pub finished: Mutex<HashSet<Id>>,
    /// What this run made or refreshed, so that a refresh has nothing left to do.
    refreshed: Mutex<HashSet<Id>>,
    pub watcher: Option<&'s dyn Watcher>,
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
        self.catalog.entries().for_each(|(_, entry)| entry.forget());
        self.expansions.values_mut().for_each(|expansion| expansion.is_surveyed = false);
        self.has_stale_sources = true;
        self.session.forget();
    }

    /// Plans or applies one declaration. `refresh` says that it was notified.
    pub async fn converge(&self, id: Id, mode: Mode, refresh: bool) -> Report {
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
            keys.flat_map(|key| self.catalog.needing(key)).for_each(|(_, user)| user.forget());
        }
        self.label(entry, mode, report)
    }

    pub fn label(&self, entry: &Entry, mode: Mode, report: Report) -> Report {
        Report {
            type_name: entry.type_name.clone(),
            title: entry.title.clone(),
            noop: mode == Mode::Noop || entry.meta.noop,
            is_held_back: entry.meta.noop && mode != Mode::Noop,
            warnings: self.session.unseen(report.warnings),
            ..report
        }
    }

    pub fn scope<'a>(&'a self, id: Id, entry: &'a Entry, mode: Mode) -> Scope<'a> {
        let mode = if entry.meta.noop { Mode::Noop } else { mode };
        Scope { run: self, id, entry, mode, refresh: false, is_lookup: false }
    }
}
