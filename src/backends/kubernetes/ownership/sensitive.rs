//! The annotation that lists where an object has ever had Sensitive values: as JSON pointers, or for an RBD volume
//! as the paths of its attributes.

use std::collections::BTreeSet;

use serde_json::json;

use super::marks::{CARETAKER, SENSITIVE};
use crate::backends::kubernetes::api::{Context, Object};
use crate::model::Result;

/// Stands for the time before the list was kept.
pub const UNKNOWN: &str = "unknown";

pub fn decode(annotation: Option<&str>) -> BTreeSet<String> {
    let listed = annotation.and_then(|text| serde_json::from_str(text).ok());
    listed.unwrap_or_else(|| [UNKNOWN.into()].into())
}

pub fn of(object: &Object) -> BTreeSet<String> {
    decode(object.annotation(SENSITIVE))
}

/// Adds to the list, and changes nothing else.
pub async fn add(context: &Context<'_>, object: &Object, places: BTreeSet<String>) -> Result<()> {
    // A controller may well have changed an object that is new.
    let (attempts, is_same) = (3, |now: &Object| now.uid() == object.uid());
    let write = async |now: Object| {
        let list = json!(&of(&now) | &places).to_string();
        let patch = json!({ "metadata": { "annotations": { SENSITIVE: list } } });
        now.patch(patch).by(CARETAKER).quiet().send(context).await.map(drop)
    };
    context.client.despite_conflicts(attempts, object.clone(), is_same, write).await
}
