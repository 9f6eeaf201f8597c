//! What only the servers can tell of the order of a run.

use std::collections::HashSet;
use std::time::Instant;

use futures::{StreamExt, stream};

use super::LiveRelations;
use super::place::Place;
use crate::engine::catalog::{Entry, Id};
use crate::engine::types::Impact;
use crate::engine::{Mode, Run};
use crate::model::Ensure;

impl Run<'_> {
    /// Reads the relations of newly added removals from the server, since a removal is often declared
    /// by its title alone. Also finds the leases that removals and replacements give up. Says whether
    /// there was any new declaration.
    pub async fn learn_live_relations(&mut self) -> bool {
        let first = std::mem::replace(&mut self.live.next, self.catalog.next_id());
        let leasing = self.catalog.kept().filter(|(.., it)| !it.leases.is_empty());
        let leasing = HashSet::<Id>::from_iter(leasing.map(|(id, ..)| id));
        let new = self.catalog.entries().filter(|(id, _)| *id >= first);
        let readable = new.filter(|(_, entry)| !entry.partial && entry.as_bundle().is_none());
        let (mut leaving, mut staying): (Vec<_>, Vec<_>) =
            readable.partition(|(_, entry)| entry.ensure == Ensure::Absent);
        leaving.retain(|(_, entry)| entry.is_unnamed() || self.catalog.entries().nth(1).is_some());
        let may_replace =
            |it: &Entry| it.common().is_some_and(|it| it.replace) && leasing.len() > 1;
        staying.retain(|(id, entry)| may_replace(entry) && leasing.contains(id));
        // Errors are ignored here. Each comes up again when its resource is applied.
        let wave = Instant::now();
        let reads = leaving.into_iter().chain(staying).map(async |(id, entry)| {
            let place = Place { wave, ..self.place(id, entry, Mode::Preview) };
            Some((id, entry.resource()?.live_relations(&place).await?))
        });
        let learned: Vec<_> =
            stream::iter(reads).buffered(self.session.settings.limits.concurrency).collect().await;

        let LiveRelations { vacated, cascades, users, .. } = &mut self.live;
        for (id, (mut live, impact)) in learned.into_iter().flatten() {
            if let Some(Impact { case, cascade, follows }) = impact {
                let along = [cascade, follows].concat();
                cascades.extend((!along.is_empty()).then_some((id, along)));
                let clearing = case.losses.into_iter().flat_map(|loss| loss.cleared_by);
                users.extend(clearing.map(|key| (key, id)));
            }
            self.catalog.edit(id, |entry| {
                let Some(relations) = &mut entry.relations else { return };
                if entry.ensure == Ensure::Present {
                    live.leases.retain(|key| !relations.leases.contains(key));
                } else {
                    relations.aliases.extend(live.aliases);
                    relations.within.extend(live.within);
                    relations.uses.extend(live.uses);
                    relations.follows.extend(live.follows);
                }
                vacated.extend(live.leases.into_iter().map(|key| (id, key)));
            });
        }
        first < self.live.next
    }
}
