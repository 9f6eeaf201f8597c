//! The fields that objects lose when their definition drops them. The server cuts those from each object at its
//! next write.

use itertools::Itertools;
use serde_json::Value;

use crate::backends::kubernetes::api::{Collection, Context, Object, tree};
use crate::backends::kubernetes::cluster::view;
use crate::backends::kubernetes::ownership::managers::{Manager, Managers};
use crate::model::{Error, Loss, Result};

const NOT_DATA: [&str; 4] = ["apiVersion", "kind", "metadata", "status"];

pub async fn losses(context: &Context<'_>, before: &Object, after: &Object) -> Result<Vec<Loss>> {
    let (old, new, mut losses) = (before.value()?, after.value()?, Vec::new());
    let Some(served) = Collection::by_live_definition(&old) else { return Ok(losses) };
    for (version, changes) in narrowings(&old, &new).into_iter().into_group_map() {
        let api_version = version
            .map_or(served.api_version.clone(), |it| format!("{}/{it}", served.group()).into());
        let (kind, age) =
            (Collection { api_version, ..served.clone() }, view::for_destruction(context));
        let objects = match view::list(context, kind.all(), age).await {
            Ok(table) => table.all(),
            Err(Error { message, .. }) => {
                let doubt = format!("it drops fields, and what has them can't be seen: {message}");
                return Ok(vec![Loss::unseen(doubt)]);
            }
        };
        for object in objects {
            let (mut whole, key) = (object.value()?, object.identity());
            // This run brings its own declarations up to date, and a declared field that is dropped is no loss.
            if context.ledger.intent(&key).is_some() {
                let others =
                    Managers::of(&whole, context.owner()).except(&[Manager::Us, Manager::Unowned]);
                whole = others.part_of(&whole);
            }
            NOT_DATA.iter().for_each(|field| drop(tree::take(&mut whole, &[field])));
            for path in changes.iter().flat_map(|(old, new)| cut(&whole, old, new, false)) {
                let clause = format!("it drops the field {path}, which has a value in the object");
                losses.push(Loss::foreign(clause).of(key.path()));
            }
        }
    }
    Ok(losses)
}

/// Each old schema that a new one may be narrower than, with its version if objects can be read in that.
fn narrowings(old: &Value, new: &Value) -> Vec<(Option<String>, (Value, Value))> {
    let [before, after] = [old, new].map(|it| tree::items(&it["spec"]["versions"]));
    let is_converted = new["spec"]["conversion"]["strategy"] == "Webhook";
    let is_served =
        |name: &Value| before.iter().any(|it| it["name"] == *name && it["served"] == true);
    let in_use = before.iter().filter(|it| it["served"] == true || it["storage"] == true);
    // Without a webhook to convert it, an object has to fit as it is into the version that stores it, and into
    // any new one through which it may be written.
    let pairs = in_use.cartesian_product(after).filter(|(from, to)| {
        let is_entered = (to["storage"] == true && from["storage"] == true)
            || (to["served"] == true && !is_served(&to["name"]));
        from["name"] == to["name"] || (is_entered && !is_converted)
    });
    let readable = |it: &Value| (it["served"] == true).then(|| tree::text(&it["name"]));
    let schemas = pairs.map(|(from, to)| (readable(from), (schema(from), schema(to))));
    schemas.filter(|(_, (old, new))| may_cut(old, new)).collect()
}

/// A version's schema, without the parts that hold no data.
fn schema(version: &Value) -> Value {
    let mut schema = version["schema"]["openAPIV3Schema"].clone();
    NOT_DATA.iter().for_each(|field| drop(tree::take(&mut schema, &["properties", field])));
    schema
}

fn is_open(schema: &Value) -> bool {
    schema["x-kubernetes-preserve-unknown-fields"] == true || schema["additionalProperties"] == true
}

/// The schema of a list's items, or of a map's values.
fn each(schema: &Value) -> Option<&Value> {
    schema.get("items").or(schema.get("additionalProperties")).filter(|it| it.is_object())
}

fn field<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    schema["properties"].get(name).or(each(schema))
}

/// False if the `new` schema surely has a place for all that the `old` one had, so that no list is needed.
fn may_cut(old: &Value, new: &Value) -> bool {
    let narrows =
        |inner, successor: Option<&Value>| successor.map_or(!is_open(new), |it| may_cut(inner, it));
    let has_new_fields =
        tree::entries(&new["properties"]).any(|(name, _)| old["properties"].get(name).is_none());
    tree::entries(&old["properties"]).any(|(name, inner)| narrows(inner, field(new, name)))
        || each(old).is_some_and(|inner| has_new_fields || narrows(inner, each(new)))
        || (is_open(old) && (has_new_fields || !is_open(new)))
}

/// The paths of what the `new` schema cuts from a value, other than the `old` one's defaults.
fn cut(value: &Value, old: &Value, new: &Value, is_in_open_list: bool) -> Vec<String> {
    let keeps_unknown = is_open(new) || is_in_open_list;
    let [old_item, new_item] = [old, new].map(|schema| &schema["items"]);
    let mut paths = Vec::from_iter(
        tree::items(value).iter().flat_map(|it| cut(it, old_item, new_item, keeps_unknown)),
    );
    for (name, inner) in tree::entries(value) {
        let before = field(old, name).unwrap_or(&Value::Null);
        let nested = |path| format!("{name}.{path}");
        match field(new, name) {
            _ if new["x-kubernetes-embedded-resource"] == true
                && ["apiVersion", "kind", "metadata"].contains(&name.as_str()) => {}
            Some(schema) => paths.extend(cut(inner, before, schema, false).into_iter().map(nested)),
            None if keeps_unknown || inner.is_null() || *inner == before["default"] => {}
            None => paths.push(name.clone()),
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_lost_only_where_the_new_schema_has_no_place_for_it() {
        let fields = |properties: Value| json!({ "properties": properties });
        let open = json!({ "x-kubernetes-preserve-unknown-fields": true });
        let both = fields(json!({ "a": {}, "b": {} }));
        let (only_a, mut open_with_a) = (fields(json!({ "a": {} })), open.clone());
        json_patch::merge(&mut open_with_a, &fields(json!({ "a": only_a })));
        let list = |it: &Value| json!({ "items": it });
        let map = |it: &Value| json!({ "additionalProperties": it });
        for (old, new, value, lost) in [
            (&both, &only_a, json!({ "b": 1 }), "b"),
            (&both, &only_a, json!({ "a": 1 }), ""),
            (&both, &open, json!({ "b": { "c": 1 } }), ""),
            (&open, &only_a, json!({ "a": 1, "b": 1 }), "b"),
            (&open, &fields(json!({ "a": only_a })), json!({ "a": { "b": 1 } }), "a.b"),
            (&open, &open_with_a, json!({ "a": { "b": 1 }, "c": 1 }), "a.b"),
            (&fields(json!({ "b": { "default": 1 } })), &only_a, json!({ "b": 1 }), ""),
            (&list(&both), &list(&only_a), json!([{ "a": 1 }, { "b": 1 }]), "b"),
            (&map(&both), &map(&only_a), json!({ "x": { "b": 1 } }), "x.b"),
            (&map(&json!({})), &only_a, json!({ "x": 1 }), "x"),
        ] {
            assert_eq!(cut(&value, old, new, false).concat(), lost, "{old} to {new} with {value}");
            assert!(may_cut(old, new) || lost.is_empty(), "{old} to {new}");
        }
        assert!(!may_cut(&only_a, &both) && !may_cut(&both, &open));
    }
}
