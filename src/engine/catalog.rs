//! The declarations of a run, and what is wrong with them before any server is asked.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::handler::AnyResource;
use super::links::Metaparameters;
use super::{AnyType, Declaration, Registry};
use crate::resource::{Attributes, Ensure, Error, Intent, Key, Relations, Result};

/// Names a declaration within its run: its position, in the order given.
pub type Id = usize;

/// One declaration, valid or not.
pub struct Entry {
    pub type_name: String,
    pub title: String,
    pub purge: bool,
    /// Whether Deferred values are still missing from it.
    pub partial: bool,
    pub meta: Metaparameters,
    pub resource_type: Option<Arc<dyn AnyType>>,
    pub resource: Result<Box<dyn AnyResource>>,
    pub ensure: Ensure,
    /// Of an invalid declaration, those of its valid part. `None` if no part of it names a thing.
    pub relations: Option<Relations>,
}

impl Entry {
    fn new(registry: &Registry, declaration: Declaration) -> Self {
        let Declaration { type_name, title, mut attributes, purge, partial } = declaration;
        let is_absent = attributes.get("ensure").is_some_and(|ensure| ensure == "absent");
        let found = registry.find(&type_name).cloned();
        let meta = Metaparameters::take(&mut attributes);
        let validate = |attributes| found.clone()?.validate(&title, attributes);
        let resource =
            meta.as_ref().map_err(Clone::clone).and_then(|_| validate(attributes.clone()));
        let (ensure, relations) = match &resource {
            Ok(resource) => (resource.common().ensure, Some(resource.relations())),
            Err(_) if is_absent => (Ensure::Absent, salvage(attributes, validate)),
            Err(_) => (Ensure::Present, salvage(attributes, validate)),
        };
        let (meta, resource_type) = (meta.unwrap_or_default(), found.ok());
        Self { type_name, title, purge, partial, meta, resource_type, resource, ensure, relations }
    }

    pub fn reference(&self) -> String {
        format!("{}[{}]", self.type_name, self.title)
    }

    pub fn backend(&self) -> Option<&'static str> {
        self.resource_type.as_ref().map(|resource_type| resource_type.backend().name())
    }

    /// `None` for an invalid declaration, which might mean any.
    pub fn target(&self) -> Option<&str> {
        Some(&self.resource.as_ref().ok()?.common().target)
    }

    /// Whether both are valid, and have one target.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.target().is_some() && self.target() == other.target()
    }

    /// Its relations, if it is valid.
    pub fn valid_relations(&self) -> Option<&Relations> {
        self.relations.as_ref().filter(|_| self.resource.is_ok())
    }

    /// `None` for a removal that will never be made.
    pub fn intent(&self) -> Option<Intent> {
        match self.ensure {
            Ensure::Present => Some(Intent::Keep),
            Ensure::Absent if self.meta.noop || self.resource.is_err() => None,
            Ensure::Absent if self.purge => Some(Intent::Purge),
            Ensure::Absent => Some(Intent::Remove),
        }
    }
}

/// What an invalid declaration names, found by leaving out one faulty attribute after another.
fn salvage(
    mut attributes: Attributes,
    validate: impl Fn(Attributes) -> Result<Box<dyn AnyResource>>,
) -> Option<Relations> {
    loop {
        let error = match validate(attributes.clone()) {
            Ok(resource) => return Some(resource.relations()),
            Err(error) => error,
        };
        let faulty = error.path.first().map_or("", String::as_str);
        if faulty == "name" {
            return None;
        }
        if attributes.shift_remove(faulty).is_none() {
            // The fault lies between attributes, so only those of every type can be trusted.
            let count = attributes.len();
            attributes.retain(|name, _| name == "name");
            if attributes.len() == count {
                return None;
            }
        }
    }
}

/// Entries by key.
#[derive(Default)]
struct Index(HashMap<Key, BTreeSet<Id>>);

impl Index {
    fn set<'a>(&mut self, keys: impl IntoIterator<Item = &'a Key>, id: Id, listed: bool) {
        keys.into_iter().for_each(|key| set(self.0.entry(key.clone()).or_default(), id, listed));
    }
}

fn set(ids: &mut BTreeSet<Id>, id: Id, listed: bool) {
    if listed {
        ids.insert(id);
    } else {
        ids.remove(&id);
    }
}

/// The declarations, with indexes by what they name. The indexes span all targets.
#[derive(Default)]
pub struct Catalog {
    entries: Vec<Entry>,
    by_title: HashMap<(String, String), Id>,
    by_key: Index,
    by_bare_name: Index,
    by_need: Index,
    /// The entries whose identity is a server's ID.
    opaque: BTreeSet<Id>,
    /// The entries whose identity isn't known for sure: the invalid and the partial ones.
    unidentified: BTreeSet<Id>,
}

impl Catalog {
    pub fn push(&mut self, registry: &Registry, declaration: Declaration) -> Id {
        let (id, entry) = (self.entries.len(), Entry::new(registry, declaration));
        self.by_title.entry((entry.type_name.clone(), entry.title.clone())).or_insert(id);
        self.entries.push(entry);
        self.index(id, true);
        id
    }

    /// Adds a declaration, in place of any with the same type and title.
    pub fn redeclare(&mut self, registry: &Registry, declaration: Declaration) -> Id {
        let Some(id) = self.find(&declaration.type_name, &declaration.title) else {
            return self.push(registry, declaration);
        };
        self.edit(id, |entry| *entry = Entry::new(registry, declaration));
        id
    }

    pub fn edit(&mut self, id: Id, change: impl FnOnce(&mut Entry)) {
        self.index(id, false);
        self.entries.get_mut(id).map(change);
        self.index(id, true);
    }

    fn index(&mut self, id: Id, listed: bool) {
        let Some(entry) = self.entries.get(id) else { return };
        if let Some(relations) = &entry.relations {
            self.by_key.set(relations.keys(), id, listed);
            self.by_bare_name.set([&relations.identity.bare()], id, listed);
            self.by_need.set(relations.needs(), id, listed);
            set(&mut self.opaque, id, listed && relations.is_opaque);
        }
        let is_unidentified = !entry.purge && (entry.partial || entry.resource.is_err());
        set(&mut self.unidentified, id, listed && is_unidentified);
    }

    pub fn get(&self, id: Id) -> Option<&Entry> {
        self.entries.get(id)
    }

    pub fn find(&self, type_name: &str, title: &str) -> Option<Id> {
        self.by_title.get(&(type_name.into(), title.into())).copied()
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = (Id, &Entry)> {
        self.entries.iter().enumerate()
    }

    fn among<'a>(
        &'a self,
        ids: Option<&'a BTreeSet<Id>>,
    ) -> impl Iterator<Item = (Id, &'a Entry)> + use<'a> {
        ids.into_iter().flatten().filter_map(|id| Some((*id, self.entries.get(*id)?)))
    }

    /// The entries that answer to a key.
    pub fn naming(&self, key: &Key) -> impl Iterator<Item = (Id, &Entry)> + use<'_> {
        self.among(self.by_key.0.get(key))
    }

    /// The valid entries that `entry` means by a key: those in its own target. One Ceph cluster often
    /// serves several targets, so a thing on another back end may also be declared in any other.
    pub fn counterparts(&self, entry: &Entry, key: &Key) -> Vec<(Id, &Entry)> {
        let valid = self.naming(key).filter(|(_, other)| other.resource.is_ok());
        let (beside, elsewhere): (Vec<_>, Vec<_>) = valid.partition(|it| it.1.is_beside(entry));
        if beside.is_empty() && entry.backend() != Some(key.backend) { elsewhere } else { beside }
    }

    /// The entries that need the thing with that key.
    pub fn needing(&self, key: &Key) -> impl Iterator<Item = (Id, &Entry)> + use<'_> {
        self.among(self.by_need.0.get(key))
    }

    /// The entries for things of the same kind and bare name.
    pub fn namesakes(&self, key: &Key) -> impl Iterator<Item = (Id, &Entry)> + use<'_> {
        self.among(self.by_bare_name.0.get(&key.bare()))
    }

    pub fn opaque(&self) -> impl Iterator<Item = (Id, &Entry)> {
        self.among(Some(&self.opaque))
    }

    pub fn unidentified(&self) -> impl Iterator<Item = (Id, &Entry)> {
        self.among(Some(&self.unidentified))
    }

    /// The entries that are declared inside `entry`.
    pub fn contents<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        entry.relations.iter().flat_map(Relations::keys).flat_map(|key| self.inside(key))
    }

    /// The entries that are declared inside a thing, or that keep a value in it.
    pub fn inside<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Entry> {
        let needing = self.needing(key).map(|(_, other)| other);
        needing.filter(move |other| {
            let shares = |it: &Relations| it.shares.iter().any(|(shared, _)| shared == key);
            other.relations.iter().any(|it| it.within.contains(key) || shares(it))
        })
    }

    /// The resource, unless its declaration is wrong, alone or beside the others.
    pub fn validated<'a>(&'a self, id: Id, entry: &'a Entry) -> Result<&'a dyn AnyResource> {
        let resource = entry.resource.as_deref().map_err(Clone::clone)?;
        if self.find(&entry.type_name, &entry.title) != Some(id) {
            return Err(Error::invalid("this title is declared twice").hint("Keep one declaration"));
        }
        let Some(Relations { identity, shares, .. }) =
            entry.relations.as_ref().filter(|_| !entry.purge)
        else {
            return Ok(resource);
        };
        let is_other = |(other_id, other): &(Id, &Entry)| {
            *other_id != id && other.is_beside(entry) && !other.purge && !other.partial
        };
        let has_identity =
            |other: &Entry| other.relations.iter().any(|it| it.identity == *identity);
        if let Some((_, twin)) =
            self.naming(identity).filter(is_other).find(|it| has_identity(it.1))
        {
            return Err(declared_twice(identity, twin));
        }
        for (key, value) in shares.iter().filter(|_| entry.ensure == Ensure::Present) {
            let disagrees = |other: &Entry| {
                let mut theirs = other.relations.iter().flat_map(|relations| &relations.shares);
                other.ensure == Ensure::Present
                    && theirs.any(|(shared, theirs)| shared == key && theirs != value)
            };
            if let Some((_, other)) = self.needing(key).filter(is_other).find(|it| disagrees(it.1))
            {
                let problem = format!("{} gives {key} another value", other.reference());
                return Err(
                    Error::invalid(problem).hint("Make the two agree, or give each its own")
                );
            }
        }
        Ok(resource)
    }
}

pub fn declared_twice(thing: &Key, twin: &Entry) -> Error {
    Error::invalid(format!("{thing} is declared twice, also as {}", twin.reference()))
        .hint("Keep one declaration")
}
