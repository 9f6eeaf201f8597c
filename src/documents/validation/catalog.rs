//! A compiled catalog, as JSON.

use serde::Deserialize;
use serde_json::Value;

use super::Findings;
use super::site::Site;
use crate::engine::{Declaration, LINK_NAMES, Session, references};
use crate::model::{Attributes, Error, Result, sensitive};
use crate::support::input::Source;

/// Stands for a Deferred value, or another that JSON has no type for. It is a valid name of most things.
const UNKNOWN: &str = "known-only-on-the-node";

#[derive(Deserialize)]
struct Catalog {
    resources: Vec<Resource>,
    edges: Vec<Edge>,
}

#[derive(Deserialize)]
struct Resource {
    r#type: String,
    title: String,
    file: Option<String>,
    line: Option<u64>,
    #[serde(default)]
    parameters: Attributes,
    #[serde(default)]
    sensitive_parameters: Vec<String>,
}

/// A container, and something in it.
#[derive(Deserialize)]
struct Edge {
    source: Value,
    target: Value,
}

/// `puppet catalog compile` prints its log before the catalog.
pub fn without_log(source: Source) -> Source {
    let after_log = source.text().split_once("Notice: Compiled catalog for ");
    match after_log.and_then(|(_, rest)| rest.split_once("\n{")) {
        Some((_, rest)) => Source::new(source.name(), format!("{{{rest}")),
        None => source,
    }
}

pub fn check(session: &Session, name: &str, document: Value) -> Result<Findings> {
    let Catalog { resources, edges } = serde_path_to_error::deserialize(document)
        .map_err(|error| Error::invalid(format!("{name}: {} is malformed", error.path())))?;
    let place = |it: &Resource| Some(format!("{}:{}", it.file.as_ref()?, it.line?));
    let places = Vec::from_iter(resources.iter().map(|it| place(it).unwrap_or(name.into())));
    let reference = |value| references("", value).ok()?.pop();
    let pairs = edges.iter().filter_map(|it| reference(&it.source).zip(reference(&it.target)));
    let resources = resources.into_iter().map(Resource::into_declaration).collect();
    let site = Site { resources, containment: pairs.collect(), is_unknown };
    Ok(site.check(session, |index, error| Some(error.during(places.get(index)?))))
}

impl Resource {
    fn into_declaration(mut self) -> Declaration {
        for (name, value) in &mut self.parameters {
            mark_unknown(value);
            if self.sensitive_parameters.contains(name) {
                *value = sensitive::wrap(value.take());
            } else if LINK_NAMES.contains(&name.as_str()) {
                *value = flattened(value.take()).into();
            }
        }
        Declaration::new(&self.r#type.to_lowercase(), self.title, self.parameters)
    }
}

/// Puppet 7's `catalog compile` prints Sensitive and Deferred values as plain strings.
fn is_unknown(text: &str) -> bool {
    text == UNKNOWN || text == "Sensitive [value redacted]" || text.starts_with("Deferred({")
}

fn mark_unknown(value: &mut Value) {
    let is_rich = value["__ptype"].is_string() && !sensitive::is_wrapped(value);
    match value {
        _ if is_rich => *value = UNKNOWN.into(),
        Value::Array(items) => items.iter_mut().for_each(mark_unknown),
        Value::Object(entries) => entries.values_mut().for_each(mark_unknown),
        _ => {}
    }
}

fn flattened(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items.into_iter().flat_map(flattened).collect(),
        Value::Null => Vec::new(),
        one => vec![one],
    }
}
