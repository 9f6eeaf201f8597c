//! The cluster as a real run finds it at this point: what the server has, with the steps laid over it that the
//! server can't show yet, or under noop never will. All that resources share is read through here.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::backends::kubernetes::api::client::{Context, metadata_only};
use crate::backends::kubernetes::api::kinds::KindName;
use crate::backends::kubernetes::api::object::{Collection, KUBERNETES, Object};
use crate::model::{Effect, Intent, Key, Projection, Result, lock, unless_denied};
use crate::support::cache::{Age, Cached, CachedBy};
use crate::transport::http::Request;

/// Once a run has listed in more namespaces than this, one list of the whole cluster serves them all.
const MOST_NAMESPACES: usize = 8;

/// Which objects of a kind are wanted.
#[derive(Clone, Copy)]
pub enum Filter<'a> {
    All,
    /// All, but only their metadata.
    Metadata,
    /// The metadata of those that have this label.
    Label(&'a str),
    /// Those that a field selector picks, and the same test for an object that the run has written.
    Field(&'a str, fn(&Object) -> bool),
    /// One object. It takes no right to list.
    One(&'a str),
}

/// A way to look objects up. Its terms are a pure function of each object.
pub struct Index {
    pub name: &'static str,
    pub terms: fn(&Collection, &Object) -> Vec<String>,
}

/// A list from the server, kept up to date with the run's steps.
#[derive(Clone)]
pub struct Table(Arc<Mutex<Rows>>);

struct Rows {
    collection: Collection,
    objects: BTreeMap<Key, Object>,
    indexes: Vec<(&'static Index, BTreeMap<String, BTreeSet<Key>>)>,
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

/// Wraps an object as a plan's projection, which this view lays over the server's lists.
pub fn projection(object: &Object) -> Option<Projection> {
    Some(Arc::new(object.clone()))
}

/// Whether the run means to remove an object, or may.
pub fn is_leaving(context: &Context<'_>, collection: &Collection, object: &Object) -> bool {
    context.ledger.intent(&collection.identity_of(object)) > Some(Intent::Keep)
}

/// Drops all that was read, because another writer has been seen at work.
pub fn forget(context: &Context<'_>) {
    context.memo.forget::<View>();
}

/// One object, read now.
pub async fn get(
    context: &Context<'_>,
    collection: &Collection,
    namespace: Option<&str>,
    name: &str,
) -> Result<Option<Object>> {
    match context.ledger.simulated(&collection.identity(namespace, name)) {
        Some(Effect::Removed) => Ok(None),
        Some(effect) if effect.projection::<Object>().is_some() => Ok(effect.projection().cloned()),
        _ => context.client.get(collection, namespace, name).await,
    }
}

/// The objects in one namespace, or in all.
pub async fn list(
    context: &Context<'_>,
    collection: &Collection,
    namespace: Option<&str>,
    filter: Filter<'_>,
    age: Age,
) -> Result<Table> {
    let request = Request::get(collection.path(namespace));
    let fetch = || async {
        let (client, request, requested_at) = (context.client, request.clone(), Instant::now());
        let objects = match filter {
            Filter::All => client.list_all(request).await,
            Filter::Metadata => client.list_all(metadata_only(request)).await,
            Filter::Label(key) => {
                client.list_all(metadata_only(request.query("labelSelector", key))).await
            }
            Filter::Field(selector, _) => {
                client.list_all(request.query("fieldSelector", selector)).await
            }
            Filter::One(name) => client.get(collection, namespace, name).await.map(Vec::from_iter),
        };
        Ok(Table::new(collection, objects?, requested_at))
    };
    let slot = slot(context, collection, namespace, filter);
    let table = slot.get(age, fetch()).await?;
    let Some(unprojected) = lock(&table.0).catch_up(context, namespace, filter) else {
        return Ok(table);
    };
    let table = slot.get(Age::Since(unprojected), fetch()).await?;
    lock(&table.0).catch_up(context, namespace, filter);
    Ok(table)
}

/// As [`list`], but the table may hold other namespaces too, if that saves requests.
pub async fn around(
    context: &Context<'_>,
    collection: &Collection,
    namespace: Option<&str>,
    filter: Filter<'_>,
    age: Age,
) -> Result<Table> {
    let are_many = namespace.is_some_and(|name| {
        let view = context.memo.get::<View>();
        let mut namespaces = lock(&view.namespaces);
        namespaces.insert(name.into());
        namespaces.len() > MOST_NAMESPACES
    });
    if are_many
        && let Some(all) = unless_denied(list(context, collection, None, filter, age).await)?
    {
        return Ok(all);
    }
    list(context, collection, namespace, filter, age).await
}

/// Hands over all objects of a kind, which were listed for another purpose.
pub async fn offer(
    context: &Context<'_>,
    collection: &Collection,
    all: &[Object],
    requested_at: Instant,
) {
    let table = async { Ok(Table::new(collection, all.to_vec(), requested_at)) };
    let _ = slot(context, collection, None, Filter::All).get(Age::Now, table).await;
}

fn slot(
    context: &Context<'_>,
    collection: &Collection,
    namespace: Option<&str>,
    filter: Filter<'_>,
) -> Arc<Cached<Table>> {
    let (form, text) = match filter {
        Filter::All => ("all", ""),
        Filter::Metadata => ("metadata", ""),
        Filter::Label(key) => ("label", key),
        Filter::Field(selector, _) => ("field", selector),
        Filter::One(name) => ("one", name),
    };
    let request = format!("{} {form} {text}", collection.path(namespace));
    context.memo.get::<View>().tables.of((request, context.noop))
}

impl Table {
    fn new(collection: &Collection, objects: Vec<Object>, requested_at: Instant) -> Self {
        let kind = KindName::of(collection);
        let objects =
            objects.into_iter().map(|it| (kind.key(it.namespace(), it.name()), it)).collect();
        let rows = Rows {
            collection: collection.clone(),
            objects,
            indexes: Vec::new(),
            requested_at,
            caught_up: None,
        };
        Self(Arc::new(rows.into()))
    }

    pub fn all(&self) -> Vec<Object> {
        lock(&self.0).objects.values().cloned().collect()
    }

    pub fn get(&self, key: &Key) -> Option<Object> {
        lock(&self.0).objects.get(key).cloned()
    }

    /// The objects that have this term in an index.
    pub fn find(&self, index: &'static Index, term: &str) -> Vec<Object> {
        let mut rows = lock(&self.0);
        let keys = rows.index(index).and_then(|terms| terms.get(term)).cloned();
        keys.iter().flatten().filter_map(|key| rows.objects.get(key).cloned()).collect()
    }

    /// The terms of an index that start with `prefix`.
    pub fn terms(&self, index: &'static Index, prefix: &str) -> Vec<String> {
        let mut rows = lock(&self.0);
        let from = rows.index(index).into_iter().flat_map(|terms| terms.range(prefix.to_owned()..));
        let found = from.take_while(|(term, _)| term.starts_with(prefix));
        found.filter(|(_, keys)| !keys.is_empty()).map(|(term, _)| term.clone()).collect()
    }
}

impl Rows {
    fn index(&mut self, index: &'static Index) -> Option<&BTreeMap<String, BTreeSet<Key>>> {
        if !self.indexes.iter().any(|(built, _)| built.name == index.name) {
            let mut terms = BTreeMap::<_, BTreeSet<_>>::new();
            for (key, object) in &self.objects {
                for term in (index.terms)(&self.collection, object) {
                    terms.entry(term).or_default().insert(key.clone());
                }
            }
            self.indexes.push((index, terms));
        }
        self.indexes.iter().find(|(built, _)| built.name == index.name).map(|(_, terms)| terms)
    }

    fn set(&mut self, key: Key, new: Option<&Object>) {
        let old = self.objects.remove(&key);
        for (index, terms) in &mut self.indexes {
            for term in old.iter().flat_map(|old| (index.terms)(&self.collection, old)) {
                terms.entry(term).or_default().remove(&key);
            }
            for term in new.iter().flat_map(|new| (index.terms)(&self.collection, new)) {
                terms.entry(term).or_default().insert(key.clone());
            }
        }
        self.objects.extend(new.map(|new| (key, new.clone())));
    }

    /// Enters the steps that the list may lack. Stops at a write whose result only the server knows, and
    /// returns its time.
    fn catch_up(
        &mut self,
        context: &Context<'_>,
        namespace: Option<&str>,
        filter: Filter<'_>,
    ) -> Option<Instant> {
        let kind = KindName::of(&self.collection).to_string();
        let mut steps = context.ledger.steps(KUBERNETES, &kind, self.caught_up);
        let caught_up = self.caught_up;
        steps.retain(|(_, step)| Some(step.finished_at) > caught_up);
        for (key, step) in steps {
            let is_in_scope = (namespace.is_none()
                || key == self.collection.identity(namespace, &key.name))
                && !matches!(filter, Filter::One(name) if name != key.name);
            match (step.effect.projection::<Object>(), &step.effect) {
                _ if !is_in_scope || !step.is_missing_from_list(self.requested_at) => {}
                // A step is recorded under the object's aliases too.
                (Some(object), _) if self.collection.identity_of(object) != key => {}
                (Some(object), _) => {
                    let is_picked = match filter {
                        Filter::Label(label) => object.metadata().labels.contains_key(label),
                        Filter::Field(_, picks) => picks(object),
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
