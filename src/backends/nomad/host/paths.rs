//! Which other volumes offer a volume's directory, a part of it, or a directory that holds it.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use super::volume::{Stub, Volume};
use super::wanted::{KIND, LOCAL, volume_key};
use super::{guards, listing, lookup, spelling};
use crate::backends::nomad::client::{Context, concurrently};
use crate::backends::nomad::node::lookup::{self as nodes, Node};
use crate::backends::nomad::wire::NO_ID;
use crate::backends::nomad::{Client, key, namespace};
use crate::engine::Backend;
use crate::model::{Effect, Key, Loss, Result, unless_denied};
use crate::support::cache::{Age, CachedBy};

/// A path without what doesn't change its meaning, such as a final slash or `..`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Directory(Vec<String>);

impl Directory {
    pub fn new(path: &str) -> Self {
        // Windows takes either slash, and ignores case.
        let path = if path.starts_with('/') {
            path.into()
        } else {
            path.replace('\\', "/").to_lowercase()
        };
        let mut parts = Vec::new();
        for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
            if part == ".." { drop(parts.pop()) } else { parts.push(part.to_owned()) }
        }
        Self(parts)
    }

    /// The path, and where its links lead on this machine.
    fn with_target(path: &str) -> Vec<Self> {
        let target = Path::new(path).canonicalize().ok();
        let target = target.map(|target| Self::new(&target.to_string_lossy()));
        [Self::new(path)].into_iter().chain(target).dedup().collect()
    }

    /// The values of the directories that this one is, holds or is in.
    fn overlapping<'a, T>(&'a self, all: &'a BTreeMap<Self, T>) -> impl Iterator<Item = &'a T> {
        let above = (0..self.0.len()).filter_map(|it| all.get(&Self(self.0.get(..it)?.to_vec())));
        let within = all.range(self..).take_while(|(other, _)| other.0.starts_with(&self.0));
        above.chain(within.map(|(_, value)| value))
    }

    /// The keys of a kind for the directory itself, and then for each that holds it.
    fn keys(&self, kind: &str, node: Option<&str>) -> impl Iterator<Item = Key> {
        let paths = (0..=self.0.len()).rev().filter_map(|length| self.0.get(..length));
        paths.map(move |parts| {
            key(kind, &parts.join("/")).qualified(format!("@{}", node.unwrap_or(LOCAL)))
        })
    }
}

const OFFERED: &str = "host directory";
const HOLDING: &str = "host directory above a volume";

/// The keys by which a removal finds a declared registration. Two directories overlap if one's [`OFFERED`]
/// key is among the other's, or its first [`HOLDING`] key is.
pub fn uses(path: &Path, node: Option<&str>) -> Vec<Key> {
    let keys =
        |it: Directory| it.keys(OFFERED, node).take(1).chain(it.keys(HOLDING, node)).collect_vec();
    Directory::with_target(&path.to_string_lossy()).into_iter().flat_map(keys).collect()
}

/// What other volumes lose if this one's directory is destroyed: those that the run declares, and those that exist.
pub async fn losses(context: &Context<'_>, volume: &Volume) -> Result<Vec<Loss>> {
    let is_here = guards::is_here(context, &volume.node_id).await;
    let resolve = |path: &str| {
        if is_here { Directory::with_target(path) } else { vec![Directory::new(path)] }
    };
    let own = resolve(&volume.host_path);
    let mut losses = declared(context, volume, &own).await?;
    let list = async {
        let mut by_directory = Offers::new();
        for offer in offers(context, &volume.node_id).await? {
            for directory in resolve(&offer.path) {
                by_directory.entry(directory).or_default().push(offer.clone());
            }
        }
        Ok(Arc::new(by_directory))
    };
    let cached = context.memo.get::<Known>().by_node.of(volume.node_id.as_str());
    let all = cached.get(Age::Wave(context.ledger.wave()), list).await?;
    let sharing = own.iter().flat_map(|it| it.overlapping(&all)).flatten();
    for Offer { id, name, key, .. } in sharing.unique_by(|it| (&it.id, &it.name)) {
        let step = key.as_ref().and_then(|key| context.ledger.step(key));
        if *id != volume.id && !step.is_some_and(|step| matches!(step.effect, Effect::Removed)) {
            let loss = Loss::in_use("its directory is shared with the host volume").of(name);
            losses.push(loss.cleared_by(key.clone()).hint(HINT));
        }
    }
    Ok(losses)
}

const HINT: &str = "Move the data to a directory of its own, or remove that volume too";

async fn declared(context: &Context<'_>, volume: &Volume, own: &[Directory]) -> Result<Vec<Loss>> {
    let mut nodes = spelling::of_node(context, &volume.node_id).await?;
    // Without the right to ask, the agent's node may be this one.
    let local = unless_denied(nodes::local_id(context).await)?;
    nodes.extend(local.is_none_or(|id| id.as_ref() == Some(&volume.node_id)).then(|| LOCAL.into()));
    let keys = own.iter().cartesian_product(&nodes).flat_map(|(directory, node)| {
        directory.keys(HOLDING, Some(node)).take(1).chain(directory.keys(OFFERED, Some(node)))
    });
    let clause = "its directory is shared with the declared host volume";
    let users = keys.flat_map(|key| context.ledger.users(&key));
    Ok(users.map(|user| Loss::in_use(clause).of(user.path()).hint(HINT)).collect())
}

/// A directory that a node offers to jobs.
#[derive(Clone)]
struct Offer {
    /// Empty for a static volume.
    id: String,
    path: String,
    name: String,
    /// `None` if no declaration can remove it.
    key: Option<Key>,
}

type Offers = BTreeMap<Directory, Vec<Offer>>;

#[derive(Default)]
struct Known {
    by_node: CachedBy<String, Arc<Offers>>,
    /// By a volume's ID and index.
    paths: CachedBy<(String, u64), Option<String>>,
}

/// The servers' list is current, but lacks static volumes and the namespaces that the token may not read. The
/// node reports them all, some seconds late.
async fn offers(context: &Context<'_>, node_id: &str) -> Result<Vec<Offer>> {
    let client = context.client;
    let stubs = listing::stubs(client, namespace::ALL, Some(node_id), "").await?;
    let node = nodes::get(client, node_id).await?;
    let reads = stubs.iter().map(|stub| path_of(context, stub, node.as_ref()));
    let mut offers = Vec::new();
    for (stub, path) in stubs.iter().zip(concurrently(reads.collect()).await) {
        let (id, name) = (stub.id.clone(), format!("{}/{}", stub.namespace, stub.name));
        let key = Some(volume_key(&stub.name, Some(&stub.namespace), Some(node_id)));
        offers.extend(path?.map(|path| Offer { id, path, name, key }));
    }
    let mut unlisted = BTreeMap::from_iter(node.iter().flat_map(|node| &node.host_volumes));
    let listed: HashSet<_> = stubs.iter().map(|stub| &stub.id).collect();
    unlisted.retain(|_, mount| !listed.contains(&mount.id));
    // Only a rule for every namespace covers one that doesn't exist. What such a token isn't shown has gone.
    if unlisted.values().any(|mount| !mount.id.is_empty())
        && unless_denied(lookup::get(client, NO_ID, NO_ID).await)?.is_some()
    {
        unlisted.retain(|_, mount| mount.id.is_empty());
    }
    let mut removed = context.ledger.steps(Client::NAME, KIND, None);
    removed
        .retain(|(key, it)| key.path().ends_with(node_id) && matches!(it.effect, Effect::Removed));
    let removed: HashSet<_> = removed.into_iter().map(|(key, _)| key.name).collect();
    offers.extend(unlisted.into_iter().filter(|(name, _)| !removed.contains(*name)).map(
        |(name, mount)| Offer {
            id: mount.id.clone(),
            path: mount.path.clone(),
            name: name.clone(),
            key: None,
        },
    ));
    Ok(offers)
}

/// A list has no paths. The node's report is good for a plugin's volume, whose path doesn't change.
async fn path_of(
    context: &Context<'_>,
    stub: &Stub,
    node: Option<&Node>,
) -> Result<Option<String>> {
    let mount =
        node.and_then(|node| node.host_volumes.get(&stub.name)).filter(|it| it.id == stub.id);
    let reported = mount.map(|mount| mount.path.clone());
    if reported.is_some() && !stub.plugin_id.is_empty() {
        return Ok(reported);
    }
    let read = async {
        Ok(lookup::get(context.client, &stub.namespace, &stub.id).await?.map(|it| it.host_path))
    };
    let cached = context.memo.get::<Known>().paths.of((stub.id.clone(), stub.modify_index));
    Ok(unless_denied(cached.get(Age::Any, read).await)?.unwrap_or(reported))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directories_overlap_however_they_are_spelled() {
        for (one, other, expected) in [
            ("/no/db", "/no/db", true),
            ("/no/db", "/no/db/", true),
            ("/no/db", "//no/./db", true),
            ("/no/db", "/no/web/../db", true),
            ("/no/db", "/no/db/data/", true),
            ("/no/db", "/no", true),
            ("/no/db", "/", true),
            ("/no/db", "/no/db2", false),
            ("/no/db", "/no/DB", false),
            ("/no/db", "/no/db/../web", false),
            (r"C:\Data\db", "c:/data/DB/logs", true),
        ] {
            let own = Directory::new(one);
            let offered = BTreeMap::from([(Directory::new(other), ())]);
            assert_eq!(own.overlapping(&offered).count(), usize::from(expected), "{one} {other}");
            let declared = uses(Path::new(other), None);
            let is_found = |node| {
                let mut keys =
                    own.keys(HOLDING, Some(node)).take(1).chain(own.keys(OFFERED, Some(node)));
                keys.any(|key| declared.contains(&key))
            };
            assert_eq!((is_found(LOCAL), is_found("n2")), (expected, false), "{one} {other}");
        }
    }
}
