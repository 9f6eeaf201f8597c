//! What a resource may learn of the run's other back ends.

use std::collections::BTreeMap;

use super::place::Place;
use crate::engine::catalog::{Entry, Id};
use crate::engine::{AnyBackend, Mode};
use crate::model::{Attributes, Error, Key, Listing, Purpose, Result, Usage, Warnings};
use crate::settings::DEFAULT_TARGET;

impl<'a> Place<'a> {
    /// The declaration that wants the thing with this key present.
    pub fn keeper(&self, key: &Key) -> Option<(Id, &'a Entry)> {
        let declared = self.run.catalog.counterparts(self.entry, key);
        declared.into_iter().find(|(_, other)| other.keeps() && !other.partial)
    }

    /// What the server has of a thing that the run declares present.
    pub async fn read_kept(&self, key: &Key) -> Result<Option<Attributes>> {
        let Some((id, entry @ Entry { checked: Ok(checked), .. })) = self.keeper(key) else {
            return Ok(None);
        };
        let place = Place { purpose: Purpose::Show, ..self.run.place(id, entry, self.mode) };
        Ok(checked.show(&place, &Warnings::default()).await?.map(|export| export.attributes))
    }

    /// What other back ends have that depends on this resource's back end. Each is asked in every
    /// target in which the run uses it, and in this resource's target. If that has no settings for the
    /// back end, the default target is asked instead.
    pub async fn gather_usages(&self) -> Listing<Usage> {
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
