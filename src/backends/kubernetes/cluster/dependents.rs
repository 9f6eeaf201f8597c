//! What the cluster deletes along with an object: what it owns, a namespace's contents, and a definition's objects.
//!
//! The API has no query for that. A namespace or a custom resource may take anything along, so every kind is
//! listed for those. For other kinds, only those are listed that hold data or are declared, and their owners'.

use std::collections::{BTreeSet, HashSet};

use futures::future::join_all;
use indexmap::IndexMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;

use super::discovery::{self, Served};
use super::view::{self, Filter, Index, Table};
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::kinds::{BuiltIn, KindName, group_of};
use crate::backends::kubernetes::api::object::{CLAIMS, Collection, Metadata, NAMESPACES, Object};
use crate::backends::kubernetes::api::requests::Propagation;
use crate::model::{Effect, Error, ErrorKind, Intent, Key, Result};
use crate::support::cache::Age;

/// Limits how far owner references are followed, as they can form a cycle.
const MAX_DEPTH: usize = 32;

/// Kinds that only report on other objects.
const REPORTS: [&str; 3] = ["Event", "Event.events.k8s.io", "ComponentStatus"];

/// By the uid of each owner, and by `in NAMESPACE`.
static PARENTS: Index = Index {
    name: "parents",
    terms: |_, object| {
        let owners = object.metadata().owner_references.iter().map(|owner| owner.uid.clone());
        owners.chain(object.namespace().map(|name| format!("in {name}"))).collect()
    },
};

/// By `NAMESPACE VERSION KIND` of each owner.
static OWNER_KINDS: Index = Index {
    name: "owner kinds",
    terms: |_, object| {
        let (namespace, owners) =
            (object.namespace().unwrap_or_default(), &object.metadata().owner_references);
        owners.iter().map(|it| format!("{namespace} {} {}", it.api_version, it.kind)).collect()
    },
};

/// Something that is deleted along with an object.
pub struct Dependent {
    pub collection: Collection,
    /// Only a claim has more than its metadata.
    pub object: Object,
    pub key: Key,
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
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Gone,
    Leaving,
    Stays,
}

/// How an object is deleted. A cluster-wide one could own anything anywhere, so unless it is meant to have
/// dependents, it takes none along.
pub fn propagation(collection: &Collection, object: &Object) -> Propagation {
    use BuiltIn::{CustomResourceDefinition, Namespace, Node};
    let has_dependents = object.namespace().is_some()
        || KindName::of(collection).is_custom()
        || matches!(collection.built_in(), Namespace | Node | CustomResourceDefinition);
    if has_dependents { Propagation::Background } else { Propagation::Orphan }
}

pub async fn of(
    context: &Context<'_>,
    collection: &Collection,
    root: &Object,
) -> Result<Dependents> {
    let mut graph =
        Graph { context, tables: IndexMap::new(), asked: HashSet::new(), gaps: Vec::new() };
    if propagation(collection, root) == Propagation::Orphan {
        return Ok(Dependents::default());
    }
    let (namespace, is_namespace) = (root.namespace(), *collection == NAMESPACES);
    let mut contained = Vec::new();
    if is_namespace {
        graph.list_every_kind(Some(root.name()), true).await?;
        contained = graph.find(&format!("in {}", root.name()));
    } else if let Some(defined) = graph.list_defined(collection, root).await? {
        contained = defined;
    }
    graph.list_data(namespace, !is_namespace).await;
    // An object of a kind that rarely owns anything, but that does, was made an owner on purpose.
    let is_anchor = KindName::of(collection).rules().pod_spec.is_none()
        && !graph.find(&root.metadata().uid).is_empty();
    if KindName::of(collection).is_custom() || is_anchor {
        graph.list_every_kind(namespace, false).await?;
    }
    Ok(graph.closure(collection.identity_of(root), root, contained))
}

/// The lists in which dependents are looked for.
struct Graph<'a> {
    context: &'a Context<'a>,
    /// By kind, and the namespace that was asked for.
    tables: IndexMap<(String, Option<String>), (Collection, Table)>,
    asked: HashSet<(String, Option<String>)>,
    gaps: Vec<Gap>,
}

impl Graph<'_> {
    /// Lists those of these kinds that aren't listed yet, and returns the kinds of their objects' owners.
    async fn list(
        &mut self,
        mut kinds: Vec<Served>,
        namespace: Option<&str>,
        matters: bool,
    ) -> BTreeSet<String> {
        let (context, mut owner_kinds) = (self.context, BTreeSet::new());
        let slot =
            |it: &Served| (KindName::of(&it.collection).to_string(), namespace.map(String::from));
        // Nothing in a namespace can own what is outside it.
        kinds.retain(|it| (it.namespaced || namespace.is_none()) && self.asked.insert(slot(it)));
        let lists = kinds.iter().map(|Served { collection, .. }| {
            let filter = if *collection == CLAIMS { Filter::All } else { Filter::Metadata };
            view::around(context, collection, namespace, filter, view::for_destruction(context))
        });
        for (kind, listed) in kinds.iter().zip(join_all(lists).await) {
            match listed {
                Ok(table) => {
                    let terms = table.terms(
                        &OWNER_KINDS,
                        &namespace.map(|it| format!("{it} ")).unwrap_or_default(),
                    );
                    owner_kinds.extend(
                        terms.iter().filter_map(|it| Some(it.split_once(' ')?.1.to_owned())),
                    );
                    self.tables.insert(slot(kind), (kind.collection.clone(), table));
                }
                Err(error)
                    if error.kind != ErrorKind::Denied
                        && has_vanished(context, &kind.collection).await => {}
                Err(error) => self.gaps.push(Gap { error, matters, service: None }),
            }
        }
        owner_kinds
    }

    /// Lists what holds data, what the run declares, and whatever may lie between those and the deleted object.
    async fn list_data(&mut self, namespace: Option<&str>, matters: bool) {
        let home = namespace.map(|name| NAMESPACES.identity(None, name));
        let declared = home.iter().flat_map(|home| self.context.ledger.kinds_within(home));
        // A kind in lower case is only a part of an object.
        let declared = declared.filter(|kind| kind.starts_with(char::is_uppercase)).chain(
            ["ConfigMap", "StatefulSet.apps", "VolumeSnapshot.snapshot.storage.k8s.io"]
                .map(String::from),
        );
        let data = [
            "PersistentVolumeClaim",
            "Secret",
            "PersistentVolume",
            "Namespace",
            "CustomResourceDefinition",
        ];
        let data = Vec::from(data.map(KindName::parse));
        for (mut names, matters) in
            [(data, matters), (declared.map(|it| KindName::parse(&it)).collect(), false)]
        {
            while !names.is_empty() {
                let mut kinds = Vec::new();
                for name in names {
                    match discovery::known(self.context, &name).await {
                        Ok(kind) => kinds.extend(kind),
                        Err(error) => self.gaps.push(Gap { error, matters, service: None }),
                    }
                }
                let owners = self.list(kinds, namespace, matters).await;
                let owners = owners.iter().filter_map(|it| it.split_once(' '));
                names = owners
                    .map(|(version, kind)| {
                        KindName::parse(&KindName::new(version, kind).to_string())
                    })
                    .collect();
            }
        }
    }

    async fn list_every_kind(&mut self, namespace: Option<&str>, matters: bool) -> Result<()> {
        let context = self.context;
        let (mut kinds, unavailable) =
            discovery::all(context, view::for_destruction(context)).await?;
        kinds.retain(|it| !REPORTS.contains(&&*KindName::of(&it.collection).to_string()));
        self.list(kinds, namespace, matters).await;
        let is_removed = |key: &Key| {
            context.ledger.step(key).is_some_and(|it| matches!(it.effect, Effect::Removed))
        };
        self.gaps.extend(unavailable.iter().filter(|it| !is_removed(&it.service())).map(|it| {
            Gap {
                error: Error::new(ErrorKind::Unreachable, it.to_string()),
                matters,
                service: Some(it.service()),
            }
        }));
        Ok(())
    }

    /// The objects of a CustomResourceDefinition.
    async fn list_defined(
        &mut self,
        collection: &Collection,
        root: &Object,
    ) -> Result<Option<Vec<(Collection, Object)>>> {
        if collection.built_in() != BuiltIn::CustomResourceDefinition {
            return Ok(None);
        }
        let whole: Value = root.parse()?;
        let Some(defined) = Served::by_live_definition(&whole) else {
            // One whose names were never accepted has no objects.
            let has_names =
                whole["status"]["acceptedNames"]["kind"].as_str().is_some_and(|it| !it.is_empty());
            let error = Error::refused("it serves no version, so its objects can't be counted");
            self.gaps.extend(has_names.then_some(Gap { error, matters: true, service: None }));
            return Ok(None);
        };
        self.list(vec![defined], None, true).await;
        Ok(self.tables.first().map(|(_, (kind, table))| {
            table.all().into_iter().map(|it| (kind.clone(), it)).collect()
        }))
    }

    fn find(&self, term: &str) -> Vec<(Collection, Object)> {
        let tables = self.tables.values();
        tables
            .flat_map(|(kind, table)| {
                table.find(&PARENTS, term).into_iter().map(|it| (kind.clone(), it))
            })
            .collect()
    }

    /// An owner's key and, if its kind was listed, what the list has of it.
    fn owner(&self, dependent: &Object, owner: &OwnerReference) -> (Key, Option<Option<Object>>) {
        let kind = KindName::new(&owner.api_version, &owner.kind);
        let (key, cluster_wide) =
            (kind.key(dependent.namespace(), &owner.name), kind.key(None, &owner.name));
        let scopes = [dependent.namespace().map(String::from), None];
        let table =
            scopes.into_iter().find_map(|scope| self.tables.get(&(kind.to_string(), scope)));
        let found = table.map(|(_, table)| table.get(&key).or_else(|| table.get(&cluster_wide)));
        (key, found.map(|found| found.filter(|it| it.metadata().uid == owner.uid)))
    }

    /// The best that can be said of an object's owners. One that the run removes later counts as leaving.
    /// Otherwise, when two owners are removed, each removal would count on the other's staying.
    fn standing(&self, object: &Object, going: &HashSet<Key>, depth: usize) -> Standing {
        let standings = object.metadata().owner_references.iter().map(|owner| {
            match self.owner(object, owner) {
                (_, Some(None)) => Standing::Gone,
                (key, Some(Some(owner))) if !going.contains(&key) && depth < MAX_DEPTH => {
                    let is_leaving = owner.is_terminating()
                        || self.context.ledger.intent(&key) > Some(Intent::Keep);
                    let own = if is_leaving { Standing::Leaving } else { Standing::Stays };
                    own.min(self.standing(&owner, going, depth + 1))
                }
                _ => Standing::Leaving,
            }
        });
        standings.max().unwrap_or(Standing::Stays)
    }

    fn closure(self, key: Key, root: &Object, contained: Vec<(Collection, Object)>) -> Dependents {
        let (mut found, mut keys) = (Dependents::default(), HashSet::from([key]));
        let mut enter =
            |going: &mut Vec<Dependent>, collection: Collection, object: Object, is_contained| {
                let key = collection.identity_of(&object);
                // What has lost all its owners is going anyway.
                let goes = match self.standing(&object, &keys, 0) {
                    Standing::Gone => false,
                    Standing::Leaving => true,
                    Standing::Stays => is_contained,
                };
                if goes && keys.insert(key.clone()) {
                    going.push(Dependent {
                        collection,
                        owners: self.lineage(&object),
                        object,
                        key,
                        is_contained,
                    });
                }
            };
        contained
            .into_iter()
            .for_each(|(kind, object)| enter(&mut found.going, kind, object, true));
        let (mut parent, mut next) = (Some(root.clone()), 0);
        while let Some(Metadata { uid, .. }) = parent.as_ref().map(Object::metadata) {
            for (kind, child) in self.find(uid) {
                let others = child.metadata().owner_references.iter().filter(|it| it.uid != *uid);
                found.co_owners.extend(others.map(|owner| self.owner(&child, owner).0));
                enter(&mut found.going, kind, child, false);
            }
            (parent, next) = (found.going.get(next).map(|it| it.object.clone()), next + 1);
        }
        Dependents { gaps: self.gaps, ..found }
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

/// Whether a kind's definition was removed since it was discovered.
async fn has_vanished(context: &Context<'_>, collection: &Collection) -> bool {
    let kind = KindName::of(collection);
    let step = context.ledger.step(&kind.definition_key());
    let is_missing = async {
        let served = discovery::all(context, Age::Now).await;
        let is_its = |version: &str| group_of(version) == kind.group;
        served.is_ok_and(|(all, down)| {
            !all.iter()
                .any(|it| is_its(&it.collection.api_version) && it.collection.kind == kind.kind)
                && !down.iter().any(|it| is_its(&it.version))
        })
    };
    kind.is_custom()
        && (step.is_some_and(|it| matches!(it.effect, Effect::Removed)) || is_missing.await)
}
