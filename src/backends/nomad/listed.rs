//! Which Variables exist, by lists of their folders that a run's resources share.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use super::client::Context;
use super::variables::{self, Variable};
use super::wire::Map;
use crate::model::{Result, lock};
use crate::support::cache::{Age, CachedBy};

/// Where a variable is kept, if it exists.
pub struct Address<'a> {
    pub namespace: &'a str,
    pub folder: &'static str,
    pub name: &'a str,
}

#[derive(Default)]
struct Known {
    /// By namespace and folder.
    paths: CachedBy<(String, &'static str), Arc<HashSet<String>>>,
    /// The namespaces and paths that this run has tried to write, and a list may therefore lack.
    tried: Mutex<HashSet<(String, String)>>,
}

impl Address<'_> {
    pub fn path(&self) -> String {
        variables::path(self.folder, self.name)
    }

    /// Whether a list of that age has it, or this run has tried to write it.
    pub async fn may_exist(&self, context: &Context<'_>, age: Age) -> Result<bool> {
        let (&Self { namespace, folder, .. }, known) = (self, context.memo.get::<Known>());
        let list =
            async { variables::paths(context.client, namespace, folder).await.map(Arc::new) };
        let (paths, path) =
            (known.paths.of((namespace.into(), folder)).get(age, list).await?, self.path());
        Ok(paths.contains(&path) || lock(&known.tried).contains(&(namespace.into(), path)))
    }

    /// As [`variables::put`].
    pub async fn put(&self, context: &Context<'_>, index: u64, items: Map) -> Result<Variable> {
        let (namespace, path) = (self.namespace, self.path());
        lock(&context.memo.get::<Known>().tried).insert((namespace.into(), path.clone()));
        variables::put(context.client, namespace, &path, index, items).await
    }
}
