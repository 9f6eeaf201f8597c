//! What the run's other declarations say to one resource's write. In doubt, they refuse it.

use std::collections::BTreeMap;

use super::place::Place;
use crate::engine::Report;
use crate::engine::catalog::{Entry, Id};
use crate::engine::scope::Duplicates;
use crate::model::{
    Ensure, Error, ErrorKind, Key, Loss, LossKind, Reason, Relations, Result, Role,
};

impl<'a> Place<'a> {
    /// If a removal that nobody has named must leave this resource alone, its report. That is so if the
    /// resource, or something inside it, is or may be declared in any target: two targets may well be one server.
    pub fn spared(&self) -> Result<Option<Report>> {
        let (catalog, entry) = (&self.run.catalog, self.entry);
        let Some(Relations { identity, .. }) =
            entry.relations.as_ref().filter(|_| entry.is_unnamed())
        else {
            return Ok(None);
        };
        if catalog.naming(identity).any(|(_, other)| !other.is_unnamed()) {
            return Ok(Some(Report::default()));
        }
        let verb = if entry.removal == Some(Reason::Purged) { "purged" } else { "pruned" };
        let left = |why: String, is_waiting| {
            let warnings = vec![format!("{identity} is not {verb}, as {why}")];
            Ok(Some(Report { warnings, is_waiting, ..Report::default() }))
        };
        for (_, other) in catalog.unidentified().filter(|(_, it)| it.may_be_on(entry.backend())) {
            let theirs =
                other.valid_relations().filter(|_| !other.hides_members && !other.hides_name);
            let why = format!("it may be the one that {} declares", catalog.describe(other));
            match theirs {
                Some(theirs) if theirs.identity.name != identity.name => {}
                _ if other.partial => {
                    return left(format!("{why}, whose Deferred values aren't known yet"), true);
                }
                _ => {
                    return Err(Error::refused(format!("not {verb}, as {why}"))
                        .hint("Fix that resource first"));
                }
            }
        }
        if let Some(file) = self.run.unwritten.sources.first() {
            return left(format!("{file} is yet to be written, and may declare it"), true);
        }
        match catalog.contents(entry).find(|other| other.keeps()) {
            Some(_) if entry.removal == Some(Reason::Purged) => Ok(Some(Report::default())),
            Some(inside) => left(format!("it holds {}", catalog.describe(inside)), false),
            None => Ok(None),
        }
    }

    /// What is declared present, and would go with this resource or can't do without it.
    pub fn losses_to_declarations(&self, cascade: &[Key]) -> Result<Vec<Loss>> {
        let catalog = &self.run.catalog;
        let kept = |relation: &str, entry: &Entry| {
            Loss::new(LossKind::Declared, format!("{relation} {entry}, which is declared present"))
        };
        let mut along = cascade.iter().flat_map(|key| {
            let named = catalog.naming(key).map(|(_, other)| other);
            named.chain(catalog.inside(key)).chain(self.invalid_namesakes(key))
        });
        let mut lost = along.find(|it| self.may_keep(it)).map(|it| kept("it would take along", it));
        let own = self.entry.relations.iter().filter(|_| self.entry.ensure == Ensure::Absent);
        let own = Vec::from_iter(own.flat_map(Relations::keys));
        if !own.is_empty() {
            let inside = catalog.contents(self.entry).find(|other| self.may_keep(other));
            lost = inside.map(|it| kept("it holds", it)).or(lost);
            if lost.is_none() {
                self.check_invalid()?;
            }
        }
        let users = own.into_iter().chain(cascade).flat_map(|key| self.keepers_using(key));
        let users = users.map(|user| Loss::in_use("it is named by the declaration").of(user));
        Ok(lost.into_iter().chain(users).collect())
    }

    /// Refuses to remove what an invalid declaration may want present.
    fn check_invalid(&self) -> Result<()> {
        let own = self.entry.relations.iter().map(|relations| &relations.identity);
        let unidentified = self.run.catalog.unidentified().map(|(_, other)| other);
        let near = unidentified.filter(|it| !it.partial && it.may_be_on(self.entry.backend()));
        let unreadable = near.filter(|it| it.relations.is_none() || it.hides_members);
        let mut suspects = own.flat_map(|key| self.invalid_namesakes(key)).chain(unreadable);
        match suspects.find(|other| other.keeps()) {
            Some(invalid) => Err(Error::refused(format!("refusing to remove it: {invalid} is invalid, and may declare it or something in it present"))
            .hint("Fix that resource first")),
            None => Ok(()),
        }
    }

    /// Whether `other` wants its thing present, and is or may be in this resource's target.
    fn may_keep(&self, other: &Entry) -> bool {
        other.keeps() && (other.checked.is_err() || other.has_same_target(self.entry))
    }

    /// The invalid declarations with the same kind and bare name. Their namespace or target may be the
    /// very mistake, so neither is compared.
    fn invalid_namesakes(&self, key: &Key) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let namesakes = self.run.catalog.namesakes(key).map(|(_, other)| other);
        namesakes.filter(|other| other.checked.is_err())
    }

    /// The other declarations that may mean the same thing as this one. Only the server can tell.
    pub fn possible_duplicates(&self) -> BTreeMap<Id, &'a Entry> {
        let (catalog, Some(own)) = (&self.run.catalog, &self.entry.relations) else {
            return BTreeMap::new();
        };
        let mut found: BTreeMap<_, _> = match own.is_opaque {
            true => catalog.entries().collect(),
            false => catalog.namesakes(&own.identity).chain(catalog.opaque()).collect(),
        };
        found.retain(|id, other| {
            let kind = other.relations.as_ref().map(|it| (it.identity.backend, &it.identity.kind));
            *id != self.id
                && !other.is_unnamed()
                && other.has_same_target(self.entry)
                && kind == Some((own.identity.backend, &own.identity.kind))
        });
        found
    }

    /// Those of the [`possible_duplicates`](Self::possible_duplicates) that mean the thing with this key.
    pub async fn find_duplicates(&self, key: &Key) -> Result<Option<Duplicates>> {
        let mut found: Option<Duplicates> = None;
        for (id, entry) in self.possible_duplicates() {
            let Some(resource) = entry.resource() else { continue };
            let would_lose = (self.entry.ensure, entry.ensure) == (Ensure::Absent, Ensure::Present);
            match resource.server_key(&self.run.place(id, entry, self.mode)).await {
                Ok(theirs) if theirs.as_ref() != Some(key) => {}
                Ok(_) if would_lose => {
                    let problem =
                        format!("refusing to remove it: it is declared present, as {entry}");
                    return Err(Error::refused(problem).hint("Make the two agree"));
                }
                Ok(_) if entry.ensure == self.entry.ensure => {
                    let disagree = self.disagrees_with(entry);
                    let is_second = id < self.id || found.as_ref().is_some_and(|it| it.is_second);
                    if found.is_none() || disagree {
                        let error = self.run.catalog.declared_twice(key, entry);
                        found = Some(Duplicates { error, disagree, is_second });
                    }
                }
                // A failed lookup is fatal only to a removal, which might destroy what the other declares.
                Err(error) if would_lose && error.kind != ErrorKind::Refused => {
                    return Err(
                        error.during(format!("checking that it isn't what {entry} declares"))
                    );
                }
                _ => {}
            }
        }
        Ok(found)
    }

    /// Whether both want the thing present, with different values in one property.
    fn disagrees_with(&self, other: &Entry) -> bool {
        let (Some(own), Some(theirs), Some(resource_type), Ensure::Present) =
            (self.entry.common(), other.common(), &self.entry.resource_type, other.ensure)
        else {
            return false;
        };
        theirs.own.iter().any(|(name, value)| {
            resource_type.descriptor().attribute(name).is_some_and(|it| it.role == Role::Property)
                && own.own.get(name).is_some_and(|ours| ours != value)
        })
    }
}
