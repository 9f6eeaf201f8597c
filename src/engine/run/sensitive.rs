//! Where things have ever had Sensitive values. Not every server has a place to record that, so the caller may.

use std::collections::{BTreeMap, BTreeSet};

use super::Run;
use crate::engine::catalog::{Entry, Id};
use crate::model::short_hash;

/// Paths such as `labels.tier`, by a hash of the thing's target and key.
pub type OnceSensitive = BTreeMap<String, BTreeSet<String>>;

impl Run<'_> {
    /// The paths at which an entry's thing is or was Sensitive.
    pub fn sensitive_paths(&self, entry: &Entry) -> BTreeSet<String> {
        let earlier =
            (!self.once_sensitive.is_empty()).then(|| self.once_sensitive.get(&thing(entry)?));
        declared(entry).chain(earlier.flatten().into_iter().flatten().cloned()).collect()
    }

    /// What the caller has to add to [`once_sensitive`](Self::once_sensitive), for a declaration and its members.
    pub fn newly_sensitive(&self, id: Id) -> OnceSensitive {
        let members = self.expansions.get(&id).into_iter().flat_map(|it| &it.members);
        let entries = members.chain([&id]).filter_map(|id| self.catalog.get(*id));
        let marked = entries.filter(|it| it.as_bundle().is_none() && declared(it).next().is_some());
        let all = marked.filter_map(|entry| Some((thing(entry)?, self.sensitive_paths(entry))));
        all.filter(|(thing, paths)| self.once_sensitive.get(thing) != Some(paths)).collect()
    }
}

fn thing(entry: &Entry) -> Option<String> {
    Some(short_hash(&format!("{} {}", entry.target()?, entry.relations.as_ref()?.identity), 8))
}

/// Those of secret attributes need no record.
fn declared(entry: &Entry) -> impl Iterator<Item = String> {
    let is_open = |name: &String| {
        let attribute = entry.resource_type.as_ref().and_then(|it| it.descriptor().attribute(name));
        name != "ensure" && attribute.is_some_and(|it| !it.secret)
    };
    let paths = entry.common().into_iter().flat_map(|common| &common.sensitive);
    paths.filter(move |path| path.first().is_some_and(is_open)).map(|path| path.join("."))
}
