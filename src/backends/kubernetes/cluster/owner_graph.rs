//! A graph of what depends on what: by owner reference, namespace, or CustomResourceDefinition. The API has
//! no query for that, so the metadata of every object in a namespace or the cluster is listed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::dependents::Propagation;
use super::discovery::{self, Served, Unavailable};
use super::storage::CLAIMS;
use crate::backends::kubernetes::api::kinds::{BuiltIn, KindName, group_of};
use crate::backends::kubernetes::ownership::marks::Marks;
use crate::backends::kubernetes::{Collection, Context, Object};
use crate::model::{Effect, Error, ErrorKind, Intent, Key, Result, Stake, enumerate, lock};
use crate::support::cache::{Age, CachedBy};

/// Removals that follow one another share a graph for this long.
pub const SHARED: Age = Age::UpTo(Duration::from_secs(10));
/// Limits how far owner references are followed, as they can form a cycle.
const MAX_DEPTH: usize = 32;

/// Kinds that only report on other objects, and so aren't listed.
const REPORTS: [&str; 5] = [
    "Event",
    "Event.events.k8s.io",
    "ComponentStatus",
    "NodeMetrics.metrics.k8s.io",
    "PodMetrics.metrics.k8s.io",
];
/// What the cluster makes in a namespace by itself, and gives no owner.
const STANDARD_OBJECTS: [(BuiltIn, &str); 2] =
    [(BuiltIn::ServiceAccount, "default"), (BuiltIn::ConfigMap, "kube-root-ca.crt")];

/// What is kept of each listed object.
#[derive(Clone)]
pub struct Item {
    pub key: Key,
    collection: Arc<Collection>,
    pub built_in: BuiltIn,
    pub namespace: Option<String>,
    pub uid: String,
    pub owners: Vec<OwnerReference>,
    marks: Marks,
    is_terminating: bool,
}

impl Item {
    pub fn new(collection: &Arc<Collection>, object: &Object) -> Self {
        let metadata = object.metadata();
        Self {
            key: collection.identity(object.namespace(), object.name()),
            collection: Arc::clone(collection),
            built_in: collection.built_in(),
            namespace: metadata.namespace.clone(),
            uid: metadata.uid.clone(),
            owners: metadata.owner_references.clone(),
            marks: Marks::of(collection, object),
            is_terminating: metadata.deletion_timestamp.is_some(),
        }
    }

    pub fn is_foreign(&self, context: &Context<'_>) -> bool {
        // The run may have withdrawn from a shared object since it was listed, so its marks may be stale.
        let is_given_up = context.ledger.intent(&self.key) > Some(Intent::Keep)
            && context
                .ledger
                .step(&self.key)
                .is_some_and(|it| matches!(it.effect, Effect::Written(_)));
        let stake = self.marks.stake(context);
        let is_the_clusters = !self.owners.is_empty()
            || self.built_in == BuiltIn::Endpoints
            || STANDARD_OBJECTS.contains(&(self.built_in, &self.key.name));
        is_given_up
            || stake == Stake::Shared
            || self.marks.is_to_be_kept(context)
            || (stake == Stake::None && !is_the_clusters)
    }

    /// The keys under which this object's dependents are indexed: its uid, and also `in NAME` for a
    /// namespace or `a NAME` for a CustomResourceDefinition.
    pub fn parent_keys(&self) -> impl Iterator<Item = String> {
        let container = match self.built_in {
            BuiltIn::Namespace => Some(format!("in {}", self.key.name)),
            BuiltIn::CustomResourceDefinition => Some(format!("a {}", self.key.name)),
            _ => None,
        };
        std::iter::once(self.uid.clone()).chain(container)
    }

    fn parents(&self) -> impl Iterator<Item = String> {
        let Collection { api_version, plural, .. } = &*self.collection;
        let owners = self.owners.iter().map(|owner| owner.uid.clone());
        let namespace = self.namespace.iter().map(|name| format!("in {name}"));
        owners.chain(namespace).chain([format!("a {plural}.{}", group_of(api_version))])
    }
}

/// The objects of one namespace, or of the whole cluster.
#[derive(Clone, Default)]
pub struct OwnerGraph {
    items: Vec<Item>,
    by_key: HashMap<Key, usize>,
    by_uid: HashMap<String, usize>,
    by_parent: HashMap<String, BTreeSet<usize>>,
    /// The kinds that were listed, by name.
    seen: HashMap<String, Arc<Collection>>,
    pub unseen: Vec<(Collection, Error)>,
    /// The API versions whose discovery failed.
    pub unavailable: Vec<Unavailable>,
}

/// A graph, kept up to date with the owners that the run changes.
struct Amended {
    graph: Arc<OwnerGraph>,
    requested_at: Instant,
    /// When the ledger was last consulted.
    amended_at: Option<Instant>,
}

/// By namespace, and whether it is for noop, which sees other steps than a real run does.
#[derive(Default)]
struct Graphs(CachedBy<(Option<String>, bool), Arc<Mutex<Amended>>>);

impl OwnerGraph {
    pub async fn of(context: &Context<'_>, namespace: Option<&str>, age: Age) -> Result<Arc<Self>> {
        let slot = context.memo.get::<Graphs>().0.of((namespace.map(String::from), context.noop));
        let read = async {
            let requested_at = Instant::now();
            let graph = Self::read(context, namespace).await?;
            Ok(Arc::new(Mutex::new(Amended { graph, requested_at, amended_at: None })))
        };
        let amended = slot.get(age, read).await?;
        let Amended { graph, requested_at, amended_at } = &mut *lock(&amended);
        for (key, step) in context.ledger.projected_writes(amended_at.replace(Instant::now())) {
            if let Some(written) =
                step.effect.projection().filter(|_| step.is_missing_from_list(*requested_at))
            {
                Self::amend(graph, &key, written);
            }
        }
        Ok(Arc::clone(graph))
    }

    /// Enters what a write did to the owners of an object, and of those that it owns.
    fn amend(graph: &mut Arc<Self>, key: &Key, written: &Object) {
        let Some(&index) = graph.by_key.get(key) else { return Self::enter(graph, key, written) };
        let Some(Item { uid, owners, .. }) = graph.items.get(index).cloned() else { return };
        let metadata = written.metadata();
        // A replacement orphans what the old object owned.
        let orphans = graph.by_parent.get(&uid).filter(|_| metadata.uid != uid).cloned();
        for orphan in orphans.into_iter().flatten() {
            Arc::make_mut(graph).edit_owners(orphan, |owners| owners.retain(|it| it.uid != uid));
        }
        if metadata.owner_references != owners {
            let replace = |owners: &mut Vec<_>| owners.clone_from(&metadata.owner_references);
            Arc::make_mut(graph).edit_owners(index, replace);
        }
    }

    /// Enters an object that the run has created, if it has an owner that could take it along.
    fn enter(graph: &mut Arc<Self>, key: &Key, created: &Object) {
        if created.metadata().owner_references.is_empty() {
            return;
        }
        let is_its_kind =
            |it: &&Arc<Collection>| it.identity(created.namespace(), created.name()) == *key;
        if let Some(collection) = graph.seen.values().find(is_its_kind) {
            // A projection doesn't have the uid that the server gives the object.
            let item = Item { uid: key.to_string(), ..Item::new(collection, created) };
            Arc::make_mut(graph).push(item);
        }
    }

    fn edit_owners(&mut self, index: usize, edit: impl FnOnce(&mut Vec<OwnerReference>)) {
        let Some(Item { owners, .. }) = self.items.get_mut(index) else { return };
        for owner in &*owners {
            self.by_parent.entry(owner.uid.clone()).or_default().remove(&index);
        }
        edit(owners);
        for owner in &*owners {
            self.by_parent.entry(owner.uid.clone()).or_default().insert(index);
        }
    }

    async fn read(context: &Context<'_>, namespace: Option<&str>) -> Result<Arc<Self>> {
        let mut graph = Self::default();
        // Claims are listed first. Credentials that may not list them would most likely be denied the other
        // kinds too.
        match context.client.list_metadata(&CLAIMS, namespace).await {
            Err(error) if error.kind == ErrorKind::Denied => {
                graph.unseen.push((CLAIMS.clone(), error));
                return Ok(graph.into());
            }
            claims => graph.add(CLAIMS.clone(), &claims?),
        }
        let (mut kinds, unavailable) = discovery::all_but_unavailable(context).await?;
        kinds.retain(|Served { collection, namespaced }| {
            (*namespaced || namespace.is_none())
                && *collection != CLAIMS
                && !REPORTS.contains(&&*KindName::of(collection).to_string())
        });
        let lists = kinds.iter().map(|it| context.client.list_metadata(&it.collection, namespace));
        for (list, Served { collection, .. }) in join_all(lists).await.into_iter().zip(&kinds) {
            match list {
                Ok(objects) => graph.add(collection.clone(), &objects),
                Err(_) if has_vanished(context, collection).await => {}
                Err(error) => graph.unseen.push((collection.clone(), error)),
            }
        }
        Ok(Self { unavailable, ..graph }.into())
    }

    fn add(&mut self, collection: Collection, objects: &[Object]) {
        let collection = Arc::new(collection);
        self.seen.insert(KindName::of(&collection).to_string(), Arc::clone(&collection));
        objects.iter().for_each(|object| self.push(Item::new(&collection, object)));
    }

    fn push(&mut self, item: Item) {
        let index = self.items.len();
        for parent_key in item.parents() {
            self.by_parent.entry(parent_key).or_default().insert(index);
        }
        self.by_key.insert(item.key.clone(), index);
        self.by_uid.insert(item.uid.clone(), index);
        self.items.push(item);
    }

    pub fn find(&self, uid: &str) -> Option<&Item> {
        self.items.get(*self.by_uid.get(uid)?)
    }

    pub fn children_of(&self, parent_key: &str) -> impl Iterator<Item = &Item> + use<'_> {
        self.by_parent
            .get(parent_key)
            .into_iter()
            .flatten()
            .filter_map(|index| self.items.get(*index))
    }

    fn sees(&self, owner: &OwnerReference) -> bool {
        self.seen.contains_key(&KindName::new(&owner.api_version, &owner.kind).to_string())
    }

    /// The objects that are deleted along with `root`, nearest first.
    pub fn closure<'a>(
        &'a self,
        context: &Context<'_>,
        root: &'a Item,
        propagation: Propagation,
    ) -> Vec<&'a Item> {
        let (mut going, mut uids) = (vec![root], HashSet::from([root.uid.as_str()]));
        let mut next = 0;
        while let Some(parent) = going.get(next).copied() {
            for parent_key in parent.parent_keys() {
                let is_ownership = parent_key == parent.uid;
                if is_ownership && next == 0 && propagation == Propagation::Orphan {
                    continue;
                }
                for item in
                    self.children_of(&parent_key).filter(|it| !was_removed(context, &it.key))
                {
                    // The garbage collector spares an object for as long as any owner remains.
                    let goes = !is_ownership || self.is_abandoned(context, item, &uids, 0);
                    if goes && uids.insert(&item.uid) {
                        going.push(item);
                    }
                }
            }
            next += 1;
        }
        going.split_off(1)
    }

    /// Whether all of an object's owners are being deleted. One that the run removes later counts too.
    /// Otherwise, when two owners are removed, each removal would assume that the other owner stays.
    fn is_abandoned(
        &self,
        context: &Context<'_>,
        item: &Item,
        going: &HashSet<&str>,
        depth: usize,
    ) -> bool {
        let goes = |owner: &OwnerReference| match self.find(&owner.uid) {
            _ if going.contains(owner.uid.as_str()) => true,
            Some(owner) => {
                owner.is_terminating
                    || was_removed(context, &owner.key)
                    || match context.ledger.intent(&owner.key) {
                        Some(Intent::Remove) => true,
                        Some(Intent::Purge) if owner.marks.stake(context) == Stake::Sole => true,
                        _ => {
                            depth < MAX_DEPTH && self.is_abandoned(context, owner, going, depth + 1)
                        }
                    }
            }
            None => {
                let key = KindName::new(&owner.api_version, &owner.kind).key(None, &owner.name);
                self.sees(owner) || context.ledger.intent(&key) > Some(Intent::Keep)
            }
        };
        !item.owners.is_empty() && item.owners.iter().all(goes)
    }

    /// Why the graph can't tell which claims a deletion would take along, if it can't.
    pub fn blind_spot(&self) -> Option<String> {
        let is_hidden = |owner: &OwnerReference| {
            let mut kinds = self.unseen.iter().map(|(collection, _)| KindName::of(collection));
            let mut versions = self.unavailable.iter();
            kinds.any(|kind| kind.kind == owner.kind)
                || versions.any(|it| it.version == owner.api_version)
        };
        if let Some((_, error)) = self.unseen.iter().find(|(collection, _)| *collection == CLAIMS) {
            return Some(error.message.clone());
        }
        if self.unseen.is_empty() && self.unavailable.is_empty() {
            return None;
        }
        let mut visited = HashSet::new();
        for claim in self.items.iter().filter(|it| it.built_in == BuiltIn::PersistentVolumeClaim) {
            let mut owners: Vec<_> = claim.owners.iter().collect();
            while let Some(owner) = owners.pop() {
                if is_hidden(owner) {
                    let (claim, kind) = (claim.key.path(), &owner.kind);
                    return Some(format!(
                        "claim {claim} belongs to a {kind}, which can't be listed"
                    ));
                }
                let found = self.find(&owner.uid).filter(|it| visited.insert(&it.uid));
                owners.extend(found.into_iter().flat_map(|it| &it.owners));
            }
        }
        None
    }

    pub fn gaps(&self, context: &Context<'_>) -> Vec<String> {
        let kinds = self.unseen.iter().map(|(collection, _)| &*collection.kind);
        let unseen = enumerate("can't list the kind", kinds).zip(self.unseen.first());
        let unseen = unseen.map(|(kinds, (_, error))| format!("{kinds}: {}", error.message));
        let unavailable = self.unavailable.iter().filter(|it| !was_removed(context, &it.service()));
        unseen.into_iter().chain(unavailable.map(ToString::to_string)).collect()
    }
}

/// Whether a kind's definition was removed since it was discovered.
async fn has_vanished(context: &Context<'_>, collection: &Collection) -> bool {
    let kind = KindName::of(collection);
    if kind.known().is_some() {
        return false;
    }
    discovery::forget(context);
    was_removed(context, &kind.definition_key())
        || matches!(discovery::find(context, &kind).await, Ok(None))
}

fn was_removed(context: &Context<'_>, key: &Key) -> bool {
    context.ledger.step(key).is_some_and(|step| matches!(step.effect, Effect::Removed))
}
