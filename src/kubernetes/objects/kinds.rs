//! The kinds that have a type of their own. Adding one takes a row here.

use crate::kubernetes::Collection;

/// What a top-level field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Hash,
    List,
    Text,
    Integer,
    Boolean,
    /// A hash of secret text.
    Secrets,
}

/// A kind, and its top-level fields beside `metadata`.
#[derive(Debug)]
pub struct Kind {
    pub collection: Collection,
    pub namespaced: bool,
    pub fields: &'static [(&'static str, Shape)],
}

type FieldList = &'static [(&'static str, Shape)];

const fn namespaced(names: [&'static str; 3], fields: FieldList) -> Kind {
    Kind { collection: Collection::new(names[0], names[1], names[2]), namespaced: true, fields }
}

const fn cluster_wide(names: [&'static str; 3], fields: FieldList) -> Kind {
    Kind { collection: Collection::new(names[0], names[1], names[2]), namespaced: false, fields }
}

use Shape::{Boolean, Hash, Integer, List, Secrets, Text};

const SPEC: FieldList = &[("spec", Hash)];
const BINDING: FieldList = &[("roleRef", Hash), ("subjects", List)];
const NETWORKING: &str = "networking.k8s.io/v1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const STORAGE: &str = "storage.k8s.io/v1";

pub static KINDS: [Kind; 31] = [
    namespaced(
        ["v1", "ConfigMap", "configmaps"],
        &[("data", Hash), ("binaryData", Hash), ("immutable", Boolean)],
    ),
    namespaced(["v1", "Endpoints", "endpoints"], &[("subsets", List)]),
    namespaced(
        ["v1", "Event", "events"],
        &[
            ("involvedObject", Hash),
            ("reason", Text),
            ("message", Text),
            ("source", Hash),
            ("firstTimestamp", Text),
            ("lastTimestamp", Text),
            ("count", Integer),
            ("type", Text),
            ("eventTime", Text),
            ("series", Hash),
            ("action", Text),
            ("related", Hash),
            ("reportingComponent", Text),
            ("reportingInstance", Text),
        ],
    ),
    namespaced(["v1", "LimitRange", "limitranges"], SPEC),
    cluster_wide(["v1", "Namespace", "namespaces"], SPEC),
    cluster_wide(["v1", "Node", "nodes"], SPEC),
    cluster_wide(["v1", "PersistentVolume", "persistentvolumes"], SPEC),
    namespaced(["v1", "PersistentVolumeClaim", "persistentvolumeclaims"], SPEC),
    namespaced(["v1", "Pod", "pods"], SPEC),
    namespaced(["v1", "PodTemplate", "podtemplates"], &[("template", Hash)]),
    namespaced(["v1", "ReplicationController", "replicationcontrollers"], SPEC),
    namespaced(["v1", "ResourceQuota", "resourcequotas"], SPEC),
    namespaced(
        ["v1", "Secret", "secrets"],
        &[("type", Text), ("data", Secrets), ("stringData", Secrets), ("immutable", Boolean)],
    ),
    namespaced(["v1", "Service", "services"], SPEC),
    namespaced(
        ["v1", "ServiceAccount", "serviceaccounts"],
        &[("secrets", List), ("imagePullSecrets", List), ("automountServiceAccountToken", Boolean)],
    ),
    cluster_wide(
        ["apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions"],
        SPEC,
    ),
    namespaced(["apps/v1", "DaemonSet", "daemonsets"], SPEC),
    namespaced(["apps/v1", "Deployment", "deployments"], SPEC),
    namespaced(["apps/v1", "ReplicaSet", "replicasets"], SPEC),
    namespaced(["apps/v1", "StatefulSet", "statefulsets"], SPEC),
    namespaced(["autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"], SPEC),
    namespaced(["batch/v1", "CronJob", "cronjobs"], SPEC),
    namespaced(["batch/v1", "Job", "jobs"], SPEC),
    namespaced([NETWORKING, "Ingress", "ingresses"], SPEC),
    namespaced([NETWORKING, "NetworkPolicy", "networkpolicies"], SPEC),
    cluster_wide(
        [RBAC, "ClusterRole", "clusterroles"],
        &[("rules", List), ("aggregationRule", Hash)],
    ),
    cluster_wide([RBAC, "ClusterRoleBinding", "clusterrolebindings"], BINDING),
    namespaced([RBAC, "Role", "roles"], &[("rules", List)]),
    namespaced([RBAC, "RoleBinding", "rolebindings"], BINDING),
    cluster_wide([STORAGE, "CSIDriver", "csidrivers"], SPEC),
    cluster_wide(
        [STORAGE, "StorageClass", "storageclasses"],
        &[
            ("provisioner", Text),
            ("parameters", Hash),
            ("reclaimPolicy", Text),
            ("mountOptions", List),
            ("allowVolumeExpansion", Boolean),
            ("volumeBindingMode", Text),
            ("allowedTopologies", List),
        ],
    ),
];

impl Kind {
    /// The kind of that name, in whatever case and group.
    pub fn named(name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    /// The kind of that name in that API group.
    pub fn find(group: &str, name: &str) -> Option<&'static Self> {
        Self::named(name).filter(|kind| kind.group() == group)
    }

    /// The kind behind a type such as `kubernetes_config_map`.
    pub fn of_type(type_name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.type_name() == type_name)
    }

    pub fn name(&self) -> &str {
        &self.collection.kind
    }

    pub fn group(&self) -> &str {
        group_of(&self.collection.api_version)
    }

    pub fn type_name(&self) -> String {
        format!("kubernetes_{}", snake_case(self.name()))
    }

    /// The fields that are attributes: `metadata`, then the kind's own.
    pub fn attributes(&self) -> impl Iterator<Item = (&'static str, Shape)> {
        std::iter::once(("metadata", Hash)).chain(self.fields.iter().copied())
    }
}

/// The group of an API version. The core group's name is empty.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// `roleRef` as `role_ref`, and `CSIDriver` as `csi_driver`.
pub fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    let mut letters = name.chars().peekable();
    while let Some(letter) = letters.next() {
        let starts_word =
            letter.is_ascii_uppercase() && letters.peek().is_some_and(char::is_ascii_lowercase);
        if starts_word && !snake.is_empty() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}
