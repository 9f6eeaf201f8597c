//! What a run has written and reserved so far. Under noop, later resources learn from it how the
//! servers would look by now.

use std::collections::HashMap;
use std::time::Instant;

use crate::engine::catalog::Id;
use crate::model::{Effect, Error, Key, Lease, Step};

/// The steps and leases of a run, by target.
#[derive(Default)]
pub struct Books(HashMap<String, Book>);

impl Books {
    pub fn of(&mut self, target: &str) -> &mut Book {
        self.0.entry(target.into()).or_default()
    }
}

/// The resource that reads or writes a book. One that really writes doesn't see what noop only planned.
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

/// The steps and leases in one target.
#[derive(Default)]
pub struct Book {
    /// By back end and kind.
    steps: HashMap<(String, String), Steps>,
    /// Oldest first.
    projected_writes: Vec<(Key, Step)>,
    /// What was removed along with something else, and whether noop only planned that.
    taken_along: HashMap<Key, bool>,
    leases: HashMap<Key, Vec<(Actor, Lease)>>,
    leased_by: HashMap<Id, Vec<Key>>,
}

#[derive(Default)]
struct Steps {
    latest: HashMap<Key, Step>,
    real: usize,
}

impl Book {
    fn steps_of(&self, backend: &str, kind: &str) -> Option<&Steps> {
        self.steps.get(&(backend.into(), kind.into()))
    }

    pub fn record(&mut self, actor: Actor, key: Key, effect: Effect) {
        let steps = self.steps.entry((key.backend.into(), key.kind.clone())).or_default();
        let step = Step { effect, is_simulated: actor.simulates, finished_at: Instant::now() };
        if let Effect::Written(Some(_)) = step.effect {
            self.projected_writes.push((key.clone(), step.clone()));
        }
        steps.latest.insert(key, step);
        steps.real += usize::from(!actor.simulates);
    }

    pub fn record_taken_along(&mut self, actor: Actor, key: &Key) {
        self.taken_along.insert(key.clone(), actor.simulates);
        self.record(actor, key.clone(), Effect::Removed);
    }

    pub fn was_taken_along(&self, actor: Actor, key: &Key) -> bool {
        self.taken_along.get(key).is_some_and(|is_simulated| actor.sees(*is_simulated))
    }

    pub fn step(&self, actor: Actor, key: &Key) -> Option<Step> {
        let step = self.steps_of(key.backend, &key.kind)?.latest.get(key)?;
        actor.sees(step.is_simulated).then(|| step.clone())
    }

    pub fn simulated_steps(&self, actor: Actor, backend: &str, kind: &str) -> Vec<(Key, Effect)> {
        let steps = self.steps_of(backend, kind).filter(|_| actor.simulates);
        let simulated =
            steps.into_iter().flat_map(|it| &it.latest).filter(|(_, it)| it.is_simulated);
        simulated.map(|(key, step)| (key.clone(), step.effect.clone())).collect()
    }

    pub fn steps(&self, actor: Actor, backend: &str, kind: &str) -> Vec<(Key, Step)> {
        let latest = self.steps_of(backend, kind).into_iter().flat_map(|it| &it.latest);
        let seen = latest.filter(|(_, step)| actor.sees(step.is_simulated));
        seen.map(|(key, step)| (key.clone(), step.clone())).collect()
    }

    pub fn projected_writes(&self, actor: Actor, since: Option<Instant>) -> Vec<(Key, Step)> {
        let older = self.projected_writes.partition_point(|(_, it)| Some(it.finished_at) < since);
        let newer = self.projected_writes.iter().skip(older);
        newer.filter(|(_, step)| actor.sees(step.is_simulated)).cloned().collect()
    }

    pub fn revision(&self, backend: &str, kind: &str) -> usize {
        self.steps_of(backend, kind).map_or(0, |steps| steps.real)
    }

    /// The refusal for a lease that another resource holds.
    pub fn conflict(&self, actor: Actor, wanted: &Lease) -> Option<Error> {
        let (_, held) = self.leases.get(&wanted.key)?.iter().find(|(holder, held)| {
            holder.id != actor.id && actor.sees(holder.simulates) && held.overlaps(wanted)
        })?;
        Some(wanted.refusal(&held.holder))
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
