//! Which Variables exist, by lists of their folders that a run's resources share.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use super::client::Context;
use super::variables::{self, Variable};
use super::wire::Map;
use crate::model::{Result, lock, unless_denied};
use crate::support::cache::{Age, CachedBy};

/// Where a variable is kept, if it exists.
pub struct Address<'a> {
    pub namespace: &'a str,
    pub folder: &'static str,
    pub name: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Present,
    Absent,
    /// A write is under way, or has failed and may yet have landed.
    Doubtful,
    /// The token may not list its folder.
    Hidden,
}

#[derive(Default)]
struct Known {
    /// By namespace and folder.
    paths: CachedBy<(String, &'static str), Arc<HashSet<String>>>,
    /// The namespaces and paths that this run has tried to write, and whether it surely has. A list may lack them.
    tried: Mutex<HashMap<(String, String), bool>>,
}

impl Address<'_> {
    pub fn path(&self) -> String {
        variables::path(self.folder, self.name)
    }

    /// By a list of that age, and this run's writes.
    pub async fn presence(&self, context: &Context<'_>, age: Age) -> Result<Presence> {
        let (&Self { namespace, folder, .. }, known) = (self, context.memo.get::<Known>());
        let list =
            async { variables::paths(context.client, namespace, folder).await.map(Arc::new) };
        let listed = known.paths.of((namespace.into(), folder)).get(age, list).await;
        let Some(paths) = unless_denied(listed)? else { return Ok(Presence::Hidden) };
        Ok(match (paths.contains(&self.path()), lock(&known.tried).get(&self.key())) {
            (true, _) | (_, Some(true)) => Presence::Present,
            (false, Some(false)) => Presence::Doubtful,
            (false, None) => Presence::Absent,
        })
    }

    /// As [`variables::put`].
    pub async fn put(&self, context: &Context<'_>, index: u64, items: Map) -> Result<Variable> {
        let known = context.memo.get::<Known>();
        lock(&known.tried).entry(self.key()).or_default();
        let written =
            variables::put(context.client, self.namespace, &self.path(), index, items).await?;
        lock(&known.tried).insert(self.key(), true);
        Ok(written)
    }

    fn key(&self) -> (String, String) {
        (self.namespace.into(), self.path())
    }
}
