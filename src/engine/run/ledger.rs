//! What a type may learn of the rest of its run, on its own back end and on others.

use std::collections::BTreeMap;
use std::time::Instant;

use async_trait::async_trait;

use super::place::Place;
use crate::engine::catalog::{Entry, Id};
use crate::engine::{AnyBackend, Mode};
use crate::model::{
    Attributes, Error, Intent, Key, Lease, Ledger, Listing, Purpose, Result, Step, Usage, Warnings,
};
use crate::settings::DEFAULT_TARGET;

impl<'a> Place<'a> {
    /// The declaration that wants the thing with this key present.
    fn keeper(&self, key: &Key) -> Option<(Id, &'a Entry)> {
        let declared = self.run.catalog.counterparts(self.entry, key);
        declared.into_iter().find(|(_, other)| other.keeps() && !other.partial)
    }

    /// The targets in which to ask a back end, each with an entry through which to read the ledger.
    fn targets_of(&self, backend: &dyn AnyBackend, own: &'a str) -> BTreeMap<&'a str, &'a Entry> {
        let declared = self.run.catalog.entries().map(|(_, entry)| entry);
        let declared = declared
            .filter(|entry| entry.backend() == Some(backend.name()) && entry.as_bundle().is_none());
        let mut near = [own, DEFAULT_TARGET].into_iter();
        let near = near.find(|target| backend.is_configured(self.run.session, target));
        let declared = declared.filter_map(|entry| Some((entry.target()?, entry)));
        near.map(|target| (target, self.entry)).into_iter().chain(declared).collect()
    }
}

#[async_trait]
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
        self.log(|log| log.step(self.actor(), key))
    }

    fn steps(&self, backend: &str, kind: &str, since: Option<Instant>) -> Vec<(Key, Step)> {
        self.log(|log| log.steps(self.actor(), &(backend.into(), kind.into()), since))
    }

    fn is_leased(&self, lease: &Lease) -> bool {
        self.log(|log| log.conflict(self.actor(), lease)).is_some()
    }

    fn declared(&self, key: &Key) -> Option<Attributes> {
        Some(self.keeper(key)?.1.common()?.own.clone())
    }

    fn users(&self, key: &Key) -> Vec<Key> {
        let users = self.keepers_using(key).filter_map(|it| it.relations.as_ref());
        users.map(|it| it.identity.clone()).collect()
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

    /// Each back end is asked in every target in which the run uses it, and in this resource's target. If that has
    /// no settings for the back end, the default target is asked instead.
    async fn usages(&self) -> Listing<Usage> {
        let (session, mut listing) = (self.run.session, Listing::default());
        let (Some(backend), Some(own)) = (self.entry.backend(), self.entry.target()) else {
            return listing;
        };
        for dependent in session.registry.dependents_of(backend) {
            for (target, entry) in self.targets_of(dependent, own) {
                let ledger = Place { entry, ..*self };
                let (name, elsewhere) = (dependent.name(), (target != own).then(|| target.into()));
                let locate = |usage| Usage { elsewhere: elsewhere.clone(), ..usage };
                match dependent.usages(session, target, &ledger, self.mode == Mode::Noop).await {
                    Ok(usages) => listing.items.extend(usages.into_iter().map(locate)),
                    Err(Error { message, .. }) => listing
                        .gaps
                        .push(format!("{name} on target '{target}' can't be asked: {message}")),
                }
            }
        }
        listing
    }
}
