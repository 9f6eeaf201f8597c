//! Takes the baselines by which a later run tells drift.

use super::managed::Convergence;
use crate::model::{Baseline, Ensure, ResourceType, Sighting};

impl<T: ResourceType> Convergence<'_, T> {
    /// The resource at the start of its turn, if the caller keeps baselines.
    pub fn sight(&self, live: Option<&T::Live>) -> Option<Sighting> {
        let (digester, relations) =
            (self.scope.turn().digester?, self.resource_type.relations(self.wanted));
        // What runs once is meant to vanish.
        if relations.runs_once.is_some() && self.context.declarant.membership.is_some() {
            return None;
        }
        let thing = self.common.digest_of(digester, &relations.identity, self.context.declarant);
        Some(Sighting { thing, before: self.baseline(live)?, after: None })
    }

    pub fn baseline(&self, live: Option<&T::Live>) -> Option<Baseline> {
        let digester = self.scope.turn().digester?;
        let declared = Some(&self.common.own).filter(|_| self.common.ensure == Ensure::Present);
        let managed = live.map(|it| {
            self.resource_type.managed(self.wanted, &self.common.own, it).unwrap_or_default()
        });
        Some(Baseline::new(digester, declared, managed.as_ref()))
    }
}
