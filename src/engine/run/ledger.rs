//! What a type may learn of the rest of its run, on its own back end and on others.

use std::time::Instant;

use async_trait::async_trait;

use super::place::Place;
use crate::engine::catalog::{Entry, Id};
use crate::engine::dependents::{self, Asker};
use crate::engine::{Declaration, Mode, Run};
use crate::model::{
    Attributes, Effect, Inquiry, Intent, Key, Lease, Ledger, Projection, Purpose, Relations,
    Result, StandingUser, Step, Supplier, Usages, Warnings, lock,
};

impl<'a> Place<'a> {
    /// The declaration that wants the thing with this key present.
    fn keeper(&self, key: &Key) -> Option<(Id, &'a Entry)> {
        let declared = self.run.catalog.counterparts(self.entry, key);
        declared.into_iter().find(|(_, other)| other.keeps() && !other.partial)
    }

    /// Whether the run is to make another declaration's thing present, in this one's target.
    fn applies(&self, other: &Entry) -> bool {
        other.keeps() && !other.meta.noop && other.has_same_target(self.entry)
    }
}

impl Asker for Place<'_> {
    fn targets(&self, backend: &str) -> Vec<String> {
        self.run.catalog.targets_of(backend)
    }

    fn ledger<'a>(&'a self, target: &'a str) -> Box<dyn Ledger + 'a> {
        let own = Some(self.entry).filter(|it| it.target() == Some(target));
        match own.or_else(|| self.run.catalog.any_in(target)) {
            Some(entry) => Box::new(Place { entry, ..*self }),
            None => Box::new(()),
        }
    }

    fn is_noop(&self) -> bool {
        self.mode == Mode::Noop
    }
}

#[async_trait(?Send)]
impl Ledger for Place<'_> {
    fn wave(&self) -> Instant {
        self.wave
    }

    fn intent(&self, key: &Key) -> Option<Intent> {
        let declared =
            self.run.catalog.naming(key).filter(|(_, other)| other.has_same_target(self.entry));
        declared.filter_map(|(_, other)| other.intent()).min()
    }

    fn step(&self, key: &Key) -> Option<Step> {
        self.assumed_step(key).or_else(|| self.log(|log| log.step(self.actor(), key)))
    }

    fn steps(&self, backend: &str, kind: &str, since: Option<Instant>) -> Vec<(Key, Step)> {
        self.log(|log| log.steps(self.actor(), &(backend.into(), kind.into()), since))
    }

    fn has_given_up(&self, key: &Key, since: Instant) -> bool {
        let finished =
            self.keeper(key).and_then(|(id, _)| lock(&self.run.finished).get(&id).copied());
        finished >= Some(since) && self.step(key).is_none()
    }

    fn is_leased(&self, lease: &Lease) -> bool {
        self.log(|log| log.conflict(self.actor(), lease)).is_some()
    }

    fn declared(&self, key: &Key) -> Option<Attributes> {
        Some(self.keeper(key)?.1.common()?.own.clone())
    }

    fn to_be_applied(&self, key: &Key) -> Option<Attributes> {
        self.keeper(key).filter(|(_, it)| !it.meta.noop).and_then(|_| self.declared(key))
    }

    /// Those of other targets count only if this one may use them. Beside its own server, they only count along with
    /// a declaration for that.
    fn candidates(&self, key: &Key) -> Vec<Attributes> {
        let (session, own) = (self.run.session, self.entry.target().unwrap_or_default());
        let (beside, mut elsewhere): (Vec<_>, Vec<_>) = self
            .run
            .catalog
            .naming(key)
            .map(|(_, it)| it)
            .filter(|it| it.keeps())
            .partition(|it| it.has_same_target(self.entry));
        elsewhere.retain(|other| {
            let has_own =
                other.resource_type.iter().any(|it| it.backend().is_configured(session, own));
            let users = other.target().and_then(|target| session.targets_using(target).ok());
            !(has_own && beside.is_empty())
                && users.is_some_and(|all| all.iter().any(|it| it == own))
        });
        let all = beside.into_iter().chain(elsewhere);
        all.filter_map(|it| Some(it.common()?.own.clone())).collect()
    }

    fn is_deferred(&self, key: &Key) -> bool {
        self.run.catalog.naming(key).any(|(_, other)| other.partial && self.applies(other))
    }

    fn has_deferred_user(&self, key: &Key) -> bool {
        let uses_it = |other: &Entry| other.relations.iter().any(|it| it.uses.contains(key));
        let catalog = &self.run.catalog;
        catalog.unidentified().next().is_some()
            && catalog.needing(key).any(|(_, it)| it.partial && self.applies(it) && uses_it(it))
    }

    fn sharer(&self, key: &Key) -> Option<Attributes> {
        let (_, sharer) =
            self.run.catalog.sharing(key).find(|(_, it)| !it.partial && self.applies(it))?;
        Some(sharer.common()?.own.clone())
    }

    fn users(&self, key: &Key) -> Vec<Key> {
        let users = self.keepers_using(key).filter_map(|it| it.relations.as_ref());
        users.map(|it| it.identity.clone()).collect()
    }

    fn is_named(&self, key: &Key) -> bool {
        self.run.catalog.needing(key).any(|(_, other)| other.keeps())
    }

    fn kinds_within(&self, key: &Key) -> Vec<String> {
        self.run.catalog.kinds_within(key)
    }

    async fn live(&self, key: &Key) -> Result<Option<Attributes>> {
        let Some((id, entry @ Entry { checked: Ok(checked), .. })) = self.keeper(key) else {
            return Ok(None);
        };
        let place = Place { purpose: Purpose::Show, ..self.run.place(id, entry, self.mode) };
        Ok(checked.show(&place, &Warnings::default()).await?.map(|export| export.attributes))
    }

    fn whole(&self) -> Option<&str> {
        self.entry.part_of.as_deref()
    }

    async fn standing_users(&self, key: &Key) -> Result<Vec<StandingUser>> {
        let (catalog, mut users) = (&self.run.catalog, Vec::new());
        for (id, entry) in self.dependents(key) {
            let Some(resource) = entry.resource() else { continue };
            let place = Place { purpose: Purpose::Show, ..self.run.place(id, entry, self.mode) };
            let Some(live) = resource.show(&place, &Warnings::default()).await? else { continue };
            let as_it_is = Declaration::new(&entry.type_name, &live.name, live.attributes.clone());
            let relations = Entry::new(&self.run.session.registry, as_it_is, None).relations;
            let is_dropped = |key: &&Key| !catalog.needing(key).any(|(other, _)| other == id);
            let former_needs = relations.iter().flat_map(Relations::needs).filter(is_dropped);
            users.push(StandingUser {
                name: live.name,
                is_sibling: entry.part_of.is_some() && entry.part_of == self.entry.part_of,
                attributes: live.attributes,
                former_needs: former_needs.cloned().collect(),
            });
        }
        Ok(users)
    }

    async fn rehearse(&self, key: &Key, projection: Option<Projection>) -> Result<()> {
        self.rehearse_dependents(key, Effect::Written(projection)).await
    }

    async fn foresee(&self, key: &Key) -> Result<()> {
        let Some((id, entry)) = self.keeper(key) else { return Ok(()) };
        self.rehearse_one(id, entry, &[]).await.map(drop)
    }

    async fn usages(&self, inquiry: Inquiry<'_>) -> Usages {
        let Some((backend, own)) = self.entry.backend().zip(self.entry.target()) else {
            return Usages::default();
        };
        dependents::ask(self.run.session, backend, own, self, inquiry).await
    }

    fn suppliers(&self, key: &Key) -> Result<Vec<Supplier>> {
        let (Run { session, catalog, .. }, own) =
            (self.run, self.entry.target().unwrap_or_default());
        let (backend, in_use) = (session.backend(key.backend)?, catalog.targets_of(key.backend));
        let mut suppliers = Vec::new();
        for target in session.target_names()? {
            if (in_use.contains(&target) || backend.is_configured(session, &target))
                && session.targets_using(&target)?.iter().any(|it| it == own)
            {
                let is_there = |it: &Entry| it.keeps() && it.target() == Some(&target);
                let is_declared = catalog.naming(key).any(|(_, it)| is_there(it));
                suppliers.push(Supplier { is_own: target == own, is_declared, target });
            }
        }
        Ok(suppliers)
    }

    async fn consult(
        &self,
        backend: &str,
        target: &str,
        question: Projection,
    ) -> Result<Projection> {
        self.run.session.backend(backend)?.answer(self.run.session, target, self, question).await
    }
}
