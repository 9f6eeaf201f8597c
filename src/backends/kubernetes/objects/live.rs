//! An object as the server holds it, and the parts of it that nobody declares.

use serde_json::Value;

use super::identity::Identity;
use super::{merge, secret};
use crate::backends::kubernetes::api::kinds::{BuiltIn, KindName};
use crate::backends::kubernetes::api::object::{Collection, Object};
use crate::backends::kubernetes::api::tree;
use crate::backends::kubernetes::cluster::storage;
use crate::backends::kubernetes::lifecycle::replacement::{Journal, journal};
use crate::backends::kubernetes::ownership::managers::{Manager, Managers};
use crate::backends::kubernetes::ownership::marks;
use crate::model::Result;

/// What is ignored in a declaration, so that `kubectl get -o yaml` can be applied as it is.
pub const BOOKKEEPING: [tree::Path<'static>; 14] = [
    &["status"],
    &["metadata", "uid"],
    &["metadata", "resourceVersion"],
    &["metadata", "generation"],
    &["metadata", "selfLink"],
    &["metadata", "creationTimestamp"],
    &["metadata", "deletionTimestamp"],
    &["metadata", "deletionGracePeriodSeconds"],
    &["metadata", "managedFields"],
    &["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"],
    &["metadata", "annotations", "deployment.kubernetes.io/revision"],
    &["metadata", "annotations", "deprecated.daemonset.template.generation"],
    &["metadata", "annotations", journal::MARK],
    &["metadata", "annotations", journal::FENCE],
];

/// What the cluster or another of our types fills in, unless a manifest declares it.
pub const SERVER_MADE: [tree::Path<'static>; 9] = [
    &["metadata", "annotations", "tautline/reserved"],
    &["metadata", "annotations", "tautline/labels"],
    &["metadata", "generateName"],
    &["metadata", "ownerReferences"],
    &["metadata", "finalizers"],
    &["metadata", "labels", "kubernetes.io/metadata.name"],
    &["metadata", "annotations", "pv.kubernetes.io/bind-completed"],
    &["metadata", "annotations", "pv.kubernetes.io/bound-by-controller"],
    &["metadata", "annotations", "batch.kubernetes.io/job-tracking"],
];

const JOB_LABELS: [&str; 4] = [
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
];

/// The annotation whose change restarts the pods. It is stripped before comparing, so it is never drift.
pub const RESTART: tree::Path<'static> =
    &["spec", "template", "metadata", "annotations", "tautline/restarted-at"];

/// A live object, and where it is kept.
#[derive(Clone)]
pub struct Live {
    pub collection: Collection,
    /// Between a replacement's deletion and creation, this is the copy saved in the journal.
    pub object: Object,
    pub journal: Option<Journal>,
}

impl Live {
    pub fn new(collection: Collection, object: Object) -> Self {
        Self { collection, object, journal: None }
    }

    /// Whether a replacement of it was cut short.
    pub fn is_unfinished(&self) -> bool {
        self.journal.is_some() || journal::is_marked(&self.collection, &self.object)
    }

    /// A volume's reclaim policy before a replacement set it to Retain.
    pub fn policy_before_replacement(&self) -> Result<String> {
        let saved = self.journal.as_ref().and_then(|journal| journal.record.old_policy.clone());
        saved.map_or_else(|| storage::reclaim_policy(&self.object), Ok)
    }

    pub fn identity(&self) -> Identity {
        Identity::of(&self.collection, &self.object)
    }

    pub fn built_in(&self) -> BuiltIn {
        self.collection.built_in()
    }

    /// The object's fields as a manifest would declare them, a Secret's values included.
    pub fn declarable(&self) -> Result<Value> {
        let mut fields: Value = self.object.parse()?;
        let managers = Managers::of(&fields, None);
        // An inline volume is a resource of its own.
        let volumes = managers.only(&[Manager::Volume]);
        merge::prune(&mut fields, &Value::Null, &volumes, &managers.except(&[Manager::Volume]));

        let ours = managers.only(&[Manager::Us, Manager::Peer]);
        for path in server_made(self.built_in(), &fields) {
            if ours.at(&path).is_none() {
                tree::take(&mut fields, &path);
            }
        }
        let mut fields = comparable(fields);
        tree::drop_nulls(&mut fields);
        tree::drop_if_empty(&mut fields, &["metadata", "labels"]);
        Ok(fields)
    }

    /// As [`declarable`](Self::declarable), and fit to be shown.
    pub fn exported(&self) -> Result<Value> {
        let mut fields = self.declarable()?;
        if self.built_in() == BuiltIn::Secret {
            secret::redact(&mut fields);
        }
        Ok(fields)
    }
}

/// The fields that the server generates for each object. A replacement gets new ones, unless they are declared.
pub fn made_for_instance(kind: BuiltIn, object: &Value) -> Vec<Vec<&'static str>> {
    let mut paths = server_made(kind, object);
    let is_kept = |path: &Vec<&str>| {
        path.contains(&"ownerReferences")
            || path.contains(&"tautline/labels")
            || path.contains(&"claimRef")
    };
    paths.retain(|path| !is_kept(path));
    match kind {
        BuiltIn::Service => paths.extend([vec!["spec", "clusterIP"], vec!["spec", "clusterIPs"]]),
        BuiltIn::PersistentVolumeClaim => paths.push(vec!["spec", "volumeName"]),
        _ => {}
    }
    paths
}

fn server_made(kind: BuiltIn, object: &Value) -> Vec<Vec<&'static str>> {
    let spec = &object["spec"];
    let own = match kind {
        BuiltIn::Namespace => vec![vec!["spec", "finalizers"]],
        BuiltIn::Service if spec["clusterIP"] != "None" => {
            vec![vec!["spec", "clusterIP"], vec!["spec", "clusterIPs"]]
        }
        BuiltIn::PersistentVolume => {
            vec![vec!["spec", "claimRef", "uid"], vec!["spec", "claimRef", "resourceVersion"]]
        }
        BuiltIn::Job if spec["manualSelector"] != true => {
            let labels = JOB_LABELS.into_iter().flat_map(|label| {
                [
                    vec!["metadata", "labels", label],
                    vec!["spec", "template", "metadata", "labels", label],
                ]
            });
            labels.chain([vec!["spec", "selector"]]).collect()
        }
        _ => Vec::new(),
    };
    SERVER_MADE.iter().map(|path| path.to_vec()).chain(own).collect()
}

pub fn drop_bookkeeping(object: &mut Value) {
    marks::strip(object);
    if tree::take(object, RESTART).is_some() {
        tree::drop_if_empty(object, &["spec", "template", "metadata", "annotations"]);
    }
    for path in BOOKKEEPING {
        if tree::take(object, path).is_some() {
            tree::drop_if_empty(object, &["metadata", "annotations"]);
        }
    }
}

/// An object without its identity and the server's bookkeeping.
pub fn comparable(mut object: Value) -> Value {
    drop_bookkeeping(&mut object);
    for path in [&["apiVersion"][..], &["kind"], &["metadata", "name"], &["metadata", "namespace"]]
    {
        tree::take(&mut object, path);
    }
    object
}

/// A whole object, from its identity and its other fields.
pub fn assemble(kind: &KindName, namespace: Option<&str>, name: &str, fields: &Value) -> Value {
    let mut object = serde_json::json!({
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": { "name": name, "namespace": namespace },
    });
    tree::drop_nulls(&mut object);
    merge::overlay(&mut object, fields, None);
    object
}
