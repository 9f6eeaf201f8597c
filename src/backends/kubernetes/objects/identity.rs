//! Which object a declaration means, worked out without a server.

use crate::backends::kubernetes::api::kinds::{DEFAULT_NAMESPACE, KindName};
use crate::backends::kubernetes::api::names;
use crate::backends::kubernetes::api::object::{Collection, Object};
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
        let namespaced = kind.known().is_none_or(|known| known.namespaced);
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

    pub fn of(collection: &Collection, object: &Object) -> Self {
        let namespace = object.namespace().map(Into::into);
        Self { kind: KindName::of(collection), namespace, name: object.name().into() }
    }

    /// The namespace that holds the object, given whether its kind has any.
    pub fn namespace_if(&self, namespaced: bool) -> Option<&str> {
        namespaced.then(|| self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE))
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

/// The namespace and name in `namespace/name` or `name`.
pub fn split_title(title: &str) -> (Option<&str>, &str) {
    title.split_once('/').map_or((None, title), |(namespace, name)| (Some(namespace), name))
}
