//! Where the API keeps the objects of a kind.

use std::borrow::Cow;

use super::group_of;
use super::kinds::{BuiltIn, Kind, KindName};
use crate::model::Key;
use crate::transport::http::segment;

/// The back end's name.
pub const KUBERNETES: &str = "kubernetes";

/// A wildcard namespace. Every ConfigMap has an alias key in it, so that one can be depended on by name alone.
pub const ANY_NAMESPACE: &str = "*";

pub static CONFIG_MAPS: Collection = Collection::new(["v1", "ConfigMap", "configmaps"], true);
pub static SECRETS: Collection = Collection::new(["v1", "Secret", "secrets"], true);
pub static PODS: Collection = Collection::new(["v1", "Pod", "pods"], true);
pub static NAMESPACES: Collection = Collection::new(["v1", "Namespace", "namespaces"], false);
pub static VOLUMES: Collection =
    Collection::new(["v1", "PersistentVolume", "persistentvolumes"], false);
pub static STORAGE_CLASSES: Collection =
    Collection::new(["storage.k8s.io/v1", "StorageClass", "storageclasses"], false);
pub static CLAIMS: Collection =
    Collection::new(["v1", "PersistentVolumeClaim", "persistentvolumeclaims"], true);

/// An object's namespace and name.
pub type Place<'a> = (Option<&'a str>, &'a str);

/// The objects of one kind, in one API version. If the kind has no namespaces, its methods ignore any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collection {
    pub api_version: Cow<'static, str>,
    pub kind: Cow<'static, str>,
    pub plural: Cow<'static, str>,
    pub namespaced: bool,
}

impl Collection {
    pub const fn new([api_version, kind, plural]: [&'static str; 3], namespaced: bool) -> Self {
        let (api_version, kind) = (Cow::Borrowed(api_version), Cow::Borrowed(kind));
        Self { api_version, kind, plural: Cow::Borrowed(plural), namespaced }
    }

    pub fn scope<'a>(&self, namespace: Option<&'a str>) -> Option<&'a str> {
        namespace.filter(|_| self.namespaced)
    }

    /// The path of the objects in one namespace, or of all.
    pub fn path(&self, namespace: Option<&str>) -> String {
        let place = self.scope(namespace).map(|name| format!("/namespaces/{}", segment(name)));
        format!("/{}{}/{}", version_path(&self.api_version), place.unwrap_or_default(), self.plural)
    }

    pub fn object_path(&self, (namespace, name): Place<'_>) -> String {
        format!("{}/{}", self.path(namespace), segment(name))
    }

    pub fn name(&self) -> KindName {
        KindName::new(&self.api_version, &self.kind)
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    pub fn built_in(&self) -> BuiltIn {
        Kind::find(self.group(), &self.kind).map_or(BuiltIn::Other, |known| known.built_in)
    }

    /// Whether its objects often take up a megabyte.
    pub fn is_bulky(&self) -> bool {
        *self == SECRETS || *self == CONFIG_MAPS
    }

    /// An object as messages and marks name it: `Deployment.apps default/web`.
    pub fn key(&self, namespace: Option<&str>, name: &str) -> Key {
        Key::new(KUBERNETES, self.name().to_string(), name).within(self.scope(namespace))
    }

    /// The key under which the catalog and the ledger hold an object: see [`KindName::key`].
    pub fn identity(&self, namespace: Option<&str>, name: &str) -> Key {
        self.name().key(self.scope(namespace), name)
    }
}

/// `api/v1`, or `apis/apps/v1`.
pub fn version_path(api_version: &str) -> String {
    format!("{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}
