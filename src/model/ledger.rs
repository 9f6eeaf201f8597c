//! What a type may know of the rest of its run.

use std::collections::BTreeMap;
use std::time::Instant;

use async_trait::async_trait;

use super::{Attributes, Error, Inquiry, Key, Lease, Projection, Result, Supplier, Usages};

/// The run in this resource's target: what it declares, and what it has done so far. Outside any run,
/// nothing is declared and nothing has happened, which is what the defaults say.
#[async_trait(?Send)]
pub trait Ledger {
    /// When the wave of removals that this resource belongs to began. No guard may rest on an older list.
    fn wave(&self) -> Instant {
        Instant::now()
    }

    /// What the run means to do with a thing, whether or not that has happened.
    fn intent(&self, _key: &Key) -> Option<Intent> {
        None
    }

    /// What an earlier resource did to a thing.
    fn step(&self, _key: &Key) -> Option<Step> {
        None
    }

    /// The steps on things of one kind, oldest first: all of them, or those from that moment on.
    fn steps(&self, _backend: &str, _kind: &str, _since: Option<Instant>) -> Vec<(Key, Step)> {
        Vec::new()
    }

    /// Whether the resource that declares a thing present has had its turn since that moment, and made no step.
    fn has_given_up(&self, _key: &Key, _since: Instant) -> bool {
        false
    }

    /// Whether another resource of the run holds an overlapping lease.
    fn is_leased(&self, _lease: &Lease) -> bool {
        false
    }

    /// The attributes with which the run declares a thing present.
    fn declared(&self, _key: &Key) -> Option<Attributes> {
        None
    }

    /// As [`declared`](Self::declared), unless the run is to leave that declaration unapplied.
    fn to_be_applied(&self, key: &Key) -> Option<Attributes> {
        self.declared(key)
    }

    /// Each declaration that this resource may mean by a thing of another back end.
    fn candidates(&self, _key: &Key) -> Vec<Attributes> {
        Vec::new()
    }

    /// Whether the run is to apply a thing with Deferred values that aren't known yet.
    fn is_deferred(&self, _key: &Key) -> bool {
        false
    }

    /// The same for any of its [users](Self::users).
    fn has_deferred_user(&self, _key: &Key) -> bool {
        false
    }

    /// The declaration of one that is to write a [shared](super::Relations::shares) value to this thing.
    fn sharer(&self, _key: &Key) -> Option<Attributes> {
        None
    }

    /// The things that the run declares present, and that use this one.
    fn users(&self, _key: &Key) -> Vec<Key> {
        Vec::new()
    }

    /// Whether anything that the run declares present names this thing, in any target, even if it could do without.
    fn is_named(&self, _key: &Key) -> bool {
        false
    }

    /// The kinds of thing that the run declares present inside this one.
    fn kinds_within(&self, _key: &Key) -> Vec<String> {
        Vec::new()
    }

    /// The live attributes of a thing that the run declares present, on any back end.
    async fn live(&self, _key: &Key) -> Result<Option<Attributes>> {
        Ok(None)
    }

    /// The defined type that this resource is a part of, such as `Tautline::Rbd_volume[db]`.
    fn whole(&self) -> Option<&str> {
        None
    }

    /// The things that exist already, and that the run declares to need this resource by that key.
    async fn standing_users(&self, _key: &Key) -> Result<Vec<StandingUser>> {
        Ok(Vec::new())
    }

    /// Plans the declarations that need this resource by that key, as if its write had left `projection`. It fails
    /// if one of them would.
    async fn rehearse(&self, _key: &Key, _projection: Option<Projection>) -> Result<()> {
        Ok(())
    }

    /// Plans the declaration of a thing that this resource doesn't wait for. It fails if applying that would.
    async fn foresee(&self, _key: &Key) -> Result<()> {
        Ok(())
    }

    /// What depends on a thing of this resource's back end from other back ends, in any configured target.
    async fn usages(&self, _inquiry: Inquiry<'_>) -> Usages {
        Usages::default()
    }

    /// The configured targets in which a thing of another back end may be.
    fn suppliers(&self, _key: &Key) -> Result<Vec<Supplier>> {
        Ok(Vec::new())
    }

    /// Puts a question to a back end that this resource's own depends on. The two agree on its form, and on that
    /// of the answer.
    async fn consult(
        &self,
        backend: &str,
        _target: &str,
        _question: Projection,
    ) -> Result<Projection> {
        Err(Error::refused(format!("{backend} can be asked only during a run")))
    }
}

impl Ledger for () {}

/// A declared thing as it is on its server, before its declaration is applied.
pub struct StandingUser {
    pub name: String,
    /// Whether it is a part of the same defined type as the resource that asks.
    pub is_sibling: bool,
    pub attributes: Attributes,
    /// What it needs with those attributes, and no longer with the declared ones.
    pub former_needs: Vec<Key>,
}

/// What a run means to do with a thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Intent {
    Keep,
    Remove,
    /// To remove it unless someone else holds it.
    Purge,
}

/// A change that an earlier resource made.
#[derive(Clone)]
pub struct Step {
    pub effect: Effect,
    /// Whether noop only planned it, so that the server doesn't show it.
    pub is_simulated: bool,
    pub finished_at: Instant,
}

#[derive(Clone)]
pub enum Effect {
    Written(Option<Projection>),
    Removed,
}

impl Effect {
    /// What a write left, if its plan projected a `T`.
    pub fn projection<T: 'static>(&self) -> Option<&T> {
        match self {
            Self::Written(Some(projection)) => projection.downcast_ref(),
            _ => None,
        }
    }
}

impl dyn Ledger + '_ {
    /// A change that the server doesn't show, but that a real run would have made by now.
    pub fn simulated(&self, key: &Key) -> Option<Effect> {
        self.step(key).filter(|step| step.is_simulated).map(|step| step.effect)
    }

    /// Those changes, to the things of one kind.
    pub fn simulated_steps(&self, backend: &str, kind: &str) -> BTreeMap<Key, Effect> {
        let steps = self.steps(backend, kind, None).into_iter().filter(|(_, it)| it.is_simulated);
        steps.map(|(key, step)| (key, step.effect)).collect()
    }
}
