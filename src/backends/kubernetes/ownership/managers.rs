//! Who wrote which fields of a live object.

use serde_json::Value;

use super::fields::Fields;
use super::marks::{self, Marks};
use crate::backends::kubernetes::api::{FIELD_MANAGER, Object, tree};
use crate::model::{Ownership, Result};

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

/// Whether a field manager writes what people have typed, by hand or into a manifest.
pub fn is_personal(manager: &str) -> bool {
    let others = ["Terraform", "kustomize-controller", "helm-controller"];
    ["kubectl", FIELD_MANAGER, "pulumi"].iter().any(|prefix| manager.starts_with(prefix))
        || [&others[..], &PREDECESSORS, &DEPLOYERS].concat().contains(&manager)
}

fn owner_behind(manager: &str) -> Option<&str> {
    manager.strip_prefix(FIELD_MANAGER)?.strip_prefix(':')
}

/// An object's ownership. A catalog whose fields it has holds it, even if it has left no mark.
pub fn ownership(object: &Object) -> Result<Ownership> {
    let (mut ownership, managers) =
        (Marks::of(object).ownership, Managers::of(&object.value()?, None));
    let by_peers = managers.only(&[Manager::Peer]);
    let declares = |entry: &&Entry| match (entry.manager, entry.fields.clone().without_marks()) {
        (Manager::Peer, fields) => !fields.is_leaf(),
        (Manager::Us, fields) => !fields.without(&by_peers).is_leaf(),
        _ => false,
    };
    ownership.include(managers.0.iter().filter(declares).map(|entry| owner_behind(&entry.name)));
    Ok(ownership)
}

/// Whether any catalog has written to an object, with or without declaring it.
pub fn is_written_by_tautline(object: &Object) -> Result<bool> {
    Ok(Managers::of(&object.value()?, None).0.iter().any(|it| it.name.starts_with("tautline")))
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
            let has_saved_config = fields.at(SAVED_CONFIG).is_some();
            let manager = match name {
                _ if is_subresource => Manager::Editor,
                _ if applies && name == ours => Manager::Us,
                FIELD_MANAGER if applies => Manager::Unowned,
                _ if owner_behind(name).is_some() => Manager::Peer,
                _ if PREDECESSORS.contains(&name) => Manager::Predecessor,
                _ if CREATORS.contains(&name) && has_saved_config => Manager::Predecessor,
                _ if CREATORS.contains(&name) => Manager::Creator,
                _ if name.starts_with(VOLUME_MANAGERS) => Manager::Volume,
                _ if applies => Manager::Applier,
                _ => Manager::Editor,
            };
            Entry { manager, name: name.into(), fields, is_subresource }
        });
        Self(entries.collect())
    }

    fn by(&self, picks: impl Fn(&Entry) -> bool) -> Fields {
        Fields::union(self.0.iter().filter(|it| picks(it)).map(|it| &it.fields))
    }

    pub fn only(&self, managers: &[Manager]) -> Fields {
        self.by(|it| managers.contains(&it.manager))
    }

    pub fn except(&self, managers: &[Manager]) -> Fields {
        self.by(|it| !managers.contains(&it.manager))
    }

    pub fn ours(&self) -> Fields {
        self.only(&[Manager::Us])
    }

    /// The fields that others have added, beside whoever made or declared the object.
    pub fn added(&self) -> Fields {
        self.only(&[Manager::Applier, Manager::Editor, Manager::Peer, Manager::Volume])
    }

    pub fn all(&self) -> Fields {
        self.by(|_| true)
    }

    /// Which hashes and lists are merged, and which are atomic.
    pub fn layout(&self) -> Fields {
        let mut layout = self.all();
        layout.keys.entry("metadata".into()).or_default().keys.entry("name".into()).or_default();
        layout
    }

    /// The fields that a catalog without an owner has declared, and ours hasn't taken over.
    pub fn unowned(&self) -> Fields {
        self.only(&[Manager::Unowned]).without_marks().without(&self.ours())
    }

    /// The fields that Tautline wrote, for any catalog and in any way.
    pub fn by_tautline(&self) -> Fields {
        self.by(|it| it.name.starts_with(FIELD_MANAGER))
    }

    /// The fields that only people and other tools wrote, other than through a subresource such as `scale`.
    pub fn by_strangers(&self) -> Fields {
        self.by(|it| !it.is_subresource).without(&self.by_tautline())
    }

    /// What the managers of some names wrote, other than metadata and status.
    pub fn content(&self, picks: impl Fn(&str) -> bool) -> Fields {
        let mut fields = self.by(|it| !it.is_subresource && picks(&it.name));
        fields.keys.retain(|field, _| field != "metadata" && field != "status");
        fields
    }

    /// Before Tautline's first apply: the fields that `formers` wrote in the declared parts of the object.
    pub fn inherited(&self, declared: &Value, formers: &[Manager]) -> Option<Fields> {
        let catalogs = [Manager::Us, Manager::Unowned, Manager::Peer];
        if self.0.iter().any(|it| catalogs.contains(&it.manager)) {
            return None;
        }
        let mut inherited = self.only(formers);
        inherited.keys.retain(|key, _| declared.get(key).is_some());
        if let Some(metadata) = inherited.keys.get_mut("metadata") {
            // Our marks don't make `labels` a declared part.
            let has_own_key =
                |part: &Value| tree::entries(part).any(|(key, _)| !marks::is_mark(key));
            let is_declared = |it: &Value| !it.is_object() || tree::is_empty(it) || has_own_key(it);
            metadata.keys.retain(|key, _| declared["metadata"].get(key).is_some_and(is_declared));
        }
        Some(inherited.without_marks())
    }

    /// What the catalogs and tools that declare fields lose when the `old` object becomes the `new`,
    /// whose managers are `after`.
    pub fn takeovers(&self, after: &Self, old: &Value, new: &Value) -> Vec<Takeover<'_>> {
        let applies = |it: &Entry| matches!(it.manager, Manager::Peer | Manager::Applier);
        let declaring = self.0.iter().filter(|it| applies(it) || DEPLOYERS.contains(&&*it.name));
        let takeovers = declaring.map(|Entry { manager, name, fields, .. }| {
            let kept = after.by(|it| it.name == *name && it.manager == *manager);
            let paths = fields.without(&kept).without_marks().differing(old, new).paths();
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
        let gained = after.ours().without(&self.ours());
        let theirs = after.only(&[Manager::Peer, Manager::Unowned]);
        gained.paths() != gained.without(&theirs).paths()
    }
}
