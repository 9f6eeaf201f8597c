//! The resources that are declared together, and the rules that span several of them.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures::{StreamExt, stream};
use tokio::sync::OnceCell;

use super::handler::{AnyResource, state};
use super::job::Job;
use super::links::Metaparameters;
use super::{AnyType, Declaration, Mode, Outcome, Report, Session, State};
use crate::registry;
use crate::resource::{Attributes, Ensure, Error, Relations, Result, Warnings};

/// One declaration, valid or not.
pub(super) struct Entry {
    pub type_name: String,
    pub title: String,
    pub purge: bool,
    pub partial: bool,
    pub meta: Metaparameters,
    pub resource_type: Option<&'static dyn AnyType>,
    pub resource: Result<Box<dyn AnyResource>>,
    pub relations: Relations,
    /// Whether this run made it, so that a refresh has nothing left to push.
    created: AtomicBool,
    /// Whether noop found a change to make.
    pub unmade: AtomicBool,
    pub finished: AtomicBool,
}

impl Entry {
    fn new(declaration: Declaration) -> Self {
        let Declaration { type_name, title, mut attributes, purge, partial } = declaration;
        let resource_type = registry::find(&type_name);
        let (meta, resource) = match Metaparameters::take(&mut attributes) {
            Ok(meta) => {
                (meta, resource_type.clone().and_then(|found| found.admit(&title, attributes)))
            }
            Err(error) => (Metaparameters::default(), Err(error)),
        };
        let relations = resource.as_ref().map(|resource| resource.relations()).unwrap_or_default();
        let resource_type = resource_type.ok();
        let [created, unmade, finished] = Default::default();
        Self {
            type_name,
            title,
            purge,
            partial,
            meta,
            resource_type,
            resource,
            relations,
            created,
            unmade,
            finished,
        }
    }

    pub fn reference(&self) -> String {
        format!("{}[{}]", self.type_name, self.title)
    }

    pub fn ensure(&self) -> Option<Ensure> {
        Some(self.resource.as_ref().ok()?.common().ensure)
    }

    pub fn backend(&self) -> Option<&'static str> {
        self.resource_type.map(AnyType::backend)
    }

    pub fn shares_server_with(&self, other: &Self) -> bool {
        let (Ok(this), Ok(that)) = (&self.resource, &other.resource) else { return false };
        self.backend() == other.backend() && this.common().target == that.common().target
    }
}

/// Set once a type has been read ahead through a connection.
pub(super) type Batch = Arc<OnceCell<()>>;

/// Entries by a key of their [`Relations`].
#[derive(Default)]
struct Index(HashMap<String, BTreeSet<usize>>);

impl Index {
    fn get(&self, key: &str) -> impl Iterator<Item = usize> + use<'_> {
        self.0.get(key).into_iter().flatten().copied()
    }

    fn set<'a>(&mut self, keys: impl Iterator<Item = &'a String>, index: usize, listed: bool) {
        for key in keys {
            let indexes = self.0.entry(key.clone()).or_default();
            if listed {
                indexes.insert(index)
            } else {
                indexes.remove(&index)
            };
        }
    }
}

/// A set of declarations. Each is known by its index, in the order given.
pub struct Run<'s> {
    pub(super) session: &'s Session,
    pub(super) entries: Vec<Entry>,
    by_title: HashMap<(String, String), usize>,
    by_key: Index,
    by_need: Index,
    /// Entries whose identity isn't known for sure: the invalid and the partial ones.
    pub(super) unidentified: BTreeSet<usize>,
    pub(super) batches: Mutex<HashMap<(String, u64), Batch>>,
}

impl<'s> Run<'s> {
    /// Checks every declaration offline. An invalid one fails alone, when its turn comes.
    pub fn new(session: &'s Session, declarations: Vec<Declaration>) -> Self {
        let mut run = Self {
            session,
            entries: Vec::with_capacity(declarations.len()),
            by_title: HashMap::new(),
            by_key: Index::default(),
            by_need: Index::default(),
            unidentified: BTreeSet::new(),
            batches: Mutex::default(),
        };
        declarations.into_iter().for_each(|declaration| run.push(Entry::new(declaration)));
        run
    }

    /// Adds a declaration, in place of any with the same type and title.
    pub fn redeclare(&mut self, declaration: Declaration) -> usize {
        let Some(index) = self.find(&declaration.type_name, &declaration.title) else {
            self.push(Entry::new(declaration));
            return self.entries.len() - 1;
        };
        self.edit(index, |entry| *entry = Entry::new(declaration));
        index
    }

    fn push(&mut self, entry: Entry) {
        let index = self.entries.len();
        self.by_title.entry((entry.type_name.clone(), entry.title.clone())).or_insert(index);
        self.entries.push(entry);
        self.list(index, true);
    }

    pub(super) fn edit(&mut self, index: usize, change: impl FnOnce(&mut Entry)) {
        self.list(index, false);
        self.entries.get_mut(index).map(change);
        self.list(index, true);
    }

    fn list(&mut self, index: usize, listed: bool) {
        let Some(entry) = self.entries.get(index) else { return };
        self.by_key.set(entry.relations.keys(), index, listed);
        self.by_need.set(entry.relations.needs(), index, listed);
        match listed && !entry.purge && (entry.partial || entry.resource.is_err()) {
            true => self.unidentified.insert(index),
            false => self.unidentified.remove(&index),
        };
    }

    pub fn find(&self, type_name: &str, title: &str) -> Option<usize> {
        self.by_title.get(&(type_name.into(), title.into())).copied()
    }

    pub(super) fn among(
        &self,
        indexes: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = (usize, &Entry)> {
        indexes.filter_map(|index| Some((index, self.entries.get(index)?)))
    }

    /// The entries on the same server as `entry` that answer to `key`.
    pub(super) fn providers<'a>(
        &'a self,
        entry: &'a Entry,
        key: &str,
    ) -> impl Iterator<Item = (usize, &'a Entry)> + use<'a, 's> {
        self.among(self.by_key.get(key)).filter(|(_, other)| other.shares_server_with(entry))
    }

    /// What is wrong with a declaration, alone or beside the others.
    pub(super) fn admitted<'a>(
        &'a self,
        index: usize,
        entry: &'a Entry,
    ) -> Result<&'a dyn AnyResource> {
        let resource = entry.resource.as_deref().map_err(Clone::clone)?;
        if self.find(&entry.type_name, &entry.title) != Some(index) {
            return Err(Error::invalid("this title is declared twice").hint("Keep one declaration"));
        }
        for (key, value) in
            entry.relations.shares.iter().filter(|_| entry.ensure() == Some(Ensure::Present))
        {
            let disagrees = |other: &Entry| {
                other.ensure() == Some(Ensure::Present)
                    && other.shares_server_with(entry)
                    && other
                        .relations
                        .shares
                        .iter()
                        .any(|(it, theirs)| it == key && theirs != value)
            };
            if let Some((_, other)) =
                self.among(self.by_need.get(key)).find(|(_, it)| disagrees(it))
            {
                return Err(Error::invalid(format!(
                    "{} gives {key} another value",
                    other.reference()
                ))
                .hint("Make the two agree, or give each its own"));
            }
        }
        let identity = &entry.relations.identity;
        let is_twin =
            |other: &Entry| other.relations.identity == *identity && !other.purge && !other.partial;
        match self
            .providers(entry, identity)
            .find(|(other_index, other)| *other_index != index && is_twin(other))
        {
            Some((_, twin)) if !entry.purge => Err(Error::invalid(format!(
                "{identity} is declared twice, also as {}",
                twin.reference()
            ))
            .hint("Keep one declaration")),
            _ => Ok(resource),
        }
    }

    /// Whether purge must leave a resource because it, or something inside it, is declared.
    /// Targets are not told apart here: two of them may well be one server.
    fn is_spared(&self, entry: &Entry) -> Result<bool> {
        let rival = |other: &Entry| !other.purge && other.backend() == entry.backend();
        if let Some((_, unknown)) =
            self.among(self.unidentified.iter().copied()).find(|(_, other)| rival(other))
        {
            return Err(Error::refused(format!(
                "not purged, as it may be the one that {} declares",
                unknown.reference()
            ))
            .hint("Fix that resource first"));
        }
        let identity = &entry.relations.identity;
        let declared = self.among(self.by_key.get(identity)).any(|(_, other)| rival(other));
        let holds_declared = self
            .contents(entry)
            .any(|other| rival(other) && other.ensure() == Some(Ensure::Present));
        Ok(declared || holds_declared)
    }

    /// The entries, on any target, that would go if `entry` were removed.
    pub(super) fn contents<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        entry.relations.keys().flat_map(|key| {
            self.among(self.by_need.get(key))
                .map(|(_, other)| other)
                .filter(|other| other.relations.within.contains(key))
        })
    }

    /// Plans or applies one declaration. `refresh` says that it was notified.
    pub async fn converge(&self, index: usize, mode: Mode, refresh: bool) -> Report {
        let Some(entry) = self.entries.get(index) else {
            return Error::invalid("it is not declared").into();
        };
        let mode = if entry.meta.noop { Mode::Noop } else { mode };
        let refreshable = entry.resource_type.is_some_and(|found| found.descriptor().refreshable);
        let job =
            self.job(entry, mode, refresh && refreshable && !entry.created.load(Ordering::Relaxed));
        let admitted = self.admitted(index, entry);
        let report = match admitted
            .and_then(|resource| Ok((resource, entry.purge && self.is_spared(entry)?)))
        {
            Ok((resource, false)) => resource.converge(&job).await,
            Ok((_, true)) => Report::default(),
            Err(error) => error.into(),
        };
        entry.finished.store(true, Ordering::Relaxed);
        entry.unmade.store(mode == Mode::Noop && report.outcome.is_change(), Ordering::Relaxed);
        if mode == Mode::Apply {
            self.note_write(entry, report.outcome);
        }
        self.label(entry, mode, report)
    }

    /// Drops all that was read ahead, because something else may have changed the servers.
    pub fn invalidate(&mut self) {
        self.batches = Mutex::default();
        self.entries
            .iter()
            .flat_map(|entry| &entry.resource)
            .for_each(|resource| resource.forget());
    }

    fn note_write(&self, entry: &Entry, outcome: Outcome) {
        if matches!(outcome, Outcome::Created | Outcome::Replaced) {
            entry.created.store(true, Ordering::Relaxed);
        }
        // A removal takes what is inside with it, also when it then times out.
        if matches!(outcome, Outcome::Deleted | Outcome::Replaced | Outcome::Failed) {
            let dependents = entry.relations.keys().flat_map(|key| self.by_need.get(key));
            self.among(dependents)
                .flat_map(|(_, other)| &other.resource)
                .for_each(|resource| resource.forget());
        }
    }

    pub(super) fn label(&self, entry: &Entry, mode: Mode, report: Report) -> Report {
        Report {
            type_name: entry.type_name.clone(),
            title: entry.title.clone(),
            noop: mode == Mode::Noop,
            warnings: self.session.unseen(report.warnings),
            ..report
        }
    }

    pub(super) fn job<'a>(&'a self, entry: &'a Entry, mode: Mode, refresh: bool) -> Job<'a> {
        Job { session: self.session, run: self, entry, mode, refresh }
    }

    /// Reads the named resources, or all if none is named. Any failure fails the whole.
    pub async fn get_or_list(
        session: &Session,
        type_name: &str,
        names: &[String],
        query: Attributes,
        warnings: &Warnings,
    ) -> Result<Vec<State>> {
        match names {
            [] => registry::find(type_name)?.list(session, query, warnings).await,
            _ => Run::get(session, type_name, names, &query, warnings).await.into_iter().collect(),
        }
    }

    /// Reads resources by name, in the order given. `query` holds attributes that narrow each name.
    pub async fn get(
        session: &Session,
        type_name: &str,
        names: &[String],
        query: &Attributes,
        warnings: &Warnings,
    ) -> Vec<Result<State>> {
        let run = Run::new(
            session,
            names.iter().map(|name| Declaration::new(type_name, name, query.clone())).collect(),
        );
        let read = async |entry: &Entry| {
            let resource = entry.resource.as_ref().map_err(Clone::clone)?;
            let export = resource.read(&run.job(entry, Mode::Noop, false), warnings).await?;
            let common = resource.common();
            let name = if query.contains_key("target") {
                common.qualify(&common.name)
            } else {
                entry.title.clone()
            };
            Ok(state(name, export.map(|export| export.attributes)))
        };
        let reads = run.entries.iter().map(async |entry| {
            read(entry).await.map_err(|error: Error| error.during(entry.reference()))
        });
        stream::iter(reads).buffered(session.settings.limits.concurrency).collect().await
    }
}
