//! A JSON Schema as a Puppet data type.

use itertools::Itertools;
use serde_json::Value;

use crate::model::{alternatives, json_types};
use crate::support::input::is_required;

/// The words that the Puppet language reserves.
const KEYWORDS: &str = "and application apply attr case class consumes default define else elsif \
    false function if import in inherits node or plan private produces site true type undef unit \
    unless";

/// The Puppet data type of the values that a schema allows.
pub fn data_type(schema: &Value) -> String {
    let spell = |choice| json_types(choice).into_iter().map(move |name| single(choice, name));
    let choices: Vec<String> = alternatives(schema).iter().flat_map(spell).collect();
    match choices.as_slice() {
        [] => "Data".into(),
        [only] => only.clone(),
        several => format!("Variant[{}]", several.join(", ")),
    }
}

fn single(schema: &Value, json_type: &str) -> String {
    let bounded = |name, element, min, max| bounded(name, element, &schema[min], &schema[max]);
    match json_type {
        "string" => match schema["enum"].as_array() {
            Some(all) => {
                format!("Enum[{}]", all.iter().filter_map(Value::as_str).map(word).join(", "))
            }
            None => bounded("String", None, "minLength", "maxLength"),
        },
        "integer" => bounded("Integer", None, "minimum", "maximum"),
        "number" => "Numeric".into(),
        "boolean" => "Boolean".into(),
        "null" => "Undef".into(),
        "array" => bounded("Array", Some(data_type(&schema["items"])), "minItems", "maxItems"),
        "object" => hash(schema),
        _ => "Data".into(),
    }
}

fn hash(schema: &Value) -> String {
    let Some(fields) = schema["properties"].as_object().filter(|fields| !fields.is_empty()) else {
        return format!("Hash[String, {}]", data_type(&schema["additionalProperties"]));
    };
    let mut fields = fields.iter().map(|(name, field)| match is_required(schema, name) {
        true => format!("{} => {}", word(name), data_type(field)),
        false => format!("Optional[{}] => {}", word(name), data_type(field)),
    });
    format!("Struct[{{{}}}]", fields.join(", "))
}

fn bounded(name: &str, element: Option<String>, min: &Value, max: &Value) -> String {
    let [min, max] = [min, max].map(|bound| bound.as_f64().map(|it| it.to_string()));
    let min = min.or(max.is_some().then(|| "default".into()));
    let parameters = [element, min, max].into_iter().flatten().join(", ");
    if parameters.is_empty() { name.into() } else { format!("{name}[{parameters}]") }
}

/// A string in a data type: bare where the Puppet language allows it.
fn word(text: &str) -> String {
    let plain = text.starts_with(|c: char| c.is_ascii_lowercase())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let is_keyword = KEYWORDS.split_whitespace().any(|it| it == text);
    if plain && !is_keyword { text.into() } else { Value::from(text).to_string() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn spells_nested_schemas() {
        let schema = json!({"anyOf": [
            {"type": "array", "minItems": 1, "items": {"type": "string", "enum": ["csi", "in-tree", "Block"]}},
            {"type": "object", "required": ["name"], "properties": {
                "name": {"type": "string", "minLength": 1},
                "type": {"type": "integer", "maximum": 9},
            }},
        ]});
        assert_eq!(
            data_type(&schema),
            r#"Variant[Array[Enum[csi, "in-tree", "Block"], 1], Struct[{name => String[1], Optional["type"] => Integer[default, 9]}]]"#
        );
    }
}
