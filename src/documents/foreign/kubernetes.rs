//! The Kubernetes objects of a state.
//!
//! Pulumi and `kubernetes_manifest` store an object as it is. Terraform's other types rename its
//! fields by no rule, so only those around storage are translated.

use base64::prelude::{BASE64_STANDARD, Engine};
use heck::{ToLowerCamelCase, ToUpperCamelCase};
use itertools::Itertools;
use serde_json::Value;

use super::fit::{self, is_unset};
use super::gap::{self, Gap};
use super::omissions::NO_SUCH_TYPE;
use super::stored::Stored;
use crate::backends::kubernetes::objects::documents;
use crate::documents::manifest::mark_sensitive;
use crate::engine::{Declaration, Registry};
use crate::model::{Attributes, Error, Result};

const DATA: [&str; 3] = ["data", "stringData", "binaryData"];

const SOURCES: [&str; 5] = ["rbd", "csi", "nfs", "host_path", "local"];

const RENAMED: [(&str, &str); 6] = [
    ("ceph_monitors", "monitors"),
    ("rbd_image", "image"),
    ("rbd_pool", "pool"),
    ("rados_user", "user"),
    ("storage_provisioner", "provisioner"),
    ("node_selector_term", "nodeSelectorTerms"),
];

/// The maps whose keys the user chose, and which must not be renamed.
const MAPS: &str = "labels annotations data binary_data parameters capacity requests limits \
    match_labels volume_attributes";

/// The blocks that are lists in Kubernetes too.
const LISTS: &str = "node_selector_term match_expressions match_fields allowed_topologies \
    match_label_expressions";

pub fn declare(registry: &Registry, stored: &Stored) -> Result<Declaration> {
    if let Some((_, gap)) = stored.gaps.first() {
        return Err(gap.error("a value"));
    }
    let mut object = match stored.values.get("manifest") {
        Some(manifest) if stored.type_name == "kubernetes_manifest" => manifest.clone(),
        _ => translated(registry, stored)?,
    };
    // Without some of its values, it would be created incomplete if it were ever missing.
    if let Some((path, gap)) = first_gap(stored, &object) {
        return Err(gap.error(&path).hint(export_hint(&object)));
    }
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.retain(|key, _| !key.starts_with("pulumi.com/"));
        }
        metadata.retain(|_, value| !is_unset(value));
    }
    let single = documents::declarations(object).pop().filter(|(path, _)| path.is_empty());
    let (_, declaration) = single.ok_or_else(|| Error::invalid("it is a list of objects"))?;
    let mut declaration = documents::for_manifest(declaration)?;
    mark_sensitive(&mut declaration.attributes, |name| {
        let covers =
            |it: &String| it == "manifest" || name == "content" || fit::is_same_name(it, name);
        stored.sensitive.iter().any(covers)
    });
    Ok(declaration)
}

/// A value of the object that the state doesn't hold as it is on the server.
fn first_gap(stored: &Stored, object: &Value) -> Option<(String, Gap)> {
    let holds_data = object["kind"] == "Secret" || object["kind"] == "ConfigMap";
    let in_data = DATA.iter().filter(|_| holds_data).find_map(|field| {
        let mut entries = object[field].as_object()?.iter();
        entries.find_map(|(key, it)| {
            let overwritten = || is_overwritten(stored, field, key, it).then_some(Gap::Overwritten);
            Some((format!("the value of '{key}'"), Gap::in_data(it).or_else(overwritten)?))
        })
    });
    let is_blank_secret = stored.type_name.starts_with("kubernetes_secret")
        && DATA.iter().all(|field| object[field].is_null());
    (gap::write_only(&stored.values).pop().map(|name| (name, Gap::WriteOnly)))
        .or(in_data)
        .or_else(|| gap::is_masked(object).then(|| ("a value".into(), Gap::Masked)))
        .or_else(|| is_blank_secret.then(|| ("its data".into(), Gap::Missing)))
}

/// Whether the server had another value than the program, when the state last saw it.
fn is_overwritten(stored: &Stored, field: &str, key: &str, declared: &Value) -> bool {
    let (field, declared) = match (field, declared.as_str()) {
        ("stringData", Some(text)) => ("data", &BASE64_STANDARD.encode(text).into()),
        _ => (field, declared),
    };
    let observed = stored.values.get("object").map(|it| &it[field][key]);
    observed.is_some_and(|it| it.is_string() && it != declared)
}

fn export_hint(object: &Value) -> String {
    let metadata = &object["metadata"];
    let parts = [&object["kind"], &metadata["namespace"], &metadata["name"]];
    let title = parts.into_iter().filter_map(Value::as_str).join("/");
    format!("Run `tautline get kubernetes_object {title} --output puppet`")
}

fn translated(registry: &Registry, stored: &Stored) -> Result<Value> {
    let name = stored.type_name.trim_end_matches(char::is_numeric);
    let name = name.strip_suffix("_v").unwrap_or(&stored.type_name);
    let untranslated = || match registry.find(name) {
        Ok(_) => {
            let title = stored.values.get("id").and_then(Value::as_str).unwrap_or("NAME");
            Error::invalid("Terraform stores it in a form of its own")
                .hint(format!("Run `tautline get {name} {title} --output puppet`"))
        }
        Err(_) => Error::invalid(NO_SUCH_TYPE),
    };
    let short = name.strip_prefix("kubernetes_").unwrap_or_default();
    let api_version = match short {
        "namespace" | "config_map" | "secret" => "v1",
        "persistent_volume" | "persistent_volume_claim" => "v1",
        "storage_class" => "storage.k8s.io/v1",
        _ => return Err(untranslated()),
    };

    let mut values = stored.values.clone();
    values.retain(|key, _| !["id", "timeouts"].contains(&key.as_str()));
    values.retain(|key, _| !key.starts_with("wait_") && !key.contains("_wo"));
    // Where a key is in both, `binary_data` has its real bytes.
    if let (Some(Value::Object(binary)), Some(Value::Object(text))) =
        (stored.values.get("binary_data"), values.get_mut("data"))
    {
        text.retain(|key, _| !binary.contains_key(key));
    }
    if let Some(Value::Object(spec)) = values.get_mut("spec").and_then(|spec| spec.get_mut(0)) {
        let sources =
            fit::blocks(spec.shift_remove("persistent_volume_source")).into_iter().flatten();
        let sources: Attributes = sources.filter(|(_, source)| !is_unset(source)).collect();
        if sources.keys().any(|source| !SOURCES.contains(&source.as_str())) {
            return Err(untranslated());
        }
        spec.extend(sources);
    }
    let mut object = Attributes::new();
    object.insert("apiVersion".into(), api_version.into());
    object.insert("kind".into(), short.to_upper_camel_case().into());
    // To Terraform, a Secret's `data` is plain text.
    object.extend(fields(values).into_iter().map(|(field, value)| match (short, field.as_str()) {
        ("secret", "data") => ("stringData".into(), value),
        ("secret", "binaryData") => ("data".into(), value),
        _ => (field, value),
    }));
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.shift_remove("generateName");
    }
    Ok(object.into())
}

/// A block's fields as Kubernetes spells them, without those that Terraform only filled in.
fn fields(block: Attributes) -> Attributes {
    let respelled = block.into_iter().map(|(key, value)| {
        let is_among = |keys: &str| keys.split_whitespace().any(|it| it == key);
        let value = match value {
            Value::Array(items) if items.iter().all(Value::is_object) => {
                let mut inner = fit::blocks(Some(items.into())).into_iter().map(fields);
                if is_among(LISTS) { inner.collect() } else { inner.next().into() }
            }
            Value::Object(inner) if !is_among(MAPS) => fields(inner).into(),
            value => value,
        };
        let renamed = RENAMED.iter().find(|(theirs, _)| *theirs == key);
        (renamed.map_or_else(|| key.to_lower_camel_case(), |(_, ours)| (*ours).into()), value)
    });
    respelled.filter(|(_, value)| !is_unset(value) && *value != false).collect()
}
