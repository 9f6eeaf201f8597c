//! Guards that check one resource against the other declarations. In doubt, a guard refuses.

use std::collections::BTreeMap;

use super::scope::Scope;
use crate::engine::Report;
use crate::engine::catalog::{Entry, Id};
use crate::model::{
    Dependent, Ensure, Error, ErrorKind, Key, Listing, Relations, Result, Role, enumerate,
};

/// Another declaration that, according to the server, means the same thing.
pub struct Duplicate<'a> {
    pub id: Id,
    pub entry: &'a Entry,
}

impl<'a> Scope<'a> {
    /// If purge or prune must leave this resource alone, its report. That is so if the resource, or
    /// something inside it, is declared in any target: two targets may well be one server.
    pub fn spared(&self) -> Result<Option<Report>> {
        let (catalog, entry) = (&self.run.catalog, self.entry);
        let Some(Relations { identity, .. }) = entry.relations.as_ref().filter(|_| entry.purge)
        else {
            return Ok(None);
        };
        // A purge is ordered after all resources with Deferred values. A prune can't be, as they may
        // require the bundle, so it goes ahead if their names differ from this one's.
        let is_told_apart = |other: &Entry| {
            let theirs =
                other.valid_relations().filter(|_| entry.is_pruned() && !other.hides_members);
            theirs.is_some_and(|theirs| theirs.identity.name != identity.name)
        };
        let mut unidentified = catalog.unidentified().map(|(_, other)| other);
        if let Some(unknown) =
            unidentified.find(|it| it.may_be_on(entry.backend()) && !is_told_apart(it))
        {
            let verb = if entry.is_pruned() { "pruned" } else { "purged" };
            let unknown = catalog.describe(unknown);
            return Err(Error::refused(format!(
                "not {verb}, as it may be the one that {unknown} declares"
            ))
            .hint("Fix that resource first"));
        }
        if catalog.naming(identity).any(|(_, other)| !other.purge) {
            return Ok(Some(Report::default()));
        }
        let inside = catalog.contents(entry).find(|other| other.ensure == Ensure::Present);
        Ok(inside.map(|inside| {
            let kept =
                format!("{identity} is not pruned, as it holds {}", catalog.describe(inside));
            Report {
                warnings: Vec::from_iter(entry.is_pruned().then_some(kept)),
                ..Report::default()
            }
        }))
    }

    /// Refuses to remove a resource inside which something is declared present, made yet or not.
    pub fn check_contents(&self) -> Result<()> {
        match self.run.catalog.contents(self.entry).find(|other| self.may_keep(other)) {
            Some(inside) => Err(refusal("remove", "it holds", inside)),
            None => Ok(()),
        }
    }

    /// Refuses to remove what another declaration may want present, under whatever title.
    pub fn check_kept(&self, duplicates: &[Duplicate<'_>]) -> Result<()> {
        let duplicate = duplicates
            .iter()
            .map(|duplicate| duplicate.entry)
            .find(|duplicate| duplicate.ensure == Ensure::Present);
        if let Some(duplicate) = duplicate {
            return Err(Error::refused(format!(
                "refusing to remove it: it is declared present, as {}",
                duplicate.reference()
            ))
            .hint("Make the two agree"));
        }
        let own = self.entry.relations.iter().map(|relations| &relations.identity);
        let unreadable = self.run.catalog.unidentified().map(|(_, other)| other).filter(|other| {
            (other.relations.is_none() || other.hides_members)
                && !other.partial
                && other.may_be_on(self.entry.backend())
        });
        let mut suspects = own.flat_map(|key| self.invalid_namesakes(key)).chain(unreadable);
        match suspects.find(|other| other.ensure == Ensure::Present) {
            Some(invalid) => Err(Error::refused(format!(
                "refusing to remove it: {} is invalid, and may declare it or something in it present",
                invalid.reference()
            ))
            .hint("Fix that resource first")),
            None => Ok(()),
        }
    }

    /// Refuses a write that would also remove something declared present. `force` doesn't override this.
    pub fn check_dependents(&self, verb: &str, dependents: &[Dependent]) -> Result<()> {
        for Dependent { key, .. } in dependents {
            let named = self.run.catalog.naming(key).map(|(_, other)| other);
            let mut declared =
                named.chain(self.run.catalog.inside(key)).chain(self.invalid_namesakes(key));
            if let Some(kept) = declared.find(|other| self.may_keep(other)) {
                return Err(refusal(verb, "it would take along", kept));
            }
        }
        Ok(())
    }

    /// Why a purge or prune needs `force`: it would also remove others' objects, or can't list all that
    /// it would remove.
    pub fn purge_hazards(&self, dependents: &Listing<Dependent>) -> Vec<String> {
        if !self.entry.purge {
            return Vec::new();
        }
        let foreign = dependents.items.iter().filter(|it| it.is_foreign).map(|it| it.key.path());
        let (verb, whose) = match self.entry.is_pruned() {
            true => ("prune", "what is no member, the"),
            false => ("purge", "someone else's"),
        };
        let foreign = enumerate(&format!("{verb} would take with it {whose} object"), foreign);
        let unseen =
            dependents.gaps.iter().map(|gap| format!("{verb} can't see all that it holds: {gap}"));
        foreign.into_iter().chain(unseen).collect()
    }

    /// Whether `other` wants its thing present, and is or may be in this resource's target.
    fn may_keep(&self, other: &Entry) -> bool {
        other.ensure == Ensure::Present
            && (other.resource.is_err() || other.has_same_target(self.entry))
    }

    /// The invalid declarations with the same kind and bare name. Their namespace or target may be the
    /// very mistake, so neither is compared.
    fn invalid_namesakes(&self, key: &Key) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let namesakes = self.run.catalog.namesakes(key).map(|(_, other)| other);
        namesakes.filter(|other| other.resource.is_err())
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
                && !other.purge
                && other.has_same_target(self.entry)
                && kind == Some((own.identity.backend, &own.identity.kind))
        });
        found
    }

    /// Those of the [`possible_duplicates`](Self::possible_duplicates) that mean the thing with this key.
    pub async fn duplicates(&self, key: &Key) -> Result<Vec<Duplicate<'a>>> {
        let mut duplicates = Vec::new();
        for (id, entry) in self.possible_duplicates() {
            let Ok(resource) = &entry.resource else { continue };
            match resource.server_key(&Scope { id, entry, refresh: false, ..*self }).await {
                Ok(theirs) if theirs.as_ref() == Some(key) => {
                    duplicates.push(Duplicate { id, entry })
                }
                // A failed lookup is fatal only to a removal, which might destroy what the other declares.
                Err(error)
                    if self.entry.ensure == Ensure::Absent
                        && entry.ensure == Ensure::Present
                        && error.kind != ErrorKind::Refused =>
                {
                    let step =
                        format!("checking that it isn't what {} declares", entry.reference());
                    return Err(error.during(step));
                }
                _ => {}
            }
        }
        Ok(duplicates)
    }

    /// Refuses a write that another declaration of the same thing would undo.
    pub fn check_agreement(&self, key: &Key, duplicates: &[Duplicate<'_>]) -> Result<()> {
        let (Ok(own), Some(resource_type)) = (&self.entry.resource, &self.entry.resource_type)
        else {
            return Ok(());
        };
        let is_property = |name: &str| {
            resource_type.descriptor().attribute(name).is_some_and(|it| it.role == Role::Property)
        };
        let disagrees = |duplicate: &&Duplicate<'_>| {
            let theirs =
                duplicate.entry.resource.iter().flat_map(|resource| &resource.common().own);
            duplicate.entry.ensure == Ensure::Present
                && theirs.filter(|(name, _)| is_property(name)).any(|(name, value)| {
                    own.common().own.get(name).is_some_and(|ours| ours != value)
                })
        };
        duplicates
            .iter()
            .find(disagrees)
            .map_or(Ok(()), |duplicate| Err(self.run.catalog.declared_twice(key, duplicate.entry)))
    }
}

fn refusal(verb: &str, relation: &str, kept: &Entry) -> Error {
    Error::refused(format!(
        "refusing to {verb} it: {relation} {}, which is declared present",
        kept.reference()
    ))
    .hint("Make the two agree")
}
