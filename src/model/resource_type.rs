//! What a resource type must do, and what it may do besides.

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde::de::DeserializeOwned;

use super::{
    Attributes, Context, Descriptor, Ensure, Error, Export, Found, Key, Listing, Need, Ownership,
    Plan, Relations, Result, Transition, Verdict, declared_part,
};

/// One type of resource.
///
/// A type says how to read, compare and write. The engine does the rest: it validates input, judges
/// what a plan would lose, hides secrets, reserves leases, retries, and reads back each write.
#[async_trait(?Send)]
pub trait ResourceType: Sized + Send + Sync + 'static {
    /// The client of the server that holds these resources.
    type Client: Sync;
    /// The type's own attributes, as declared. An omitted one is `None`, and unmanaged.
    type Spec: DeserializeOwned;
    /// A checked declaration, with its identity worked out.
    type Wanted: Send + Sync;
    /// A resource as the server holds it.
    type Live: Clone + Send + Sync;
    /// What [`plan`](Self::plan) hands to [`apply`](Self::apply).
    type Write: Send + Sync;

    /// Whether the server turns down a write that was planned on an outdated read, or sent twice.
    /// If not, the engine reads again just before writing, and never repeats a lost write.
    const CONDITIONAL_WRITES: bool;

    /// Whether a removal's plan can show relations that no declaration does. It is then also planned before
    /// the run, to order that.
    const HAS_LIVE_RELATIONS: bool = false;

    /// The attributes and documentation. Called once, and only if the type is used.
    fn descriptor(&self) -> Descriptor;

    /// Checks offline what the schema can't. `spec` is empty when a resource is only looked up, so
    /// attributes that only creation needs are demanded by [`plan`](Self::plan).
    fn resolve(&self, name: &str, ensure: Ensure, spec: Self::Spec) -> Result<Self::Wanted>;

    /// Which thing this is, and which others it needs.
    fn relations(&self, wanted: &Self::Wanted) -> Relations;

    /// Tells where the declaration has Sensitive values, each as an attribute and the keys inside it. It is for a
    /// type whose server can remember that. Others list their [`free_text`](Descriptor::free_text).
    fn note_sensitive(&self, _wanted: &mut Self::Wanted, _paths: &[Vec<String>]) {}

    /// Secret text that the server may echo: in the live resource or, without one, in the declaration,
    /// where the schema doesn't mark it as such.
    fn secrets(&self, _wanted: &Self::Wanted, _live: Option<&Self::Live>) -> Vec<String> {
        Vec::new()
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities::NONE
    }

    /// Reads one resource. `None` means that the server definitely has none.
    async fn read(
        &self,
        context: &Context<'_, Self::Client>,
        wanted: &Self::Wanted,
    ) -> Result<Option<Self::Live>>;

    /// Reads many in few requests, answering in the same order. After an error or a short answer,
    /// the engine reads the others one by one.
    async fn read_many(
        &self,
        _context: &Context<'_, Self::Client>,
        _wanted: &[&Self::Wanted],
    ) -> Result<Vec<Found<Self::Live>>> {
        Ok(Vec::new())
    }

    /// Starts on what `read_many` will need, while the declarations of a large run are still being checked.
    async fn prefetch(&self, _context: &Context<'_, Self::Client>) {}

    /// Reads every resource. `query` holds those attributes that the descriptor lists as filters.
    async fn list(
        &self,
        context: &Context<'_, Self::Client>,
        query: Self::Spec,
    ) -> Result<Listing<Self::Live>>;

    /// Spells a live resource as a declaration that plans no change.
    fn export(&self, live: &Self::Live) -> Result<Export>;

    /// A live resource's attributes, as far as a change in them is drift. Keys are spelled as in a change's path.
    fn managed(
        &self,
        _wanted: &Self::Wanted,
        declared: &Attributes,
        live: &Self::Live,
    ) -> Result<Attributes> {
        Ok(declared_part(declared, &self.export(live)?.attributes.into()))
    }

    /// Works out a transition, reading more if need be but writing nothing.
    async fn plan(
        &self,
        context: &Context<'_, Self::Client>,
        wanted: &Self::Wanted,
        transition: Transition<'_, Self::Live>,
    ) -> Result<Verdict<Self::Write>>;

    /// Under noop, asks the server whether it would accept the write, where it offers a dry run.
    async fn dry_run(
        &self,
        _context: &Context<'_, Self::Client>,
        _wanted: &Self::Wanted,
        _write: &Self::Write,
    ) -> Result<()> {
        Ok(())
    }

    /// Writes, and returns the resource if the server's replies show it. Otherwise the engine reads it
    /// back. Either way the engine then plans again, to verify that nothing is left to change.
    async fn apply(
        &self,
        context: &Context<'_, Self::Client>,
        wanted: &Self::Wanted,
        write: Self::Write,
    ) -> Result<Found<Self::Live>>;

    /// What `apply` checks after this write, for the engine to do if the write's reply is lost.
    fn second_look(&self, _write: &Self::Write) -> Option<Box<dyn SecondLook<Self>>> {
        None
    }

    /// Waits until a resource that is in sync is also fit for use. Not called under noop.
    async fn await_ready(
        &self,
        _context: &Context<'_, Self::Client>,
        _wanted: &Self::Wanted,
        _live: &Self::Live,
    ) -> Result<()> {
        Ok(())
    }
}

/// A check that a write doesn't clash with one that another run made at the same moment.
#[async_trait(?Send)]
pub trait SecondLook<T: ResourceType>: Send + Sync {
    /// `now` may or may not show the write. After a clash, this takes the write back and gives a conflict,
    /// or else refuses.
    async fn take(&self, context: &Context<'_, T::Client>, now: &T::Live) -> Result<()>;
}

/// What a type can do beyond the core.
pub struct Capabilities<'a, T: ResourceType> {
    pub owned: Option<&'a dyn Owned<T>>,
    pub ambiguous: Option<&'a dyn Ambiguous<T>>,
    pub exclusive: Option<&'a dyn Exclusive<T>>,
    pub rights: Option<&'a dyn Rights<T>>,
}

impl<T: ResourceType> Capabilities<'_, T> {
    pub const NONE: Self = Self { owned: None, ambiguous: None, exclusive: None, rights: None };
}

/// What a purge or prune writes to a thing that it doesn't delete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// The declarant gives up its hold.
    LetGo,
    /// The thing is marked as dropped, so that a later run can tell how long it has waited.
    MarkDropped,
}

/// The server records whose each resource is, so that it can be purged.
#[async_trait(?Send)]
pub trait Owned<T: ResourceType> {
    async fn ownership(
        &self,
        context: &Context<'_, T::Client>,
        live: &T::Live,
    ) -> Result<Ownership>;

    /// Enters a resource that is in sync wherever a purge looks for it, if it isn't there yet, as after an
    /// upgrade. That is no change to the resource, and isn't reported. Not called under noop.
    async fn index(&self, _context: &Context<'_, T::Client>, _live: &T::Live) -> Result<()> {
        Ok(())
    }

    /// The paths, such as `labels.tier`, that [`record_sensitive`](Self::record_sensitive) has noted.
    fn once_sensitive(&self, _live: &T::Live) -> BTreeSet<String> {
        BTreeSet::new()
    }

    /// Notes on the server that a resource which is in sync has Sensitive values at these paths, so that other nodes
    /// and commands hide them too. Like [`index`](Self::index), it isn't reported, nor called under noop.
    async fn record_sensitive(
        &self,
        _context: &Context<'_, T::Client>,
        _wanted: &T::Wanted,
        _live: &T::Live,
        _paths: BTreeSet<String>,
    ) -> Result<()> {
        Ok(())
    }

    /// Only a type whose resources can be shared, kept or made to wait is asked for this.
    async fn plan_release(
        &self,
        _context: &Context<'_, T::Client>,
        _live: &T::Live,
        _release: Release,
    ) -> Result<Plan<T::Write>> {
        Err(Error::refused("it isn't this catalog's alone to remove"))
    }
}

/// Two titles can mean one thing, in a way that only the server can tell.
#[async_trait(?Send)]
pub trait Ambiguous<T: ResourceType> {
    /// The canonical key of the thing that a declaration means, however its title is spelled. `None` if
    /// the server decides that only when it creates the thing.
    async fn server_key(
        &self,
        context: &Context<'_, T::Client>,
        wanted: &T::Wanted,
        live: Option<&T::Live>,
    ) -> Result<Option<Key>>;

    /// Warns if a removal has found nothing only because its declaration is mistaken.
    async fn explain_absence(
        &self,
        _context: &Context<'_, T::Client>,
        _wanted: &T::Wanted,
    ) -> Result<()> {
        Ok(())
    }
}

/// The server has no conditional writes, but a lock that keeps other runs away from a resource.
#[async_trait(?Send)]
pub trait Exclusive<T: ResourceType> {
    /// Waits for the lock, if the declaration needs one. The engine holds it while it reads, plans, judges, writes
    /// and verifies.
    async fn lock(
        &self,
        context: &Context<'_, T::Client>,
        wanted: &T::Wanted,
    ) -> Result<Option<Box<dyn Lock>>>;
}

/// A lock that is held. It must also free itself if it is dropped, or if the run is killed.
#[async_trait(?Send)]
pub trait Lock: Send + Sync {
    async fn release(self: Box<Self>);
}

/// The type knows which rights a declaration needs.
#[async_trait(?Send)]
pub trait Rights<T: ResourceType> {
    /// For `doctor`: those that the credentials lack. With `None`, the back end's general check applies.
    async fn missing_rights(
        &self,
        context: &Context<'_, T::Client>,
        wanted: &T::Wanted,
        need: Need,
    ) -> Result<Option<Vec<String>>>;
}
