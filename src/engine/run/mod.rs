//! The resources that are declared together, and what has become of them.

mod dispatch;
pub mod doctor;
mod drift;
mod guards;
mod head_start;
mod ledger;
mod live_relations;
mod log;
pub mod order;
pub mod place;
pub mod read;
mod rehearsal;
pub mod schedule;
pub mod sensitive;

use std::any::TypeId;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::OnceCell;

use self::log::RunLog;
use self::sensitive::OnceSensitive;
use super::bundle::expand::Expansion;
use super::catalog::{Catalog, Id};
use super::{Declaration, Mode, Report, Session};
use crate::model::{Digester, Error, Fate, Key};

/// Shows a run as it goes on.
pub trait Watcher {
    /// A plan's warning, before its write is made. It is in the report too.
    fn warn(&self, reference: &str, warning: &str);

    /// A resource is done. The run calls this only for the members of bundles.
    fn finished(&self, report: &Report);
}

/// The Puppet `File` resources that a run has yet to write, by reference.
#[derive(Default)]
pub struct Unwritten {
    pub sources: Vec<String>,
    pub settings: Vec<String>,
}

/// The type's name, its implementation, the connection, and the first of a set of removals.
type BatchKey = (String, TypeId, u64, Option<Id>);

/// What only the servers can tell of the order of a run.
#[derive(Default)]
pub struct LiveRelations {
    /// The first ID that has not been looked up yet.
    next: Id,
    /// The leases that removals and replacements give up.
    pub vacated: Vec<(Id, Key)>,
    /// What each removal would take along, and what has a say in that.
    pub cascades: BTreeMap<Id, Vec<Key>>,
    /// What would lose by a removal, unless it goes or changes first.
    pub users: Vec<(Key, Id)>,
    /// The same on other back ends, and by a lockout too.
    pub dependents: Vec<(Dependent, Id)>,
}

pub struct Dependent {
    pub key: Key,
    /// Its target, if that is another than the one of the thing that it needs.
    pub elsewhere: Option<String>,
}

/// Top-level removals that are judged together, before the first of them.
pub struct RemovalSet {
    pub members: Vec<Id>,
    pub refusals: OnceCell<BTreeMap<Id, Error>>,
}

/// A set of declarations, and what has become of them.
pub struct Run<'s> {
    pub(super) session: &'s Session,
    pub(super) catalog: Catalog,
    pub(super) expansions: BTreeMap<Id, Expansion>,
    pub(super) live: LiveRelations,
    pub(super) sets: HashMap<Id, Arc<RemovalSet>>,
    /// What is to become of each removal whose set has been judged.
    pub(super) fates: Mutex<HashMap<Id, Fate>>,
    pub watcher: Option<&'s dyn Watcher>,
    pub unwritten: Unwritten,
    /// With one, each report has a sighting.
    pub digester: Option<Digester>,
    pub once_sensitive: OnceSensitive,
    /// Whether something else may have rewritten the bundles' files.
    has_stale_sources: bool,
    skips_dry_runs: bool,
    /// The latest call of [`converge_one`](Self::converge_one), if nothing has happened since, and when its
    /// wave began.
    latest: Option<(Id, Mode, Instant)>,
    logs: Mutex<HashMap<String, RunLog>>,
    /// Each cell is set once its batch has been read ahead.
    pub(super) batches: Mutex<HashMap<BatchKey, Arc<OnceCell<()>>>>,
    invalidations: usize,
    /// When each declaration's latest turn ended.
    finished: Mutex<HashMap<Id, Instant>>,
    /// What this run made or refreshed, so that a refresh has nothing left to do.
    refreshed: Mutex<HashSet<Id>>,
    /// What needs a thing that this run has replaced, and may have gone with it.
    displaced: Mutex<HashSet<Id>>,
}

impl<'s> Run<'s> {
    /// Checks every declaration offline. An invalid one fails alone, when its turn comes.
    pub fn new(session: &'s Session, declarations: Vec<Declaration>) -> Self {
        // What the connections remember has the steps of an earlier run laid over it.
        session.forget();
        let mut run = Self {
            session,
            catalog: Catalog::default(),
            expansions: BTreeMap::new(),
            live: LiveRelations::default(),
            sets: HashMap::new(),
            fates: Mutex::default(),
            watcher: None,
            unwritten: Unwritten::default(),
            digester: None,
            once_sensitive: OnceSensitive::new(),
            has_stale_sources: false,
            skips_dry_runs: false,
            latest: None,
            logs: Mutex::default(),
            batches: Mutex::default(),
            invalidations: 0,
            finished: Mutex::default(),
            refreshed: Mutex::default(),
            displaced: Mutex::default(),
        };
        run.declare(declarations);
        run
    }

    fn declare(&mut self, declarations: Vec<Declaration>) {
        let registry = &self.session.registry;
        declarations.into_iter().for_each(|it| _ = self.catalog.push(registry, it, None));
        (0..self.catalog.next_id()).for_each(|id| self.expand(id));
    }

    /// Adds a declaration, in place of any with the same type and title.
    pub fn redeclare(&mut self, declaration: Declaration) -> Id {
        let id = self.catalog.redeclare(&self.session.registry, declaration);
        self.latest = None;
        self.collapse(id);
        self.expand(id);
        id
    }

    /// How many resources it has, with the members of bundles.
    pub fn size(&self) -> usize {
        self.catalog.entries().count()
    }
}
