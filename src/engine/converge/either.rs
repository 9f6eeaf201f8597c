//! Two implementations under one type's name.

use std::sync::Arc;

use async_trait::async_trait;

use crate::engine::{AnyBackend, AnyType, Checked, Common, Lookup};
use crate::model::{Attributes, Descriptor, Export, Listing, Result};

/// One type made of two that have the same name and attributes.
pub struct Either {
    pub first: Arc<dyn AnyType>,
    pub second: Arc<dyn AnyType>,
    /// Picks by a resource's name.
    pub is_second: fn(&str) -> bool,
}

#[async_trait(?Send)]
impl AnyType for Either {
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
        Arc::clone(if (self.is_second)(&common.name) { &self.second } else { &self.first })
            .resolve(common)
    }

    async fn list(&self, lookup: Lookup<'_>) -> Result<Listing<Export>> {
        let mut listing = self.first.list(lookup).await?;
        let Listing { items, gaps } = self.second.list(lookup).await?;
        listing.items.extend(items);
        listing.gaps.extend(gaps);
        Ok(listing)
    }
}
