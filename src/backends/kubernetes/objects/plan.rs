//! What can be planned for an object, how a creation is, and what all plans share.

use serde_json::{Value, json};

use super::places::Places;
use super::schema::{self, Schema};
use super::wanted::{Spelling, TIME_TO_LIVE, Wanted};
use super::{claim, compare, guards, legacy, live, mismatch, placeholders, secret};
use crate::backends::kubernetes::api::{
    BuiltIn, Collection, Context, Identity, KindName, Mutation, Object, VOLUMES, tree,
};
use crate::backends::kubernetes::cluster::discovery;
use crate::backends::kubernetes::lifecycle::live::Live;
use crate::backends::kubernetes::lifecycle::removal::Removal;
use crate::backends::kubernetes::lifecycle::replacement::Replacement;
use crate::backends::kubernetes::ownership::fields::NONE;
use crate::backends::kubernetes::ownership::marks::{Marks, SENSITIVE};
use crate::backends::kubernetes::rbd::embedded;
use crate::model::{Change, Error, NO_LOSS, Plan, Result};

/// A planned write.
pub enum Write {
    /// The creation of this object.
    Create(Object),
    /// An apply of `fields`. `rewrite` goes before it and `unmarking` after it, to remove what it can't.
    Update { live: Object, rewrite: Option<Mutation>, fields: Value, unmarking: Option<Value> },
    /// `is_resumed` if an earlier run has deleted the old object.
    Replace { replacement: Box<Replacement>, is_resumed: bool },
    /// Any update, and then the restart of the pods.
    Restart(Object, Option<Box<Write>>),
    /// The deletion.
    Remove(Removal),
    /// What a purge or prune writes in place of a deletion.
    Release(Mutation),
}

impl Write {
    pub fn replacing(live: &Live, plan: Plan<Replacement>) -> Plan<Self> {
        let is_resumed = live.committed().is_some();
        plan.map(|it| Self::Replace { replacement: it.into(), is_resumed })
    }
}

/// The declared fields, spelled as the server wants them.
pub fn respelled(
    context: &Context<'_>,
    wanted: &Wanted,
    schema: Schema<'_>,
    live: &Value,
) -> Result<Value> {
    let mut fields = wanted.fields.clone();
    schema.coerce(&mut fields).map_err(|error| wanted.in_declaration(error))?;
    if wanted.identity.kind.built_in() == BuiltIn::Secret {
        secret::restore(&mut fields, live)?;
    }
    // A Job that deleted itself before its bundle had recorded it would be run again.
    if wanted.awaits_record(context) && tree::get(live, TIME_TO_LIVE).is_none() {
        tree::take(&mut fields, TIME_TO_LIVE);
    }
    let kind = &wanted.identity.kind;
    if let Some(warning) = placeholders::drop_placeholders(kind, &mut fields, live) {
        context.warnings.add(format!("{}: {warning}", wanted.identity.key()));
    }
    Ok(fields)
}

/// Puts changes into the declaration's terms, and hides a Secret's values, and the former secrets of the `old` object.
pub fn presented(wanted: &Wanted, old: &Value, mut changes: Vec<Change>) -> Vec<Change> {
    if changes.is_empty() {
        return changes;
    }
    let recorded = Places::recorded(old["metadata"]["annotations"][SENSITIVE].as_str());
    let (kind, old) = (wanted.identity.kind.built_in(), live::comparable(old.clone()));
    let former = recorded.with(&wanted.sensitive).former_secrets(
        kind,
        &old,
        &wanted.fields,
        &wanted.sensitive,
    );
    for change in &mut changes {
        former.hide_in(change);
        let field = change.attribute().to_owned();
        // An annotation may hold a copy of the values.
        let is_open = ["type", "immutable"].contains(&&*field)
            || (change.path.starts_with("metadata.")
                && !change.path.starts_with("metadata.annotations"));
        if kind == BuiltIn::Secret && !is_open {
            change.hide();
        }
        let inside = change.path.strip_prefix(&field).unwrap_or_default();
        change.path = wanted.attribute(&field, inside.strip_prefix('.').unwrap_or(inside)) + inside;
    }
    changes
}

/// The kind's CustomResourceDefinition, if noop has planned to write it. The server doesn't know that version.
pub fn pending_definition(context: &Context<'_>, kind: &KindName) -> Option<Object> {
    context.ledger.simulated(&kind.definition_key())?.projection().cloned()
}

/// Refuses a field that a pending definition lacks, as the server would in a real run.
pub fn check_against_definition(wanted: &Wanted, schema: Schema<'_>, fields: &Value) -> Result<()> {
    mismatch::unknown_field(wanted, schema, fields).map_or(Ok(()), Err)
}

/// Stops or warns of a creation that is unlikely to be meant.
fn check_creatable(context: &Context<'_>, wanted: &Wanted) -> Result<()> {
    let (key, spec) = (wanted.identity.key(), &wanted.fields["spec"]);
    let is_member = context.declarant.membership.is_some();
    match wanted.identity.kind.built_in() {
        BuiltIn::Node if tree::entries(spec).next().is_none() => {
            return Err(Error::refused(format!("there is no node '{}'", key.name)).hint(
                "Check its name. A kubelet registers its node, and only then can it be labelled",
            ));
        }
        BuiltIn::Node => {
            context.warnings.add(format!("{key} is made here, and no kubelet has registered it"))
        }
        BuiltIn::Job if !is_member && spec.get("ttlSecondsAfterFinished").is_some() => {
            context.warnings.add(format!(
                "{key} deletes itself when it has finished, so a later run starts it again. In a tautline_bundle, it runs once"
            ));
        }
        _ => {}
    }
    Ok(())
}

pub async fn create(context: &Context<'_>, wanted: &Wanted) -> Result<Plan<Write>> {
    let Wanted { identity, spelling, .. } = wanted;
    if *spelling == Spelling::Title {
        return Err(Error::needed_to_create("content"));
    }
    check_creatable(context, wanted)?;
    let pending = pending_definition(context, &identity.kind);
    let collection = match &pending {
        Some(definition) => Collection::by_definition(&definition.value()?["spec"], &identity.kind),
        None => discovery::require(context, &identity.kind).await?,
    };
    let document = schema::load(context, &collection).await?;
    let mut fields = respelled(context, wanted, document.of(&collection), &Value::Null)?;
    if pending.is_some() {
        check_against_definition(wanted, document.of(&collection), &fields)?;
    }
    legacy::add_selector(identity.kind.built_in(), &mut fields);

    let (namespace, name) = identity.place(&collection);
    let identity = Identity {
        kind: collection.name(),
        namespace: namespace.map(Into::into),
        name: name.into(),
    };
    if let Some(volume) = &wanted.volume {
        let bare = Object::new(&collection, &identity.object(&fields))?;
        tree::set(&mut fields, &["spec"], claim::spec_for(context, volume, &bare).await?);
    }
    let mut marked = fields.clone();
    Marks::put_new(context, &collection.key(namespace, name), &mut marked);
    let places = wanted.sensitive.annotation();
    tree::set(&mut marked, &["metadata", "annotations", SENSITIVE], places.into());
    if collection == VOLUMES {
        embedded::prepare_creation(context, name, &mut marked);
    }
    let new = Object::new(&collection, &identity.object(&marked))?;

    tree::drop_if_empty(&mut fields, &["metadata"]);
    let changes = presented(wanted, &Value::Null, compare::differences(&json!({}), &fields, &NONE));
    let plan = Plan { changes, ..Plan::new(Write::Create(new.clone()), NO_LOSS) };
    guards::check(context, None, &new, plan).await
}
