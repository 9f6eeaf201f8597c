//! One declaration of a run, and what is known about it even if it is invalid.

use std::sync::Arc;

use serde_json::Value;

use super::Id;
use super::links::Metaparameters;
use crate::engine::converge::handler::AnyResource;
use crate::engine::{AnyType, Declaration, Registry};
use crate::model::{Attributes, Ensure, Error, Intent, Relations, Result};

/// One declaration, valid or not.
pub struct Entry {
    pub type_name: String,
    pub title: String,
    pub purge: bool,
    /// Whether Deferred values are still missing from it.
    pub partial: bool,
    /// The bundle that it is a member of.
    pub bundle: Option<Id>,
    /// Whether it is a bundle whose members can't be read.
    pub hides_members: bool,
    pub meta: Metaparameters,
    pub resource_type: Option<Arc<dyn AnyType>>,
    pub resource: Result<Box<dyn AnyResource>>,
    pub ensure: Ensure,
    /// For an invalid declaration, the relations of its valid attributes. `None` if those name nothing.
    pub relations: Option<Relations>,
}

impl Entry {
    pub fn new(registry: &Registry, declaration: Declaration, bundle: Option<Id>) -> Self {
        let Declaration { type_name, title, mut attributes, purge, partial, defaults } =
            declaration;
        let is_absent = attributes.get("ensure").is_some_and(|ensure| ensure == "absent");
        let found = registry.find(&type_name).cloned();
        let meta = Metaparameters::take(&mut attributes);
        let validate = |attributes| {
            with_defaults(found.as_ref().map_err(Clone::clone)?, &title, attributes, &defaults)
        };
        let resource =
            meta.as_ref().map_err(Clone::clone).and_then(|_| validate(attributes.clone()));
        let (ensure, relations) = match &resource {
            Ok(resource) => (resource.common().ensure, Some(resource.relations())),
            Err(_) if is_absent => (Ensure::Absent, salvage(attributes, validate)),
            Err(_) => (Ensure::Present, salvage(attributes, validate)),
        };
        let (meta, resource_type) = (meta.unwrap_or_default(), found.ok());
        let is_bundle = resource_type.as_ref().is_some_and(|it| it.is_bundle());
        let hides_members = is_bundle && !is_absent && (partial || resource.is_err());
        Self {
            type_name,
            title,
            purge,
            partial,
            bundle,
            hides_members,
            meta,
            resource_type,
            resource,
            ensure,
            relations,
        }
    }

    /// Refuses what can't be part of a bundle.
    pub fn check_membership(&self, bundle: &Self) -> Result<()> {
        let (Ok(own), Ok(whole)) = (&self.resource, &bundle.resource) else { return Ok(()) };
        let (own, whole) = (own.common(), whole.common());
        let differing = if self.as_bundle().is_some() {
            return Err(Error::invalid("a bundle can't be a member of another"));
        } else if self.backend() != bundle.backend() {
            return Ok(());
        } else if own.target != whole.target {
            "target"
        } else if own.owner != whole.owner {
            "owner"
        } else {
            return Ok(());
        };
        Err(Error::at(differing, "must be the same as its bundle's")
            .hint("Put this resource into a bundle of its own"))
    }

    /// For an entry whose identity is unknown: whether it might declare something on this back end.
    pub fn may_be_on(&self, backend: Option<&str>) -> bool {
        self.hides_members || self.backend() == backend
    }

    pub fn address(&self) -> (Option<Id>, String, String) {
        (self.bundle, self.type_name.clone(), self.title.clone())
    }

    /// Whether it is the removal of a member that its bundle no longer declares.
    pub fn is_pruned(&self) -> bool {
        self.purge && self.bundle.is_some()
    }

    /// Drops what was read of it, because a write may have outdated that.
    pub fn forget(&self) {
        self.resource.iter().for_each(|resource| resource.forget());
    }

    pub fn reference(&self) -> String {
        format!("{}[{}]", self.type_name, self.title)
    }

    pub fn backend(&self) -> Option<&'static str> {
        self.resource_type.as_ref().map(|resource_type| resource_type.backend().name())
    }

    /// `None` for an invalid declaration, which might mean any.
    pub fn target(&self) -> Option<&str> {
        Some(&self.resource.as_ref().ok()?.common().target)
    }

    /// Whether both are valid, and in the same target.
    pub fn has_same_target(&self, other: &Self) -> bool {
        self.target().is_some() && self.target() == other.target()
    }

    /// Its relations, if it is valid.
    pub fn valid_relations(&self) -> Option<&Relations> {
        self.relations.as_ref().filter(|_| self.resource.is_ok())
    }

    /// `None` for a removal that will never be made.
    pub fn intent(&self) -> Option<Intent> {
        match self.ensure {
            Ensure::Present => Some(Intent::Keep),
            Ensure::Absent if self.meta.noop || self.resource.is_err() => None,
            Ensure::Absent if self.purge && self.bundle.is_none() => Some(Intent::Purge),
            Ensure::Absent => Some(Intent::Remove),
        }
    }
}

/// Validates a declaration with those defaults that its type has, and that it doesn't contradict.
fn with_defaults(
    resource_type: &Arc<dyn AnyType>,
    title: &str,
    mut attributes: Attributes,
    defaults: &Attributes,
) -> Result<Box<dyn AnyResource>> {
    let mut added: Vec<&String> = defaults.keys().collect();
    added.retain(|name| {
        attributes.get(*name).is_none_or(Value::is_null)
            && resource_type.descriptor().attribute(name).is_some()
    });
    attributes.extend(added.iter().map(|name| (name.to_string(), defaults[*name].clone())));
    while !added.is_empty() {
        let outcome = Arc::clone(resource_type).validate(title, attributes.clone());
        let contradicted = outcome.as_ref().err().and_then(|error| error.contradicts);
        let Some(index) = added.iter().position(|name| Some(name.as_str()) == contradicted) else {
            return outcome;
        };
        attributes.shift_remove(added.swap_remove(index));
    }
    Arc::clone(resource_type).validate(title, attributes)
}

/// What an invalid declaration names, found by leaving out one faulty attribute after another.
fn salvage(
    mut attributes: Attributes,
    validate: impl Fn(Attributes) -> Result<Box<dyn AnyResource>>,
) -> Option<Relations> {
    loop {
        let error = match validate(attributes.clone()) {
            Ok(resource) => return Some(resource.relations()),
            Err(error) => error,
        };
        let faulty = error.path.first().map_or("", String::as_str);
        if faulty == "name" {
            return None;
        }
        if attributes.shift_remove(faulty).is_none() {
            // No single attribute is at fault, so only the name can be trusted.
            let count = attributes.len();
            attributes.retain(|name, _| name == "name");
            if attributes.len() == count {
                return None;
            }
        }
    }
}
