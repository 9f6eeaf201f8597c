//! What only the servers can tell of the order of a run.

use std::collections::HashSet;
use std::time::Instant;

use futures::{StreamExt, stream};

use super::place::Place;
use super::{Dependent, LiveRelations};
use crate::engine::catalog::{Entry, Id};
use crate::engine::types::Impact;
use crate::engine::{Mode, Run};
use crate::model::{Ensure, Loss};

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
        self.learn_dependents(first, wave).await;
        first < self.live.next
    }

    /// Finds what other back ends would lose by the new entries' writes. A volume that is to name another image or
    /// user no longer declares the old one, and Nomad never shows a volume's user. So only a plan tells.
    async fn learn_dependents(&mut self, first: Id, wave: Instant) {
        let types = self.catalog.entries().filter_map(|(_, it)| it.resource_type.as_ref());
        let needed =
            HashSet::<&str>::from_iter(types.flat_map(|it| it.backend().depends_on()).copied());
        let may_harm = |entry: &Entry| {
            entry.backend().is_some_and(|own| needed.contains(own))
                && (entry.ensure == Ensure::Absent
                    || entry.relations.iter().any(|it| it.may_lock_out))
        };
        let due =
            self.catalog.entries().filter(|(id, it)| *id >= first && !it.partial && may_harm(it));
        let plans = due.map(async |(id, entry)| {
            let place = Place { wave, ..self.place(id, entry, Mode::Preview) };
            let Impact { case, .. } = entry.resource()?.impact(&place).await.ok()??;
            let clearing =
                case.losses.into_iter().flat_map(|Loss { cleared_by, elsewhere, .. }| {
                    cleared_by
                        .into_iter()
                        .map(move |key| Dependent { key, elsewhere: elsewhere.clone() })
                });
            let foreign = clearing.filter(|it| Some(it.key.backend) != entry.backend());
            Some(Vec::from_iter(foreign.map(|it| (it, id))))
        });
        let learned: Vec<_> =
            stream::iter(plans).buffered(self.session.settings.limits.concurrency).collect().await;
        self.live.dependents.extend(learned.into_iter().flatten().flatten());
    }
}
