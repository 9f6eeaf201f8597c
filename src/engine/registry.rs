//! A set of resource types.

use std::sync::Arc;

use super::{AnyBackend, AnyType};
use crate::model::{Error, Result, did_you_mean};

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
            Error::invalid(format!("unknown resource type '{name}'"))
                .hint(hint.unwrap_or_else(|| "`tautline types` lists them".into()))
        })
    }
}
