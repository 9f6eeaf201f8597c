//! What the cluster deletes along with an object: what it owns, a namespace's contents, and a definition's objects.
//!
//! The API has no query for that, so an object may take others along only once every kind has been listed. That is
//! done for the kinds that are meant to have dependents, and for an object that is seen to own data or whose
//! namespace goes too. Any other is deleted so that what it may own stays.

use std::collections::HashSet;

use futures::future::join_all;
use indexmap::IndexMap;

use super::discovery;
use super::view::{self, Index, Table};
use crate::backends::kubernetes::api::fields::OwnerReference;
use crate::backends::kubernetes::api::{
    BuiltIn, CLAIMS, Collection, Context, Filter, KindName, NAMESPACES, Object, Propagation,
};
use crate::model::{Effect, Error, ErrorKind, Intent, Key, Result};
use crate::support::cache::Age;

/// Limits how far owner references are followed, as they can form a cycle.
const MAX_DEPTH: usize = 32;

/// Kinds that only report on other objects.
const REPORTS: [&str; 3] = ["Event", "Event.events.k8s.io", "ComponentStatus"];

/// The kinds that hold data, or other objects.
const DATA: [&str; 6] = [
    "PersistentVolumeClaim",
    "Secret",
    "VolumeSnapshot.snapshot.storage.k8s.io",
    "PersistentVolume",
    "Namespace",
    "CustomResourceDefinition.apiextensions.k8s.io",
];

/// By the uid of each owner, and by `in NAMESPACE`.
static PARENTS: Index = Index {
    name: "parents",
    terms: |object| {
        let owners = object.metadata().owner_references.iter().map(|owner| owner.uid.clone());
        owners.chain(object.namespace().map(|name| format!("in {name}"))).collect()
    },
};

/// By `NAMESPACE KIND` of each owner.
static OWNER_KINDS: Index = Index {
    name: "owner kinds",
    terms: |object| {
        let kinds = object.metadata().owner_references.iter().map(KindName::of_owner);
        kinds.map(|kind| format!("{} {kind}", object.namespace().unwrap_or_default())).collect()
    },
};

/// Something that is deleted along with an object.
pub struct Dependent {
    /// Only a claim has more than its metadata.
    pub object: Object,
    /// Whether it goes because the object holds or defines it, whatever its owners.
    pub is_contained: bool,
    /// Its only owner, that one's, and so on.
    pub owners: Vec<Key>,
}

/// A list that failed.
pub struct Gap {
    pub error: Error,
    /// Whether it may hide data.
    pub matters: bool,
    /// What serves the kind, if that is an extension which is down.
    pub service: Option<Key>,
}

#[derive(Default)]
pub struct Dependents {
    /// Nearest first.
    pub going: Vec<Dependent>,
    /// The other owners of what it owns. A dependent stays for as long as any owner does.
    pub co_owners: Vec<Key>,
    pub gaps: Vec<Gap>,
    /// How to delete the object, so that nothing else goes.
    pub propagation: Propagation,
}

/// The best that can be said of an object's owners.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owners {
    Gone,
    Leaving,
    Staying,
}

pub async fn of(context: &Context<'_>, root: &Object) -> Result<Dependents> {
    use BuiltIn::{CustomResourceDefinition, Ingress, Namespace, Node, Service};
    let (kind, namespace) = (root.kind(), root.namespace());
    let mut graph = Graph { context, tables: IndexMap::new(), gaps: Vec::new() };
    let contained = match root.built_in() {
        Namespace => {
            graph.list_every_kind(Some(root.name()), |_| true).await?;
            graph.find(&format!("in {}", root.name()))
        }
        CustomResourceDefinition => graph.list_defined(root).await?,
        _ => Vec::new(),
    };
    let others = [Service, Node, Namespace, CustomResourceDefinition];
    let is_managed = kind.rules().pod_spec.is_some() || others.contains(&root.built_in());
    // An orphan would stand in the way of its namespace's removal. An Ingress often owns a certificate.
    let home = namespace.and_then(|it| context.ledger.intent(&NAMESPACES.identity(None, it)));
    let may_orphan = !is_managed && !kind.is_custom();
    if may_orphan && home <= Some(Intent::Keep) && root.built_in() != Ingress {
        // A cluster-wide object could own anything anywhere.
        if let Some(namespace) = namespace {
            graph.list_likely_kinds(namespace).await;
        }
        if graph.find(root.uid()).is_empty() {
            return Ok(Dependents::default());
        }
    }
    // Kubernetes' own controllers give an object no custom dependents, so narrow rights needn't cover those.
    let matters =
        |it: &KindName| DATA.contains(&&*it.to_string()) || (it.is_custom() && !is_managed);
    graph.list_every_kind(namespace, matters).await?;
    let orphans = may_orphan && graph.gaps.iter().any(|gap| gap.matters);
    Ok(if orphans { Dependents::default() } else { graph.closure(root, contained) })
}

/// The lists in which dependents are looked for.
struct Graph<'a> {
    context: &'a Context<'a>,
    /// By kind, and the namespace that was asked for.
    tables: IndexMap<(String, Option<String>), (Collection, Table)>,
    gaps: Vec<Gap>,
}

impl Graph<'_> {
    /// Lists those of these kinds that aren't listed yet, and returns the failures.
    async fn list(
        &mut self,
        mut kinds: Vec<Collection>,
        namespace: Option<&str>,
    ) -> Vec<(KindName, Error)> {
        let (context, mut failures) = (self.context, Vec::new());
        let slot = |it: &Collection| (it.name().to_string(), namespace.map(String::from));
        // Nothing in a namespace can own what is outside it.
        kinds.retain(|it| it.scope(namespace) == namespace && !self.tables.contains_key(&slot(it)));
        let lists = kinds.iter().map(|kind| {
            let filter = if *kind == CLAIMS { Filter::All } else { Filter::Metadata };
            view::around(context, kind.select(namespace, filter), view::for_destruction(context))
        });
        for (listed, kind) in join_all(lists).await.into_iter().zip(kinds) {
            match listed {
                Ok(table) => _ = self.tables.insert(slot(&kind), (kind, table)),
                Err(error)
                    if error.kind != ErrorKind::Denied && has_vanished(context, &kind).await => {}
                Err(error) => failures.push((kind.name(), error)),
            }
        }
        failures
    }

    /// Lists what holds data, what the run declares, and whatever may lie between those and the deleted object.
    /// What can't be listed is then not taken along either.
    async fn list_likely_kinds(&mut self, namespace: &str) {
        let mut names = self.context.ledger.kinds_within(&NAMESPACES.identity(None, namespace));
        // A kind in lower case is only a part of an object.
        names.retain(|kind| kind.starts_with(char::is_uppercase));
        names.extend(DATA.into_iter().chain(["ConfigMap", "StatefulSet"]).map(String::from));
        let (mut asked, prefix) = (HashSet::new(), format!("{namespace} "));
        while !names.is_empty() {
            let mut kinds = Vec::new();
            let parsed = names.iter().map(|it| KindName::parse(it));
            for name in parsed.filter(|it| asked.insert(it.clone())) {
                let served = discovery::known(self.context, &name, Age::Recent).await;
                kinds.extend(served.ok().flatten());
            }
            let known = self.tables.len();
            self.list(kinds, Some(namespace)).await;
            let new = self.tables.values().skip(known);
            let terms = new.flat_map(|(_, table)| table.terms(&OWNER_KINDS, &prefix));
            names = terms.filter_map(|it| it.strip_prefix(&prefix).map(String::from)).collect();
        }
    }

    async fn list_every_kind(
        &mut self,
        namespace: Option<&str>,
        matters: impl Fn(&KindName) -> bool,
    ) -> Result<()> {
        let context = self.context;
        let (mut kinds, unavailable) =
            discovery::all(context, view::for_destruction(context)).await?;
        kinds.retain(|it| !REPORTS.contains(&&*it.name().to_string()));
        for (kind, error) in self.list(kinds, namespace).await {
            self.gaps.push(Gap { error, matters: matters(&kind), service: None });
        }
        for down in unavailable.iter().filter(|it| !was_removed(context, &it.service())) {
            let error = Error::new(ErrorKind::Unreachable, down.to_string());
            let matters = matters(&KindName::new(&down.version, ""));
            self.gaps.push(Gap { error, matters, service: Some(down.service()) });
        }
        Ok(())
    }

    /// The objects of a CustomResourceDefinition.
    async fn list_defined(&mut self, definition: &Object) -> Result<Vec<Object>> {
        let whole = definition.value()?;
        let accepted = whole["status"]["acceptedNames"]["kind"].as_str();
        let errors = match Collection::by_live_definition(&whole) {
            Some(kind) => self.list(vec![kind], None).await.into_iter().map(|it| it.1).collect(),
            // One whose names were never accepted has no objects.
            None if accepted.is_none_or(str::is_empty) => Vec::new(),
            None => vec![Error::refused("it serves no version, so its objects can't be counted")],
        };
        let gap = |error| Gap { error, matters: true, service: None };
        self.gaps.extend(errors.into_iter().map(gap));
        Ok(self.tables.values().flat_map(|(_, table)| table.all()).collect())
    }

    fn find(&self, term: &str) -> Vec<Object> {
        self.tables.values().flat_map(|(_, table)| table.find(&PARENTS, term)).collect()
    }

    /// An owner's key and, if its kind was listed, what the list has of it.
    fn owner(&self, dependent: &Object, owner: &OwnerReference) -> (Key, Option<Option<Object>>) {
        let (kind, namespace) = (KindName::of_owner(owner), dependent.namespace());
        let table =
            |scope: Option<&str>| self.tables.get(&(kind.to_string(), scope.map(String::from)));
        let Some((collection, table)) = table(namespace).or(table(None)) else {
            return (kind.key(namespace, &owner.name), None);
        };
        let key = collection.identity(namespace, &owner.name);
        let found = table.get(&key).filter(|it| it.uid() == owner.uid);
        (key, Some(found))
    }

    /// An owner that the run removes later counts as leaving. Otherwise, when two owners are removed, each
    /// removal would count on the other's staying.
    fn owners(&self, object: &Object, going: &HashSet<Key>, seen: &mut HashSet<Key>) -> Owners {
        let each = |owner| match self.owner(object, owner) {
            (_, Some(None)) => Owners::Gone,
            (key, Some(Some(owner)))
                if !going.contains(&key) && seen.len() < MAX_DEPTH && seen.insert(key.clone()) =>
            {
                let is_leaving = view::is_leaving(self.context, &owner);
                let own = if is_leaving { Owners::Leaving } else { Owners::Staying };
                own.min(self.owners(&owner, going, seen))
            }
            _ => Owners::Leaving,
        };
        object.metadata().owner_references.iter().map(each).max().unwrap_or(Owners::Staying)
    }

    fn closure(self, root: &Object, contained: Vec<Object>) -> Dependents {
        let (mut going, mut co_owners) = (Vec::new(), Vec::new());
        let mut keys = HashSet::from([root.identity()]);
        let mut enter = |object: Object, is_contained| {
            // What has lost all its owners is going anyway.
            let owners = self.owners(&object, &keys, &mut HashSet::new());
            let goes = owners == Owners::Leaving || (owners == Owners::Staying && is_contained);
            let is_new = goes && keys.insert(object.identity());
            is_new.then(|| Dependent { owners: self.lineage(&object), object, is_contained })
        };
        going.extend(contained.into_iter().filter_map(|object| enter(object, true)));
        let (mut parent, mut next) = (Some(root.clone()), 0);
        while let Some(uid) = parent.as_ref().map(Object::uid) {
            for child in self.find(uid) {
                let others = child.metadata().owner_references.iter().filter(|it| it.uid != uid);
                co_owners.extend(others.map(|owner| self.owner(&child, owner).0));
                going.extend(enter(child, false));
            }
            (parent, next) = (going.get(next).map(|it| it.object.clone()), next + 1);
        }
        Dependents { going, co_owners, gaps: self.gaps, propagation: Propagation::Background }
    }

    fn lineage(&self, object: &Object) -> Vec<Key> {
        let (mut keys, mut dependent) = (Vec::new(), Some(object.clone()));
        while let Some(object) = dependent.filter(|_| keys.len() < MAX_DEPTH)
            && let [owner] = object.metadata().owner_references.as_slice()
        {
            let (key, found) = self.owner(&object, owner);
            keys.push(key);
            dependent = found.flatten();
        }
        keys
    }
}

fn was_removed(context: &Context<'_>, key: &Key) -> bool {
    context.ledger.step(key).is_some_and(|it| matches!(it.effect, Effect::Removed))
}

/// Whether a kind's definition was removed since it was discovered.
async fn has_vanished(context: &Context<'_>, collection: &Collection) -> bool {
    let kind = KindName { api_version: None, ..collection.name() };
    kind.is_custom()
        && (was_removed(context, &kind.definition_key())
            || matches!(discovery::known(context, &kind, Age::Now).await, Ok(None)))
}
