//! The fields that objects lose when their definition drops them. The server cuts those from each object at its
//! next write.

use serde_json::Value;

use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::kinds::group_of;
use crate::backends::kubernetes::api::object::{Collection, Object};
use crate::backends::kubernetes::api::tree;
use crate::backends::kubernetes::cluster::discovery::Served;
use crate::backends::kubernetes::cluster::view::{self, Filter};
use crate::backends::kubernetes::ownership::managers::{Manager, Managers};
use crate::model::{Loss, Result};

/// The step into any item of a list, or any value of a map.
const EACH: &str = "*";

const NOT_DATA: [&str; 4] = ["apiVersion", "kind", "metadata", "status"];

/// A field that the new schema lacks.
struct Dropped<'a> {
    path: Vec<&'a str>,
    /// The value that the old schema gives an object that doesn't have it.
    default: &'a Value,
    /// If the path ends in [`EACH`]: the fields there that the new schema does have.
    kept: &'a Value,
}

pub async fn losses(context: &Context<'_>, before: &Object, after: &Object) -> Result<Vec<Loss>> {
    let (old, new): (Value, Value) = (before.parse()?, after.parse()?);
    let versions = |definition| {
        tree::items(&Value::pointer(definition, "/spec/versions").unwrap_or(&Value::Null)).iter()
    };
    let Some(served) = Served::by_live_definition(&old) else { return Ok(Vec::new()) };
    let is_converted = new["spec"]["conversion"]["strategy"] == "Webhook";
    let mut losses = Vec::new();
    for version in versions(&old).filter(|it| it["served"] == true) {
        // Without a webhook, an object is stored as it is in whichever version is the storage version.
        let is_stored_as =
            |it: &Value| !is_converted && it["storage"] == true && version["storage"] == true;
        let mut dropped = Vec::new();
        for successor in
            versions(&new).filter(|it| it["name"] == version["name"] || is_stored_as(it))
        {
            let [old, new] = [version, successor].map(|it| &it["schema"]["openAPIV3Schema"]);
            compare(old, new, &mut Vec::new(), &mut dropped);
        }
        dropped.retain(|it| !it.path.first().is_some_and(|field| NOT_DATA.contains(field)));
        if dropped.is_empty() {
            continue;
        }
        let api_version = format!(
            "{}/{}",
            group_of(&served.collection.api_version),
            version["name"].as_str().unwrap_or_default()
        );
        let collection =
            Collection { api_version: api_version.into(), ..served.collection.clone() };
        match view::list(context, &collection, None, Filter::All, view::for_destruction(context))
            .await
        {
            Ok(objects) => {
                for object in objects.all() {
                    losses.extend(lost_by(context, &collection, &object, &dropped)?);
                }
            }
            Err(error) => losses.push(Loss::unseen(format!(
                "it drops fields, and what has them can't be seen: {}",
                error.message
            ))),
        }
    }
    Ok(losses)
}

fn lost_by(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
    dropped: &[Dropped<'_>],
) -> Result<Vec<Loss>> {
    let (mut whole, key) = (object.parse::<Value>()?, collection.identity_of(object));
    // This run brings its own declarations up to date, and a declared field that is dropped is no loss.
    if context.ledger.intent(&key).is_some() {
        whole = Managers::of(&whole, context.owner())
            .except(&[Manager::Us, Manager::Unowned])
            .part_of(&whole);
    }
    NOT_DATA.iter().for_each(|field| drop(tree::take(&mut whole, &[field])));
    let paths = dropped.iter().filter(|it| it.is_in(&whole, &it.path)).map(|it| it.path.join("."));
    Ok(paths
        .map(|path| {
            Loss::foreign(format!("it drops the field {path}, which has a value in the object"))
                .of(key.path())
        })
        .collect())
}

/// Finds what the `old` schema keeps and the `new` one cuts.
fn compare<'a>(
    old: &'a Value,
    new: &'a Value,
    path: &mut Vec<&'a str>,
    dropped: &mut Vec<Dropped<'a>>,
) {
    let is_open = |schema: &Value| {
        schema["x-kubernetes-preserve-unknown-fields"] == true
            || schema["additionalProperties"] == true
    };
    let each = |schema: &'a Value| {
        ["items", "additionalProperties"]
            .into_iter()
            .find_map(|key| schema.get(key).filter(|it| it.is_object()))
    };
    let fields = tree::entries(&old["properties"]).map(|(name, inner)| (name.as_str(), inner));
    let unknown = is_open(old).then_some(&Value::Null);
    for (step, inner) in fields.chain(each(old).or(unknown).map(|inner| (EACH, inner))) {
        path.push(step);
        match new["properties"].get(step).or_else(|| each(new)) {
            Some(successor) => compare(inner, successor, path, dropped),
            None if is_open(new) => {}
            None => dropped.push(Dropped {
                path: path.clone(),
                default: &inner["default"],
                kept: &new["properties"],
            }),
        }
        path.pop();
    }
}

impl Dropped<'_> {
    fn is_in(&self, value: &Value, path: &[&str]) -> bool {
        match path {
            [] => value != self.default && !value.is_null(),
            [EACH, rest @ ..] => {
                let values = tree::entries(value)
                    .filter(|(key, _)| !rest.is_empty() || self.kept.get(key).is_none());
                values.map(|(_, it)| it).chain(tree::items(value)).any(|it| self.is_in(it, rest))
            }
            [step, rest @ ..] => self.is_in(&value[step], rest),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_lost_only_where_the_new_schema_has_no_place_for_it() {
        let fields = |properties: Value| json!({ "properties": properties });
        let (open, both) = (
            json!({ "x-kubernetes-preserve-unknown-fields": true }),
            fields(json!({ "a": {}, "b": {} })),
        );
        let only_a = fields(json!({ "a": {} }));
        for (old, new, value, is_lost) in [
            (both.clone(), only_a.clone(), json!({ "b": 1 }), true),
            (both.clone(), only_a.clone(), json!({ "a": 1 }), false),
            (both.clone(), open.clone(), json!({ "b": 1 }), false),
            (open.clone(), only_a.clone(), json!({ "b": 1 }), true),
            (open, only_a.clone(), json!({ "a": 1 }), false),
            (fields(json!({ "b": { "default": 1 } })), only_a.clone(), json!({ "b": 1 }), false),
            (
                json!({ "items": both }),
                json!({ "items": only_a }),
                json!([{ "a": 1 }, { "b": 1 }]),
                true,
            ),
            (
                json!({ "additionalProperties": both }),
                json!({ "additionalProperties": only_a }),
                json!({ "x": { "b": 1 } }),
                true,
            ),
            (json!({ "additionalProperties": {} }), only_a.clone(), json!({ "x": 1 }), true),
        ] {
            let mut dropped = Vec::new();
            compare(&old, &new, &mut Vec::new(), &mut dropped);
            assert_eq!(
                dropped.iter().any(|it| it.is_in(&value, &it.path)),
                is_lost,
                "{old} to {new} with {value}"
            );
        }
    }
}
