//! Objects that hold a pod spec, and so may hold inline volumes.

use serde_json::{Value, json};

use crate::kubernetes::{Collection, Object};
use crate::resource::{Error, Result, did_you_mean};

/// A kind of workload.
#[derive(Debug, PartialEq, Eq)]
pub struct Kind {
    pub collection: Collection,
    /// The keys that lead to the pod spec.
    pod_spec: &'static [&'static str],
    /// Why its volumes can't be changed, if they can't.
    pub fixed: Option<&'static str>,
}

const TEMPLATE: &[&str] = &["spec", "template", "spec"];

const fn kind(
    api_version: &'static str,
    kind: &'static str,
    plural: &'static str,
    pod_spec: &'static [&'static str],
    fixed: Option<&'static str>,
) -> Kind {
    Kind { collection: Collection::new(api_version, kind, plural), pod_spec, fixed }
}

pub static KINDS: [Kind; 8] = [
    kind("apps/v1", "Deployment", "deployments", TEMPLATE, None),
    kind("apps/v1", "StatefulSet", "statefulsets", TEMPLATE, None),
    kind("apps/v1", "DaemonSet", "daemonsets", TEMPLATE, None),
    kind("apps/v1", "ReplicaSet", "replicasets", TEMPLATE, None),
    kind("v1", "ReplicationController", "replicationcontrollers", TEMPLATE, None),
    kind(
        "batch/v1",
        "CronJob",
        "cronjobs",
        &["spec", "jobTemplate", "spec", "template", "spec"],
        None,
    ),
    kind(
        "batch/v1",
        "Job",
        "jobs",
        TEMPLATE,
        Some("a Job's pod template is fixed once the Job exists"),
    ),
    kind("v1", "Pod", "pods", &["spec"], Some("a Pod's volumes are fixed once the Pod exists")),
];

const CONTAINER_LISTS: [&str; 2] = ["containers", "initContainers"];

impl Kind {
    /// The kind as a title spells it.
    pub fn word(&self) -> String {
        self.collection.kind.to_lowercase()
    }

    /// The kind in any usual spelling: `StatefulSet`, `stateful_set`, `statefulsets`.
    pub fn find(text: &str) -> Result<&'static Self> {
        let plain = text.to_lowercase().replace(['_', '-'], "");
        KINDS
            .iter()
            .find(|kind| kind.word() == plain || kind.collection.plural == plain)
            .ok_or_else(|| {
                let words = KINDS.each_ref().map(Self::word);
                let hint = did_you_mean(text, words.iter().map(String::as_str))
                    .unwrap_or_else(|| format!("Use one of {}", words.join(", ")));
                Error::at("name", format!("'{text}' is not a kind of workload")).hint(hint)
            })
    }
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
    pub kind: &'static Kind,
    pub object: Object,
    pod_spec: Value,
    metadata: Value,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// The list under `key`, made if need be.
fn list_mut<'a>(parent: &'a mut Value, key: &str) -> Option<&'a mut Vec<Value>> {
    parent.as_object_mut()?.entry(key).or_insert_with(|| json!([])).as_array_mut()
}

impl Workload {
    pub fn parse(kind: &'static Kind, object: &Object) -> Result<Self> {
        let whole: Value = object.parse()?;
        let pod_spec = kind.pod_spec.iter().fold(&whole, |parent, key| &parent[key]).clone();
        Ok(Self { kind, object: object.clone(), pod_spec, metadata: whole["metadata"].clone() })
    }

    /// The workload whose template this one is a copy of, as `Deployment web`.
    pub fn controller(&self) -> Option<String> {
        let is_workload = |owner: &&Value| {
            KINDS.iter().any(|kind| {
                owner["kind"] == *kind.collection.kind
                    && owner["apiVersion"] == *kind.collection.api_version
            })
        };
        let owner = items(&self.metadata["ownerReferences"])
            .filter(is_workload)
            .find(|owner| owner["controller"] == true)?;
        Some(format!("{} {}", text(&owner["kind"]), text(&owner["name"])))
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

    /// Whether `manager` added the list item that these `managedFields` keys lead to from the pod spec.
    fn added_by(&self, manager: &str, keys: &[String]) -> bool {
        let path: Vec<String> = self
            .kind
            .pod_spec
            .iter()
            .map(|key| format!("f:{key}"))
            .chain(keys.iter().cloned())
            .collect();
        let mut entries =
            items(&self.metadata["managedFields"]).filter(|entry| entry["manager"] == manager);
        entries.any(|entry| {
            path.iter().fold(&entry["fieldsV1"], |parent, key| &parent[key]).get(".").is_some()
        })
    }

    pub fn volume_added_by(&self, manager: &str, volume: &str) -> bool {
        self.added_by(manager, &["f:volumes".into(), format!("k:{}", json!({ "name": volume }))])
    }

    pub fn mount_added_by(&self, manager: &str, mount: &Mount) -> bool {
        let (container, path) = (
            format!("k:{}", json!({ "name": mount.container })),
            format!("k:{}", json!({ "mountPath": mount.path })),
        );
        CONTAINER_LISTS.iter().any(|list| {
            self.added_by(
                manager,
                &[format!("f:{list}"), container.clone(), "f:volumeMounts".into(), path.clone()],
            )
        })
    }

    /// Sets a volume's RBD source, or removes the volume.
    pub fn set_volume(&mut self, name: &str, rbd: Option<Value>) {
        let Some(volumes) = list_mut(&mut self.pod_spec, "volumes") else { return };
        let entry = rbd.map(|rbd| json!({ "name": name, "rbd": rbd }));
        let position = volumes.iter().position(|volume| volume["name"] == name);
        volumes.splice(position.map_or(volumes.len()..volumes.len(), |at| at..at + 1), entry);
    }

    fn container_mut(&mut self, name: &str) -> Option<&mut Value> {
        let lists = self
            .pod_spec
            .as_object_mut()?
            .iter_mut()
            .filter(|(key, _)| CONTAINER_LISTS.contains(&key.as_str()));
        lists
            .filter_map(|(_, list)| list.as_array_mut())
            .flatten()
            .find(|container| container["name"] == name)
    }

    /// Mounts a volume, by moving its mount at `from` if there is one. `false` means no such container.
    pub fn mount(&mut self, volume: &str, mount: &Mount, from: Option<&Mount>) -> bool {
        let Some(mounts) = self
            .container_mut(&mount.container)
            .and_then(|container| list_mut(container, "volumeMounts"))
        else {
            return false;
        };
        let entry = json!({ "name": volume, "mountPath": mount.path });
        match mounts
            .iter_mut()
            .find(|existing| from.is_some_and(|from| existing["mountPath"] == from.path))
        {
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
        let lists = ["volumes", "containers", "initContainers"]
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), self.pod_spec.get(key)?.clone())));
        self.kind
            .pod_spec
            .iter()
            .rev()
            .fold(Value::Object(lists.collect()), |inner, key| json!({ *key: inner }))
    }
}
