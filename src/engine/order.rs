//! Which resource goes before which.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};

use super::run::Entry;
use super::{Mode, Run};
use crate::resource::{Ensure, Relations, Warnings};

impl Run<'_> {
    /// Autorequires, as pairs of indexes: the first goes before the second. A thing is created
    /// before its users and removed after them.
    pub async fn autorequires(&mut self) -> BTreeSet<(usize, usize)> {
        self.learn_relations_of_removals().await;
        let mut pairs = BTreeSet::new();
        for (index, entry) in self.entries.iter().enumerate() {
            for (needed_index, needed) in
                entry.relations.needs().flat_map(|key| self.providers(entry, key))
            {
                match (entry.ensure(), needed.ensure()) {
                    _ if needed_index == index => {}
                    (_, Some(Ensure::Absent)) => drop(pairs.insert((index, needed_index))),
                    (Some(Ensure::Present), _) => drop(pairs.insert((needed_index, index))),
                    _ => {}
                }
            }
            if entry.purge {
                // Purge can tell what is declared only once Deferred values are known.
                let partial = self
                    .among(self.unidentified.iter().copied())
                    .filter(|(_, other)| other.partial && other.backend() == entry.backend());
                pairs.extend(partial.map(|(other, _)| (other, index)));
            }
        }
        pairs
    }

    /// The paths whose Puppet `File` resources a declaration autorequires, by index.
    pub fn files(&self) -> impl Iterator<Item = (usize, &String)> {
        let present = self
            .entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| entry.ensure() == Some(Ensure::Present));
        present
            .flat_map(|(index, entry)| entry.relations.files.iter().map(move |path| (index, path)))
    }

    /// A removal is often declared by its title alone, so what it needs is read from the server.
    async fn learn_relations_of_removals(&mut self) {
        let is_removal =
            |(_, entry): &(usize, &Entry)| entry.ensure() == Some(Ensure::Absent) && !entry.partial;
        let removals: Vec<_> = self.entries.iter().enumerate().filter(is_removal).collect();
        if removals.len() < 2 && !removals.iter().any(|(_, entry)| entry.purge) {
            return;
        }
        let reads = removals
            .into_iter()
            .map(async |(index, entry)| Some((index, self.live_relations(entry).await?)));
        let learned: Vec<_> =
            stream::iter(reads).buffered(self.session.settings.limits.concurrency).collect().await;
        for (index, live) in learned.into_iter().flatten() {
            self.edit(index, |entry| {
                entry.relations.aliases.extend(live.aliases);
                entry.relations.within.extend(live.within);
                entry.relations.uses.extend(live.uses);
            });
        }
    }

    /// An error is passed over here: the resource meets it again in its own turn.
    async fn live_relations(&self, entry: &Entry) -> Option<Relations> {
        let resource = entry.resource.as_ref().ok()?;
        let export = resource
            .read(&self.job(entry, Mode::Noop, false), &Warnings::default())
            .await
            .ok()??;
        Some(entry.resource_type?.admit(&export.name, export.attributes).ok()?.relations())
    }
}
