//! Who wrote which fields of a live object.

use serde_json::Value;

use super::fields::Fields;
use super::marks::{self, Marks};
use crate::backends::kubernetes::api::object::{Collection, Object};
use crate::backends::kubernetes::api::requests::FIELD_MANAGER;
use crate::backends::kubernetes::api::tree;
use crate::model::{Holder, Ownership, Result};

/// The managers whose fields a manifest adopts, because they too applied a file: both forms of `kubectl
/// apply`, and the HTTP libraries of garethr/kubernetes.
const PREDECESSORS: [&str; 4] = ["kubectl", "kubectl-client-side-apply", "rest-client", "Ruby"];

/// The managers that only created an object: kubectl's imperative commands, the server's name for an
/// unrecorded author, and our own writes other than apply. Hand edits have other names.
const CREATORS: [&str; 6] = [
    "kubectl-create",
    "kubectl-expose",
    "kubectl-replace",
    "kubectl-run",
    "before-first-apply",
    FIELD_MANAGER,
];

/// The tools that keep an object as declared, but without server-side apply.
const DEPLOYERS: [&str; 4] =
    ["helm", "argocd-controller", "argocd-application-controller", "HashiCorp"];

/// With `--save-config`, a creation counts as the first `kubectl apply`.
const SAVED_CONFIG: tree::Path<'static> =
    &["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"];

/// The prefix of the field managers of inline RBD volumes.
const VOLUME_MANAGERS: &str = "tautline-volume-";

/// The field manager under which a catalog applies.
pub fn field_manager(owner: Option<&str>) -> String {
    owner.map_or_else(|| FIELD_MANAGER.into(), |owner| format!("{FIELD_MANAGER}:{owner}"))
}

pub fn owner_behind(manager: &str) -> Option<&str> {
    manager.strip_prefix(FIELD_MANAGER)?.strip_prefix(':')
}

/// An object's ownership. A catalog whose fields it has holds it, even if it has left no mark.
pub fn ownership(collection: &Collection, object: &Object) -> Result<Ownership> {
    let mut ownership = Marks::of(collection, object).ownership;
    let managers = Managers::of(&object.parse()?, None);
    let declared = |entry: &Entry| {
        let mut fields = entry.fields.clone();
        fields.retain_metadata(|key| !marks::is_mark(key));
        fields
    };
    let peers =
        managers.0.iter().filter(|it| it.manager == Manager::Peer && !declared(it).is_leaf());
    let ownerless = managers.0.iter().filter(|it| it.manager == Manager::Us);
    let ownerless =
        ownerless.filter(|it| !declared(it).without(&managers.only(&[Manager::Peer])).is_leaf());
    for owner in peers.chain(ownerless).map(|entry| owner_behind(&entry.name)) {
        if !ownership.holders.iter().any(|holder| holder.owner.as_deref() == owner) {
            ownership.holders.insert(Holder::plain(owner));
        }
    }
    Ok(ownership)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manager {
    /// This catalog's server-side apply.
    Us,
    /// A catalog without an owner, when this one has one. It may be this same catalog, before it got its owner.
    Unowned,
    /// Another owner's catalog.
    Peer,
    Predecessor,
    Creator,
    /// `kubernetes_rbd_volume_source`, for an inline volume.
    Volume,
    /// Someone else who applies, and so has declared their fields.
    Applier,
    /// A person or controller who changed the object.
    Editor,
}

#[derive(Debug)]
struct Entry {
    manager: Manager,
    name: String,
    fields: Fields,
    is_subresource: bool,
}

/// The entries of `metadata.managedFields`.
#[derive(Debug)]
pub struct Managers(Vec<Entry>);

/// Fields that a write takes from another manager that has declared them.
pub struct Takeover<'a> {
    /// The owner, if it is another catalog.
    pub owner: Option<&'a str>,
    pub manager: &'a str,
    pub paths: Vec<String>,
}

impl Managers {
    /// As the catalog of that `owner` sees them.
    pub fn of(object: &Value, owner: Option<&str>) -> Self {
        let ours = field_manager(owner);
        let entries = tree::items(&object["metadata"]["managedFields"]).iter().map(|entry| {
            let name = entry["manager"].as_str().unwrap_or_default();
            let applies = entry["operation"] == "Apply";
            let fields = Fields::parse(&entry["fieldsV1"]);
            let is_subresource = entry.get("subresource").is_some();
            let manager = match name {
                _ if is_subresource => Manager::Editor,
                _ if applies && name == ours => Manager::Us,
                FIELD_MANAGER if applies => Manager::Unowned,
                _ if owner_behind(name).is_some() => Manager::Peer,
                _ if PREDECESSORS.contains(&name) => Manager::Predecessor,
                _ if CREATORS.contains(&name) => match fields.at(SAVED_CONFIG) {
                    Some(_) => Manager::Predecessor,
                    None => Manager::Creator,
                },
                _ if name.starts_with(VOLUME_MANAGERS) => Manager::Volume,
                _ if applies => Manager::Applier,
                _ => Manager::Editor,
            };
            Entry { manager, name: name.into(), fields, is_subresource }
        });
        Self(entries.collect())
    }

    pub fn only(&self, managers: &[Manager]) -> Fields {
        Fields::union(
            self.0.iter().filter(|it| managers.contains(&it.manager)).map(|it| &it.fields),
        )
    }

    pub fn except(&self, managers: &[Manager]) -> Fields {
        Fields::union(
            self.0.iter().filter(|it| !managers.contains(&it.manager)).map(|it| &it.fields),
        )
    }

    /// The fields that a catalog without an owner has declared, and ours hasn't taken over.
    pub fn unowned(&self) -> Fields {
        let mut fields = self.only(&[Manager::Unowned]);
        fields.retain_metadata(|key| !marks::is_mark(key));
        fields.without(&self.only(&[Manager::Us]))
    }

    /// The fields that Tautline wrote, for any catalog and in any way.
    pub fn by_tautline(&self) -> Fields {
        Fields::union(
            self.0.iter().filter(|it| it.name.starts_with(FIELD_MANAGER)).map(|it| &it.fields),
        )
    }

    /// The fields that only people and other tools wrote, other than through a subresource such as `scale`.
    pub fn by_strangers(&self) -> Fields {
        Fields::union(self.0.iter().filter(|it| !it.is_subresource).map(|it| &it.fields))
            .without(&self.by_tautline())
    }

    /// Before Tautline's first apply: the fields that `formers` wrote in the declared parts of the object.
    pub fn inherited(&self, declared: &Value, formers: &[Manager]) -> Option<Fields> {
        if self
            .0
            .iter()
            .any(|it| matches!(it.manager, Manager::Us | Manager::Unowned | Manager::Peer))
        {
            return None;
        }
        let mut inherited = self.only(formers);
        inherited.keys.retain(|key, _| declared.get(key).is_some());
        if let Some(metadata) = inherited.keys.get_mut("metadata") {
            // Our marks don't make `labels` a declared part.
            let is_declared = |part: &Value| {
                !part.is_object()
                    || tree::is_empty(part)
                    || tree::entries(part).any(|(key, _)| !marks::is_mark(key))
            };
            metadata.keys.retain(|key, _| declared["metadata"].get(key).is_some_and(is_declared));
        }
        inherited.retain_metadata(|key| !marks::is_mark(key));
        Some(inherited)
    }

    /// What the catalogs and tools that declare fields lose when the `old` object becomes the `new`,
    /// whose managers are `after`.
    pub fn takeovers(&self, after: &Self, old: &Value, new: &Value) -> Vec<Takeover<'_>> {
        let declaring = self.0.iter().filter(|entry| {
            matches!(entry.manager, Manager::Peer | Manager::Applier)
                || DEPLOYERS.contains(&&*entry.name)
        });
        let takeovers = declaring.map(|Entry { manager, name, fields, .. }| {
            let kept = after.0.iter().filter(|it| it.name == *name && it.manager == *manager);
            let mut lost = fields.without(&Fields::union(kept.map(|it| &it.fields)));
            lost.retain_metadata(|key| !marks::is_mark(key));
            let paths = lost.differing(old, new).paths();
            Takeover { owner: owner_behind(name), manager: name, paths }
        });
        takeovers.filter(|takeover| !takeover.paths.is_empty()).collect()
    }

    /// The fields that an apply would take from other owners only because it spells the same value differently.
    pub fn respelled(&self, after: &Self, old: &Value, new: &Value) -> Fields {
        let lost = self.only(&[Manager::Peer]).without(&after.only(&[Manager::Peer]));
        lost.without(&lost.differing(old, new))
    }

    /// Whether the apply makes us a co-owner of another catalog's field. Until then, that catalog could remove it.
    pub fn is_newly_shared(&self, after: &Self) -> bool {
        let gained = after.only(&[Manager::Us]).without(&self.only(&[Manager::Us]));
        let theirs = after.only(&[Manager::Peer, Manager::Unowned]);
        gained.paths() != gained.without(&theirs).paths()
    }
}
