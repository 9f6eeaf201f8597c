//! Types and their resources, for the code that handles all alike.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;

use super::scope::Scope;
use super::{AnyBackend, Bundle, Common, Report, Session};
use crate::model::{
    Attributes, Case, Descriptor, Effect, Error, Export, Key, Listing, Need, Purpose, Relations,
    Result, Warnings, bundle_key, did_you_mean,
};
use crate::support::input::{is_joined, places, shown_key};

/// A request for every resource of a type.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub session: &'a Session,
    /// The filter attributes, which narrow it.
    pub query: &'a Common,
    pub purpose: Purpose,
    /// Whether nothing may be written, not even an index that speeds up the next listing.
    pub noop: bool,
    pub warnings: &'a Warnings,
}

/// A resource type, whatever its Rust types.
#[async_trait(?Send)]
pub trait AnyType: Send + Sync {
    fn name(&self) -> &str;

    fn backend(&self) -> &'static dyn AnyBackend;

    fn descriptor(&self) -> &Descriptor;

    fn is_bundle(&self) -> bool {
        false
    }

    /// Checks each attribute of a declaration by itself.
    fn check_schema(&self, title: &str, attributes: Attributes) -> Result<Common>;

    /// Checks, offline, a declaration that fits the schema.
    fn resolve(self: Arc<Self>, common: Common) -> Result<Checked>;

    async fn list(&self, lookup: Lookup<'_>) -> Result<Listing<Export>>;
}

impl dyn AnyType {
    /// Checks a declaration offline.
    pub fn validate(self: Arc<Self>, title: &str, attributes: Attributes) -> Result<Checked> {
        let common = self.check_schema(title, attributes)?;
        let is_blank = common.name.trim().is_empty();
        // A type's own error says more.
        let checked = self.resolve(common)?;
        if is_blank { Err(places::blank("name")) } else { Ok(checked) }
    }
}

/// A valid declaration.
pub enum Checked {
    Resource(Box<dyn AnyResource>),
    Bundle(Box<Bundle>),
}

impl Checked {
    pub fn common(&self) -> &Common {
        match self {
            Self::Resource(resource) => resource.common(),
            Self::Bundle(bundle) => &bundle.common,
        }
    }

    pub fn relations(&self) -> Relations {
        match self {
            Self::Resource(resource) => resource.relations(),
            Self::Bundle(it) => {
                Relations { files: it.files.clone(), ..Relations::of(bundle_key(&it.common.name)) }
            }
        }
    }

    pub async fn show(&self, scope: &dyn Scope, warnings: &Warnings) -> Result<Option<Export>> {
        match self {
            Self::Resource(resource) => resource.show(scope, warnings).await,
            Self::Bundle(bundle) => bundle.inventory.show(scope.turn().session).await,
        }
    }
}

/// The valid declaration of one resource, whatever its type.
#[async_trait(?Send)]
pub trait AnyResource: Any + Send + Sync {
    fn common(&self) -> &Common;

    fn relations(&self) -> Relations;

    /// [`ResourceType::prefetch`](crate::model::ResourceType::prefetch).
    async fn prefetch(&self, session: &Session);

    /// The live resource.
    async fn show(&self, scope: &dyn Scope, warnings: &Warnings) -> Result<Option<Export>>;

    /// [`Rights::missing_rights`](crate::model::Rights::missing_rights).
    async fn missing_rights(&self, scope: &dyn Scope, need: Need) -> Result<Option<Vec<String>>>;

    /// The relations of the live resource, if it can be read, and the impact of its removal, if that has
    /// [any to show](crate::model::ResourceType::HAS_LIVE_RELATIONS).
    async fn live_relations(&self, scope: &dyn Scope) -> Option<(Relations, Option<Impact>)>;

    /// What its removal or update would lose. `None` if it is gone or in sync, or a purge or prune won't delete it.
    async fn impact(&self, scope: &dyn Scope) -> Result<Option<Impact>>;

    /// What it would do, if anything. It is judged, but reserves and records nothing.
    async fn rehearse(&self, scope: &dyn Scope) -> Result<Option<Effect>>;

    /// [`Ambiguous::server_key`](crate::model::Ambiguous::server_key).
    async fn server_key(&self, scope: &dyn Scope) -> Result<Option<Key>>;

    async fn converge(&self, scope: &dyn Scope) -> Report;

    /// Drops what was read ahead, because a write may have outdated it.
    fn forget(&self);
}

/// The facts about a write, from its plan.
pub struct Impact {
    pub case: Case,
    pub cascade: Vec<Key>,
    pub follows: Vec<Key>,
}

/// The types that a session knows, by name.
#[derive(Clone)]
pub struct Registry(Arc<[Arc<dyn AnyType>]>);

impl Registry {
    pub fn new(mut types: Vec<Arc<dyn AnyType>>) -> Self {
        types.sort_by(|a, b| a.name().cmp(b.name()));
        Self(types.into())
    }

    pub fn types(&self) -> &[Arc<dyn AnyType>] {
        &self.0
    }

    /// The back ends of those types, by name.
    pub fn backends(&self) -> Vec<&'static dyn AnyBackend> {
        let mut backends: Vec<_> = self.0.iter().map(|it| it.backend()).collect();
        backends.sort_by_key(|backend| backend.name());
        backends.dedup_by_key(|backend| backend.name());
        backends
    }

    /// The back ends that may depend on the named one.
    pub fn dependents_of(&self, backend: &str) -> Vec<&'static dyn AnyBackend> {
        let mut backends = self.backends();
        backends.retain(|other| other.depends_on().contains(&backend));
        backends
    }

    pub fn find(&self, name: &str) -> Result<&Arc<dyn AnyType>> {
        self.0.iter().find(|candidate| candidate.name() == name).ok_or_else(|| {
            let hint = did_you_mean(name, self.0.iter().map(|candidate| candidate.name()));
            let name = if is_joined(name) { shown_key(name) } else { name.into() };
            Error::invalid(format!("unknown resource type '{name}'"))
                .hint(hint.unwrap_or_else(|| "`tautline types` lists them".into()))
        })
    }
}
