//! Resources as Puppet holds them: beside those of other modules, and with values that only the node
//! will know.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Findings;
use super::cycles::{self, Reference};
use crate::documents::bundle;
use crate::engine::{
    Declaration, LINK_NAMES, PLAIN_METAPARAMETERS, Problem, Registry, Run, Session, references,
};
use crate::model::{Attributes, Error, Result, sensitive};

/// The metaparameters that mean nothing without Puppet.
const PUPPETS_OWN: [&str; 4] = ["alias", "audit", "schedule", "stage"];

pub struct Site {
    pub resources: Vec<Declaration>,
    /// Each class or defined resource, and something that it contains.
    pub containment: Vec<(Reference, Reference)>,
    /// Whether a text stands for a value that isn't known yet.
    pub is_unknown: fn(&str) -> bool,
}

/// Whether a type is one of ours, or one typo away from one.
pub fn is_own(registry: &Registry, type_name: &str) -> bool {
    let distance = |own: &str| strsim::damerau_levenshtein(own, type_name);
    registry.types().iter().any(|own| distance(own.name()) <= 1)
}

/// Whether a name starts as one of our types does.
pub fn resembles_type(registry: &Registry, name: &str) -> bool {
    let family = |name: &str| name.split('_').next().map(String::from);
    registry.types().iter().any(|own| family(own.name()) == family(name))
}

impl Site {
    /// `judge` gets each error with the index of its resource, and adds the file and line or drops it.
    pub fn check(
        &self,
        session: &Session,
        judge: impl Fn(usize, Error) -> Option<Error>,
    ) -> Findings {
        let mut types = BTreeSet::from_iter(self.resources.iter().map(|it| &it.type_name));
        types.retain(|type_name| is_own(&session.registry, type_name));
        let mut resources = Vec::from_iter(self.resources.iter().enumerate());
        resources.retain(|(_, resource)| types.contains(&resource.type_name));
        let (indices, own): (Vec<usize>, Vec<Declaration>) =
            resources.into_iter().map(|(index, it)| (index, self.unlinked(it))).unzip();

        let run = Run::new(session, own.clone());
        let mut problems = run.problems();
        problems.retain(|problem| own.get(problem.index).is_some_and(|it| !it.partial));
        let mut errors: Vec<_> = (problems.into_iter())
            .filter_map(|it| Some((*indices.get(it.index)?, it.type_name, it.title, it.error)))
            .collect();
        for (index, resource) in indices.iter().zip(&own) {
            let partly = resource.partial.then(|| self.check_alone(&session.registry, resource));
            let links = self.resources.get(*index).map(|linked| self.check_links(linked));
            let found = partly.into_iter().chain(links).filter_map(Result::err);
            let (type_name, title) = (&resource.type_name, &resource.title);
            errors.extend(found.map(|error| (*index, type_name.clone(), title.clone(), error)));
        }
        for (index, error) in cycles::find(self, &run, &indices) {
            let named = self.resources.get(index);
            errors.extend(named.map(|it| (index, it.type_name.clone(), it.title.clone(), error)));
        }
        errors.sort_by_key(|(index, ..)| *index);
        let errors = errors.into_iter().filter_map(|(index, type_name, title, error)| {
            Some(Problem { index, type_name, title, error: judge(index, error)? })
        });
        Findings { resources: own.len(), errors: errors.collect(), warnings: Vec::new() }
    }

    /// The resource without its relationships, which may lead to other modules' resources. It is marked
    /// partial if it has unknown values, or names files that only the node has.
    pub fn unlinked(&self, resource: &Declaration) -> Declaration {
        let mut resource = resource.clone();
        let attributes = &mut resource.attributes;
        attributes.retain(|name, _| !LINK_NAMES.iter().chain(&PUPPETS_OWN).any(|it| it == name));
        resource.partial = (self.is_unknown)(&resource.title)
            || attributes.values().any(|value| self.holds_unknown(value))
            || (resource.type_name == bundle::TYPE && attributes.contains_key("source"));
        resource
    }

    /// Checks a resource by itself, as far as its values are known.
    pub fn check_alone(&self, registry: &Registry, resource: &Declaration) -> Result<()> {
        let Declaration { type_name, title, attributes, .. } = resource;
        let resource_type = registry.find(type_name)?;
        let mut attributes = attributes.clone();
        attributes.retain(|name, _| !PLAIN_METAPARAMETERS.contains(&name.as_str()));
        let is_certain =
            |error: &Error| !resource.partial || self.is_known(&attributes, &error.path);

        if let Err(error) = resource_type.clone().validate(title, attributes.clone()) {
            if is_certain(&error) {
                return Err(error);
            }
            // Only the first error is reported, so this one may hide a real one.
            let mut known = attributes.clone();
            known.retain(|_, value| !self.holds_unknown(value));
            let fits = resource_type.check_schema(title, known).map(drop);
            fits.or_else(|error| if is_certain(&error) { Err(error) } else { Ok(()) })?;
        }
        let members = attributes.get("resources").filter(|_| type_name == bundle::TYPE);
        members.map_or(Ok(()), |members| self.check_members(registry, members))
    }

    fn check_members(&self, registry: &Registry, members: &Value) -> Result<()> {
        // An error could quote a part of a Sensitive hash.
        let types = members.as_object().filter(|_| !sensitive::is_wrapped(members));
        for (type_name, titles) in types.into_iter().flatten() {
            for (title, attributes) in titles.as_object().into_iter().flatten() {
                let Some(attributes) = attributes.as_object() else { continue };
                let member = self.unlinked(&Declaration::new(type_name, title, attributes.clone()));
                self.check_alone(registry, &member).map_err(|error| {
                    let member = ["resources", type_name, title].map(String::from);
                    let path = [&member[..], &error.path].concat();
                    Error { path, ..error.during(format!("{type_name}[{title}]")) }
                })?;
            }
        }
        Ok(())
    }

    pub fn check_links(&self, resource: &Declaration) -> Result<()> {
        let links = LINK_NAMES.iter().filter_map(|name| resource.attributes.get_key_value(*name));
        let mut known = links.filter(|(_, value)| !self.holds_unknown(value));
        known.try_for_each(|(name, value)| references(name, value).map(drop))
    }

    /// Whether `path` leads to a declared value, all of which is known.
    pub fn is_known(&self, attributes: &Attributes, path: &[String]) -> bool {
        let Some((name, keys)) = path.split_first() else { return false };
        let Some(mut value) = attributes.get(name) else { return false };
        for key in keys {
            let outer = sensitive::unwrapped(value);
            let item = || outer.get(key.parse::<usize>().ok()?);
            match outer.get(key).or_else(item).filter(|_| !(self.is_unknown)(key)) {
                Some(inner) => value = inner,
                None => break,
            }
        }
        !self.holds_unknown(value)
    }

    fn holds_unknown(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => (self.is_unknown)(text),
            Value::Array(items) => items.iter().any(|item| self.holds_unknown(item)),
            Value::Object(entries) => {
                entries.iter().any(|(key, it)| (self.is_unknown)(key) || self.holds_unknown(it))
            }
            _ => false,
        }
    }
}
