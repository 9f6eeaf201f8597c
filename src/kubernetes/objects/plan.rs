//! Planning a creation, replacement or removal, and what all plans share.

use serde_json::{Value, json};

use super::fields::NONE;
use super::live::{CREATED_MARK, Live};
use super::schema::Schema;
use super::wanted::{Spelling, Wanted};
use super::write::{Action, Destination};
use super::{Context, compare, discovery, hazards, legacy, rejection, schema, secret, tree};
use crate::kubernetes::{Collection, client};
use crate::resource::{Change, Error, ErrorKind, Plan, Result};

/// The declared fields, spelled as the server wants them.
pub fn respelled(wanted: &Wanted, schema: Schema<'_>, live: &Value) -> Result<Value> {
    let mut fields = wanted.fields.clone();
    schema.coerce(&mut fields).map_err(|error| {
        let (field, inside) = error.path.split_first().map_or(("", &[][..]), |(a, b)| (a, b));
        let path = [&[wanted.attribute(field, "")], inside].concat().join(".");
        Error { hint: error.hint.clone(), ..Error::at(&path, &error.message) }
    })?;
    if wanted.identity.kind.built_in() == "Secret" {
        secret::restore(&mut fields, live)?;
    }
    Ok(fields)
}

/// Puts changes into the declaration's terms, and hides a Secret's values.
pub fn presented(wanted: &Wanted, mut changes: Vec<Change>) -> Vec<Change> {
    for change in &mut changes {
        let field = change.attribute().to_owned();
        if wanted.identity.kind.built_in() == "Secret"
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

pub async fn create(context: &Context<'_>, wanted: &Wanted) -> Result<Plan<Action>> {
    let Wanted { identity, spelling, .. } = wanted;
    if *spelling == Spelling::Title {
        return Err(Error::needed_to_create("content"));
    }
    let is_undefined = context.noop
        && discovery::is_defined_by_run(context, &identity.kind)
        && discovery::find(context, &identity.kind).await?.is_none();
    let (mut fields, action) = if is_undefined {
        (wanted.fields.clone(), Action::AwaitDefinition)
    } else {
        let served = discovery::require(context, &identity.kind).await?;
        let fields = new_fields(context, wanted, &served.collection, &Value::Null).await?;
        let destination = Destination {
            namespace: identity.namespace_if(served.namespaced).map(Into::into),
            name: identity.name.clone(),
            collection: served.collection,
        };
        let mut marked = fields.clone();
        tree::set(&mut marked, CREATED_MARK, destination.key().into());
        (fields, Action::Create(destination, marked))
    };
    tree::drop_if_empty(&mut fields, &["metadata"]);
    let changes = compare::differences(&json!({}), &fields, &NONE);
    Ok(Plan { changes: presented(wanted, changes), ..Plan::new(action) })
}

/// Plans to delete an object and make it anew, once the server has found the new one valid.
pub async fn replace(context: &Context<'_>, wanted: &Wanted, old: &Live) -> Result<Plan<Action>> {
    let current = old.declarable()?;
    let mut fields = new_fields(context, wanted, &old.collection, &current).await?;
    for (field, value) in tree::entries(&current).filter(|(field, _)| wanted.omits(field)) {
        tree::set(&mut fields, &[field], value.clone());
    }
    if let (None, Some(replicas)) =
        (fields.pointer("/spec/replicas"), current.pointer("/spec/replicas"))
    {
        tree::set(&mut fields, &["spec", "replicas"], replicas.clone());
    }
    let destination = Destination::of(old);
    if old.object.created_by_tautline(&old.collection) {
        tree::set(&mut fields, CREATED_MARK, destination.key().into());
    }

    // The server validates before it finds the name taken.
    let trial =
        client::create(&old.collection, old.object.namespace(), &destination.object(&fields));
    let trial = client::dry_run(trial.query("fieldValidation", "Strict"));
    match rejection::submit(context, &trial).await.and_then(|it| it.map_err(|it| it.error)) {
        Err(error) if error.kind != ErrorKind::Conflict => {
            return Err(error.during("its replacement would fail"));
        }
        _ => {}
    }
    let hazards = hazards::of_replacement(context, old, &fields).await?;
    let steps = vec!["delete it, and wait until it is gone".into(), "create it anew".into()];
    let action = Action::Replace { forced: !hazards.is_empty(), old: old.clone(), fields };
    Ok(Plan { steps, hazards, ..Plan::new(action) })
}

pub async fn remove(context: &Context<'_>, live: &Live) -> Result<Plan<Action>> {
    let hazards = hazards::of_removal(context, live).await?;
    Ok(Plan::new(Action::Remove { live: live.clone(), forced: !hazards.is_empty() })
        .hazards(hazards))
}

async fn new_fields(
    context: &Context<'_>,
    wanted: &Wanted,
    collection: &Collection,
    old: &Value,
) -> Result<Value> {
    let mut fields =
        respelled(wanted, schema::load(context, collection).await?.of(collection), old)?;
    legacy::add_selector(wanted.identity.kind.built_in(), &mut fields);
    Ok(fields)
}
