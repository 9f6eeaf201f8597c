//! Two implementations under one type's name.

use std::sync::Arc;

use async_trait::async_trait;

use super::handler::{AnyResource, Handler};
use crate::engine::{AnyBackend, AnyType, Backend, Row, Session};
use crate::model::{Attributes, Descriptor, Listing, ResourceType, Result, Warnings};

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

    fn is_bundle(&self) -> bool {
        false
    }

    fn validate(
        self: Arc<Self>,
        title: &str,
        attributes: Attributes,
    ) -> Result<Box<dyn AnyResource>> {
        let common = self.first.common(title, attributes)?;
        match (self.is_second)(&common.name) {
            true => Arc::clone(&self.second).resolve(common),
            false => Arc::clone(&self.first).resolve(common),
        }
    }

    fn check_schema(&self, title: &str, attributes: Attributes) -> Result<()> {
        self.first.check_schema(title, attributes)
    }

    async fn list(
        &self,
        session: &Session,
        query: Attributes,
        is_purge: bool,
        warnings: &Warnings,
    ) -> Result<Listing<Row>> {
        let mut listing = self.first.list(session, query.clone(), is_purge, warnings).await?;
        let Listing { items, gaps } = self.second.list(session, query, is_purge, warnings).await?;
        listing.items.extend(items);
        listing.gaps.extend(gaps);
        Ok(listing)
    }
}
