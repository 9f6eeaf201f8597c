//! What a run has written and reserved so far. Under noop, later resources learn from it how the
//! servers would look by now.

use std::collections::HashMap;
use std::time::Instant;

use crate::engine::catalog::Id;
use crate::model::{Effect, Error, Key, Lease, Step};

/// The resource that reads or writes a log. One that really writes doesn't see what noop only planned.
#[derive(Clone, Copy)]
pub struct Actor {
    pub id: Id,
    pub simulates: bool,
}

impl Actor {
    fn sees(self, is_simulated: bool) -> bool {
        self.simulates || !is_simulated
    }
}

/// A back end, and a kind of thing on it.
type Kind = (String, String);

/// The steps and leases in one target.
#[derive(Default)]
pub struct RunLog {
    /// Oldest first.
    steps: HashMap<Kind, Vec<(Key, Step)>>,
    latest: HashMap<Key, Step>,
    /// What was removed along with something else, and whether noop only planned that.
    taken_along: HashMap<Key, bool>,
    leases: HashMap<Key, Vec<(Actor, Lease)>>,
    leased_by: HashMap<Id, Vec<Key>>,
}

impl RunLog {
    pub fn record(&mut self, actor: Actor, key: Key, effect: Effect) {
        let step = Step { effect, is_simulated: actor.simulates, finished_at: Instant::now() };
        let steps = self.steps.entry((key.backend.into(), key.kind.clone())).or_default();
        steps.push((key.clone(), step.clone()));
        self.latest.insert(key, step);
    }

    pub fn record_taken_along(&mut self, actor: Actor, key: &Key) {
        self.taken_along.insert(key.clone(), actor.simulates);
        self.record(actor, key.clone(), Effect::Removed);
    }

    pub fn was_taken_along(&self, actor: Actor, key: &Key) -> bool {
        self.taken_along.get(key).is_some_and(|is_simulated| actor.sees(*is_simulated))
    }

    pub fn step(&self, actor: Actor, key: &Key) -> Option<Step> {
        self.latest.get(key).filter(|step| actor.sees(step.is_simulated)).cloned()
    }

    pub fn steps(&self, actor: Actor, kind: &Kind, since: Option<Instant>) -> Vec<(Key, Step)> {
        let all = self.steps.get(kind).map_or(&[][..], Vec::as_slice);
        let newer = all.iter().skip(all.partition_point(|(_, it)| Some(it.finished_at) < since));
        newer.filter(|(_, step)| actor.sees(step.is_simulated)).cloned().collect()
    }

    /// The refusal for a lease that another resource holds.
    pub fn conflict(&self, actor: Actor, wanted: &Lease) -> Option<Error> {
        let (_, held) = self.leases.get(&wanted.key)?.iter().find(|(holder, held)| {
            holder.id != actor.id && actor.sees(holder.simulates) && held.overlaps(wanted)
        })?;
        Some(held.refusal(&held.holder))
    }

    pub fn reserve(&mut self, actor: Actor, leases: &[Lease]) {
        for lease in leases {
            self.leases.entry(lease.key.clone()).or_default().push((actor, lease.clone()));
            self.leased_by.entry(actor.id).or_default().push(lease.key.clone());
        }
    }

    /// Frees all that a resource had reserved.
    pub fn release(&mut self, id: Id) {
        for key in self.leased_by.remove(&id).unwrap_or_default() {
            self.leases.entry(key).or_default().retain(|(holder, _)| holder.id != id);
        }
    }
}
