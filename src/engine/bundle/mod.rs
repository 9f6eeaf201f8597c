//! Bundles: resources that stand for many. Their members join the run's catalog, so that every guard
//! sees them, but are applied only as part of their bundle.

pub mod apply;

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::catalog::{Entry, Id};
use super::{Declaration, Mode, Registry, Run, Session};
use crate::model::{Ensure, Error, Key, Listing, Membership, Relations, Result};

/// The checked declaration of a bundle.
#[async_trait]
pub trait Bundle: Send + Sync {
    /// Whether it says what its members are. One that doesn't only asserts that the bundle exists.
    fn lists_members(&self) -> bool;

    fn prunes(&self) -> bool;

    /// Reads its members. `None` means that their text still has the `known` fingerprint.
    fn read(&self, registry: &Registry, known: Option<u64>) -> Result<Option<Members>>;

    /// Reads its record. With `finds_former_members`, also finds the live members that aren't among `declared`.
    async fn survey(
        &self,
        server: Server<'_>,
        declared: &[&Relations],
        finds_former_members: bool,
    ) -> Result<Survey>;

    /// Writes its record. Unless `mode` is `Apply`, this is a dry run on the server.
    async fn record(&self, server: Server<'_>, record: Record<'_>, mode: Mode) -> Result<()>;
}

/// Where a bundle's record is kept.
#[derive(Clone, Copy)]
pub struct Server<'a> {
    pub session: &'a Session,
    pub target: &'a str,
    /// The bundle's own `owner`, if it declares one.
    pub owner: Option<&'a str>,
}

/// What a bundle declares.
pub struct Members {
    pub declarations: Vec<Declaration>,
    pub warnings: Vec<String>,
    pub fingerprint: u64,
    /// Adds the file and line to an error in the declaration with that index.
    pub locate: Box<dyn Fn(usize, Error) -> Error + Send + Sync>,
}

/// What the server knows of a bundle.
pub struct Survey {
    pub membership: Membership,
    pub exists: bool,
    /// Whether the record covers every declared member, so that a later run can find them all.
    pub is_complete: bool,
    /// The removals of the members that it no longer declares.
    pub former_members: Listing<Declaration>,
}

/// A change to a bundle's record.
pub enum Record<'a> {
    /// Makes the record cover these things too.
    Widen(&'a Membership, Vec<&'a Key>),
    /// Makes the record cover only these things.
    Narrow(&'a Membership, Vec<&'a Key>),
    Remove(&'a Membership),
}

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
            (Ok(index), Some(Ok(members))) => (members.locate)(index, error),
            _ => error,
        }
    }
}

pub type Expansions = BTreeMap<Id, Expansion>;

impl Entry {
    /// The bundle that this entry declares, if it is valid and has members to apply or remove.
    pub fn as_bundle(&self) -> Option<&dyn Bundle> {
        let bundle = self.resource.as_ref().ok()?.as_bundle().filter(|_| !self.purge)?;
        (bundle.lists_members() || self.ensure == Ensure::Absent).then_some(bundle)
    }

    pub fn server<'a>(&'a self, session: &'a Session) -> Server<'a> {
        let owner = self.resource.as_ref().ok().and_then(|it| it.common().owner.as_deref());
        Server { session, target: self.target().unwrap_or_default(), owner }
    }
}

impl Run<'_> {
    /// Puts a bundle's members into the catalog, unless they are there and unchanged.
    pub fn expand(&mut self, id: Id) {
        let Some(entry) = self.catalog.get(id).filter(|entry| !entry.partial) else { return };
        let Some(bundle) = entry.as_bundle() else { return };
        let earlier = self.expansions.get(&id).and_then(|it| it.read.as_ref()?.as_ref().ok());
        let known = earlier.map(|members| members.fingerprint);
        let Some(mut read) = bundle.read(&self.session.registry, known).transpose() else { return };
        let (is_absent, backend) = (entry.ensure == Ensure::Absent, entry.backend());
        let declarations = read.as_mut().map(|it| std::mem::take(&mut it.declarations));
        let mut declarations = declarations.unwrap_or_default();
        if is_absent {
            // Members on the bundle's own back end are found through its record. Only those on other
            // back ends are removed as the files declare them.
            let types = &self.session.registry;
            declarations.retain(|it| {
                types.find(&it.type_name).is_ok_and(|found| {
                    Some(found.backend().name()) != backend && !found.descriptor().read_only
                })
            });
            declarations = declarations.into_iter().map(Declaration::unlinked_removal).collect();
            read.iter_mut().for_each(|members| members.locate = Box::new(|_, error| error));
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
        let whole = self.catalog.get(bundle).and_then(|entry| entry.resource.as_ref().ok());
        declaration.defaults.extend(whole.into_iter().flat_map(|it| it.common().inherited.clone()));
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
            expansion.is_surveyed = !matches!(survey, Some(Err(_)));
            (expansion.former_members, expansion.survey) = (former_members, survey);
        }
    }

    async fn read_record(&self, id: Id) -> Option<Result<Survey>> {
        let (entry, expansion) = (self.catalog.get(id)?, self.expansions.get(&id)?);
        let (bundle, server) = (entry.as_bundle()?, entry.server(self.session));
        let finds_former_members = bundle.prunes() || entry.ensure == Ensure::Absent;
        let declared: Vec<_> = self.recorded(entry, &expansion.members).map(|it| it.1).collect();
        // A bundle whose members are all on other back ends needs no settings for its own.
        let is_configured = || {
            let backend = entry.resource_type.as_ref().map(|it| it.backend());
            backend.is_some_and(|backend| backend.is_configured(self.session, server.target))
        };
        let is_due = !declared.is_empty()
            || (finds_former_members && (expansion.members.is_empty() || is_configured()));
        match is_due && !entry.hides_members {
            true => Some(bundle.survey(server, &declared, finds_former_members).await),
            false => None,
        }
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
