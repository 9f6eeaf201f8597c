//! The attributes and documentation of `kubernetes_object` and its aliases.

use std::time::Duration;

use heck::ToSnakeCase;
use serde_json::{Value, json};

use super::restart;
use crate::backends::kubernetes::api::{BuiltIn, Kind, Shape};
use crate::model::{Attributes, Descriptor};

const TIMEOUT: Duration = Duration::from_secs(120);

const OBJECT_DOCS: &str = "A Kubernetes object of any kind, custom resources included.

A declared field that someone edits is put back, and a key dropped from `content` is removed. \
Fields that others own are left alone. Without `kind`, a listing holds the objects that Tautline \
created.";

const OBJECT_EXAMPLE: &str = "
kubernetes_object { 'the budget of web':
  content => {
    'apiVersion' => 'policy/v1',
    'kind'       => 'PodDisruptionBudget',
    'metadata'   => { 'name' => 'web', 'namespace' => 'shop' },
    'spec'       => { 'minAvailable' => 1, 'selector' => { 'matchLabels' => { 'app' => 'web' } } },
  },
}";

pub fn of_object() -> Descriptor {
    let properties = json!({
        "content": {
            "type": ["object", "string"],
            "description": "The whole object, as a hash or as YAML text.",
        },
        "kind": text("The kind, such as `Widget.example.com`, for a listing or a title that is only a name."),
        "namespace": namespace(),
        "wait": wait(),
    });
    let name = "Any text, if `content` names the object. Otherwise `Kind.group/namespace/name`, \
                or `Kind.group/name`.";
    let schema = json!({ "description": OBJECT_DOCS, "properties": properties });
    Descriptor::from_schema(&schema, name, TIMEOUT)
        .parameters(&["kind", "namespace", "wait"])
        .filters(&["kind", "namespace"])
        .sometimes_secret(&["content"])
        .owned()
        .refreshable()
        .example(OBJECT_EXAMPLE)
}

pub fn of_alias(kind: &Kind) -> Descriptor {
    let mut properties: Attributes =
        kind.attributes().map(|(name, shape)| (name.to_snake_case(), field(name, shape))).collect();
    let outputs: &[&str] = if properties.contains_key("spec") { &["status"] } else { &[] };
    for name in outputs {
        let docs = "What the server reports. Manifests for garethr/kubernetes may hold it.";
        properties.insert((*name).into(), json!({ "type": "object", "description": docs }));
    }
    let (name, title, filters): (_, _, &[&str]) = if kind.collection.namespaced {
        properties.insert("namespace".into(), namespace());
        ("`namespace/name`, or the name alone.", "shop/web", &["namespace"])
    } else {
        ("The object's name.", "web", &[])
    };
    properties.insert("wait".into(), wait());
    let own = own_parameter(kind.built_in);
    let parameters = [&["wait"], filters, own.as_ref().map(|(name, _)| *name).as_slice()].concat();
    properties.extend(own.map(|(name, schema)| (name.into(), schema)));

    let docs = format!(
        "A Kubernetes {} ({}).\n\nAn alias of `kubernetes_object`, whose attributes are the \
         object's top-level fields. Keys inside them are spelled as in Kubernetes. A key dropped \
         from an attribute is removed; an omitted attribute stays as it is.",
        kind.name(),
        kind.collection.api_version,
    );
    let example = format!(
        "# Labels one that exists.\n{} {{ '{title}':\n  metadata => {{ 'labels' => {{ 'team' => 'shop' }} }},\n}}",
        kind.type_name()
    );
    let schema = json!({ "description": docs, "properties": properties });
    let descriptor = Descriptor::from_schema(&schema, name, TIMEOUT)
        .parameters(&parameters)
        .reported(outputs)
        .filters(filters)
        .owned()
        .example(&example);
    if restart::can_restart(kind.built_in) { descriptor.refreshable() } else { descriptor }
}

/// The parameter that only one kind has.
fn own_parameter(kind: BuiltIn) -> Option<(&'static str, Value)> {
    const VOLUME: &str = "In place of `spec`: the PersistentVolume that the claim is for. A new claim asks for that \
        volume's capacity, modes and class. An existing one keeps its spec, and fails if it can't have the volume.";
    const CREATE: &str = "With `false`, the Secret only follows the volumes whose key it holds. They create it, so one \
        that fails leaves none behind. Declared absent, it stays while it is in use or holds more than the key.";
    match kind {
        BuiltIn::PersistentVolumeClaim => Some(("volume", text(VOLUME))),
        BuiltIn::Secret => Some(("create", json!({ "type": "boolean", "description": CREATE }))),
        _ => None,
    }
}

fn field(name: &str, shape: Shape) -> Value {
    let docs = match (name, shape) {
        ("metadata", _) => "The object's `metadata`, such as `labels` and `annotations`.".into(),
        ("data", Shape::Secrets) => {
            "Values in base64. `[redacted]` keeps a key's live value.".into()
        }
        (_, Shape::Secrets) => "Values as plain text. They win over those in `data`.".into(),
        _ => format!("The object's `{name}`."),
    };
    let json_type = match shape {
        Shape::Hash => "object",
        Shape::List => "array",
        Shape::Text => "string",
        Shape::Integer => "integer",
        Shape::Boolean => "boolean",
        Shape::Secrets => {
            let secret = json!({ "type": "string", "x-secret": true });
            return json!({ "type": "object", "additionalProperties": secret, "description": docs });
        }
    };
    json!({ "type": json_type, "description": docs })
}

fn text(docs: &str) -> Value {
    json!({ "type": "string", "minLength": 1, "description": docs })
}

fn namespace() -> Value {
    text(
        "The namespace, if neither the title nor `metadata` names one; else `default`. It also narrows a listing.",
    )
}

fn wait() -> Value {
    json!({
        "type": ["boolean", "string"],
        "minLength": 1,
        "description": "Whether to wait up to `timeout` until the object is ready: rolled out, \
                        complete, bound, established, or with a true Ready condition. With `auto`, a \
                        custom resource that reports no such condition counts as ready. Any other \
                        text names the condition to wait for, such as `Available`.",
    })
}
