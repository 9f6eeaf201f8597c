//! Blanks where a place is expected. A template whose variable is unset leaves one, and to take it for
//! "omitted" would act on the default place. Only Puppet's undef means omitted.

use serde_json::Value;

use crate::model::{Attributes, Descriptor, Error, Result, Role, json_types};

/// The attributes, and the parameters of tasks and defined types, that say which thing is meant, where it is, or where
/// its data comes from. The module's `tautline::keep_blanks` is generated from these lists.
pub const PLACES: [&str; 32] = [
    "name",
    "id",
    "volume_id",
    "external_id",
    "kind",
    "target",
    "owner",
    "bundle",
    "namespace",
    "node_id",
    "node_pool",
    "plugin_id",
    "host_path",
    "region",
    "resource_group_name",
    "monitors",
    "cluster_id",
    "pool",
    "data_pool",
    "rados_namespace",
    "image",
    "claim",
    "volume",
    "secret_ref",
    "secret",
    "secret_namespace",
    "container",
    "source",
    "clone_of",
    "clone_id",
    "snapshot_id",
    "moved_from",
];

/// The places for which `''` means none.
const MAY_BE_NONE: [&str; 3] = ["claim", "clone_id", "snapshot_id"];

/// The hashes that may hold an object's namespace.
pub const NAMESPACED: [(&str, &str); 4] = [
    ("metadata", "/namespace"),
    ("content", "/metadata/namespace"),
    ("claim", "/namespace"),
    ("secret_ref", "/namespace"),
];

/// Whether a type has such an attribute, and it names a place.
fn is_place(descriptor: &Descriptor, name: &str) -> bool {
    let takes_text = |schema| json_types(schema).iter().any(|it| ["string", "array"].contains(it));
    PLACES.contains(&name)
        && descriptor
            .attribute(name)
            .is_some_and(|it| it.role != Role::ReadOnly && takes_text(&it.schema))
}

/// What stands for a place without a value.
pub fn blank_text(name: &str) -> &'static str {
    if MAY_BE_NONE.contains(&name) { " " } else { "" }
}

/// For a declaration in a file: turns each place without a value into blank text, lest it count as omitted. A defined
/// type has no descriptor.
pub fn keep_blanks(descriptor: Option<&Descriptor>, attributes: &mut Attributes) {
    for (name, value) in attributes {
        if value.is_null() && descriptor.map_or(PLACES.contains(&&**name), |it| is_place(it, name))
        {
            *value = blank_text(name).into();
        }
        let pointer = NAMESPACED.iter().find(|(holder, _)| holder == name).map(|(_, it)| it);
        if let Some(namespace @ Value::Null) = pointer.and_then(|it| value.pointer_mut(it)) {
            *namespace = "".into();
        }
    }
}

/// Refuses blank text as a place in a declaration.
pub fn check_places(descriptor: &Descriptor, attributes: &Attributes) -> Result<()> {
    let has_meaning = |name: &str, value: &Value| MAY_BE_NONE.contains(&name) && value == "";
    refuse(attributes, |name, it| {
        is_blank(it) && is_place(descriptor, name) && !has_meaning(name, it)
    })
}

/// Refuses blank text as a place in a task's parameters.
pub fn check_parameters(parameters: &Attributes) -> Result<()> {
    refuse(parameters, |name, value| is_blank(value) && PLACES.contains(&name))
}

/// Refuses blank text, or no value at all, for those of some settings that are among `places`.
pub fn check_settings(settings: &Attributes, places: &[&str]) -> Result<()> {
    refuse(settings, |name, it| (it.is_null() || is_blank(it)) && places.contains(&name))
}

fn is_blank(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.trim().is_empty())
}

fn refuse(all: &Attributes, is_refused: impl Fn(&str, &Value) -> bool) -> Result<()> {
    all.iter()
        .find(|(name, value)| is_refused(name, value))
        .map_or(Ok(()), |(name, _)| Err(blank(name)))
}

/// The error for a blank at a dotted path.
pub fn blank(path: &str) -> Error {
    Error::at(path, "must not be empty").hint("Fill it in, or remove the key")
}
