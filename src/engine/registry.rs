//! A set of resource types.

use std::sync::Arc;

use super::AnyType;
use crate::resource::{Error, Result, did_you_mean};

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

    /// One type of each back end, to speak for it.
    pub fn backends(&self) -> Vec<&dyn AnyType> {
        let mut types: Vec<&dyn AnyType> = self.0.iter().map(Arc::as_ref).collect();
        types.sort_by_key(|resource_type| resource_type.backend());
        types.dedup_by_key(|resource_type| resource_type.backend());
        types
    }

    pub fn find(&self, name: &str) -> Result<&Arc<dyn AnyType>> {
        self.0.iter().find(|candidate| candidate.name() == name).ok_or_else(|| {
            let hint = did_you_mean(name, self.0.iter().map(|candidate| candidate.name()));
            Error::invalid(format!("unknown resource type '{name}'"))
                .hint(hint.unwrap_or_else(|| "`tautline types` lists them".into()))
        })
    }
}
