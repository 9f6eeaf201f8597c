//! Which object a declaration means, worked out without a server.

use serde_json::{Value, json};

use super::kinds::{DEFAULT_NAMESPACE, KindName};
use super::object::Object;
use super::{Collection, Place, names, tree};
use crate::model::{Error, Key, Result};

/// One object.
#[derive(Clone, Debug)]
pub struct Identity {
    pub kind: KindName,
    /// As declared. Only the server knows whether a custom kind has namespaces.
    pub namespace: Option<String>,
    pub name: String,
}

impl Identity {
    /// `namespaces` holds what the title, `metadata` and the attribute each say. Those that are set have to agree.
    pub fn new(kind: KindName, namespaces: &[Option<&str>], name: &str) -> Result<Self> {
        // Kinds have rules of their own for names. These hold for all, as a name is part of a URL.
        if ["", ".", ".."].contains(&name) || name.contains(['/', '%']) {
            return Err(Error::at("name", format!("'{name}' is not a valid name"))
                .hint("Write the name, or namespace/name for a kind that has namespaces"));
        }
        let namespaced = kind.may_be_namespaced();
        let mut named = namespaces.iter().flatten().filter(|name| namespaced && !name.is_empty());
        let namespace = named.next().copied();
        if let Some(namespace) = namespace {
            names::check_label("namespace", namespace)?;
            if let Some(other) = named.find(|other| **other != namespace) {
                return Err(Error::at("namespace", format!("is both '{namespace}' and '{other}'"))
                    .hint("Name it in one place")
                    .contradicting("namespace"));
            }
        }
        Ok(Self { kind, namespace: namespace.map(Into::into), name: name.into() })
    }

    pub fn of(object: &Object) -> Self {
        let namespace = object.namespace().map(Into::into);
        Self { kind: object.kind(), namespace, name: object.name().into() }
    }

    /// Its namespace and name, given where the server keeps its kind.
    pub fn place(&self, collection: &Collection) -> Place<'_> {
        (collection.scope(self.namespace.as_deref().or(Some(DEFAULT_NAMESPACE))), &self.name)
    }

    /// The whole object, given its other fields.
    pub fn object(&self, fields: &Value) -> Value {
        let Self { kind: KindName { api_version, kind, .. }, namespace, name } = self;
        let metadata = json!({ "name": name, "namespace": namespace });
        let head = json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata });
        let mut object = tree::without_nulls(head);
        tree::overlay(&mut object, fields);
        object
    }

    pub fn key(&self) -> Key {
        self.kind.key(self.namespace.as_deref(), &self.name)
    }

    /// `namespace/name`, or the name: the title under an alias.
    pub fn short_title(&self) -> String {
        self.namespace.iter().map(|namespace| format!("{namespace}/")).collect::<String>()
            + &self.name
    }

    /// The title that names it under `kubernetes_object`.
    pub fn title(&self) -> String {
        format!("{}/{}", self.kind, self.short_title())
    }
}

/// The namespace and name in `namespace/name` or `name`. `/name` is all name, and so invalid.
pub fn split_title(title: &str) -> Place<'_> {
    let parts = title.split_once('/').filter(|(namespace, _)| !namespace.is_empty());
    parts.map_or((None, title), |(namespace, name)| (Some(namespace), name))
}
