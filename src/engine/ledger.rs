//! What a run has written and reserved so far. Under noop, later resources learn from it how the
//! servers would look by now.

use std::collections::HashMap;

use super::catalog::Id;
use crate::resource::{Effect, Error, Key, Lease, Projection, Step};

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
pub struct Party {
    pub id: Id,
    pub simulates: bool,
}

impl Party {
    fn sees(self, is_simulated: bool) -> bool {
        self.simulates || !is_simulated
    }
}

/// The steps and leases in one target.
#[derive(Default)]
pub struct Book {
    /// By back end and kind.
    steps: HashMap<(String, String), Steps>,
    /// What was removed along with something else, and whether noop only planned that.
    taken_along: HashMap<Key, bool>,
    leases: HashMap<Key, Vec<(Party, Lease)>>,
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

    pub fn record(&mut self, party: Party, key: Key, effect: Effect) {
        let steps = self.steps.entry((key.backend.into(), key.kind.clone())).or_default();
        steps.latest.insert(key, Step { effect, is_simulated: party.simulates });
        steps.real += usize::from(!party.simulates);
    }

    pub fn record_taken_along(&mut self, party: Party, key: &Key) {
        self.taken_along.insert(key.clone(), party.simulates);
        self.record(party, key.clone(), Effect::Removed);
    }

    pub fn was_taken_along(&self, party: Party, key: &Key) -> bool {
        self.taken_along.get(key).is_some_and(|is_simulated| party.sees(*is_simulated))
    }

    pub fn step(&self, party: Party, key: &Key) -> Option<Step> {
        let step = self.steps_of(key.backend, &key.kind)?.latest.get(key)?;
        party.sees(step.is_simulated).then(|| step.clone())
    }

    pub fn simulated_steps(&self, party: Party, backend: &str, kind: &str) -> Vec<(Key, Effect)> {
        let steps = self.steps_of(backend, kind).filter(|_| party.simulates);
        let simulated =
            steps.into_iter().flat_map(|it| &it.latest).filter(|(_, it)| it.is_simulated);
        simulated.map(|(key, step)| (key.clone(), step.effect.clone())).collect()
    }

    pub fn projections(&self, party: Party) -> Vec<(Key, Projection)> {
        let steps = self.steps.values().flat_map(|steps| &steps.latest);
        let projected = steps.filter_map(|(key, step)| match &step.effect {
            Effect::Written(Some(it)) if party.sees(step.is_simulated) => {
                Some((key.clone(), it.clone()))
            }
            _ => None,
        });
        projected.collect()
    }

    pub fn revision(&self, backend: &str, kind: &str) -> usize {
        self.steps_of(backend, kind).map_or(0, |steps| steps.real)
    }

    /// The refusal for a lease that another resource holds.
    pub fn conflict(&self, party: Party, wanted: &Lease) -> Option<Error> {
        let (_, held) = self.leases.get(&wanted.key)?.iter().find(|(holder, held)| {
            holder.id != party.id && party.sees(holder.simulates) && held.overlaps(wanted)
        })?;
        Some(wanted.refusal(&held.holder))
    }

    pub fn reserve(&mut self, party: Party, leases: &[Lease]) {
        for lease in leases {
            self.leases.entry(lease.key.clone()).or_default().push((party, lease.clone()));
            self.leased_by.entry(party.id).or_default().push(lease.key.clone());
        }
    }

    /// Frees all that a resource had reserved.
    pub fn release(&mut self, id: Id) {
        for key in self.leased_by.remove(&id).unwrap_or_default() {
            self.leases.entry(key).or_default().retain(|(holder, _)| holder.id != id);
        }
    }
}
