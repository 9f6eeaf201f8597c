//! The bridge from a typed [`ResourceType`] to code that handles all types alike.

use std::any::Any;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, OnceLock};

use async_trait::async_trait;

use super::converge::Managed;
use super::declaration::Common;
use super::run::Scope;
use super::{AnyBackend, Backend, Report, Session, State};
use crate::input::Checker;
use crate::resource::{
    Attributes, Context, Dependent, Descriptor, Error, Export, Key, Listing, Relations,
    ResourceType, Result, Warnings,
};

/// A resource type, whatever its Rust types.
#[async_trait]
pub trait AnyType: Send + Sync {
    fn name(&self) -> &str;

    fn backend(&self) -> &'static dyn AnyBackend;

    fn descriptor(&self) -> &Descriptor;

    /// Checks a declaration offline.
    fn validate(
        self: Arc<Self>,
        title: &str,
        attributes: Attributes,
    ) -> Result<Box<dyn AnyResource>>;

    /// Reads every resource, narrowed by the filter attributes in `query`.
    async fn list(
        &self,
        session: &Session,
        query: Attributes,
        warnings: &Warnings,
    ) -> Result<Listing<State>>;
}

/// A checked declaration, whatever its type.
#[async_trait]
pub trait AnyResource: Any + Send + Sync {
    fn common(&self) -> &Common;

    fn relations(&self) -> Relations;

    /// The live resource, if it exists.
    async fn read(&self, scope: &Scope<'_>, warnings: &Warnings) -> Result<Option<Export>>;

    /// The relations of the live resource, if it can be read, and what its removal would take along.
    async fn live_relations(&self, scope: &Scope<'_>) -> Option<(Relations, Vec<Dependent>)>;

    /// [`ResourceType::server_key`].
    async fn server_key(&self, scope: &Scope<'_>) -> Result<Option<Key>>;

    async fn converge(&self, scope: &Scope<'_>) -> Report;

    /// Drops what was read ahead, because a write may have outdated it.
    fn forget(&self);
}

/// Makes a type available to the engine.
pub fn register<T: ResourceType<Client: Backend>>(resource_type: T) -> Arc<dyn AnyType> {
    Handler::new(resource_type)
}

/// A type with its descriptor and compiled schema, each made on first use.
pub struct Handler<T> {
    pub resource_type: T,
    descriptor: OnceLock<Descriptor>,
    checker: OnceLock<Result<Checker>>,
}

impl<T: ResourceType<Client: Backend>> Handler<T> {
    pub fn new(resource_type: T) -> Arc<Self> {
        Arc::new(Self { resource_type, descriptor: OnceLock::new(), checker: OnceLock::new() })
    }

    /// Has the type check a declaration that fits its schema.
    pub fn resolve(self: Arc<Self>, mut common: Common) -> Result<Box<dyn AnyResource>> {
        let wanted = common
            .spec()
            .and_then(|spec| self.resource_type.resolve(&common.name, common.ensure, spec))
            .map_err(|error| common.secrets.scrubbed(error))?;
        common.secrets.extend(self.resource_type.secrets(&wanted));
        Ok(Box::new(Managed { handler: self, common, wanted, snapshot: Mutex::default() }))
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

    fn validate(
        self: Arc<Self>,
        title: &str,
        attributes: Attributes,
    ) -> Result<Box<dyn AnyResource>> {
        let common = self.common(title, attributes)?;
        self.resolve(common)
    }

    async fn list(
        &self,
        session: &Session,
        query: Attributes,
        warnings: &Warnings,
    ) -> Result<Listing<State>> {
        let is_filter =
            |name: &&String| self.descriptor().attribute(name).is_some_and(|known| known.filter);
        if let Some(name) = query.keys().find(|name| !is_filter(name)) {
            return Err(Error::at(name, format!("can't narrow a listing of {}", self.name())));
        }
        let common = self.common("", query)?;
        let connection = session.connect::<T::Client>(&common.target).await?;
        let context = Context::reading(&connection.client, &connection.memo, warnings);
        let listed = self.resource_type.list(&context, common.spec()?).await;
        let Listing { items, gaps } = listed.map_err(|error| warnings.scrubbed(error))?;
        let states = items.into_iter().map(|live| {
            let export = self.resource_type.export(&live)?;
            Ok(state(common.qualify(&export.name), Some(export.attributes)))
        });
        Ok(Listing { items: states.collect::<Result<_>>()?, gaps })
    }
}

/// A resource as `get` prints it.
pub fn state(name: String, attributes: Option<Attributes>) -> State {
    let ensure = if attributes.is_some() { "present" } else { "absent" };
    let head = [("name".into(), name.into()), ("ensure".into(), ensure.into())];
    head.into_iter().chain(attributes.into_iter().flatten()).collect()
}
