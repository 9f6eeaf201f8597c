//! JSON Schemas in the one plain form that validation, coercion and generation all read:
//! no references, no nulls but where `x-nullable` gives one a meaning, and enumerations as `enum`.

use itertools::Itertools;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value;

/// The plain schema of a Rust type.
pub fn schema_of<T: JsonSchema>() -> Value {
    SchemaSettings::draft2020_12()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(simplify))
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}

fn simplify(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    if let Some(Value::Array(mut choices)) = schema.shift_remove("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
        match choices.as_slice() {
            [Value::Object(only)] => {
                for (key, value) in only {
                    schema.entry(key).or_insert_with(|| value.clone());
                }
            }
            _ => drop(schema.insert("anyOf".into(), choices.into())),
        }
    }
    if let Some(words) = schema.get("oneOf").and_then(documented_words) {
        schema.shift_remove("oneOf");
        schema.insert("type".into(), "string".into());
        schema.insert("enum".into(), words.into());
    }
    if let Some(Value::Array(words)) = schema.get_mut("enum") {
        words.retain(|word| !word.is_null());
    }
    if let Some(Value::Array(mut types)) = schema.get("type").cloned()
        && !schema.contains_key("x-nullable")
    {
        types.retain(|name| name != "null");
        let plain = if types.len() == 1 { types.swap_remove(0) } else { types.into() };
        schema.insert("type".into(), plain);
    }
    if let Some(Value::String(text)) = schema.get_mut("description") {
        // Doc comments are wrapped at the source's width; paragraphs stay.
        *text = text.split("\n\n").map(|part| part.replace('\n', " ")).join("\n\n");
    }
    schema.retain(|key, value| key != "format" && !(key == "default" && value.is_null()));
}

/// The words of an enum whose variants have doc comments, which schemars writes as `oneOf`.
fn documented_words(choices: &Value) -> Option<Vec<Value>> {
    let words = choices.as_array()?.iter().map(|choice| match choice.get("const") {
        Some(word) => Some(vec![word.clone()]),
        None => choice["enum"].as_array().cloned(),
    });
    words.collect::<Option<Vec<_>>>().map(|words| words.concat())
}

/// The schemas that a value may match: those under `anyOf`, or else the schema itself.
pub fn alternatives(schema: &Value) -> &[Value] {
    schema["anyOf"].as_array().map_or(std::slice::from_ref(schema), Vec::as_slice)
}

/// The JSON types that a schema names. None at all means any.
pub fn json_types(schema: &Value) -> Vec<&str> {
    let types = alternatives(schema).iter().map(|choice| &choice["type"]);
    let names = types.flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
    names.filter_map(Value::as_str).collect()
}

/// Whether everything under this schema is secret.
pub fn is_secret(schema: &Value) -> bool {
    schema["x-secret"] == true
}

/// Whether anything under this schema is secret.
pub fn holds_secret(schema: &Value) -> bool {
    match schema {
        Value::Object(parts) => is_secret(schema) || parts.values().any(holds_secret),
        Value::Array(parts) => parts.iter().any(holds_secret),
        _ => false,
    }
}
