//! Plans what depends on a write, before that write is made. It is for one that is hard to take back, and that would
//! leave a dependent broken if that one were then refused.

use std::time::Instant;

use super::place::Place;
use crate::engine::Mode;
use crate::engine::catalog::{Entry, Id};
use crate::model::{Effect, Key, Relations, Result, Step};

impl<'a> Place<'a> {
    /// The declarations that want their thing present, and mean this resource by `key`.
    pub fn dependents(&self, key: &Key) -> Vec<(Id, &'a Entry)> {
        let catalog = &self.run.catalog;
        let means_ours =
            |user: &Entry| catalog.counterparts(user, key).iter().any(|(id, _)| *id == self.id);
        catalog.needing(key).filter(|(_, it)| it.keeps() && means_ours(it)).collect()
    }

    /// What else a dependent needs of this back end is planned before it, as the run may have yet to change that.
    pub async fn rehearse_dependents(&self, key: &Key, effect: Effect) -> Result<()> {
        for (id, entry) in self.dependents(key) {
            let needs = entry.relations.iter().flat_map(Relations::needs);
            let needs = needs.filter(|it| Some(it.backend) == self.entry.backend());
            let mut suppliers =
                Vec::from_iter(needs.flat_map(|it| self.run.catalog.counterparts(entry, it)));
            suppliers
                .retain(|(id, it)| *id != self.id && it.keeps() && !it.meta.noop && !it.partial);
            let mut assumed = Vec::new();
            for (id, supplier) in suppliers {
                assumed.extend(
                    self.rehearse_one(id, supplier, &[]).await?.map(|effect| (supplier, effect)),
                );
            }
            assumed.push((self.entry, effect.clone()));
            self.rehearse_one(id, entry, &assumed).await?;
        }
        Ok(())
    }

    pub(super) async fn rehearse_one(
        &self,
        id: Id,
        entry: &Entry,
        assumed: &[(&Entry, Effect)],
    ) -> Result<Option<Effect>> {
        let place = Place { assumed, ..self.run.place(id, entry, Mode::Noop) };
        let outcome = match (entry.resource(), &entry.checked) {
            _ if entry.partial => Ok(None),
            (Some(resource), _) => resource.rehearse(&place).await,
            (None, checked) => checked.as_ref().map(|_| None).map_err(Clone::clone),
        };
        outcome.map_err(|error| error.during(format!("{entry} would then fail")))
    }

    pub fn assumed_step(&self, key: &Key) -> Option<Step> {
        let is_meant = |it: &Entry| {
            it.has_same_target(self.entry)
                && it.relations.iter().flat_map(Relations::keys).any(|own| own == key)
        };
        let (_, effect) = self.assumed.iter().find(|(entry, _)| is_meant(entry))?;
        Some(Step { effect: effect.clone(), is_simulated: true, finished_at: Instant::now() })
    }
}
