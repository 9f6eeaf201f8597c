//! The bridge from a typed [`ResourceType`] to code that handles all types alike.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, OnceLock};

use async_trait::async_trait;

use super::Managed;
use crate::engine::catalog::declaration::Common;
use crate::engine::run::scope::Scope;
use crate::engine::{AnyBackend, Backend, Bundle, Report, Session, State};
use crate::model::{
    Attributes, Context, Dependent, Descriptor, Error, Export, Key, Listing, Relations,
    ResourceType, Result, Stake, Warnings,
};
use crate::support::input::Checker;

/// A resource type, whatever its Rust types.
#[async_trait]
pub trait AnyType: Send + Sync {
    fn name(&self) -> &str;

    fn backend(&self) -> &'static dyn AnyBackend;

    fn descriptor(&self) -> &Descriptor;

    fn is_bundle(&self) -> bool;

    /// Checks a declaration offline.
    fn validate(
        self: Arc<Self>,
        title: &str,
        attributes: Attributes,
    ) -> Result<Box<dyn AnyResource>>;

    /// The part of [`validate`](Self::validate) that looks at each attribute by itself.
    fn check_schema(&self, title: &str, attributes: Attributes) -> Result<()>;

    /// Reads every resource, narrowed by the filter attributes in `query`. For a purge, it gives
    /// only the names, and only of those that may be purged.
    async fn list(
        &self,
        session: &Session,
        query: Attributes,
        is_purge: bool,
        warnings: &Warnings,
    ) -> Result<Listing<Row>>;
}

/// A checked declaration, whatever its type.
#[async_trait]
pub trait AnyResource: Any + Send + Sync {
    fn common(&self) -> &Common;

    fn relations(&self) -> Relations;

    fn as_bundle(&self) -> Option<&dyn Bundle>;

    /// The live resource under that name.
    async fn read(&self, scope: &Scope<'_>, name: String, warnings: &Warnings) -> Result<Row>;

    /// [`ResourceType::missing_rights`].
    async fn missing_rights(&self, scope: &Scope<'_>) -> Result<Option<Vec<String>>>;

    /// The relations of the live resource, if it can be read, and what would be removed along with it.
    async fn live_relations(&self, scope: &Scope<'_>) -> Option<(Relations, Vec<Dependent>)>;

    /// Whether pruning it without `force` will be refused, whatever else is pruned.
    async fn is_prune_refused(&self, scope: &Scope<'_>) -> Result<bool>;

    /// [`ResourceType::server_key`].
    async fn server_key(&self, scope: &Scope<'_>) -> Result<Option<Key>>;

    async fn converge(&self, scope: &Scope<'_>) -> Report;

    /// For a bundle: the warnings about its declared read-only attributes. Other resources give theirs
    /// when they converge.
    async fn output_warnings(&self, scope: &Scope<'_>) -> Result<Vec<String>>;

    /// Drops what was read ahead, because a write may have outdated it.
    fn forget(&self);
}

/// Makes a type available to the engine.
pub fn register<T: ResourceType<Client: Backend>>(resource_type: T) -> Arc<dyn AnyType> {
    Handler::new(resource_type)
}

/// As [`register`], for a type whose resources stand for many.
pub fn register_bundle<T>(resource_type: T) -> Arc<dyn AnyType>
where
    T: ResourceType<Client: Backend, Wanted: Bundle>,
{
    Arc::new(Handler {
        as_bundle: Some(|wanted: &T::Wanted| wanted),
        ..Handler::<T>::plain(resource_type)
    })
}

type AsBundle<T> = fn(&<T as ResourceType>::Wanted) -> &dyn Bundle;

/// A type with its descriptor and compiled schema, each made on first use.
pub struct Handler<T: ResourceType> {
    pub resource_type: T,
    pub as_bundle: Option<AsBundle<T>>,
    descriptor: OnceLock<Descriptor>,
    checker: OnceLock<Result<Checker>>,
}

impl<T: ResourceType<Client: Backend>> Handler<T> {
    pub fn new(resource_type: T) -> Arc<Self> {
        Self::plain(resource_type).into()
    }

    fn plain(resource_type: T) -> Self {
        let (descriptor, checker) = (OnceLock::new(), OnceLock::new());
        Self { resource_type, as_bundle: None, descriptor, checker }
    }

    /// A live resource as `get` shows it. `name` may respell the one that its export has.
    pub fn row(&self, live: &T::Live, name: impl FnOnce(&str) -> String) -> Result<Row> {
        let Export { name: own, attributes } = self.resource_type.export(live)?;
        Ok(Row::new(name(&own), Some(attributes), self.resource_type.columns(live)))
    }

    /// Has the type check a declaration that fits its schema.
    pub fn resolve(self: Arc<Self>, mut common: Common) -> Result<Box<dyn AnyResource>> {
        let wanted = common
            .spec()
            .and_then(|spec| self.resource_type.resolve(&common.name, common.ensure, spec))
            .map_err(|error| common.secrets.scrubbed(error))?;
        common.secrets.extend(self.resource_type.secrets(&wanted));
        let (snapshot, server_key) = (Mutex::default(), Mutex::default());
        Ok(Box::new(Managed { handler: self, common, wanted, snapshot, server_key }))
    }

    pub fn common(&self, title: &str, attributes: Attributes) -> Result<Common> {
        let checker = self.checker.get_or_init(|| Checker::new(self.descriptor().schema()));
        Common::validate(
            self.descriptor(),
            checker.as_ref().map_err(Clone::clone)?,
            title,
            attributes,
        )
    }
}

#[async_trait]
impl<T: ResourceType<Client: Backend>> AnyType for Handler<T> {
    fn name(&self) -> &str {
        self.resource_type.name()
    }

    fn backend(&self) -> &'static dyn AnyBackend {
        &PhantomData::<T::Client>
    }

    fn descriptor(&self) -> &Descriptor {
        self.descriptor.get_or_init(|| self.resource_type.descriptor())
    }

    fn is_bundle(&self) -> bool {
        self.as_bundle.is_some()
    }

    fn validate(
        self: Arc<Self>,
        title: &str,
        attributes: Attributes,
    ) -> Result<Box<dyn AnyResource>> {
        let common = self.common(title, attributes)?;
        self.resolve(common)
    }

    fn check_schema(&self, title: &str, attributes: Attributes) -> Result<()> {
        self.common(title, attributes).map(drop)
    }

    async fn list(
        &self,
        session: &Session,
        query: Attributes,
        is_purge: bool,
        warnings: &Warnings,
    ) -> Result<Listing<Row>> {
        let is_filter =
            |name: &&String| self.descriptor().attribute(name).is_some_and(|known| known.filter);
        if let Some(name) = query.keys().find(|name| !is_filter(name)) {
            return Err(Error::at(name, format!("can't narrow a listing of {}", self.name())));
        }
        let common = self.common("", query)?;
        let connection = session.connect::<T::Client>(&common.target).await?;
        let context = Context { is_purge, ..connection.reading(None, warnings) };
        let listed = self.resource_type.list(&context, common.spec()?).await;
        let Listing { mut items, gaps } = listed.map_err(|error| warnings.scrubbed(error))?;
        // If `stake` fails, the resource stays in the list, so that it reports why it can't be purged.
        let is_foreign =
            |live: &T::Live| self.resource_type.stake(&context, live).ok() == Some(Stake::None);
        items.retain(|live| !(is_purge && is_foreign(live)));
        let rows = items.into_iter().map(|live| {
            let mut row = self.row(&live, |name| common.qualify(name))?;
            row.state.retain(|name, _| !is_purge || name == "name" || name == "ensure");
            Ok(row)
        });
        Ok(Listing { items: rows.collect::<Result<_>>()?, gaps })
    }
}

/// A resource as `get` shows it.
pub struct Row {
    pub state: State,
    /// [`ResourceType::columns`].
    pub columns: Vec<(&'static str, String)>,
}

impl Row {
    /// Without attributes, the resource is absent.
    pub fn new(
        name: String,
        attributes: Option<Attributes>,
        columns: Vec<(&'static str, String)>,
    ) -> Self {
        let ensure = if attributes.is_some() { "present" } else { "absent" };
        let head = [("name".into(), name.into()), ("ensure".into(), ensure.into())];
        Self { state: head.into_iter().chain(attributes.into_iter().flatten()).collect(), columns }
    }
}
