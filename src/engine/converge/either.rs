//! Two implementations under one type's name.

use std::sync::Arc;

use async_trait::async_trait;

use super::handler::Handler;
use crate::engine::{AnyBackend, AnyType, Backend, Checked, Common, Session};
use crate::model::{
    Attributes, Descriptor, Export, Listing, Purpose, ResourceType, Result, Warnings,
};

/// Makes one type of two that have the same name and attributes. `is_second` picks by a resource's name.
pub fn register_either<First, Second>(
    first: First,
    second: Second,
    is_second: fn(&str) -> bool,
) -> Arc<dyn AnyType>
where
    First: ResourceType<Client: Backend>,
    Second: ResourceType<Client = First::Client>,
{
    Arc::new(Either { first: Handler::new(first), second: Handler::new(second), is_second })
}

struct Either<First: ResourceType, Second: ResourceType> {
    first: Arc<Handler<First>>,
    second: Arc<Handler<Second>>,
    is_second: fn(&str) -> bool,
}

#[async_trait]
impl<First, Second> AnyType for Either<First, Second>
where
    First: ResourceType<Client: Backend>,
    Second: ResourceType<Client = First::Client>,
{
    fn name(&self) -> &str {
        self.first.name()
    }

    fn backend(&self) -> &'static dyn AnyBackend {
        self.first.backend()
    }

    fn descriptor(&self) -> &Descriptor {
        self.first.descriptor()
    }

    fn check_schema(&self, title: &str, attributes: Attributes) -> Result<Common> {
        self.first.check_schema(title, attributes)
    }

    fn resolve(self: Arc<Self>, common: Common) -> Result<Checked> {
        match (self.is_second)(&common.name) {
            true => Arc::clone(&self.second).resolve(common),
            false => Arc::clone(&self.first).resolve(common),
        }
    }

    async fn list(
        &self,
        session: &Session,
        query: &Common,
        purpose: Purpose,
        warnings: &Warnings,
    ) -> Result<Listing<Export>> {
        let mut listing = self.first.list(session, query, purpose, warnings).await?;
        let Listing { items, gaps } = self.second.list(session, query, purpose, warnings).await?;
        listing.items.extend(items);
        listing.gaps.extend(gaps);
        Ok(listing)
    }
}
