//! The rights that a declared object needs, for `doctor`.

use serde_json::Value;

use crate::backends::kubernetes::api::rights::lacking;
use crate::backends::kubernetes::api::{Collection, Context, Identity};
use crate::backends::kubernetes::cluster::discovery;
use crate::model::{Need, Result};

pub async fn missing(context: &Context<'_>, object: &Identity, need: Need) -> Result<Vec<String>> {
    // The same files may define the kind.
    let definition = context.ledger.declared(&object.kind.definition_key()).map(Value::from);
    let spec = definition.as_ref().and_then(|it| it.get("spec").or(it["content"].get("spec")));
    let collection = match (discovery::served(context, &object.kind).await, spec) {
        (Some(served), _) => served,
        (None, Some(spec)) => Collection::by_definition(spec, &object.kind),
        (None, None) if need == Need::Remove => return Ok(Vec::new()),
        (None, None) => discovery::require(context, &object.kind).await?,
    };
    let (verbs, purpose): (&[&str], _) = match need {
        Need::Apply | Need::Prune => (&["get", "create", "patch"], "to apply what is declared"),
        Need::Remove => (&["get", "delete"], "to remove what is declared absent"),
    };
    let (namespace, _) = object.place(&collection);
    let mut missing = lacking(context, verbs, &collection, namespace, purpose).await?;
    if need == Need::Prune {
        let verbs = ["list", "delete"];
        missing.extend(lacking(context, &verbs, &collection, namespace, "to prune").await?);
    }
    Ok(missing)
}
