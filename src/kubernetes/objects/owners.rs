//! Who wrote which fields of a live object.

use serde_json::Value;

use super::fields::Fields;
use super::live;
use crate::kubernetes::api::FIELD_MANAGER;
use crate::kubernetes::tree;

/// The managers that kept an object as some file declared it, so that a manifest takes their place:
/// both forms of `kubectl apply`, and the HTTP libraries of garethr/kubernetes.
const PREDECESSORS: [&str; 4] = ["kubectl", "kubectl-client-side-apply", "rest-client", "Ruby"];

/// The managers that only made an object: kubectl's other ways, the server's stand-in for an
/// unrecorded author, and our own writes other than apply. Hand edits have other names.
const CREATORS: [&str; 6] = [
    "kubectl-create",
    "kubectl-expose",
    "kubectl-replace",
    "kubectl-run",
    "before-first-apply",
    FIELD_MANAGER,
];

/// With `--save-config`, a creation counts as the first `kubectl apply`.
const SAVED_CONFIG: tree::Path<'static> =
    &["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"];

/// How the managers of inline RBD volumes start.
const VOLUME_MANAGERS: &str = "tautline-volume-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// Our own server-side apply.
    Us,
    Predecessor,
    Creator,
    /// `kubernetes_rbd_volume_source`, for an inline volume.
    Volume,
    /// Someone else who applies, and so has declared their fields.
    Applier,
    /// A person or controller who changed the object.
    Editor,
}

/// The entries of `metadata.managedFields`.
#[derive(Debug)]
pub struct Owners(Vec<(Owner, Fields)>);

impl Owners {
    pub fn of(object: &Value) -> Self {
        let entries = tree::items(&object["metadata"]["managedFields"]).iter().map(|entry| {
            let manager = entry["manager"].as_str().unwrap_or_default();
            let applies = entry["operation"] == "Apply";
            let fields = Fields::parse(&entry["fieldsV1"]);
            let owner = match manager {
                _ if entry.get("subresource").is_some() => Owner::Editor,
                FIELD_MANAGER if applies => Owner::Us,
                _ if PREDECESSORS.contains(&manager) => Owner::Predecessor,
                _ if CREATORS.contains(&manager) => match fields.at(SAVED_CONFIG) {
                    Some(_) => Owner::Predecessor,
                    None => Owner::Creator,
                },
                _ if manager.starts_with(VOLUME_MANAGERS) => Owner::Volume,
                _ if applies => Owner::Applier,
                _ => Owner::Editor,
            };
            (owner, fields)
        });
        Self(entries.collect())
    }

    pub fn only(&self, owners: &[Owner]) -> Fields {
        Fields::union(self.0.iter().filter(|(it, _)| owners.contains(it)).map(|(_, fields)| fields))
    }

    pub fn except(&self, owners: &[Owner]) -> Fields {
        Fields::union(
            self.0.iter().filter(|(it, _)| !owners.contains(it)).map(|(_, fields)| fields),
        )
    }

    /// The fields that go when a declaration doesn't hold them: ours and, until our first apply,
    /// those that `formers` put into the declared parts of the object.
    pub fn removable(&self, declared: &Value, formers: &[Owner]) -> Fields {
        if self.0.iter().any(|(owner, _)| *owner == Owner::Us) {
            return self.only(&[Owner::Us]);
        }
        let mut inherited = self.only(formers);
        inherited.keys.retain(|key, _| declared.get(key).is_some());
        if let Some(metadata) = inherited.keys.get_mut("metadata") {
            metadata.keys.retain(|key, _| declared["metadata"].get(key).is_some());
        }
        live::SERVER_MADE.iter().chain(&live::BOOKKEEPING).for_each(|path| inherited.remove(path));
        inherited
    }
}
