//! Hiera data. Which files a node gets isn't known here, so each is checked as one level of a merge.

use std::collections::HashMap;

use serde_json::Value;

use super::Findings;
use super::defined;
use super::site::{Site, is_own};
use crate::documents::declarations::{self, Placed};
use crate::engine::{Declaration, Problem, Registry, Session};
use crate::model::{Error, Result};
use crate::support::input::{Source, places};

const KEY: &str = "tautline::resources";

pub fn is_data(document: &Value) -> bool {
    let mut keys = document.as_object().into_iter().flat_map(|entries| entries.keys());
    keys.any(|key| key.contains("::") || key == "lookup_options")
}

/// One file.
pub struct Level {
    source: Source,
    document: usize,
    /// Whether the resources stand at the top, and not under the key.
    is_bare: bool,
    /// The path of keys to each of the site's resources.
    paths: Vec<Vec<String>>,
    site: Site,
    /// The index of each of the site's resources, by type and title.
    indices: HashMap<(String, String), usize>,
    /// Misspellings of `tautline::resources`, which Hiera would silently ignore.
    typos: Vec<String>,
}

fn is_unknown(text: &str) -> bool {
    text.contains("%{") || text.contains("ENC[")
}

impl Level {
    pub fn read(registry: &Registry, source: Source, document: usize, data: Value) -> Result<Self> {
        let mut data = source.as_hiera_reads(document, data);
        // As `tautline volumes` prints them, the resources have yet to be put under the key.
        let mut keys = data.as_object().into_iter().flat_map(|entries| entries.keys());
        let is_bare = data.get(KEY).is_none() && keys.any(|key| defined::exists(key));
        let head = Vec::from_iter((!is_bare).then(|| KEY.to_owned()));
        let under_key = |path: &[String]| [&head, path].concat();
        let mut types = match is_bare {
            true => hashes(&data),
            false => data.get_mut(KEY).map(Value::take).unwrap_or_default(),
        };
        without_aliases(&mut types, 2);
        let found: Vec<Placed> = match types {
            Value::Null => Vec::new(),
            types => declarations::by_type(types, |_| Ok(())).map_err(|error| {
                error.clone().during(source.place(document, &under_key(&error.path)))
            })?,
        };
        let (mut paths, mut resources) = (Vec::new(), Vec::new());
        for (path, mut it) in found {
            it.type_name = it.type_name.trim_start_matches("::").to_lowercase();
            // `pool:kube` without a space is a key with a null value. Puppet refuses it, so give it a
            // value, or it would count as omitted.
            let joined = it.attributes.iter_mut().filter(|(key, _)| key.contains([':', '=', ' ']));
            joined.for_each(|(_, value)| *value = "".into());
            // To Puppet a blank is undef, so it would remove the thing in the default place.
            if it.attributes.get("ensure").is_some_and(|ensure| ensure == "absent") {
                match defined::exists(&it.type_name) {
                    true => places::keep_blanks(None, &mut it.attributes),
                    false => declarations::keep_blanks(registry, &it.type_name, &mut it.attributes),
                }
            }
            paths.push(under_key(&path));
            resources.push(it);
        }
        let keys = data.as_object().into_iter().flat_map(|entries| entries.keys());
        let typos = keys.filter(|key| (1..=2).contains(&strsim::damerau_levenshtein(key, KEY)));
        let name = |it: &Declaration| (it.type_name.clone(), it.title.clone());
        let indices = resources.iter().map(name).zip(0..).collect();
        let site = Site { resources, containment: Vec::new(), is_unknown };
        Ok(Self {
            source,
            document,
            is_bare,
            paths,
            site,
            indices,
            typos: typos.cloned().collect(),
        })
    }

    fn place(&self, path: &[String]) -> String {
        self.source.place(self.document, path)
    }

    fn warnings(&self, registry: &Registry) -> Vec<String> {
        let typos = self.typos.iter().map(|key| {
            let place = self.place(std::slice::from_ref(key));
            format!("{place}: nothing reads {key}. Did you mean '{KEY}'?")
        });
        let resources = self.site.resources.iter().zip(&self.paths);
        let is_checked = |type_name| is_own(registry, type_name) || defined::is_own(type_name);
        let foreign = resources.filter(|(it, _)| !is_checked(&it.type_name)).map(|(it, path)| {
            let (place, type_name, title) = (self.place(path), &it.type_name, &it.title);
            format!("{place}: {type_name}[{title}] isn't checked, as it is of no type in `tautline types`")
        });
        let bare = format!("{}: Puppet reads these resources only under {KEY}", self.source.name());
        typos.chain(foreign).chain(self.is_bare.then_some(bare)).collect()
    }

    fn is_valid_alone(&self, registry: &Registry, resource: &Declaration) -> bool {
        let resource = self.site.unlinked(resource);
        match defined::is_own(&resource.type_name) {
            true => defined::errors(&self.site, registry, &resource).is_empty(),
            false => self.site.check_alone(registry, &resource).is_ok(),
        }
    }

    /// Checks the resources of the module's defined types. In a compiled catalog, their parts stand for them.
    fn check_defined(
        &self,
        registry: &Registry,
        judge: impl Fn(usize, Error) -> Option<Error>,
    ) -> Findings {
        let mut findings = Findings::default();
        let all = self.site.resources.iter().enumerate();
        for (index, resource) in all.filter(|(_, it)| defined::is_own(&it.type_name)) {
            let mut errors = defined::errors(&self.site, registry, &self.site.unlinked(resource));
            errors.extend(self.site.check_links(resource).err());
            findings.resources += 1;
            findings.errors.extend(errors.into_iter().filter_map(|error| {
                let Declaration { type_name, title, .. } = resource.clone();
                Some(Problem { index, type_name, title, error: judge(index, error)? })
            }));
        }
        findings
    }

    /// Whether a resource is invalid alone, but valid once merged with its parts on the other levels.
    fn is_completed(&self, registry: &Registry, own: &Declaration, levels: &[Level]) -> bool {
        if self.is_valid_alone(registry, own) {
            return false;
        }
        let name = (own.type_name.clone(), own.title.clone());
        let namesakes =
            levels.iter().filter_map(|it| it.site.resources.get(*it.indices.get(&name)?));
        let mut merged = Value::Null;
        for part in namesakes.chain([own]) {
            json_patch::merge(&mut merged, &part.attributes.clone().into());
        }
        let Value::Object(attributes) = merged else { return false };
        self.is_valid_alone(registry, &Declaration { attributes, ..own.clone() })
    }
}

/// The entries whose values are hashes.
fn hashes(data: &Value) -> Value {
    let entries = data.as_object().into_iter().flatten().filter(|(_, value)| value.is_object());
    entries.map(|(key, value)| (key, value.clone())).collect()
}

/// Replaces each interpolation with null, down to that depth, since the hash behind it is unknown.
fn without_aliases(value: &mut Value, depth: usize) {
    match value {
        Value::String(text) if is_unknown(text) => *value = Value::Null,
        Value::Object(entries) if depth > 0 => {
            entries.values_mut().for_each(|entry| without_aliases(entry, depth - 1));
        }
        _ => {}
    }
}

pub fn check(session: &Session, levels: &[Level]) -> Findings {
    let mut findings = Findings::default();
    for level in levels {
        findings.warnings.extend(level.warnings(&session.registry));
        let judge = |index: usize, error: Error| {
            let (resource, path) = level.site.resources.get(index).zip(level.paths.get(index))?;
            let place = level.place(&[&path[..], &error.path].concat());
            (!level.is_completed(&session.registry, resource, levels)).then(|| error.during(place))
        };
        findings.add(level.site.check(session, judge));
        findings.add(level.check_defined(&session.registry, judge));
    }
    findings
}
