//! The built-in kinds that have a type of their own, and the rules for each. Adding one takes a row here.

use std::fmt;

use heck::ToSnakeCase;

use super::fields::OwnerReference;
use super::tree::Path;
use super::{Collection, KUBERNETES};
use crate::model::Key;

pub const DEFAULT_NAMESPACE: &str = "default";
/// The type for objects of any kind.
pub const OBJECT_TYPE: &str = "kubernetes_object";

/// The API server's own groups that end in `.k8s.io`. Others that do, such as the Gateway API, are custom.
const OWN_GROUPS: &str = "admissionregistration apiextensions apiregistration certificates coordination discovery \
    events flowcontrol.apiserver internal.apiserver networking node rbac.authorization resource scheduling storage";

/// A row of [`KINDS`], for the code that is particular to one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuiltIn {
    CSIDriver,
    ClusterRole,
    ClusterRoleBinding,
    ConfigMap,
    CronJob,
    CustomResourceDefinition,
    DaemonSet,
    Deployment,
    Endpoints,
    Event,
    HorizontalPodAutoscaler,
    Ingress,
    Job,
    LimitRange,
    Namespace,
    NetworkPolicy,
    Node,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    PodTemplate,
    ReplicaSet,
    ReplicationController,
    ResourceQuota,
    Role,
    RoleBinding,
    Secret,
    Service,
    ServiceAccount,
    StatefulSet,
    StorageClass,
    /// Any other kind, including a custom one that shares its name with a row.
    Other,
}

/// What Tautline does differently for a kind.
#[derive(Debug, PartialEq, Eq)]
pub struct Rules {
    /// Where its pod spec is, if it is a workload.
    pub pod_spec: Option<Path<'static>>,
    /// The reason why the volumes in its pod spec are immutable, if they are.
    pub fixed_volumes: Option<&'static str>,
    /// The fields that keep their live value when a declaration drops them. Removing them would
    /// scale a workload to one pod, orphan its pods, or unbind a claim.
    pub never_dropped: &'static [Path<'static>],
    /// Whether old servers took a missing selector from the template's labels.
    pub derives_selector: bool,
    /// Whether a controller reports on it by `observedGeneration`.
    pub is_observed: bool,
}

pub const SELECTOR: Path<'static> = &["spec", "selector"];

const PLAIN: Rules = Rules {
    pod_spec: None,
    fixed_volumes: None,
    never_dropped: &[],
    derives_selector: false,
    is_observed: false,
};
const SCALED: Rules = Rules {
    pod_spec: Some(&["spec", "template", "spec"]),
    never_dropped: &[&["spec", "replicas"], SELECTOR],
    derives_selector: true,
    is_observed: true,
    ..PLAIN
};
const CONTROLLER: Rules = Rules { derives_selector: false, ..SCALED };
const DAEMON_SET: Rules = Rules { never_dropped: &[SELECTOR], ..SCALED };
const CRON_JOB: Rules =
    Rules { pod_spec: Some(&["spec", "jobTemplate", "spec", "template", "spec"]), ..PLAIN };
const JOB: Rules = Rules {
    pod_spec: SCALED.pod_spec,
    fixed_volumes: Some("a Job's pod template is fixed once the Job exists"),
    never_dropped: &[SELECTOR],
    ..PLAIN
};
const POD: Rules = Rules {
    pod_spec: Some(&["spec"]),
    fixed_volumes: Some("a Pod's volumes are fixed once the Pod exists"),
    ..PLAIN
};
const CLAIM: Rules = Rules { never_dropped: &[&["spec", "volumeName"]], ..PLAIN };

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
#[derive(Debug, PartialEq, Eq)]
pub struct Kind {
    pub built_in: BuiltIn,
    pub rules: &'static Rules,
    pub collection: Collection,
    pub fields: &'static [(&'static str, Shape)],
}

type FieldList = &'static [(&'static str, Shape)];

type Names = (BuiltIn, [&'static str; 3]);

macro_rules! names {
    ($api_version:expr, $kind:ident, $plural:literal) => {
        (BuiltIn::$kind, [$api_version, stringify!($kind), $plural])
    };
}

const fn kind(names: Names, namespaced: bool, fields: FieldList, rules: &'static Rules) -> Kind {
    Kind { built_in: names.0, rules, collection: Collection::new(names.1, namespaced), fields }
}

const fn namespaced(names: Names, fields: FieldList) -> Kind {
    kind(names, true, fields, &PLAIN)
}

const fn cluster_wide(names: Names, fields: FieldList) -> Kind {
    kind(names, false, fields, &PLAIN)
}

/// A kind with namespaces, a `spec`, and rules of its own.
const fn ruled(names: Names, rules: &'static Rules) -> Kind {
    kind(names, true, SPEC, rules)
}

use Shape::{Boolean, Hash, Integer, List, Secrets, Text};

const SPEC: FieldList = &[("spec", Hash)];
const BINDING: FieldList = &[("roleRef", Hash), ("subjects", List)];
const AGGREGATED: FieldList = &[("rules", List), ("aggregationRule", Hash)];
const CONFIG: FieldList = &[("data", Hash), ("binaryData", Hash), ("immutable", Boolean)];
const SECRET: FieldList =
    &[("type", Text), ("data", Secrets), ("stringData", Secrets), ("immutable", Boolean)];
const ACCOUNT: FieldList =
    &[("secrets", List), ("imagePullSecrets", List), ("automountServiceAccountToken", Boolean)];
const EXTENSIONS: &str = "apiextensions.k8s.io/v1";
const NETWORKING: &str = "networking.k8s.io/v1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const STORAGE: &str = "storage.k8s.io/v1";

pub static KINDS: [Kind; 31] = [
    namespaced(names!("v1", ConfigMap, "configmaps"), CONFIG),
    namespaced(names!("v1", Endpoints, "endpoints"), &[("subsets", List)]),
    namespaced(
        names!("v1", Event, "events"),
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
    namespaced(names!("v1", LimitRange, "limitranges"), SPEC),
    cluster_wide(names!("v1", Namespace, "namespaces"), SPEC),
    cluster_wide(names!("v1", Node, "nodes"), SPEC),
    cluster_wide(names!("v1", PersistentVolume, "persistentvolumes"), SPEC),
    ruled(names!("v1", PersistentVolumeClaim, "persistentvolumeclaims"), &CLAIM),
    ruled(names!("v1", Pod, "pods"), &POD),
    namespaced(names!("v1", PodTemplate, "podtemplates"), &[("template", Hash)]),
    ruled(names!("v1", ReplicationController, "replicationcontrollers"), &CONTROLLER),
    namespaced(names!("v1", ResourceQuota, "resourcequotas"), SPEC),
    namespaced(names!("v1", Secret, "secrets"), SECRET),
    namespaced(names!("v1", Service, "services"), SPEC),
    namespaced(names!("v1", ServiceAccount, "serviceaccounts"), ACCOUNT),
    cluster_wide(names!(EXTENSIONS, CustomResourceDefinition, "customresourcedefinitions"), SPEC),
    ruled(names!("apps/v1", DaemonSet, "daemonsets"), &DAEMON_SET),
    ruled(names!("apps/v1", Deployment, "deployments"), &SCALED),
    ruled(names!("apps/v1", ReplicaSet, "replicasets"), &SCALED),
    ruled(names!("apps/v1", StatefulSet, "statefulsets"), &SCALED),
    namespaced(names!("autoscaling/v2", HorizontalPodAutoscaler, "horizontalpodautoscalers"), SPEC),
    ruled(names!("batch/v1", CronJob, "cronjobs"), &CRON_JOB),
    ruled(names!("batch/v1", Job, "jobs"), &JOB),
    namespaced(names!(NETWORKING, Ingress, "ingresses"), SPEC),
    namespaced(names!(NETWORKING, NetworkPolicy, "networkpolicies"), SPEC),
    cluster_wide(names!(RBAC, ClusterRole, "clusterroles"), AGGREGATED),
    cluster_wide(names!(RBAC, ClusterRoleBinding, "clusterrolebindings"), BINDING),
    namespaced(names!(RBAC, Role, "roles"), &[("rules", List)]),
    namespaced(names!(RBAC, RoleBinding, "rolebindings"), BINDING),
    cluster_wide(names!(STORAGE, CSIDriver, "csidrivers"), SPEC),
    cluster_wide(
        names!(STORAGE, StorageClass, "storageclasses"),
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
        KINDS.iter().find(|kind| kind.name() == name && kind.collection.group() == group)
    }

    pub fn name(&self) -> &str {
        &self.collection.kind
    }

    pub fn type_name(&self) -> String {
        format!("kubernetes_{}", self.name().to_snake_case())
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

/// A kind as users name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KindName {
    pub group: String,
    pub kind: String,
    /// Without one, the version that the server prefers.
    pub api_version: Option<String>,
}

impl KindName {
    pub fn new(api_version: &str, kind: &str) -> Self {
        let group = group_of(api_version).into();
        Self { group, kind: kind.into(), api_version: Some(api_version.into()) }
    }

    pub fn of_owner(owner: &OwnerReference) -> Self {
        Self::new(&owner.api_version, &owner.kind)
    }

    /// Reads `Kind.group`. The kinds that have an alias need no group.
    pub fn parse(text: &str) -> Self {
        let (kind, group) = text.split_once('.').unwrap_or((text, ""));
        match Kind::named(kind).filter(|it| group.is_empty() || it.collection.group() == group) {
            Some(known) => known.collection.name(),
            None => Self { group: group.into(), kind: kind.into(), api_version: None },
        }
    }

    /// Its row in [`KINDS`].
    pub fn known(&self) -> Option<&'static Kind> {
        Kind::find(&self.group, &self.kind)
    }

    /// As [`known`](Self::known), if the API version also matches that row's.
    pub fn alias(&self) -> Option<&'static Kind> {
        self.known().filter(|it| self.api_version.as_deref() == Some(&it.collection.api_version))
    }

    pub fn built_in(&self) -> BuiltIn {
        self.known().map_or(BuiltIn::Other, |known| known.built_in)
    }

    /// Whether a CustomResourceDefinition or an extension defines it, so that an operator may act on its objects.
    pub fn is_custom(&self) -> bool {
        let is_own = |group| OWN_GROUPS.split_whitespace().any(|own| own == group);
        self.group.contains('.') && !self.group.strip_suffix(".k8s.io").is_some_and(is_own)
    }

    pub fn rules(&self) -> &'static Rules {
        self.known().map_or(&PLAIN, |known| known.rules)
    }

    /// Only the server can tell whether a kind outside [`KINDS`] is namespaced, so it is assumed to be.
    pub fn may_be_namespaced(&self) -> bool {
        self.known().is_none_or(|known| known.collection.namespaced)
    }

    /// The key under which the catalog and the ledger hold an object.
    pub fn key(&self, namespace: Option<&str>, name: &str) -> Key {
        let namespace = self.may_be_namespaced().then(|| namespace.unwrap_or(DEFAULT_NAMESPACE));
        Key::new(KUBERNETES, self.to_string(), name).within(namespace)
    }

    /// The alias key under which the run finds this kind's CustomResourceDefinition.
    pub fn definition_key(&self) -> Key {
        Key::new(KUBERNETES, "kind", self.to_string())
    }
}

impl fmt::Display for KindName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(formatter, "{}{dot}{}", self.kind, self.group)
    }
}
