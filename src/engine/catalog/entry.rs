//! One declaration of a run, and what is known about it even if it is invalid.

use std::sync::Arc;

use serde_json::Value;

use crate::engine::links::Metaparameters;
use crate::engine::types::AnyResource;
use crate::engine::{AnyType, Bundle, Checked, Common, Declaration, Registry};
use crate::model::{Attributes, Ensure, Error, Intent, Reason, Relations, Result};

/// Names a declaration within its run: its position, in the order given.
pub type Id = usize;

/// One declaration, valid or not. It displays as a relationship refers to it.
#[derive(derive_more::Display)]
#[display("{type_name}[{title}]")]
pub struct Entry {
    pub type_name: String,
    pub title: String,
    /// Why it is removed, if it is declared absent.
    pub removal: Option<Reason>,
    /// Whether Deferred values are still missing from it.
    pub partial: bool,
    /// Whether one of those values may decide its name.
    pub hides_name: bool,
    /// The bundle that it is a member of.
    pub bundle: Option<Id>,
    /// The defined type that it is a part of.
    pub part_of: Option<String>,
    /// Whether it is a bundle whose members can't be read.
    pub hides_members: bool,
    pub meta: Metaparameters,
    pub resource_type: Option<Arc<dyn AnyType>>,
    pub checked: Result<Checked>,
    pub ensure: Ensure,
    /// For an invalid declaration, the relations of its valid attributes. `None` if those name nothing.
    pub relations: Option<Relations>,
}

impl Entry {
    pub fn new(
        registry: &Registry,
        mut declaration: Declaration,
        bundle: Option<(Id, &Self)>,
    ) -> Self {
        let hides_name = declaration.take_deferred();
        let Declaration { type_name, title, mut attributes, purge, partial, part_of, defaults } =
            declaration;
        let is_absent = attributes.get("ensure").is_some_and(|ensure| ensure == "absent");
        let found = registry.find(&type_name).cloned();
        let meta = Metaparameters::take(&mut attributes);
        let validate = |attributes| {
            with_defaults(found.as_ref().map_err(Clone::clone)?, &title, attributes, &defaults)
        };
        let checked =
            meta.as_ref().map_err(Clone::clone).and_then(|_| validate(attributes.clone()));
        // At once, as each round of the salvage reads all the attributes.
        attributes
            .retain(|name, _| found.iter().any(|it| it.descriptor().attribute(name).is_some()));
        let (ensure, relations) = match &checked {
            Ok(checked) => (checked.common().ensure, Some(checked.relations())),
            Err(_) if is_absent => (Ensure::Absent, salvage(attributes, validate)),
            Err(_) => (Ensure::Present, salvage(attributes, validate)),
        };
        let (meta, resource_type) = (meta.unwrap_or_default(), found.ok());
        let is_bundle = resource_type.as_ref().is_some_and(|it| it.is_bundle());
        let hides_members = is_bundle && !is_absent && (partial || checked.is_err());
        let removal = (ensure == Ensure::Absent).then_some(match bundle {
            Some((_, bundle)) if bundle.ensure == Ensure::Absent => Reason::Uninstalled,
            Some(_) if purge => Reason::Pruned,
            None if purge => Reason::Purged,
            _ => Reason::Named,
        });
        let mut entry = Self {
            type_name,
            title,
            removal,
            partial,
            hides_name,
            bundle: bundle.map(|(id, _)| id),
            part_of,
            hides_members,
            meta,
            resource_type,
            checked,
            ensure,
            relations,
        };
        if let Some((_, bundle)) = bundle {
            entry.meta.noop |= bundle.meta.noop;
            entry.check_membership(bundle).unwrap_or_else(|error| entry.checked = Err(error));
        }
        entry
    }

    /// The resource that it declares, if it is valid and no bundle.
    pub fn resource(&self) -> Option<&dyn AnyResource> {
        if let Ok(Checked::Resource(resource)) = &self.checked { Some(&**resource) } else { None }
    }

    pub fn as_bundle(&self) -> Option<&Bundle> {
        if let Ok(Checked::Bundle(bundle)) = &self.checked { Some(bundle) } else { None }
    }

    pub fn common(&self) -> Option<&Common> {
        self.checked.as_ref().ok().map(Checked::common)
    }

    /// Refuses what can't be part of a bundle.
    fn check_membership(&self, bundle: &Self) -> Result<()> {
        let (Some(own), Some(whole)) = (self.common(), bundle.common()) else { return Ok(()) };
        if self.as_bundle().is_some() {
            return Err(Error::invalid("a bundle can't be a member of another"));
        }
        let differing = match (own.target == whole.target, own.owner == whole.owner) {
            (false, _) if self.backend() == bundle.backend() => "target",
            (_, false) if self.backend() == bundle.backend() => "owner",
            _ => return Ok(()),
        };
        Err(Error::at(differing, "must be the same as its bundle's")
            .hint("Put this resource into a bundle of its own"))
    }

    /// For an entry whose identity is unknown: whether it might declare something on this back end.
    pub fn may_be_on(&self, backend: Option<&str>) -> bool {
        self.hides_members || self.backend() == backend
    }

    /// False for a bundle's removals, which no relationship can refer to.
    pub fn has_title(&self) -> bool {
        self.bundle.is_none() || !self.is_unnamed()
    }

    pub fn address(&self) -> (Option<Id>, String, String) {
        (self.bundle, self.type_name.clone(), self.title.clone())
    }

    /// Whether it is a removal that nobody has written down, and that gives way to any declaration.
    pub fn is_unnamed(&self) -> bool {
        self.removal.is_some_and(Reason::is_unnamed)
    }

    /// Drops what was read of it, because a write may have outdated that.
    pub fn forget(&self) {
        self.resource().inspect(|resource| resource.forget());
    }

    /// Whether it wants its thing present.
    pub fn keeps(&self) -> bool {
        self.ensure == Ensure::Present
    }

    pub fn backend(&self) -> Option<&'static str> {
        self.resource_type.as_ref().map(|resource_type| resource_type.backend().name())
    }

    /// `None` for an invalid declaration, which might mean any.
    pub fn target(&self) -> Option<&str> {
        Some(&self.common()?.target)
    }

    /// Whether both are valid, and in the same target.
    pub fn has_same_target(&self, other: &Self) -> bool {
        self.target().is_some() && self.target() == other.target()
    }

    /// Its relations, if it is valid.
    pub fn valid_relations(&self) -> Option<&Relations> {
        self.relations.as_ref().filter(|_| self.checked.is_ok())
    }

    /// `None` for a removal that will never be made.
    pub fn intent(&self) -> Option<Intent> {
        match self.ensure {
            Ensure::Present => Some(Intent::Keep),
            Ensure::Absent if self.meta.noop || self.checked.is_err() => None,
            Ensure::Absent if self.is_unnamed() => Some(Intent::Purge),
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
) -> Result<Checked> {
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
    validate: impl Fn(Attributes) -> Result<Checked>,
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
