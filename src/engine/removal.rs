//! Removals that belong together are judged whole, before the first one: if one is refused, the others may
//! be the operator and the keys that it needs.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, stream};
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use tokio::sync::OnceCell;

use super::catalog::{Entry, Id};
use super::run::RemovalSet;
use super::run::order::Pair;
use super::run::place::Place;
use super::types::Impact;
use super::{Checked, Mode, Run};
use crate::model::{Error, ErrorKind, Judgement, Relations, Result, judge_set, lock};

impl Run<'_> {
    /// Groups the top-level removals: all that one server's purges find, and those that are related.
    pub(super) fn form_sets(&mut self) {
        let is_due = |it: &Entry| it.resource().is_some() && !it.meta.noop && !it.partial;
        let is_top_level = |it: &Entry| it.removal.is_some() && it.bundle.is_none() && is_due(it);
        let goes_alone = |it: &Entry| it.relations.iter().any(|it| it.goes_alone);
        let is_removal =
            |id: Id| self.catalog.get(id).is_some_and(|it| is_top_level(it) && !goes_alone(it));
        let removals = Vec::from_iter(self.catalog.entries().filter(|(id, _)| is_removal(*id)));
        if removals.len() < 2 {
            return;
        }
        let mut groups = UnionFind::new(self.catalog.next_id());
        let mut purges = HashMap::new();
        for (id, entry) in removals.iter().filter(|(_, entry)| entry.is_unnamed()) {
            groups.union(*id, *purges.entry((entry.target(), entry.backend())).or_insert(*id));
        }
        let related = self.needs().into_iter().map(|(pair, _)| pair).chain(self.clearances());
        for (first, second) in related.filter(|(a, b)| is_removal(*a) && is_removal(*b)) {
            groups.union(first, second);
        }
        let sets = removals.iter().map(|(id, _)| *id).into_group_map_by(|id| groups.find(*id));
        self.sets.clear();
        for members in sets.into_values().filter(|members| members.len() > 1) {
            let set = Arc::new(RemovalSet { members, refusals: OnceCell::new() });
            self.sets.extend(set.members.iter().map(|id| (*id, Arc::clone(&set))));
        }
    }

    /// A set is judged when its first member's turn comes, so whatever may clear a loss has to come before all
    /// of them. These pairs put it before one member, and that one before the rest.
    pub(super) fn set_leaders(&self) -> Vec<Pair> {
        if self.sets.is_empty() {
            return Vec::new();
        }
        let set_of = |id: &Id| self.sets.get(id).and_then(|set| set.members.first());
        let needs = self.needs().into_iter().map(|(pair, _)| pair);
        let pairs = needs.chain(self.clearances()).chain(self.departures());
        let (mut followers, mut outsiders) = (HashSet::new(), BTreeMap::<_, BTreeSet<Id>>::new());
        for (first, second) in pairs {
            match set_of(&second) {
                Some(set) if set_of(&first) != Some(set) => {
                    outsiders.entry(set).or_default().insert(first)
                }
                _ => followers.insert(second),
            };
        }
        let mut pairs = Vec::new();
        for (set, outsiders) in outsiders {
            let members = self.sets.get(set).map_or(&[][..], |it| &it.members);
            if let Some(&leader) = members.iter().find(|id| !followers.contains(id)) {
                pairs.extend(outsiders.into_iter().map(|id| (id, leader)));
                pairs.extend(members.iter().map(|id| (leader, *id)));
            }
        }
        pairs
    }

    /// Refuses a top-level removal if its set is held back.
    pub(super) async fn admit(&self, place: Place<'_>) -> Result<()> {
        let Some(set) = self.sets.get(&place.id) else { return Ok(()) };
        let judge = || self.judge_whole(&set.members, place.mode, place.wave);
        let refusals = set.refusals.get_or_init(judge).await;
        if let Some(own) = refusals.get(&place.id) {
            return Err(own.clone());
        }
        let refused = refusals.iter().find_map(|(id, error)| Some((self.catalog.get(*id)?, error)));
        // One that is gone already has nothing to hold back.
        match refused.filter(|_| lock(&self.fates).contains_key(&place.id)) {
            Some((entry, Error { message, .. })) => {
                let cause =
                    format!("it is held back, as {entry} may need it and can't go: {message}");
                Err(Error::new(ErrorKind::Skipped, cause))
            }
            None => Ok(()),
        }
    }

    /// Judges removals on one fresh look, and returns the errors of those that are refused or can't be judged.
    pub async fn judge_whole(&self, ids: &[Id], mode: Mode, wave: Instant) -> BTreeMap<Id, Error> {
        let members =
            Vec::from_iter(ids.iter().filter_map(|id| Some((*id, self.catalog.get(*id)?))));
        // Under noop nothing is at stake, and what was read for the order will do.
        let set = Some(ids).filter(|_| mode != Mode::Noop);
        if set.is_some() {
            members.iter().for_each(|(_, entry)| entry.forget());
            lock(&self.batches)
                .retain(|(.., set), _| set.is_none() || *set != ids.first().copied());
        }
        let looks = members.iter().map(async |(id, entry)| {
            let place = Place { wave, set, ..self.place(*id, entry, mode) };
            match (self.catalog.validated(*id, entry)?, place.spared()?) {
                (Checked::Resource(resource), None) => resource.impact(&place).await,
                _ => Ok(None),
            }
        });
        let impacts: Vec<_> =
            stream::iter(looks).buffered(self.session.settings.limits.concurrency).collect().await;

        let (mut refusals, mut judged, mut cases) = (BTreeMap::new(), Vec::new(), Vec::new());
        for ((id, entry), impact) in members.iter().zip(&impacts) {
            match impact {
                Ok(Some(Impact { case, .. })) => {
                    judged.push(*id);
                    cases.push((case, entry.relations.iter().flat_map(Relations::keys).collect()));
                }
                Ok(None) => {}
                Err(error) => drop(refusals.insert(*id, error.clone())),
            }
        }
        for (id, judgement) in judged.into_iter().zip(judge_set(&cases)) {
            lock(&self.fates).insert(id, judgement.fate());
            if let Judgement::Refuse(error) = judgement {
                refusals.insert(id, error);
            }
        }
        refusals
    }
}
