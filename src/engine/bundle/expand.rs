//! Puts a bundle's members, and the removals of its former ones, into the catalog.

use std::sync::Arc;

use super::{Members, Survey};
use crate::engine::catalog::{Entry, Id};
use crate::engine::{AnyType, Declaration, Run};
use crate::model::{Ensure, Error, Relations, Result};

/// A bundle's part of the catalog.
#[derive(Default)]
pub struct Expansion {
    /// In the order of the declarations.
    pub members: Vec<Id>,
    pub former_members: Vec<Id>,
    /// The result of reading the bundle's files. Its declarations have moved to the catalog.
    pub read: Option<Result<Members>>,
    /// `None` if the bundle needs no record.
    pub survey: Option<Result<Survey>>,
    /// Whether the survey can still be relied on.
    pub is_surveyed: bool,
}

impl Expansion {
    /// Adds the file and line to a member's error.
    pub fn locate(&self, member: Id, error: Error) -> Error {
        match (self.members.binary_search(&member), &self.read) {
            (Ok(index), Some(Ok(Members { locate: Some(locate), .. }))) => locate(index, error),
            _ => error,
        }
    }
}

impl Run<'_> {
    /// Puts a bundle's members into the catalog, unless they are there and unchanged.
    pub fn expand(&mut self, id: Id) {
        let Some(entry) = self.catalog.get(id).filter(|entry| !entry.partial) else { return };
        let Some(bundle) = entry.as_bundle() else { return };
        let earlier = self.expansions.get(&id).and_then(|it| it.read.as_ref()?.as_ref().ok());
        let read = match (&bundle.reader, earlier.map(|members| members.fingerprint)) {
            (Some(read), known) => read(&self.session.registry, known).transpose(),
            (None, known) => (known.is_none() && !entry.keeps()).then(|| Ok(Members::default())),
        };
        let Some(mut read) = read else { return };
        let (is_absent, backend) = (entry.ensure == Ensure::Absent, entry.backend());
        let declarations = read.as_mut().map(|it| std::mem::take(&mut it.declarations));
        let mut declarations = declarations.unwrap_or_default();
        if is_absent {
            // Members on the bundle's own back end are found through its record. Only those on other
            // back ends are removed as the files declare them.
            let found = |it: &Declaration| self.session.registry.find(&it.type_name).ok();
            let goes = |it: &Arc<dyn AnyType>| {
                Some(it.backend().name()) != backend && !it.descriptor().read_only
            };
            declarations.retain(|it| found(it).is_some_and(goes));
            declarations = declarations.into_iter().map(Declaration::unlinked_removal).collect();
            read.iter_mut().for_each(|members| members.locate = None);
        }
        self.collapse(id);
        let members = declarations.into_iter().map(|it| self.adopt(id, it)).collect();
        self.catalog.edit(id, |entry| entry.hides_members = read.is_err() && !is_absent);
        self.expansions.insert(id, Expansion { members, read: Some(read), ..Expansion::default() });
    }

    /// Takes a bundle's members out of the catalog.
    pub fn collapse(&mut self, id: Id) {
        let Expansion { members, former_members, .. } =
            self.expansions.remove(&id).unwrap_or_default();
        members.into_iter().chain(former_members).for_each(|member| self.catalog.retire(member));
    }

    fn adopt(&mut self, bundle: Id, mut declaration: Declaration) -> Id {
        let whole = self.catalog.get(bundle).and_then(Entry::common);
        declaration.defaults.extend(whole.into_iter().flat_map(|it| it.inherited.clone()));
        self.catalog.push(&self.session.registry, declaration, Some(bundle))
    }

    /// Reads a bundle's record, and adds a removal to the catalog for each member that it no longer
    /// declares.
    pub async fn survey(&mut self, id: Id) {
        if self.expansions.get(&id).is_none_or(|expansion| expansion.is_surveyed) {
            return;
        }
        let mut survey = self.read_record(id).await;
        let former_members =
            survey.iter_mut().flatten().flat_map(|it| std::mem::take(&mut it.former_members.items));
        let former_members: Vec<Declaration> = former_members.collect();
        let earlier = self.expansions.get_mut(&id).map(|it| std::mem::take(&mut it.former_members));
        earlier.into_iter().flatten().for_each(|former| self.catalog.retire(former));
        let former_members =
            former_members.into_iter().map(|it| self.adopt(id, Declaration { purge: true, ..it }));
        let former_members = former_members.collect();
        if let Some(expansion) = self.expansions.get_mut(&id) {
            // What has run was perhaps known only from a record that this run has removed since.
            if let (Some(Ok(new)), Some(Ok(old))) = (&mut survey, &expansion.survey) {
                let known =
                    std::mem::replace(&mut new.membership.has_run, old.membership.has_run.clone());
                new.membership.has_run.extend(known);
            }
            expansion.is_surveyed = !matches!(survey, Some(Err(_)));
            (expansion.former_members, expansion.survey) = (former_members, survey);
        }
    }

    async fn read_record(&self, id: Id) -> Option<Result<Survey>> {
        let (entry, expansion) = (self.catalog.get(id)?, self.expansions.get(&id)?);
        let bundle = entry.as_bundle()?;
        let finds_former_members = bundle.prunes || entry.ensure == Ensure::Absent;
        let declared: Vec<_> = self.recorded(entry, &expansion.members).map(|it| it.1).collect();
        // A bundle whose members are all on other back ends needs no settings for its own.
        let backend = entry.resource_type.as_ref()?.backend();
        let is_configured = || backend.is_configured(self.session, &bundle.common.target);
        let is_due = !declared.is_empty()
            || (finds_former_members && (expansion.members.is_empty() || is_configured()));
        let survey = bundle.inventory.survey(self.session, &declared, finds_former_members);
        if is_due && !entry.hides_members { Some(survey.await) } else { None }
    }

    /// The members that the bundle's record has to cover: those on the bundle's own back end.
    pub fn recorded<'a>(
        &'a self,
        bundle: &'a Entry,
        members: &'a [Id],
    ) -> impl Iterator<Item = (Id, &'a Relations)> {
        members.iter().filter_map(move |id| {
            let member = self.catalog.get(*id).filter(|it| it.backend() == bundle.backend())?;
            Some((*id, member.relations.as_ref()?))
        })
    }
}
