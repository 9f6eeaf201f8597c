//! Server-side applies, under the catalog's field manager.

use serde_json::{Value, json};

use super::managers;
use crate::backends::kubernetes::api::{Context, Identity, Mutation, Object};
use crate::model::Result;

/// No stored object has this version, so an apply that names it can only create.
const NO_VERSION: &str = "1";

/// Creates an object, and fails if its name is taken.
pub fn creation(context: &Context<'_>, new: &Object) -> Result<Mutation> {
    Ok(apply(context, new, &new.value()?, json!({ "resourceVersion": NO_VERSION })))
}

/// Applies fields to an object, and fails if it changed since it was read.
pub fn update(context: &Context<'_>, object: &Object, fields: &Value) -> Mutation {
    let version = &object.metadata().resource_version;
    apply(context, object, fields, json!({ "uid": object.uid(), "resourceVersion": version }))
}

/// Applies fields that the object already has, to become their manager. Only the uid is a precondition, as
/// a controller may have updated the object meanwhile.
pub fn take_over(context: &Context<'_>, object: &Object, fields: &Value) -> Mutation {
    apply(context, object, fields, json!({ "uid": object.uid() }))
}

fn apply(context: &Context<'_>, object: &Object, fields: &Value, preconditions: Value) -> Mutation {
    let mut whole = Identity::of(object).object(fields);
    json_patch::merge(&mut whole, &json!({ "metadata": preconditions }));
    Mutation::apply(object.collection(), &whole).by(managers::field_manager(context.owner()))
}
