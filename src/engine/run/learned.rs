//! What only the servers can tell of the order of a run.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};

use crate::engine::catalog::{Entry, Id};
use crate::engine::{Mode, Run};
use crate::model::{Dependent, Ensure, Key};

#[derive(Default)]
pub struct Learned {
    /// The first ID that has not been looked up yet.
    next: Id,
    /// The leases that removals and replacements give up.
    pub vacated: Vec<(Id, Key)>,
    /// What the server would remove along with each removed resource.
    pub dependents: BTreeMap<Id, Vec<Dependent>>,
}

impl Run<'_> {
    /// Reads the relations of newly added removals from the server, since a removal is often declared
    /// by its title alone. Also finds the leases that removals and replacements give up.
    pub async fn learn_live_relations(&mut self) {
        let first = std::mem::replace(&mut self.learned.next, self.catalog.next_id());
        let wants_lease = |(_, entry): (Id, &Entry)| {
            entry.ensure == Ensure::Present
                && entry.relations.iter().any(|it| !it.leases.is_empty())
        };
        let wanting = self.catalog.entries().filter(|it| wants_lease(*it)).count();
        let readable = self
            .catalog
            .entries()
            .filter(|(id, entry)| *id >= first && !entry.partial && entry.as_bundle().is_none());
        let (mut leaving, mut staying): (Vec<_>, Vec<_>) =
            readable.partition(|(_, entry)| entry.ensure == Ensure::Absent);
        leaving.retain(|(_, entry)| entry.purge || self.catalog.entries().nth(1).is_some());
        staying.retain(|(id, entry)| {
            let may_replace = entry.resource.as_ref().is_ok_and(|it| it.common().replace);
            may_replace && wanting > 1 && wants_lease((*id, entry))
        });
        // Errors are ignored here. Each comes up again when its resource is applied.
        let reads = leaving.into_iter().chain(staying).map(async |(id, entry)| {
            let scope = self.scope(id, entry, Mode::Preview);
            Some((id, entry.resource.as_ref().ok()?.live_relations(&scope).await?))
        });
        let learned: Vec<_> =
            stream::iter(reads).buffered(self.session.settings.limits.concurrency).collect().await;

        let Learned { vacated, dependents, .. } = &mut self.learned;
        for (id, (mut live, along)) in learned.into_iter().flatten() {
            dependents.extend((!along.is_empty()).then_some((id, along)));
            self.catalog.edit(id, |entry| {
                let Some(relations) = &mut entry.relations else { return };
                if entry.ensure == Ensure::Present {
                    live.leases.retain(|key| !relations.leases.contains(key));
                } else {
                    relations.aliases.extend(live.aliases);
                    relations.within.extend(live.within);
                    relations.uses.extend(live.uses);
                }
                vacated.extend(live.leases.into_iter().map(|key| (id, key)));
            });
        }
    }
}
