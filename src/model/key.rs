//! The name of a thing on a server.

use std::fmt;

use derive_more::Display;
use ring::digest::{SHA256, digest};

/// Names one thing within a target. Any type may name a thing on any back end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Display)]
#[display("{kind} {path}")]
pub struct Key {
    pub backend: &'static str,
    /// What sort of thing it is: `Secret`, `Deployment.apps`, `host volume`.
    pub kind: String,
    /// Its bare name, which other things of its kind may have too.
    pub name: String,
    /// The fully qualified name: `default/ceph`.
    path: String,
}

impl Key {
    pub fn new(backend: &'static str, kind: impl Into<String>, name: impl Into<String>) -> Self {
        let name = name.into();
        Self { backend, kind: kind.into(), path: name.clone(), name }
    }

    /// The same name inside a namespace.
    pub fn within(self, namespace: Option<&str>) -> Self {
        match namespace {
            Some(namespace) => Self { path: format!("{namespace}/{}", self.path), ..self },
            None => self,
        }
    }

    /// The same name, qualified by a suffix such as `@node-1`.
    pub fn qualified(self, suffix: impl fmt::Display) -> Self {
        Self { path: format!("{}{suffix}", self.path), ..self }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn namespace(&self) -> Option<&str> {
        self.path.split_once('/').map(|(namespace, _)| namespace)
    }

    /// The key without its namespace and suffix.
    pub fn bare(&self) -> Self {
        Self::new(self.backend, &self.kind, &self.name)
    }
}

/// Hexadecimal digits for a name that has to be short, and the same on every run.
pub fn short_hash(text: &str, bytes: usize) -> String {
    let hash = digest(&SHA256, text.as_bytes());
    hash.as_ref().iter().take(bytes).map(|byte| format!("{byte:02x}")).collect()
}
