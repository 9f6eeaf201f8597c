//! A Secret's values: normalizing them for comparison, and redacting them for display. Also the secret texts of any
//! object.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::live::comparable;
use super::places::Places;
use super::wanted::Wanted;
use crate::backends::kubernetes::api::{BuiltIn, Object, tree};
use crate::backends::kubernetes::ownership::managers::Managers;
use crate::model::{Attributes, Error, REDACTED, Result, Secrets};
use crate::support::input::{JOINED_HINT, is_joined, shown_key};

const DATA: &str = "/data";
const ANNOTATIONS: &str = "/metadata/annotations";

/// The texts of a declaration that no message may quote.
pub fn declared(wanted: &Wanted) -> Vec<String> {
    let is_secret = wanted.identity.kind.built_in() == BuiltIn::Secret;
    let own = if is_secret { texts(&wanted.fields) } else { Vec::new() };
    [own, wanted.sensitive.values(&wanted.fields)].concat()
}

/// The texts of a live object that no message may quote.
pub fn live(wanted: &Wanted, object: &Object) -> Vec<String> {
    let (kind, places) = (object.built_in(), Places::of(object).with(&wanted.sensitive));
    if kind != BuiltIn::Secret && places.is_empty() {
        return Vec::new();
    }
    let whole = object.value().unwrap_or_default();
    let own = if kind == BuiltIn::Secret { texts(&whole) } else { Vec::new() };
    // Messages need what others wrote, such as the name of a Helm release.
    let ours = comparable(Managers::of(&whole, None).by_tautline().part_of(&whole));
    let former = places.former_secrets(kind, &ours, &wanted.fields, &wanted.sensitive);
    [own, former.texts(), places.values(&comparable(whole))].concat()
}

/// Refuses a key of a Secret that may have swallowed its value, as in `{password:VALUE}`. The server would quote it.
pub fn check_keys(fields: &Value) -> Result<()> {
    const FIELDS: [&str; 6] = ["metadata", "data", "stringData", "type", "immutable", "status"];
    let is_name = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    for (field, value) in tree::entries(fields) {
        if !FIELDS.contains(&field.as_str()) && (value.is_null() || !is_name(field)) {
            return Err(Error::at(&shown_key(field), "is not a field of a Secret")
                .hint(JOINED_HINT)
                .then("A Secret's values belong under stringData"));
        }
        let holds_values = ["data", "stringData"].contains(&field.as_str());
        if let Some((key, _)) = tree::entries(value).find(|(key, _)| holds_values && !is_name(key))
        {
            let problem = format!("{} is not a valid key", shown_key(key));
            let hint = match is_joined(key) {
                true => JOINED_HINT,
                false => "A key has only letters, digits, '-', '_' and '.'",
            };
            return Err(Error::at(field, problem).hint(hint));
        }
    }
    Ok(())
}

/// Moves `stringData` into `data`. The server would too, but it then can't tell when a key is dropped.
pub fn normalize(fields: &mut Value) -> Result<()> {
    let mut data: Option<Attributes> = None;
    for field in ["data", "stringData"] {
        let Some(values) = tree::take(fields, &[field]) else { continue };
        let Value::Object(values) = values else { return Err(Error::at(field, "must be a hash")) };
        let data = data.get_or_insert_default();
        for (key, value) in values {
            let invalid = |problem| Error::at(&format!("{field}.{key}"), problem);
            let text =
                value.as_str().ok_or_else(|| invalid("must be text").hint("Put it in quotes"))?;
            let encoded = match field {
                _ if text == REDACTED => REDACTED.into(),
                "data" => BASE64_STANDARD.encode(decode(text).ok_or_else(|| {
                    invalid("is not base64")
                        .hint("Encode it, or put plain text in string_data (stringData in content)")
                })?),
                _ => BASE64_STANDARD.encode(text),
            };
            data.insert(key, encoded.into());
        }
    }
    data.into_iter().for_each(|data| tree::set(fields, &["data"], data.into()));
    Ok(())
}

/// Decodes base64, ignoring the line breaks that tools put in.
fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.split_ascii_whitespace().collect::<String>()).ok()
}

/// Each value of a Secret, in base64 and as the text that it stands for.
fn texts(secret: &Value) -> Vec<String> {
    let encoded = tree::entries(&secret["data"]).filter_map(|(_, value)| value.as_str());
    let plain = |text| Some(String::from_utf8_lossy(&decode(text)?).into_owned());
    encoded.flat_map(|text| plain(text).into_iter().chain([text.to_owned()])).collect()
}

/// Also redacts the annotations in which a tool has kept a copy of the object.
pub fn redact(secret: &mut Value) {
    let values = Secrets::new(texts(secret));
    let keys = ["\"data\"", "data:", "stringData"];
    let is_copy = |text: &str| values.appear_in(text) || keys.iter().any(|key| text.contains(key));
    let copies =
        values_mut(secret, ANNOTATIONS).filter(|(_, value)| value.as_str().is_some_and(is_copy));
    copies.for_each(|(_, value)| *value = REDACTED.into());
    values_mut(secret, DATA).for_each(|(_, value)| *value = REDACTED.into());
}

/// As [`redact`], for a declaration that may have a misspelt kind, version or field, or a wrong
/// indent. In whatever resembles a Secret, only the fields that never hold a value are spared.
pub fn redact_declared(kind: &str, fields: &mut Value) {
    const OPEN: [&str; 2] = ["type", "immutable"];
    const OPEN_METADATA: [&str; 3] = ["finalizers", "ownerReferences", "generateName"];
    let resembles =
        |word: &str, right| strsim::damerau_levenshtein(&word.to_lowercase(), right) < 2;
    let is_secret = resembles(kind, "secret");
    if is_secret {
        redact(fields);
    }
    let may_hold_values = |field: &str| is_secret || resembles(field, "stringdata");
    for (field, value) in values_mut(fields, "").filter(|(field, _)| may_hold_values(field)) {
        if field != "metadata" {
            redact_unless(OPEN.contains(&field.as_str()) && !value.is_object(), value);
            continue;
        }
        for (field, value) in values_mut(value, "") {
            match field.as_str() {
                "labels" | "annotations" => values_mut(value, "")
                    .for_each(|(_, value)| redact_unless(!value.is_object(), value)),
                field => redact_unless(OPEN_METADATA.contains(&field), value),
            }
        }
    }
}

fn redact_unless(is_open: bool, value: &mut Value) {
    match value {
        _ if is_open => {}
        Value::Object(entries) => entries.values_mut().for_each(|it| redact_unless(false, it)),
        _ => *value = REDACTED.into(),
    }
}

/// Puts the live value in the place of each redaction.
pub fn restore(fields: &mut Value, live: &Value) -> Result<()> {
    for pointer in [DATA, ANNOTATIONS] {
        for (key, value) in values_mut(fields, pointer).filter(|(_, value)| **value == REDACTED) {
            let Some(kept) = live.pointer(pointer).and_then(|values| values.get(key)) else {
                let path = format!("{}.{key}", pointer.trim_start_matches('/').replace('/', "."));
                return Err(Error::at(&path, "is redacted, and the server has no value to keep")
                    .hint("Declare the real value"));
            };
            *value = kept.clone();
        }
    }
    Ok(())
}

fn values_mut<'a>(
    secret: &'a mut Value,
    pointer: &str,
) -> impl Iterator<Item = (&'a String, &'a mut Value)> + use<'a> {
    secret.pointer_mut(pointer).and_then(Value::as_object_mut).into_iter().flatten()
}
