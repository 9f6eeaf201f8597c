//! The writes, as values.

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use json_patch::jsonptr::PointerBuf;
use serde::Serialize;
use serde_json::{Value, json};

use super::object::{Collection, Object};
use super::tree;
use crate::transport::http::Request;

/// The field manager of our writes. It is stored on users' servers, so it never changes.
pub const FIELD_MANAGER: &str = "tautline";

/// What becomes of the objects that a deleted one owns.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Propagation {
    Background,
    Orphan,
}

/// Creates an object, and fails if its name is taken.
pub fn create(collection: &Collection, namespace: Option<&str>, object: &Value) -> Request {
    Request::new(Method::POST, collection.path(namespace))
        .query("fieldManager", FIELD_MANAGER)
        .json(object)
}

/// Applies a JSON merge patch, and fails if the object changed since it was read.
pub fn merge_patch(collection: &Collection, object: &Object, patch: Value) -> Request {
    merge_patch_as(FIELD_MANAGER, collection, object, patch)
}

/// As [`merge_patch`], crediting the changed fields to another manager.
pub fn merge_patch_as(
    manager: &str,
    collection: &Collection,
    object: &Object,
    mut patch: Value,
) -> Request {
    tree::set(
        &mut patch,
        &["metadata", "resourceVersion"],
        json!(object.metadata().resource_version),
    );
    patch_request(manager, collection, object, &patch)
}

/// Applies a JSON merge patch that is conditional only on the uid, so that a controller's updates cause no
/// conflict.
pub fn amend(collection: &Collection, object: &Object, patch: Value) -> Request {
    amend_as(FIELD_MANAGER, collection, object, patch)
}

/// As [`amend`], crediting the changed fields to another manager.
pub fn amend_as(
    manager: &str,
    collection: &Collection,
    object: &Object,
    mut patch: Value,
) -> Request {
    tree::set(&mut patch, &["metadata", "uid"], json!(object.metadata().uid));
    patch_request(manager, collection, object, &patch)
}

fn patch_request(
    manager: &str,
    collection: &Collection,
    object: &Object,
    changes: &Value,
) -> Request {
    patch(manager, collection, object.namespace(), object.name())
        .body("application/merge-patch+json", changes)
}

fn patch(manager: &str, collection: &Collection, namespace: Option<&str>, name: &str) -> Request {
    Request::new(Method::PATCH, collection.object_path(namespace, name))
        .query("fieldManager", manager)
}

/// A forced server-side apply. A `uid` or `resourceVersion` in the object is a precondition.
pub fn apply(manager: &str, collection: &Collection, object: &Value) -> Request {
    let text = |key: &str| object["metadata"][key].as_str();
    let mut request =
        patch(manager, collection, text("namespace"), text("name").unwrap_or_default())
            .query("force", "true")
            .header(CONTENT_TYPE, HeaderValue::from_static("application/apply-patch+yaml"));
    request.body = as_yaml(object).into();
    request
}

/// JSON that is also valid YAML, since the server parses an apply as YAML. YAML forbids some characters
/// that JSON allows unescaped, and takes others for line breaks.
fn as_yaml(object: &Value) -> String {
    let mut text = String::new();
    for character in object.to_string().chars() {
        match character {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                text += &format!("\\u{:04x}", u32::from(character));
            }
            _ => text.push(character),
        }
    }
    text
}

/// Turns `current` into `object`, and fails if it changed since it was read. It is a patch, so that
/// it needs no right that an apply doesn't.
pub fn rewrite(
    manager: &str,
    collection: &Collection,
    live: &Object,
    current: &Value,
    object: &Value,
) -> Request {
    let pointer = |field: &str| PointerBuf::from_tokens([field]);
    let dropped = tree::entries(current)
        .filter(|(field, _)| object.get(field).is_none())
        .map(|(field, _)| json!({ "op": "remove", "path": pointer(field) }));
    let written = tree::entries(object)
        .filter(|(field, value)| *field == "metadata" || current[field] != **value)
        .map(|(field, value)| json!({ "op": "add", "path": pointer(field), "value": value }));
    patch(manager, collection, live.namespace(), live.name())
        .query("fieldValidation", "Strict")
        .body("application/json-patch+json", &dropped.chain(written).collect())
}

/// Deletes an object, and fails if it changed since it was read.
pub fn delete(collection: &Collection, object: &Object, propagation: Propagation) -> Request {
    Request::new(Method::DELETE, collection.object_path(object.namespace(), object.name()))
        .json(&delete_options(object, propagation))
}

/// As [`delete`], as a dry run. The server reads a deletion's options from its body alone.
pub fn dry_delete(collection: &Collection, object: &Object, propagation: Propagation) -> Request {
    let mut options = delete_options(object, propagation);
    json_patch::merge(&mut options, &json!({ "dryRun": ["All"] }));
    dry_run(delete(collection, object, propagation)).json(&options)
}

fn delete_options(object: &Object, propagation: Propagation) -> Value {
    let metadata = object.metadata();
    json!({
        "propagationPolicy": propagation,
        "preconditions": { "uid": metadata.uid, "resourceVersion": metadata.resource_version },
    })
}

/// A create or patch that the server checks and answers, but doesn't store. For a deletion, use [`dry_delete`].
pub fn dry_run(request: Request) -> Request {
    request.query("dryRun", "All").read_only()
}
