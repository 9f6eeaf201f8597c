//! Who wrote which fields of a live object.

use serde_json::Value;

use super::fields::Fields;
use super::marks::{self, FIELD_MANAGER};
use crate::backends::kubernetes::api::tree;
use crate::backends::kubernetes::objects::live;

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
        let ours = marks::field_manager(owner);
        let entries = tree::items(&object["metadata"]["managedFields"]).iter().map(|entry| {
            let name = entry["manager"].as_str().unwrap_or_default();
            let applies = entry["operation"] == "Apply";
            let fields = Fields::parse(&entry["fieldsV1"]);
            let manager = match name {
                _ if entry.get("subresource").is_some() => Manager::Editor,
                _ if applies && name == ours => Manager::Us,
                FIELD_MANAGER if applies => Manager::Unowned,
                _ if marks::owner_behind(name).is_some() => Manager::Peer,
                _ if PREDECESSORS.contains(&name) => Manager::Predecessor,
                _ if CREATORS.contains(&name) => match fields.at(SAVED_CONFIG) {
                    Some(_) => Manager::Predecessor,
                    None => Manager::Creator,
                },
                _ if name.starts_with(VOLUME_MANAGERS) => Manager::Volume,
                _ if applies => Manager::Applier,
                _ => Manager::Editor,
            };
            Entry { manager, name: name.into(), fields }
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

    /// The fields to remove if they aren't declared. Those are ours or, before Tautline's first apply, the
    /// ones that `formers` wrote in the declared parts of the object.
    pub fn removable(&self, declared: &Value, formers: &[Manager]) -> Fields {
        let is_tautline =
            |it: &Entry| matches!(it.manager, Manager::Us | Manager::Unowned | Manager::Peer);
        if self.0.iter().any(is_tautline) {
            return self.only(&[Manager::Us]);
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
        live::SERVER_MADE.iter().chain(&live::BOOKKEEPING).for_each(|path| inherited.remove(path));
        inherited.retain_metadata(|key| !marks::is_mark(key));
        inherited
    }

    /// What the catalogs and tools that declare fields lose when the `old` object becomes the `new`,
    /// whose managers are `after`.
    pub fn takeovers(&self, after: &Self, old: &Value, new: &Value) -> Vec<Takeover<'_>> {
        let declaring = self.0.iter().filter(|entry| {
            matches!(entry.manager, Manager::Peer | Manager::Applier)
                || DEPLOYERS.contains(&&*entry.name)
        });
        let takeovers = declaring.map(|Entry { manager, name, fields }| {
            let kept = after.0.iter().filter(|it| it.name == *name && it.manager == *manager);
            let mut lost = fields.without(&Fields::union(kept.map(|it| &it.fields)));
            lost.retain_metadata(|key| !marks::is_mark(key));
            let paths = lost.differing(old, new).paths();
            Takeover { owner: marks::owner_behind(name), manager: name, paths }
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
