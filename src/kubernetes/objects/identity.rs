//! Which object a declaration means, worked out without a server.

use std::fmt;

use super::kinds::{Kind, group_of};
use crate::kubernetes::{Collection, Object, names, object};
use crate::resource::{Error, Result};

pub const DEFAULT_NAMESPACE: &str = "default";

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
        let api_version = api_version.to_owned();
        Self {
            group: group_of(&api_version).into(),
            kind: kind.into(),
            api_version: Some(api_version),
        }
    }

    pub fn of(collection: &Collection) -> Self {
        Self::new(&collection.api_version, &collection.kind)
    }

    /// Reads `Kind.group`. The kinds that have an alias need no group.
    pub fn parse(text: &str) -> Self {
        let (kind, group) = text.split_once('.').unwrap_or((text, ""));
        match Kind::named(kind).filter(|known| group.is_empty() || known.group() == group) {
            Some(known) => Self::of(&known.collection),
            None => Self { group: group.into(), kind: kind.into(), api_version: None },
        }
    }

    /// Its row in the table of aliases.
    pub fn known(&self) -> Option<&'static Kind> {
        Kind::find(&self.group, &self.kind).filter(|known| known.name() == self.kind)
    }

    /// As [`known`](Self::known), if the version is the alias's too.
    pub fn alias(&self) -> Option<&'static Kind> {
        self.known()
            .filter(|known| self.api_version.as_deref() == Some(&known.collection.api_version))
    }

    /// The name of a kind that has an alias, and so isn't a custom one of the same name.
    pub fn built_in(&self) -> &'static str {
        self.known().map_or("", Kind::name)
    }

    /// The key that its CustomResourceDefinition answers to.
    pub fn definition_key(&self) -> String {
        format!("kind {self}")
    }
}

impl fmt::Display for KindName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(formatter, "{}{dot}{}", self.kind, self.group)
    }
}

/// One object.
#[derive(Clone, Debug)]
pub struct Identity {
    pub kind: KindName,
    /// As declared. Only the server knows whether a custom kind has namespaces.
    pub namespace: Option<String>,
    pub name: String,
}

impl Identity {
    /// `namespaces` are the places where a declaration may name one. They have to agree.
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
                    .hint("Name it in one place"));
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

    /// Its key in relations. A kind without an alias counts as having namespaces.
    pub fn key(&self) -> String {
        let namespace = self.namespace_if(self.kind.known().is_none_or(|known| known.namespaced));
        let api_version = match self.kind.group.as_str() {
            "" => String::new(),
            group => format!("{group}/"),
        };
        object::key(&api_version, &self.kind.kind, namespace, &self.name)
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
