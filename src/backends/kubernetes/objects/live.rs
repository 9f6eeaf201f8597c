//! The parts of a live object that nobody declares.

use serde_json::Value;

use super::merge;
use crate::backends::kubernetes::api::{BuiltIn, Object, tree};
use crate::backends::kubernetes::cluster::storage;
use crate::backends::kubernetes::lifecycle::replacement::journal;
use crate::backends::kubernetes::lifecycle::restoration;
use crate::backends::kubernetes::ownership::managers::{Manager, Managers};
use crate::backends::kubernetes::ownership::marks;
use crate::backends::kubernetes::rbd::growth;
use crate::backends::kubernetes::restore::hold;
use crate::model::Result;

/// What is ignored in a declaration, so that `kubectl get -o yaml` can be applied as it is.
pub const BOOKKEEPING: [tree::Path<'static>; 17] = [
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
    &["metadata", "annotations", restoration::ANNOTATION],
    &["metadata", "labels", hold::STOPPED_FOR],
    &["metadata", "labels", hold::RESUME_WITH],
];

/// What the cluster or another of our types fills in, unless a manifest declares it.
pub const SERVER_MADE: [tree::Path<'static>; 10] = [
    &["metadata", "annotations", marks::RESERVED],
    &["metadata", "annotations", marks::LABELS_ANNOTATION],
    &["metadata", "generateName"],
    &["metadata", "ownerReferences"],
    &["metadata", "finalizers"],
    &["metadata", "labels", "kubernetes.io/metadata.name"],
    &["metadata", "annotations", "pv.kubernetes.io/bind-completed"],
    &["metadata", "annotations", storage::BOUND_BY_CONTROLLER],
    &["metadata", "annotations", growth::ANNOTATION],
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

/// An object's fields as a manifest would declare them, a Secret's values included.
pub fn declarable(object: &Object) -> Result<Value> {
    let mut fields = object.value()?;
    let managers = Managers::of(&fields, None);
    // An inline volume is a resource of its own.
    let volumes = managers.only(&[Manager::Volume]);
    merge::prune(&mut fields, &Value::Null, &volumes, &managers.except(&[Manager::Volume]));

    let ours = managers.only(&[Manager::Us, Manager::Peer]);
    for path in server_made(object.built_in(), &fields).iter().filter(|it| ours.at(it).is_none()) {
        tree::take(&mut fields, path);
    }
    let mut fields = tree::without_nulls(comparable(fields));
    tree::drop_if_empty(&mut fields, &["metadata", "labels"]);
    Ok(fields)
}

/// The fields that the server generates for each object. A replacement gets new ones, unless they are declared.
pub fn made_for_instance(kind: BuiltIn, object: &Value) -> Vec<Vec<&'static str>> {
    let mut paths = server_made(kind, object);
    let kept = ["ownerReferences", marks::LABELS_ANNOTATION, "claimRef"];
    paths.retain(|path| !path.iter().any(|step| kept.contains(step)));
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
            let own = JOB_LABELS.map(|label| vec!["metadata", "labels", label]);
            let pods = own.clone().map(|path| [vec!["spec", "template"], path].concat());
            own.into_iter().chain(pods).chain([vec!["spec", "selector"]]).collect()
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
