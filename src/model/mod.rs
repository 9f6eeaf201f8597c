//! What a resource type is: the trait, and the values that pass through it. No I/O happens here.

mod change;
mod context;
mod descriptor;
mod diagnosis;
mod error;
mod escapes;
mod key;
mod owner;
mod plan;
mod redact;
mod relations;
mod schema;
mod secret;
pub mod sensitive;
mod usage;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use change::{Change, Changes};
pub use context::{Context, Effect, Intent, Ledger, Memo, Step, Warnings, lock};
pub use descriptor::{Attribute, Descriptor, Misuse, Role};
pub use diagnosis::{Diagnosis, Need};
pub use error::{Error, ErrorKind, Result, did_you_mean, enumerate, unless_denied};
pub use key::{Key, short_hash};
pub use owner::{Membership, Stake, bundle_key, check_owner, other_owner};
pub use plan::{Dependent, Lease, Plan, Projection, Transition, Verdict};
pub use redact::Secrets;
pub use relations::Relations;
pub use schema::{alternatives, holds_secret, is_secret, json_types, schema_of};
pub use secret::{REDACTED, Secret};
pub use usage::Usage;

/// A resource's attributes by name.
pub type Attributes = serde_json::Map<String, Value>;

/// Whether a resource should exist.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ensure {
    #[default]
    Present,
    Absent,
}

/// A live resource, spelled as a manifest would declare it.
#[derive(Debug)]
pub struct Export {
    /// A name that identifies the resource with no other attribute's help.
    pub name: String,
    /// Declarable attributes and outputs. A secret is left out or is [`REDACTED`].
    pub attributes: Attributes,
}

impl Export {
    /// Exports a struct's fields, leaving out those that are `None`.
    pub fn new(name: impl Into<String>, fields: impl Serialize) -> Result<Self> {
        match serde_json::to_value(fields) {
            Ok(Value::Object(mut attributes)) => {
                attributes.retain(|_, value| !value.is_null());
                Ok(Self { name: name.into(), attributes })
            }
            _ => Err(Error::invalid("the resource can't be written as attributes")),
        }
    }

    /// Exports the declarable attributes, then the outputs.
    pub fn with_outputs(
        name: impl Into<String>,
        spec: impl Serialize,
        outputs: impl Serialize,
    ) -> Result<Self> {
        let mut export = Self::new(name, spec)?;
        export.attributes.extend(Self::new("", outputs)?.attributes);
        Ok(export)
    }
}

/// What a batched read, or the reply to a write, shows of one resource.
#[derive(Clone, Debug)]
pub enum Found<Live> {
    /// It exists.
    Present(Live),
    /// It definitely doesn't exist.
    Absent,
    /// It can't tell, so the engine reads this one alone.
    Unknown,
}

impl<Live> From<Option<Live>> for Found<Live> {
    fn from(live: Option<Live>) -> Self {
        live.map_or(Self::Absent, Self::Present)
    }
}

/// A list that may be incomplete.
#[derive(Clone, Debug)]
pub struct Listing<Item> {
    pub items: Vec<Item>,
    /// What couldn't be read and why, each as a clause.
    pub gaps: Vec<String>,
}

impl<Item> Default for Listing<Item> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<Item> From<Vec<Item>> for Listing<Item> {
    fn from(items: Vec<Item>) -> Self {
        Self { items, gaps: Vec::new() }
    }
}

/// One type of resource.
///
/// A type says how to read, compare and write. The engine does the rest: it validates input, enforces
/// `replace` and `force`, hides secrets, reserves leases, retries, and reads back each write.
#[async_trait]
pub trait ResourceType: Send + Sync + 'static {
    /// The client of the server that holds these resources.
    type Client: Sync;
    /// The type's own attributes, as declared. An omitted one is `None`, and unmanaged.
    type Spec: DeserializeOwned + Send;
    /// A checked declaration, with its identity worked out.
    type Wanted: Send + Sync;
    /// A resource as the server holds it.
    type Live: Clone + Send + Sync;
    /// What [`plan`](Self::plan) hands to [`apply`](Self::apply).
    type Write: Send + Sync;

    /// Whether the server turns down a write that was planned on an outdated read, or sent twice.
    /// If not, the engine reads again just before writing, and never repeats a lost write.
    const CONDITIONAL_WRITES: bool;

    /// Whether two different titles can mean one thing, in a way that only the server can tell. Such a
    /// type implements [`server_key`](Self::server_key).
    const AMBIGUOUS_TITLES: bool = false;

    /// The name used in manifests.
    fn name(&self) -> &str;

    /// The attributes and documentation. Called once, and only if the type is used.
    fn descriptor(&self) -> Descriptor;

    /// Checks offline what the schema can't. `spec` is empty when a resource is only looked up, so
    /// attributes that only creation needs are demanded by [`plan`](Self::plan).
    fn resolve(&self, name: &str, ensure: Ensure, spec: Self::Spec) -> Result<Self::Wanted>;

    /// Which thing this is, and which others it needs.
    fn relations(&self, wanted: &Self::Wanted) -> Relations;

    /// Secret text in a declaration that the schema doesn't mark as such.
    fn secrets(&self, _wanted: &Self::Wanted) -> Vec<String> {
        Vec::new()
    }

    /// Secret text in a live resource, which the server may echo.
    fn live_secrets(&self, _live: &Self::Live) -> Vec<String> {
        Vec::new()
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

    /// Reads every resource. `query` holds those attributes that the descriptor lists as filters. For a
    /// purge, it may leave out those that belong to someone else.
    async fn list(
        &self,
        context: &Context<'_, Self::Client>,
        query: Self::Spec,
    ) -> Result<Listing<Self::Live>>;

    /// Spells a live resource as a declaration that plans no change.
    fn export(&self, live: &Self::Live) -> Result<Export>;

    /// The live values that declared read-only attributes are compared with.
    fn outputs(&self, live: &Self::Live) -> Result<Attributes> {
        Ok(self.export(live)?.attributes)
    }

    /// The canonical key of the thing that a declaration means, however its title is spelled. `None` if
    /// the server decides that only when it creates the thing.
    async fn server_key(
        &self,
        _context: &Context<'_, Self::Client>,
        _wanted: &Self::Wanted,
        _live: Option<&Self::Live>,
    ) -> Result<Option<Key>> {
        Ok(None)
    }

    /// What the server would remove along with this resource. It is used to order the run, and to check
    /// a prune beforehand. The other guards use the list in the removal's plan.
    async fn dependents(
        &self,
        _context: &Context<'_, Self::Client>,
        _live: &Self::Live,
    ) -> Result<Vec<Dependent>> {
        Ok(Vec::new())
    }

    /// Warns if a removal has found nothing only because its declaration is mistaken.
    async fn explain_absence(
        &self,
        _context: &Context<'_, Self::Client>,
        _wanted: &Self::Wanted,
    ) -> Result<()> {
        Ok(())
    }

    /// What the current purge or prune may do with this resource.
    fn stake(&self, _context: &Context<'_, Self::Client>, _live: &Self::Live) -> Result<Stake> {
        Err(Error::refused("purge is refused: the server doesn't record who created a resource")
            .hint("Declare each unwanted one with ensure => absent"))
    }

    /// Why pruning it needs `force`. It is asked before anything is pruned, so it must leave out what
    /// the removal of another member may resolve.
    async fn prune_hazards(
        &self,
        _context: &Context<'_, Self::Client>,
        _live: &Self::Live,
    ) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Plans to withdraw this owner from a [shared](Stake::Shared) resource, and leave it to the others.
    async fn plan_withdrawal(
        &self,
        _context: &Context<'_, Self::Client>,
        _live: &Self::Live,
    ) -> Result<Plan<Self::Write>> {
        Err(Error::refused("it isn't purged, as others declare it too"))
    }

    /// For `doctor`: the rights that a declaration needs and the credentials lack. With `None`, the
    /// back end's general check of rights applies instead.
    async fn missing_rights(
        &self,
        _context: &Context<'_, Self::Client>,
        _wanted: &Self::Wanted,
        _need: Need,
    ) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    /// What a table shows of a live resource beside its attributes, by heading.
    fn columns(&self, _live: &Self::Live) -> Vec<(&'static str, String)> {
        Vec::new()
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
