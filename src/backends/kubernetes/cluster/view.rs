//! The cluster as a real run finds it at this point: what the server has, with the steps laid over it that the
//! server can't show yet, or under noop never will. All that resources share is read through here.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::backends::kubernetes::api::{
    Collection, Context, Filter, KUBERNETES, Object, Place, Query,
};
use crate::model::{Effect, Intent, Key, Result, lock, unless_denied};
use crate::support::cache::{Age, Cached, CachedBy};

/// Once a run has listed in more namespaces than this, one list of the whole cluster serves them all.
const MOST_NAMESPACES: usize = 8;

/// A way to look objects up. Its terms are a pure function of each object.
pub struct Index {
    pub name: &'static str,
    pub terms: fn(&Object) -> Vec<String>,
}

/// A list from the server, kept up to date with the run's steps.
#[derive(Clone)]
pub struct Table(Arc<Mutex<Rows>>);

type Terms = BTreeMap<String, BTreeSet<Key>>;

struct Rows {
    objects: BTreeMap<Key, Object>,
    /// Those that have been asked for, by name.
    indexes: HashMap<&'static str, (&'static Index, Terms)>,
    requested_at: Instant,
    /// When the latest step that it knows of was made.
    caught_up: Option<Instant>,
}

#[derive(Default)]
struct View {
    /// By request, and by whether it is for noop, which sees other steps than a real run does.
    tables: CachedBy<(String, bool), Table>,
    namespaces: Mutex<HashSet<String>>,
}

/// How old a list may be for a guard on destruction.
pub fn for_destruction(context: &Context<'_>) -> Age {
    if context.noop { Age::Any } else { Age::Wave(context.ledger.wave()) }
}

/// Whether an object is being deleted, or the run may yet remove it.
pub fn is_leaving(context: &Context<'_>, object: &Object) -> bool {
    object.is_terminating() || context.ledger.intent(&object.identity()) > Some(Intent::Keep)
}

/// Drops all that was read, because another writer has been seen at work.
pub fn forget(context: &Context<'_>) {
    context.memo.forget::<View>();
}

/// One object, read now.
pub async fn get(
    context: &Context<'_>,
    kind: &Collection,
    place: Place<'_>,
) -> Result<Option<Object>> {
    match context.ledger.simulated(&kind.identity(place.0, place.1)) {
        Some(Effect::Removed) => Ok(None),
        Some(effect) if effect.projection::<Object>().is_some() => Ok(effect.projection().cloned()),
        _ => context.client.get(kind, place).await,
    }
}

pub async fn list(context: &Context<'_>, query: Query<'_>, age: Age) -> Result<Table> {
    let slot = slot(context, query);
    let catch_up = |it: &Table| lock(&it.0).catch_up(context, query);
    let fetch = async || {
        let requested_at = Instant::now();
        Ok(Table::new(context.client.list(query).await?, requested_at))
    };
    let table = slot.get(age, fetch()).await?;
    let Some(unprojected) = catch_up(&table) else { return Ok(table) };
    slot.get(Age::Since(unprojected), fetch()).await.inspect(|table| _ = catch_up(table))
}

/// As [`list`], but the table may hold other namespaces too, if that saves requests.
pub async fn around(context: &Context<'_>, query: Query<'_>, age: Age) -> Result<Table> {
    let (view, everywhere) = (context.memo.get::<View>(), Query { namespace: None, ..query });
    lock(&view.namespaces).extend(query.namespace.map(String::from));
    let are_many = query.namespace.is_some() && lock(&view.namespaces).len() > MOST_NAMESPACES;
    if are_many && let Some(all) = unless_denied(list(context, everywhere, age).await)? {
        return Ok(all);
    }
    list(context, query, age).await
}

/// Hands over the answer to a query, from a list that was made for another purpose.
pub async fn offer(
    context: &Context<'_>,
    query: Query<'_>,
    all: Vec<Object>,
    requested_at: Instant,
) {
    let table = async { Ok(Table::new(all, requested_at)) };
    let _ = slot(context, query).get(Age::Now, table).await;
}

fn slot(context: &Context<'_>, query: Query<'_>) -> Arc<Cached<Table>> {
    let request = format!("{} {:?}", query.kind.path(query.namespace), query.filter);
    context.memo.get::<View>().tables.of((request, context.noop))
}

impl Table {
    fn new(objects: Vec<Object>, requested_at: Instant) -> Self {
        let objects = objects.into_iter().map(|it| (it.identity(), it)).collect();
        let rows = Rows { objects, indexes: HashMap::new(), requested_at, caught_up: None };
        Self(Arc::new(rows.into()))
    }

    pub fn all(&self) -> Vec<Object> {
        lock(&self.0).objects.values().cloned().collect()
    }

    pub fn size(&self) -> usize {
        lock(&self.0).objects.len()
    }

    pub fn get(&self, key: &Key) -> Option<Object> {
        lock(&self.0).objects.get(key).cloned()
    }

    /// The objects that have this term in an index.
    pub fn find(&self, index: &'static Index, term: &str) -> Vec<Object> {
        let mut rows = lock(&self.0);
        let keys = rows.index(index).get(term).cloned();
        keys.iter().flatten().filter_map(|key| rows.objects.get(key).cloned()).collect()
    }

    /// The terms of an index that start with `prefix`.
    pub fn terms(&self, index: &'static Index, prefix: &str) -> Vec<String> {
        let mut rows = lock(&self.0);
        let from = rows.index(index).range(prefix.to_owned()..);
        let found = from.take_while(|(term, _)| term.starts_with(prefix));
        found.filter(|(_, keys)| !keys.is_empty()).map(|(term, _)| term.clone()).collect()
    }
}

impl Rows {
    fn index(&mut self, index: &'static Index) -> &Terms {
        let (_, terms) = self.indexes.entry(index.name).or_insert_with(|| {
            let mut terms = Terms::new();
            for (key, object) in &self.objects {
                for term in (index.terms)(object) {
                    terms.entry(term).or_default().insert(key.clone());
                }
            }
            (index, terms)
        });
        terms
    }

    fn set(&mut self, key: Key, new: Option<&Object>) {
        let old = self.objects.remove(&key);
        for (index, terms) in self.indexes.values_mut() {
            for term in old.iter().flat_map(index.terms) {
                terms.entry(term).or_default().remove(&key);
            }
            for term in new.into_iter().flat_map(index.terms) {
                terms.entry(term).or_default().insert(key.clone());
            }
        }
        self.objects.extend(new.map(|new| (key, new.clone())));
    }

    /// Enters the steps that the list may lack. Stops at a write whose result only the server knows, and
    /// returns its time.
    fn catch_up(&mut self, context: &Context<'_>, query: Query<'_>) -> Option<Instant> {
        let (Query { kind, namespace, filter }, caught_up) = (query, self.caught_up);
        let steps =
            context.ledger.steps(KUBERNETES, &kind.name().to_string(), caught_up).into_iter();
        for (key, step) in steps.filter(|(_, step)| Some(step.finished_at) > caught_up) {
            let is_in_scope = (namespace.is_none() || key == kind.identity(namespace, &key.name))
                && !matches!(filter, Filter::One(name) | Filter::Named(name) if name != key.name);
            let is_listed = !step.is_simulated && step.finished_at <= self.requested_at;
            match (step.effect.projection::<Object>(), &step.effect) {
                _ if !is_in_scope || is_listed => {}
                // A step is recorded under the object's aliases too.
                (Some(object), _) if object.identity() != key => {}
                (Some(object), _) => {
                    let is_picked = match filter {
                        Filter::Marked(label) => object.metadata().labels.contains_key(label),
                        Filter::Typed(name) => object.value().is_ok_and(|it| it["type"] == name),
                        _ => true,
                    };
                    self.set(key, is_picked.then_some(object));
                }
                (None, Effect::Removed) => self.set(key, None),
                (None, Effect::Written(_)) if step.is_simulated => {}
                (None, Effect::Written(_)) => return Some(step.finished_at),
            }
            self.caught_up = Some(step.finished_at);
        }
        None
    }
}
