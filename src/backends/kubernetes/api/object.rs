//! Objects of any kind.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Place;
use super::collection::Collection;
use super::fields::OwnerReference;
use super::kinds::{BuiltIn, KindName};
use crate::model::{Error, ErrorKind, Key, Projection, Result};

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
pub struct Object(Arc<(Collection, Document)>);

/// An object's JSON, which needn't say what kind it is: the items of a list don't.
#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub(super) struct Document(Metadata, Box<RawValue>);

impl TryFrom<Box<RawValue>> for Document {
    type Error = serde_json::Error;

    fn try_from(json: Box<RawValue>) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Metadata,
        }
        Ok(Self(serde_json::from_str::<Head>(json.get())?.metadata, json))
    }
}

impl Document {
    pub fn of(self, collection: &Collection) -> Object {
        Object(Arc::new((collection.clone(), self)))
    }
}

impl Object {
    /// An object that the server may not have yet.
    pub fn new(collection: &Collection, object: &Value) -> Result<Self> {
        // The parser's own message may quote a value.
        let document: Document = serde_json::from_str(&object.to_string()).map_err(|_| {
            Error::at("metadata", "has a value of the wrong type")
                .hint("Put each label and annotation in quotes")
        })?;
        Ok(document.of(collection))
    }

    /// The object as a merge patch would leave it.
    pub fn patched(&self, patch: &Value) -> Result<Self> {
        let mut whole = self.value()?;
        json_patch::merge(&mut whole, patch);
        Self::new(self.collection(), &whole)
    }

    pub fn collection(&self) -> &Collection {
        &self.0.0
    }

    pub fn kind(&self) -> KindName {
        self.collection().name()
    }

    pub fn built_in(&self) -> BuiltIn {
        self.collection().built_in()
    }

    pub fn is(&self, collection: &Collection) -> bool {
        self.collection() == collection
    }

    /// [`Collection::key`].
    pub fn key(&self) -> Key {
        self.collection().key(self.namespace(), self.name())
    }

    /// [`Collection::identity`].
    pub fn identity(&self) -> Key {
        self.collection().identity(self.namespace(), self.name())
    }

    pub fn metadata(&self) -> &Metadata {
        &self.0.1.0
    }

    pub fn namespace(&self) -> Option<&str> {
        self.metadata().namespace.as_deref()
    }

    pub fn name(&self) -> &str {
        &self.metadata().name
    }

    pub fn place(&self) -> Place<'_> {
        (self.namespace(), self.name())
    }

    pub fn uid(&self) -> &str {
        &self.metadata().uid
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata().annotations.get(key).map(String::as_str)
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        self.metadata().owner_references.iter().find(|owner| owner.controller == Some(true))
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata().deletion_timestamp.is_some()
    }

    pub fn is_saved(&self) -> bool {
        !self.uid().is_empty()
    }

    /// The object as the result of a plan, which the view lays over the server's lists.
    pub fn projection(&self) -> Option<Projection> {
        Some(Arc::new(self.clone()))
    }

    pub(super) fn json(&self) -> &str {
        self.0.1.1.get()
    }

    pub fn value(&self) -> Result<Value> {
        self.parse()
    }

    /// The object as `T`. Items of a list lack `apiVersion` and `kind`.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let name = self.name();
        serde_json::from_str(self.json()).map_err(|_| {
            if !self.is_saved() {
                return Error::invalid(format!("'{name}' has a field of the wrong type"));
            }
            let problem = format!("the server sent '{name}' in an unexpected shape");
            Error::new(ErrorKind::Unreachable, problem)
        })
    }
}
