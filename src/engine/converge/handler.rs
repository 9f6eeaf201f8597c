//! The bridge from a typed [`ResourceType`] to code that handles all types alike.

use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;

use super::decide::check_purge;
use super::managed::Managed;
use crate::engine::declaration::Common;
use crate::engine::{AnyBackend, AnyType, Backend, Checked, Lookup};
use crate::model::{
    Attributes, Context, Descriptor, Export, Listing, OnPurge, Purpose, ResourceType, Result,
};
use crate::support::input::Checker;

/// Makes a type available to the engine, under the name that manifests use.
pub fn register<T: ResourceType<Client: Backend>>(name: &str, inner: T) -> Arc<dyn AnyType> {
    let (descriptor, checker) = Default::default();
    Arc::new(Handler { name: name.into(), resource_type: inner, descriptor, checker })
}

/// A type with its descriptor and compiled schema, each made on first use.
pub struct Handler<T> {
    name: String,
    pub resource_type: T,
    descriptor: OnceLock<Descriptor>,
    checker: OnceLock<Result<Checker>>,
}

#[async_trait(?Send)]
impl<T: ResourceType<Client: Backend>> AnyType for Handler<T> {
    fn name(&self) -> &str {
        &self.name
    }

    fn backend(&self) -> &'static dyn AnyBackend {
        &PhantomData::<T::Client>
    }

    fn descriptor(&self) -> &Descriptor {
        self.descriptor.get_or_init(|| self.resource_type.descriptor())
    }

    fn check_schema(&self, title: &str, attributes: Attributes) -> Result<Common> {
        Common::validate(self.descriptor(), &self.checker, title, attributes)
    }

    fn resolve(self: Arc<Self>, common: Common) -> Result<Checked> {
        Ok(Checked::Resource(Box::new(Managed::new(self, common)?)))
    }

    async fn list(&self, lookup: Lookup<'_>) -> Result<Listing<Export>> {
        let Lookup { session, query, purpose, noop, warnings } = lookup;
        let resource_type = &self.resource_type;
        let connection = session.connect::<T::Client>(&query.target).await?;
        let context = Context { purpose, noop, ..connection.reading(None, warnings) };
        // A type that records no owners lists all, so that each resource says why it can't be purged.
        let owned = resource_type.capabilities().owned.filter(|_| purpose == Purpose::Purge);
        owned.map(|_| check_purge(context.owner())).transpose()?;
        let Listing { items, gaps } = resource_type.list(&context, query.spec()?).await?;
        let mut exports = Vec::new();
        for live in items {
            if let Some(owned) = owned
                && owned.ownership(&context, &live).await?.on_purge(context.declarant)
                    == OnPurge::Leave
            {
                continue;
            }
            exports.push(resource_type.export(&live)?);
        }
        Ok(Listing { items: exports, gaps })
    }
}
