//! Objects that hold a pod spec, and so may hold inline volumes.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::backends::kubernetes::api::tree::{self, Path, text};
use crate::backends::kubernetes::api::{KINDS, Kind, Object};
use crate::model::{Error, Result, did_you_mean};

const CONTAINER_LISTS: [&str; 2] = ["containers", "initContainers"];

/// A kind as a title spells it.
pub fn word(kind: &Kind) -> String {
    kind.name().to_lowercase()
}

/// The kind of workload in any usual spelling: `StatefulSet`, `stateful_set`, `statefulsets`.
pub fn find_kind(text: &str) -> Result<&'static Kind> {
    let plain = text.to_lowercase().replace(['_', '-'], "");
    let is_meant = |kind: &&Kind| word(kind) == plain || kind.collection.plural == plain;
    Workload::kinds().find(is_meant).ok_or_else(|| {
        let words: Vec<_> = Workload::kinds().map(word).collect();
        let hint = did_you_mean(text, words.iter().map(String::as_str))
            .unwrap_or_else(|| format!("Use one of {}", words.join(", ")));
        Error::at("name", format!("'{text}' is not a kind of workload")).hint(hint)
    })
}

/// One container's use of a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub container: String,
    pub path: String,
}

/// A workload, with a pod spec that can be edited and sent back.
#[derive(Clone)]
pub struct Workload {
    /// The keys that lead to the pod spec.
    path: Path<'static>,
    pub object: Object,
    pod_spec: Value,
    metadata: Value,
    /// `managedFields`, if they are to be rewritten.
    credits: Option<Vec<Value>>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    tree::items(list).iter()
}

/// The key of a list's item in `managedFields`.
fn item_step(field: &str, value: &str) -> String {
    format!("k:{}", json!({ field: value }))
}

/// The list under `key`, made if need be.
fn list_mut<'a>(parent: &'a mut Value, key: &str) -> Option<&'a mut Vec<Value>> {
    parent.as_object_mut()?.entry(key).or_insert_with(|| json!([])).as_array_mut()
}

impl Workload {
    pub fn kinds() -> impl Iterator<Item = &'static Kind> {
        KINDS.iter().filter(|kind| kind.rules.pod_spec.is_some())
    }

    pub fn parse(kind: &Kind, object: &Object) -> Result<Self> {
        let (whole, path) = (object.value()?, kind.rules.pod_spec.unwrap_or_default());
        let pod_spec = tree::get(&whole, path).cloned().unwrap_or_default();
        let metadata = whole["metadata"].clone();
        Ok(Self { path, object: object.clone(), pod_spec, metadata, credits: None })
    }

    /// The workload whose template this one is a copy of, as `Deployment web`.
    pub fn controller(&self) -> Option<String> {
        let owner = self.object.controller()?;
        let mut kinds = Self::kinds().map(|kind| &kind.collection);
        let is_workload =
            kinds.any(|it| owner.kind == it.kind && owner.api_version == it.api_version);
        is_workload.then(|| format!("{} {}", owner.kind, owner.name))
    }

    pub fn volumes(&self) -> impl Iterator<Item = &Value> {
        items(&self.pod_spec["volumes"])
    }

    fn containers(&self) -> impl Iterator<Item = &Value> {
        CONTAINER_LISTS.iter().flat_map(|list| items(&self.pod_spec[list]))
    }

    /// The names of the containers that aren't init containers.
    pub fn main_containers(&self) -> Vec<String> {
        items(&self.pod_spec["containers"]).map(|container| text(&container["name"])).collect()
    }

    /// Every mount, with its volume's name. `list` is `volumeMounts` or `volumeDevices`.
    pub fn uses(&self, list: &'static str) -> impl Iterator<Item = (String, Mount)> {
        self.containers().flat_map(move |container| {
            items(&container[list]).map(|entry| {
                let path = text(entry.get("mountPath").unwrap_or(&entry["devicePath"]));
                (text(&entry["name"]), Mount { container: text(&container["name"]), path })
            })
        })
    }

    pub fn managers(&self) -> impl Iterator<Item = &str> {
        items(&self.metadata["managedFields"]).filter_map(|entry| entry["manager"].as_str())
    }

    /// Credits a manager's fields to another too, once the [`patch`](Self::patch) is sent.
    pub fn share_fields(&mut self, old: &str, new: &str) {
        let mut entry = json!({});
        let both = items(&self.metadata["managedFields"])
            .filter(|it| it["manager"] == old || it["manager"] == new);
        both.for_each(|it| json_patch::merge(&mut entry, it));
        // The server keeps only the latest ten managers apart.
        let time = Timestamp::now().strftime("%FT%TZ").to_string();
        json_patch::merge(&mut entry, &json!({ "manager": new, "time": time }));
        self.drop_manager(new);
        self.credits.get_or_insert_default().push(entry);
    }

    /// Credits a manager with nothing, once the [`patch`](Self::patch) is sent.
    pub fn drop_manager(&mut self, name: &str) {
        let stored = || items(&self.metadata["managedFields"]).cloned().collect();
        self.credits.get_or_insert_with(stored).retain(|it| it["manager"] != name);
    }

    /// Whether `manager` added the list item that these `managedFields` keys lead to from the pod spec.
    fn added_by(&self, manager: &str, keys: &[&str]) -> bool {
        let mut own = items(&self.metadata["managedFields"]).filter(|it| it["manager"] == manager);
        own.any(|entry| {
            let pod = self.path.iter().fold(&entry["fieldsV1"], |it, key| &it[format!("f:{key}")]);
            tree::get(pod, keys).is_some_and(|it| it.get(".").is_some())
        })
    }

    pub fn volume_added_by(&self, manager: &str, volume: &str) -> bool {
        self.added_by(manager, &["f:volumes", &item_step("name", volume)])
    }

    pub fn mount_added_by(&self, manager: &str, Mount { container, path }: &Mount) -> bool {
        let (container, path) = (item_step("name", container), item_step("mountPath", path));
        let is_in = |list| self.added_by(manager, &[list, &container, "f:volumeMounts", &path]);
        is_in("f:containers") || is_in("f:initContainers")
    }

    /// Sets a volume's RBD source, or removes the volume.
    pub fn set_volume(&mut self, name: &str, rbd: Option<Value>) {
        let Some(volumes) = list_mut(&mut self.pod_spec, "volumes") else { return };
        let entry = rbd.map(|rbd| json!({ "name": name, "rbd": rbd }));
        let position = volumes.iter().position(|volume| volume["name"] == name);
        volumes.splice(position.map_or(volumes.len()..volumes.len(), |at| at..at + 1), entry);
    }

    fn container_mut(&mut self, name: &str) -> Option<&mut Value> {
        let is_its = |container: &Value| container["name"] == name;
        let list = CONTAINER_LISTS.iter().find(|list| items(&self.pod_spec[list]).any(is_its))?;
        list_mut(&mut self.pod_spec, list)?.iter_mut().find(|it| is_its(it))
    }

    /// Mounts a volume, by moving its mount at `from` if there is one. `false` means no such container.
    pub fn mount(&mut self, volume: &str, mount: &Mount, from: Option<&Mount>) -> bool {
        let Some(container) = self.container_mut(&mount.container) else { return false };
        let Some(mounts) = list_mut(container, "volumeMounts") else { return false };
        let entry = json!({ "name": volume, "mountPath": mount.path });
        match from.and_then(|from| mounts.iter_mut().find(|it| it["mountPath"] == from.path)) {
            Some(existing) => json_patch::merge(existing, &entry),
            None => mounts.push(entry),
        }
        true
    }

    pub fn unmount(&mut self, mount: &Mount) {
        let Some(container) = self.container_mut(&mount.container) else { return };
        for (list, key) in [("volumeMounts", "mountPath"), ("volumeDevices", "devicePath")] {
            if let Some(entries) = container.get_mut(list).and_then(Value::as_array_mut) {
                entries.retain(|entry| entry[key] != mount.path);
            }
        }
    }

    /// A merge patch with the lists that may have been edited. The server credits the patch's
    /// manager only with what differs.
    pub fn patch(&self) -> Value {
        let list = |key| Some((key, self.pod_spec.get(key)?.clone()));
        let lists = ["volumes", "containers", "initContainers"].into_iter().filter_map(list);
        let mut patch = json!({});
        tree::set(&mut patch, self.path, lists.collect());
        if let Some(entries) = &self.credits {
            tree::set(&mut patch, &["metadata", "managedFields"], json!(entries));
        }
        patch
    }
}
