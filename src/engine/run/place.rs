//! One declaration's place in its run, while it is being worked on.

use std::any::{Any, TypeId};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::Run;
use super::log::{Actor, RunLog};
use crate::engine::Mode;
use crate::engine::catalog::{Entry, Id};
use crate::engine::scope::{Duplicates, Scope, Turn};
use crate::model::{
    Effect, Fate, Key, Lease, Ledger, Loss, Membership, Purpose, Relations, Result, Step, lock,
};

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub run: &'a Run<'a>,
    pub id: Id,
    pub entry: &'a Entry,
    pub mode: Mode,
    pub purpose: Purpose,
    pub refresh: bool,
    pub wave: Instant,
    /// Its bundle, if that keeps a record of it.
    pub membership: Option<&'a Membership>,
    /// The removals that are being judged together with it, and so are read together.
    pub set: Option<&'a [Id]>,
    /// In a [rehearsal](super::rehearsal), what other resources are taken to have done.
    pub assumed: &'a [(&'a Entry, Effect)],
}

impl Run<'_> {
    pub fn place<'a>(&'a self, id: Id, entry: &'a Entry, mode: Mode) -> Place<'a> {
        let mode = if entry.meta.noop { Mode::Noop } else { mode };
        let is_recorded =
            |id: &Id| self.catalog.get(*id).is_some_and(|it| it.backend() == entry.backend());
        let expansion = entry.bundle.filter(is_recorded).and_then(|id| self.expansions.get(&id));
        let membership =
            expansion.and_then(|it| Some(&it.survey.as_ref()?.as_ref().ok()?.membership));
        let (purpose, wave) = (Purpose::Converge, Instant::now());
        Place {
            run: self,
            id,
            entry,
            mode,
            purpose,
            refresh: false,
            wave,
            membership,
            set: None,
            assumed: &[],
        }
    }
}

impl Place<'_> {
    pub fn actor(&self) -> Actor {
        Actor { id: self.id, simulates: self.mode == Mode::Noop }
    }

    pub fn log<T>(&self, action: impl FnOnce(&mut RunLog) -> T) -> T {
        let target = self.entry.target().unwrap_or_default();
        action(lock(&self.run.logs).entry(target.into()).or_default())
    }

    /// The valid declarations that want a thing present, and that name the given one of this target.
    pub fn keepers_using<'k>(&'k self, key: &'k Key) -> impl Iterator<Item = &'k Entry> {
        let catalog = &self.run.catalog;
        let means_ours = move |other: &Entry| {
            let meant = || catalog.counterparts(other, key).into_iter().map(|(_, it)| it);
            other.has_same_target(self.entry) || meant().any(|it| it.has_same_target(self.entry))
        };
        let needing = catalog.needing(key).map(|(_, other)| other);
        let kept = needing.filter(move |it| it.keeps() && it.checked.is_ok() && means_ours(it));
        kept.filter(move |other| other.relations.iter().any(|it| it.uses.contains(key)))
    }
}

#[async_trait(?Send)]
impl Scope for Place<'_> {
    fn turn(&self) -> Turn<'_> {
        let Self { run, entry, mode, purpose, refresh, membership, .. } = *self;
        let Run { session, latest, skips_dry_runs, .. } = *run;
        let follows_preview = latest.is_some_and(|it| (it.0, it.1) == (self.id, Mode::Preview));
        let (removal, is_member) = (entry.removal, entry.bundle.is_some());
        Turn {
            session,
            mode,
            purpose,
            removal,
            refresh,
            membership,
            is_member,
            follows_preview,
            skips_dry_runs,
            digester: run.digester.as_ref(),
        }
    }

    fn reference(&self) -> String {
        self.entry.to_string()
    }

    /// A removal is done if an earlier one has taken the thing along, or has purged it under another type. What
    /// runs only once is done if its bundle's record says that it has run with this content.
    fn is_done(&self) -> bool {
        let Some(Relations { identity, runs_once, .. }) = &self.entry.relations else {
            return false;
        };
        if self.entry.keeps() {
            let has_run = self.membership.and_then(|it| it.has_run.get(&identity.to_string()));
            return has_run.is_some() && has_run == runs_once.as_ref();
        }
        let removes = |step: Step| matches!(step.effect, Effect::Removed);
        let is_purged = self.entry.is_unnamed() && self.step(identity).is_some_and(removes);
        is_purged || self.log(|log| log.was_taken_along(self.actor(), identity))
    }

    fn sensitive_paths(&self) -> BTreeSet<String> {
        self.run.sensitive_paths(self.entry)
    }

    fn check_whole(&self) -> Result<()> {
        self.run.catalog.check_whole(self.entry)
    }

    fn batch(&self, implementation: TypeId, connection: u64) -> Arc<OnceCell<()>> {
        let set = self.set.and_then(|ids| ids.first().copied());
        let key = (self.entry.type_name.clone(), implementation, connection, set);
        Arc::clone(lock(&self.run.batches).entry(key).or_default())
    }

    fn peers(&self) -> Vec<&dyn Any> {
        let (catalog, finished) = (&self.run.catalog, lock(&self.run.finished));
        let unfinished =
            || (0..catalog.next_id()).filter(|id| !finished.contains_key(id)).collect();
        let ids = self.set.map_or_else(unfinished, <[Id]>::to_vec);
        let known = ids.into_iter().filter_map(|id| catalog.get(id)).filter(|it| !it.partial);
        let peers = known
            .filter(|it| it.type_name == self.entry.type_name && it.has_same_target(self.entry));
        peers.filter_map(|peer| Some(peer.resource()? as &dyn Any)).collect()
    }

    fn losses(&self, cascade: &[Key]) -> Result<Vec<Loss>> {
        self.losses_to_declarations(cascade)
    }

    fn fate(&self, key: &Key) -> Fate {
        let (declared, fates) =
            (self.run.catalog.counterparts(self.entry, key), lock(&self.run.fates));
        declared.iter().filter_map(|(id, _)| fates.get(id).copied()).min().unwrap_or(Fate::Stays)
    }

    fn has_namesakes(&self) -> bool {
        !self.possible_duplicates().is_empty()
    }

    async fn duplicates(&self, key: &Key) -> Result<Option<Duplicates>> {
        self.find_duplicates(key).await
    }

    fn reserve(&self, leases: &[Lease]) -> Result<()> {
        self.log(|log| {
            if let Some(refusal) = leases.iter().find_map(|it| log.conflict(self.actor(), it)) {
                return Err(refusal);
            }
            if self.mode != Mode::Preview && !self.entry.meta.noop {
                log.reserve(self.actor(), leases);
            }
            Ok(())
        })
    }

    fn release(&self) {
        self.log(|log| log.release(self.id));
    }

    fn record(&self, effect: Effect, cascade: &[Key]) {
        // No run makes the change of a resource with `noop: true`, so no other may count on it.
        let Some(relations) = self.entry.relations.as_ref().filter(|_| !self.entry.meta.noop)
        else {
            return;
        };
        self.log(|log| {
            relations.keys().for_each(|key| log.record(self.actor(), key.clone(), effect.clone()));
            for (key, _) in relations.shares.iter().filter(|_| self.entry.keeps()) {
                if log.step(self.actor(), key).is_none() {
                    log.record(self.actor(), key.clone(), Effect::Written(None));
                }
            }
            cascade.iter().for_each(|key| log.record_taken_along(self.actor(), key));
        });
        // Its own entry's turn is over, but the thing may have others.
        let keys = cascade.iter().chain([&relations.identity]);
        keys.flat_map(|key| self.run.catalog.naming(key)).for_each(|(_, entry)| entry.forget());
    }

    fn alert(&self, warnings: &[String]) {
        if let Some(watcher) = self.run.watcher {
            warnings.iter().for_each(|warning| watcher.warn(&self.entry.to_string(), warning));
        }
    }
}
