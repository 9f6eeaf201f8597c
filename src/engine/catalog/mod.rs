//! The declarations of a run, and what is wrong with them before any server is asked.

pub mod entry;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;

use super::{Checked, Declaration, Registry};
use crate::model::{Error, Key, Relations, Result};

pub use self::entry::{Entry, Id};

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
    /// `None` for a former member of a bundle.
    entries: Vec<Option<Entry>>,
    /// By bundle, type and title.
    by_title: HashMap<(Option<Id>, String, String), Id>,
    by_key: Index,
    by_bare_name: Index,
    by_need: Index,
    /// The parts of each defined type.
    by_whole: HashMap<String, BTreeSet<Id>>,
    /// The kinds that were ever declared present inside a thing.
    kinds_within: HashMap<Key, BTreeSet<String>>,
    /// The entries that keep a value in a thing, by its key and that value.
    by_share: HashMap<Key, BTreeMap<String, BTreeSet<Id>>>,
    /// The valid resources, by target and back end.
    by_server: BTreeMap<(String, &'static str), BTreeSet<Id>>,
    /// The entries whose identity is a server's ID.
    opaque: BTreeSet<Id>,
    /// The entries whose identity isn't known for sure: the invalid ones, those with unresolved
    /// Deferred values, and bundles whose members can't be read.
    unidentified: BTreeSet<Id>,
}

impl Catalog {
    pub fn push(&mut self, types: &Registry, declaration: Declaration, bundle: Option<Id>) -> Id {
        let bundle = bundle.and_then(|id| Some((id, self.get(id)?)));
        let (id, entry) = (self.entries.len(), Entry::new(types, declaration, bundle));
        if entry.has_title() {
            self.by_title.entry(entry.address()).or_insert(id);
        }
        self.entries.push(Some(entry));
        self.index(id, true);
        id
    }

    /// Adds a declaration, in place of any with the same type and title.
    pub fn redeclare(&mut self, registry: &Registry, declaration: Declaration) -> Id {
        let Some(id) = self.find(None, &declaration.type_name, &declaration.title) else {
            return self.push(registry, declaration, None);
        };
        self.edit(id, |entry| *entry = Entry::new(registry, declaration, None));
        id
    }

    /// Takes out a member of a bundle. Its ID isn't used again.
    pub fn retire(&mut self, id: Id) {
        self.index(id, false);
        if let Some(entry) =
            self.entries.get_mut(id).and_then(Option::take).filter(|it| it.has_title())
        {
            self.by_title.remove(&entry.address());
        }
    }

    pub fn edit(&mut self, id: Id, change: impl FnOnce(&mut Entry)) {
        self.index(id, false);
        self.entries.get_mut(id).and_then(Option::as_mut).map(change);
        self.index(id, true);
    }

    fn index(&mut self, id: Id, listed: bool) {
        let Some(Some(entry)) = self.entries.get(id) else { return };
        if let Some(relations) = &entry.relations {
            self.by_key.set(relations.keys(), id, listed);
            self.by_bare_name.set([&relations.identity.bare()], id, listed);
            self.by_need.set(relations.needs(), id, listed);
            for (key, value) in relations.shares.iter().filter(|_| entry.keeps()) {
                let values = self.by_share.entry(key.clone()).or_default();
                set(values.entry(value.clone()).or_default(), id, listed);
            }
            for key in relations.within.iter().filter(|_| entry.keeps()) {
                let kinds = self.kinds_within.entry(key.clone()).or_default();
                kinds.insert(relations.identity.kind.clone());
            }
            set(&mut self.opaque, id, listed && relations.is_opaque);
        }
        if let (Some(target), Some(backend), None) =
            (entry.target(), entry.backend(), entry.as_bundle())
        {
            set(self.by_server.entry((target.into(), backend)).or_default(), id, listed);
        }
        if let Some(whole) = &entry.part_of {
            set(self.by_whole.entry(whole.clone()).or_default(), id, listed);
        }
        let is_unidentified =
            !entry.is_unnamed() && (entry.partial || entry.checked.is_err() || entry.hides_members);
        set(&mut self.unidentified, id, listed && is_unidentified);
    }

    pub fn get(&self, id: Id) -> Option<&Entry> {
        self.entries.get(id)?.as_ref()
    }

    /// The entry with that title in a bundle or, for `None`, at the top level.
    pub fn find(&self, bundle: Option<Id>, type_name: &str, title: &str) -> Option<Id> {
        self.by_title.get(&(bundle, type_name.into(), title.into())).copied()
    }

    pub fn entries(&self) -> impl Iterator<Item = (Id, &Entry)> {
        self.entries.iter().enumerate().filter_map(|(id, entry)| Some((id, entry.as_ref()?)))
    }

    /// The valid entries that want their thing present.
    pub fn kept(&self) -> impl Iterator<Item = (Id, &Entry, &Relations)> {
        self.valid().filter(|(_, entry, _)| entry.keeps())
    }

    pub fn valid(&self) -> impl Iterator<Item = (Id, &Entry, &Relations)> {
        self.entries().filter_map(|(id, entry)| Some((id, entry, entry.valid_relations()?)))
    }

    /// The ID that the next entry will get.
    pub fn next_id(&self) -> Id {
        self.entries.len()
    }

    /// An entry for messages, with its bundle.
    pub fn describe(&self, entry: &Entry) -> String {
        std::iter::once(entry).chain(entry.bundle.and_then(|id| self.get(id))).join(" in ")
    }

    fn among<'a>(&'a self, ids: Option<&'a BTreeSet<Id>>) -> impl Iterator<Item = (Id, &'a Entry)> {
        ids.into_iter().flatten().filter_map(|id| Some((*id, self.get(*id)?)))
    }

    /// The entries that have this key as their identity or as an alias.
    pub fn naming(&self, key: &Key) -> impl Iterator<Item = (Id, &Entry)> + use<'_> {
        self.among(self.by_key.0.get(key))
    }

    /// The valid entries that `entry` means by a key: those in its own target. One Ceph cluster often
    /// serves several targets, so a thing on another back end may also be declared in any other.
    pub fn counterparts(&self, entry: &Entry, key: &Key) -> Vec<(Id, &Entry)> {
        let valid = self.naming(key).filter(|(_, other)| other.checked.is_ok());
        let (beside, elsewhere): (Vec<_>, Vec<_>) =
            valid.partition(|it| it.1.has_same_target(entry));
        if beside.is_empty() && entry.backend() != Some(key.backend) { elsewhere } else { beside }
    }

    /// The entries that need the thing with that key.
    pub fn needing(&self, key: &Key) -> impl Iterator<Item = (Id, &Entry)> + use<'_> {
        self.among(self.by_need.0.get(key))
    }

    /// The entries that keep a value in the thing with that key.
    pub fn sharing(&self, key: &Key) -> impl Iterator<Item = (Id, &Entry)> + use<'_> {
        let values = self.by_share.get(key).into_iter().flat_map(BTreeMap::values);
        values.flat_map(|ids| self.among(Some(ids)))
    }

    pub fn kinds_within(&self, key: &Key) -> Vec<String> {
        self.kinds_within.get(key).into_iter().flatten().cloned().collect()
    }

    /// The entries for things of the same kind and bare name.
    pub fn namesakes(&self, key: &Key) -> impl Iterator<Item = (Id, &Entry)> + use<'_> {
        self.among(self.by_bare_name.0.get(&key.bare()))
    }

    /// The targets in which something of that back end is declared.
    pub fn targets_of(&self, backend: &str) -> Vec<String> {
        let used = self.by_server.iter().filter(|((_, it), ids)| *it == backend && !ids.is_empty());
        used.map(|((target, _), _)| target.clone()).collect()
    }

    /// One of the resources in a target.
    pub fn any_in(&self, target: &str) -> Option<&Entry> {
        let own = self.by_server.iter().filter(|((it, _), _)| it == target);
        self.get(*own.flat_map(|(_, ids)| ids).next()?)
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

    /// The resource, unless its declaration is invalid or conflicts with another.
    pub fn validated<'a>(&'a self, id: Id, entry: &'a Entry) -> Result<&'a Checked> {
        let resource = entry.checked.as_ref().map_err(Clone::clone)?;
        if entry.has_title() && self.by_title.get(&entry.address()) != Some(&id) {
            return Err(Error::invalid("this title is declared twice").hint("Keep one declaration"));
        }
        let Some(Relations { identity, shares, .. }) =
            entry.relations.as_ref().filter(|_| !entry.is_unnamed())
        else {
            return Ok(resource);
        };
        let is_other = |(other_id, other): &(Id, &Entry)| {
            *other_id != id && other.has_same_target(entry) && !other.is_unnamed() && !other.partial
        };
        let has_identity =
            |other: &Entry| other.relations.iter().any(|it| it.identity == *identity);
        if let Some((_, duplicate)) =
            self.naming(identity).filter(is_other).find(|it| has_identity(it.1))
        {
            return Err(self.declared_twice(identity, duplicate));
        }
        for (key, value) in shares.iter().filter(|_| entry.keeps()) {
            let values = self.by_share.get(key).into_iter().flatten();
            let mut disagreeing = values
                .filter(|(other, _)| *other != value)
                .flat_map(|(_, ids)| self.among(Some(ids)));
            if let Some((_, other)) = disagreeing.find(is_other) {
                let problem = format!("{other} gives {key} another value");
                let hint = "Make the two agree, or give each its own";
                return Err(Error::invalid(problem).hint(hint));
            }
        }
        Ok(resource)
    }

    /// Refuses to create a part of a defined type while another is invalid, as it would be of no use alone.
    pub fn check_whole(&self, part: &Entry) -> Result<()> {
        let mut parts = self.among(part.part_of.as_ref().and_then(|it| self.by_whole.get(it)));
        parts.try_for_each(|(id, other)| {
            let checked = self.validated(id, other).map(drop);
            checked.map_err(|error| error.during(format!("not created, as {other} is invalid")))
        })
    }

    pub fn declared_twice(&self, thing: &Key, duplicate: &Entry) -> Error {
        Error::invalid(format!("{thing} is declared twice, also as {}", self.describe(duplicate)))
            .hint("Keep one declaration")
    }
}
