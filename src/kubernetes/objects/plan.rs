//! Planning a creation, and what all plans share.

use serde_json::{Value, json};

use super::fields::NONE;
use super::live::CREATED_MARK;
use super::schema::Schema;
use super::wanted::{Spelling, Wanted};
use super::write::{Destination, Write};
use super::{Context, compare, hazards, legacy, schema, secret};
use crate::kubernetes::discovery::{self, Served};
use crate::kubernetes::kinds::{BuiltIn, KindName};
use crate::kubernetes::{Collection, Object, tree, view};
use crate::resource::{Change, Error, Plan, Result};

/// The declared fields, spelled as the server wants them.
pub fn respelled(wanted: &Wanted, schema: Schema<'_>, live: &Value) -> Result<Value> {
    let mut fields = wanted.fields.clone();
    schema.coerce(&mut fields).map_err(|error| {
        let (field, inside) = error.path.split_first().map_or(("", &[][..]), |(a, b)| (a, b));
        let path = [&[wanted.attribute(field, "")], inside].concat().join(".");
        Error { hint: error.hint.clone(), ..Error::at(&path, &error.message) }
    })?;
    if wanted.identity.kind.built_in() == BuiltIn::Secret {
        secret::restore(&mut fields, live)?;
    }
    Ok(fields)
}

/// Puts changes into the declaration's terms, and hides a Secret's values.
pub fn presented(wanted: &Wanted, mut changes: Vec<Change>) -> Vec<Change> {
    for change in &mut changes {
        let field = change.attribute().to_owned();
        if wanted.identity.kind.built_in() == BuiltIn::Secret
            && (!["metadata", "type", "immutable"].contains(&field.as_str())
                || change.path.starts_with("metadata.annotations")
                || change.path == "metadata")
        {
            change.hide();
        }
        let inside = change.path.strip_prefix(&field).unwrap_or_default();
        change.path = wanted.attribute(&field, inside.strip_prefix('.').unwrap_or(inside)) + inside;
    }
    changes
}

/// The definition of a kind as noop has left it, which the server knows nothing of.
pub fn pending_definition(context: &Context<'_>, kind: &KindName) -> Option<Object> {
    view::written(&context.ledger.simulated(&kind.definition_key())?).cloned()
}

/// Does for a pending definition what the server would: refuses a field that it lacks.
pub fn check_against_definition(wanted: &Wanted, schema: Schema<'_>, fields: &Value) -> Result<()> {
    match schema.unknown_field(fields) {
        Some(path) => {
            Err(Error::at(&wanted.attribute(&path, ""), "is not in its definition's schema"))
        }
        None => Ok(()),
    }
}

/// Where the objects of a pending definition will be.
fn served_by(definition: &Object, kind: &KindName) -> Result<Served> {
    let spec = &definition.parse::<Value>()?["spec"];
    let plural = spec["names"]["plural"].as_str().unwrap_or_default().to_owned().into();
    let api_version = kind.api_version.clone().unwrap_or_default().into();
    let collection = Collection { api_version, kind: kind.kind.clone().into(), plural };
    Ok(Served { collection, namespaced: spec["scope"] != "Cluster" })
}

pub async fn create(context: &Context<'_>, wanted: &Wanted) -> Result<Plan<Write>> {
    let Wanted { identity, spelling, .. } = wanted;
    if *spelling == Spelling::Title {
        return Err(Error::needed_to_create("content"));
    }
    let pending = pending_definition(context, &identity.kind);
    let Served { collection, namespaced } = match &pending {
        Some(definition) => served_by(definition, &identity.kind)?,
        None => discovery::require(context, &identity.kind).await?,
    };
    let document = schema::load(context, &collection).await?;
    let mut fields = respelled(wanted, document.of(&collection), &Value::Null)?;
    if pending.is_some() {
        check_against_definition(wanted, document.of(&collection), &fields)?;
    }
    legacy::add_selector(identity.kind.built_in(), &mut fields);

    let namespace = identity.namespace_if(namespaced).map(Into::into);
    let destination = Destination { namespace, name: identity.name.clone(), collection };
    let mut marked = fields.clone();
    tree::set(&mut marked, CREATED_MARK, destination.key().to_string().into());
    let (collection, new) =
        (destination.collection.clone(), Object::new(&destination.object(&marked))?);
    let needs = super::references::relations(wanted).needs().cloned().collect();

    tree::drop_if_empty(&mut fields, &["metadata"]);
    let changes = presented(wanted, compare::differences(&json!({}), &fields, &NONE));
    let mut plan =
        Plan { changes, ..Plan::new(Write::Create { destination, fields: marked, needs }) };
    hazards::guard(context, &collection, None, &new, &mut plan).await?;
    Ok(plan)
}
