//! A JSON Schema as a Puppet data type.

use serde_json::Value;

use crate::model::{alternatives, json_types};

/// The Puppet data type of the values that a schema allows.
pub fn data_type(schema: &Value) -> String {
    let choices: Vec<String> = alternatives(schema)
        .iter()
        .flat_map(|choice| json_types(choice).into_iter().map(move |name| single(choice, name)))
        .collect();
    match choices.as_slice() {
        [] => "Data".into(),
        [only] => only.clone(),
        several => format!("Variant[{}]", several.join(", ")),
    }
}

fn single(schema: &Value, json_type: &str) -> String {
    match json_type {
        "string" => match schema["enum"].as_array() {
            Some(words) => format!(
                "Enum[{}]",
                words.iter().filter_map(Value::as_str).map(word).collect::<Vec<_>>().join(", ")
            ),
            None => bounded("String", None, &schema["minLength"], &schema["maxLength"]),
        },
        "integer" => bounded("Integer", None, &schema["minimum"], &schema["maximum"]),
        "number" => "Numeric".into(),
        "boolean" => "Boolean".into(),
        "null" => "Undef".into(),
        "array" => bounded(
            "Array",
            Some(data_type(&schema["items"])),
            &schema["minItems"],
            &schema["maxItems"],
        ),
        "object" => hash(schema),
        _ => "Data".into(),
    }
}

fn hash(schema: &Value) -> String {
    let Some(fields) = schema["properties"].as_object().filter(|fields| !fields.is_empty()) else {
        return format!("Hash[String, {}]", data_type(&schema["additionalProperties"]));
    };
    let fields = fields.iter().map(|(name, field)| {
        let required = schema["required"]
            .as_array()
            .is_some_and(|names| names.iter().any(|other| other == name));
        let key = if required { word(name) } else { format!("Optional[{}]", word(name)) };
        format!("{key} => {}", data_type(field))
    });
    format!("Struct[{{{}}}]", fields.collect::<Vec<_>>().join(", "))
}

fn bounded(name: &str, element: Option<String>, min: &Value, max: &Value) -> String {
    let bounds = match (min.as_f64(), max.as_f64()) {
        (None, None) => vec![],
        (Some(min), None) => vec![min.to_string()],
        (None, Some(max)) => vec!["default".into(), max.to_string()],
        (Some(min), Some(max)) => vec![min.to_string(), max.to_string()],
    };
    let parameters: Vec<String> = element.into_iter().chain(bounds).collect();
    if parameters.is_empty() { name.into() } else { format!("{name}[{}]", parameters.join(", ")) }
}

/// A string in a data type: bare where the Puppet language allows it.
fn word(text: &str) -> String {
    const KEYWORDS: [&str; 28] = [
        "and",
        "application",
        "attr",
        "case",
        "class",
        "consumes",
        "default",
        "define",
        "else",
        "elsif",
        "false",
        "function",
        "if",
        "import",
        "in",
        "inherits",
        "node",
        "or",
        "plan",
        "private",
        "produces",
        "site",
        "true",
        "type",
        "undef",
        "unit",
        "unless",
        "apply",
    ];
    let plain = text.starts_with(|c: char| c.is_ascii_lowercase())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if plain && !KEYWORDS.contains(&text) { text.into() } else { Value::from(text).to_string() }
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
