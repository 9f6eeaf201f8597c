//! Objects of any kind, and where the API keeps them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::kinds::{BuiltIn, KindName};
use crate::model::{Error, ErrorKind, Key, Result};
use crate::transport::http::segment;

/// The back end's name.
pub const KUBERNETES: &str = "kubernetes";

/// A wildcard namespace. Every ConfigMap has an alias key in it, so that one can be depended on by name alone.
pub const ANY_NAMESPACE: &str = "*";

pub static CONFIG_MAPS: Collection = Collection::new("v1", "ConfigMap", "configmaps");
pub static SECRETS: Collection = Collection::new("v1", "Secret", "secrets");
pub static VOLUMES: Collection = Collection::new("v1", "PersistentVolume", "persistentvolumes");
pub static CLAIMS: Collection =
    Collection::new("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub static PODS: Collection = Collection::new("v1", "Pod", "pods");
pub static NAMESPACES: Collection = Collection::new("v1", "Namespace", "namespaces");

/// The objects of one kind, in one API version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Collection {
    pub api_version: Cow<'static, str>,
    pub kind: Cow<'static, str>,
    pub plural: Cow<'static, str>,
}

impl Collection {
    pub const fn new(api_version: &'static str, kind: &'static str, plural: &'static str) -> Self {
        Self {
            api_version: Cow::Borrowed(api_version),
            kind: Cow::Borrowed(kind),
            plural: Cow::Borrowed(plural),
        }
    }

    /// The path of the objects in one namespace, or of all.
    pub fn path(&self, namespace: Option<&str>) -> String {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let namespace =
            namespace.map(|name| format!("/namespaces/{}", segment(name))).unwrap_or_default();
        format!("/{root}/{}{namespace}/{}", self.api_version, self.plural)
    }

    pub fn object_path(&self, namespace: Option<&str>, name: &str) -> String {
        format!("{}/{}", self.path(namespace), segment(name))
    }

    pub fn built_in(&self) -> BuiltIn {
        KindName::of(self).built_in()
    }

    /// Whether its objects often take up a megabyte.
    pub fn is_bulky(&self) -> bool {
        *self == SECRETS || *self == CONFIG_MAPS
    }

    /// An object as messages and marks name it: `Deployment.apps default/web`.
    pub fn key(&self, namespace: Option<&str>, name: &str) -> Key {
        Key::new(KUBERNETES, KindName::of(self).to_string(), name).within(namespace)
    }

    /// An object's title under `kubernetes_object`.
    pub fn title(&self, namespace: Option<&str>, name: &str) -> String {
        let key = self.key(namespace, name);
        format!("{}/{}", key.kind, key.path())
    }

    /// The key under which the catalog and the ledger hold an object: see [`KindName::key`].
    pub fn identity(&self, namespace: Option<&str>, name: &str) -> Key {
        KindName::of(self).key(namespace, name)
    }

    pub fn identity_of(&self, object: &Object) -> Key {
        self.identity(object.namespace(), object.name())
    }
}

/// The part of `metadata` that Tautline acts on.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    #[serde(default)]
    pub uid: String,
    #[serde(default)]
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
    #[serde(default)]
    pub finalizers: Vec<String>,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
    #[serde(default)]
    pub owner_references: Vec<OwnerReference>,
}

/// An object as the server sent it. It stays text until needed, as parsed JSON takes ten times the memory.
#[derive(Clone)]
pub struct Object(Arc<(Metadata, Box<RawValue>)>);

impl Object {
    /// An object that the server may not have yet.
    pub fn new(object: &Value) -> Result<Self> {
        // The parser's own message may quote a value.
        serde_json::from_str(&object.to_string()).map_err(|_| {
            Error::at("metadata", "has a value of the wrong type")
                .hint("Put each label and annotation in quotes")
        })
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata().deletion_timestamp.is_some()
    }

    pub fn is_saved(&self) -> bool {
        !self.metadata().uid.is_empty()
    }

    pub fn metadata(&self) -> &Metadata {
        &self.0.0
    }

    pub fn namespace(&self) -> Option<&str> {
        self.metadata().namespace.as_deref()
    }

    pub fn name(&self) -> &str {
        &self.metadata().name
    }

    /// The object as `T`. Items of a list lack `apiVersion` and `kind`.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_str(self.0.1.get()).map_err(|_| {
            if !self.is_saved() {
                return Error::invalid(format!("'{}' has a field of the wrong type", self.name()));
            }
            Error::new(
                ErrorKind::Unreachable,
                format!("the server sent '{}' in an unexpected shape", self.name()),
            )
        })
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: serde::Deserializer<'de>>(
        deserializer: D,
    ) -> std::result::Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Metadata,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let head: Head = serde_json::from_str(json.get()).map_err(serde::de::Error::custom)?;
        Ok(Self(Arc::new((head.metadata, json))))
    }
}
