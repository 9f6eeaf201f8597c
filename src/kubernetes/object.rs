//! Objects of any kind, and where the API keeps them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::http::segment;
use crate::resource::{Error, ErrorKind, Result};

/// The field manager of our writes. It is stored on users' servers, so it never changes.
pub const FIELD_MANAGER: &str = "tautline";

/// Marks the objects that purge may remove. Its value is the object's own [`key`], so that a copy
/// of the annotation, such as a ReplicaSet gets from its Deployment, marks nothing.
pub const CREATED_ANNOTATION: &str = "tautline/created";

/// Stands for the namespace in the alias by which a ConfigMap can be named wherever it is.
pub const ANY_NAMESPACE: &str = "*";

/// An object's key in [`Relations`](crate::resource::Relations): `Deployment.apps default/web`.
pub fn key(api_version: &str, kind: &str, namespace: Option<&str>, name: &str) -> String {
    let group =
        api_version.split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
    let namespace = namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default();
    format!("{kind}{group} {namespace}{name}")
}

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

    pub fn key(&self, namespace: Option<&str>, name: &str) -> String {
        key(&self.api_version, &self.kind, namespace, name)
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
}

/// An object as the server sent it. It stays text until needed, as parsed JSON takes ten times the memory.
#[derive(Clone)]
pub struct Object(Arc<(Metadata, Box<RawValue>)>);

impl Object {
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
            Error::new(
                ErrorKind::Unreachable,
                format!("the server sent '{}' in an unexpected shape", self.name()),
            )
        })
    }

    pub fn created_by_tautline(&self, collection: &Collection) -> bool {
        self.metadata().annotations.get(CREATED_ANNOTATION)
            == Some(&collection.key(self.namespace(), self.name()))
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
