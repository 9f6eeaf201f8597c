//! Declarations that don't fit their kind's schema. Server-side apply reports them as an internal error (500).

use serde_json::Value;

use super::schema;
use super::wanted::Wanted;
use crate::backends::kubernetes::api::{Context, tree};
use crate::backends::kubernetes::cluster::discovery;
use crate::model::{Error, ErrorKind, did_you_mean};

const MISFIT: &str = "failed to create typed patch object";
const REPEAT: &str = "duplicate entries for key";

pub fn is_mismatch(error: &Error) -> bool {
    error.message.contains(MISFIT)
}

/// Whether a list that merges by key, such as `env`, has one key twice.
pub fn is_repeat(error: &Error) -> bool {
    is_mismatch(error) && error.message.contains(REPEAT)
}

/// Whether a live value has all that is declared, with lists compared item by item.
pub fn holds(live: &Value, declared: &Value, schema: schema::Schema<'_>) -> bool {
    match declared {
        Value::Object(entries) => {
            entries.iter().all(|(key, it)| holds(&live[key], it, schema.key(key)))
        }
        Value::Array(items) => {
            let live = tree::items(live);
            live.len() == items.len()
                && live.iter().zip(items).all(|(a, b)| holds(a, b, schema.item()))
        }
        _ if live.is_null() => super::compare::is_zero(declared),
        _ => super::compare::is_equal(declared, live, schema),
    }
}

/// Rewords a schema mismatch as an error in the declaration. Any other error is returned as it is.
pub async fn explain(context: &Context<'_>, wanted: &Wanted, error: Error) -> Error {
    let complaint = error.message.split_once(MISFIT).and_then(|(_, rest)| rest.split_once("): "));
    let is_rejected = error.kind == ErrorKind::Rejected;
    let Some((_, complaint)) = complaint.filter(|_| is_rejected) else { return error };
    if let Some(served) = discovery::served(context, &wanted.identity.kind).await
        && let Ok(document) = schema::load(context, &served).await
        && complaint.contains("field not declared in schema")
        && let Some(error) = unknown_field(wanted, document.of(&served), &wanted.fields)
    {
        return error;
    }
    let complaint = complaint.trim_start_matches("errors:").trim().trim_start_matches('.');
    Error::invalid(complaint).hint(match is_repeat(&error) {
        true => "Keep only the last of those entries, which is the one that counts",
        false => "`kubectl explain` shows each field's type",
    })
}

/// The error for the first field that the schema has no place for.
pub fn unknown_field(wanted: &Wanted, schema: schema::Schema<'_>, fields: &Value) -> Option<Error> {
    let (path, known) = schema.unknown_field(fields)?;
    let hint = did_you_mean(path.last()?, known);
    let hint = hint.unwrap_or_else(|| "`kubectl explain` lists the fields".into());
    Some(wanted.in_declaration(Error { path, ..Error::invalid("unknown field").hint(hint) }))
}
