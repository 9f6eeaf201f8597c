//! Converts between declarations and the documents that kubectl reads.

use heck::ToSnakeCase;
use serde_json::{Value, json};

use super::wanted::{Spelling, Wanted, take_identity};
use super::{legacy, live, schema, secret};
use crate::backends::kubernetes::Client;
use crate::backends::kubernetes::api::{BuiltIn, KINDS, Kind, OBJECT_TYPE, tree};
use crate::backends::kubernetes::cluster::discovery;
use crate::engine::{Declaration, Session};
use crate::model::{Attributes, Ensure, Error, Result, Warnings, sensitive};

/// Whether a document is a Kubernetes object or a list of them, however incomplete.
pub fn is_object(document: &Value) -> bool {
    document.get("apiVersion").or(document.get("kind")).is_some()
}

/// The declarations in a document, each with the path that leads to it.
pub fn declarations(mut document: Value) -> Vec<(Vec<String>, Declaration)> {
    let item_kind = document["kind"].as_str().and_then(|kind| kind.strip_suffix("List"));
    // A custom kind may be called AllowList. Unlike a list, it has a name.
    let Some(item_kind) = item_kind.filter(|_| document["metadata"]["name"].is_null()) else {
        // If no title can be derived, the reason is reported later, when the resource is validated.
        let mut head = json!({ "apiVersion": document["apiVersion"], "kind": document["kind"], "metadata": document["metadata"] });
        let title = take_identity(&mut head, "", None).map(|found| found.title());
        let title = title.unwrap_or(document["metadata"]["name"].as_str().unwrap_or("").into());
        let attributes = Attributes::from_iter([("content".into(), document)]);
        return vec![(Vec::new(), Declaration::new(OBJECT_TYPE, title, attributes))];
    };
    // The items of a list of one kind, as the server sends it, don't repeat that kind.
    let head = json!({ "apiVersion": document["apiVersion"], "kind": item_kind });
    let mut found = Vec::new();
    for (index, item) in tree::items_mut(&mut document, "/items").iter_mut().enumerate() {
        for (key, value) in tree::entries(&head).filter(|_| head["kind"] != "") {
            if item.get(key).is_none() {
                tree::set(item, &[key], value.clone());
            }
        }
        found.extend(declarations(item.take()).into_iter().map(|(path, declaration)| {
            ([vec!["items".into(), index.to_string()], path].concat(), declaration)
        }));
    }
    found
}

/// Rewrites one of [`declarations`] for a manifest: as its kind's own type if that has all the attributes,
/// and with a Secret's values marked Sensitive.
pub fn for_manifest(mut declaration: Declaration) -> Result<Declaration> {
    let mut fields = declaration.attributes.shift_remove("content").unwrap_or_default();
    let identity = take_identity(&mut fields, "", None)?;
    if identity.kind.built_in() == BuiltIn::Secret {
        secret::check_keys(&fields)?;
    }
    tree::drop_nulls(&mut fields);
    live::drop_bookkeeping(&mut fields);
    if identity.kind.built_in() == BuiltIn::Secret {
        for field in ["data", "stringData"] {
            let Some(values) = fields.get_mut(field) else { continue };
            *values = sensitive::wrap(values.take());
        }
    }
    let holds_all = |kind: &&Kind| {
        tree::entries(&fields).all(|(field, _)| kind.attributes().any(|(known, _)| known == field))
    };
    let Some(kind) = identity.kind.alias().filter(holds_all) else {
        declaration.attributes.insert("content".into(), identity.object(&fields));
        return Ok(declaration);
    };
    tree::drop_if_empty(&mut fields, &["metadata"]);
    let attributes =
        tree::entries(&fields).map(|(field, value)| (field.to_snake_case(), value.clone()));
    Ok(Declaration::new(&kind.type_name(), identity.short_title(), attributes.collect()))
}

/// The object that a declaration would create. `None` means that it removes or only names one, or
/// that its type is none of this module's.
pub async fn compile(
    session: &Session,
    declaration: Declaration,
    show_secrets: bool,
    warnings: &Warnings,
) -> Result<Option<Value>> {
    let Declaration { type_name, title, mut attributes, .. } = declaration;
    let alias = KINDS.iter().find(|kind| kind.type_name() == type_name);
    if alias.is_none() && type_name != OBJECT_TYPE {
        return Ok(None);
    }
    let resource_type = session.registry.find(&type_name)?.clone();
    attributes.retain(|name, _| resource_type.descriptor().attribute(name).is_some());
    let resource = resource_type.validate(&title, attributes)?;
    let common = resource.common();
    let mut wanted = Wanted::resolve(alias, &common.name, common.own.clone())?;
    if common.ensure == Ensure::Absent || wanted.spelling == Spelling::Title {
        return Ok(None);
    }
    let kind = wanted.identity.kind.built_in();
    if !matches!(kind, BuiltIn::ConfigMap | BuiltIn::Secret) && holds_quoted_scalar(&wanted.fields)
    {
        let coerced = async {
            let connection = session.connect::<Client>(&common.target).await?;
            let context = connection.reading(None, warnings);
            let served = discovery::require(&context, &wanted.identity.kind).await?;
            schema::load(&context, &served).await?.of(&served).coerce(&mut wanted.fields)
        };
        if let Err(Error { message, .. }) = coerced.await {
            warnings.add(format!("quoted numbers stay text without a cluster's schema: {message}"));
        }
    }
    legacy::add_selector(kind, &mut wanted.fields);
    if !show_secrets {
        secret::redact_declared(&wanted.identity.kind.kind, &mut wanted.fields);
        wanted.note_sensitive(&common.sensitive);
        wanted.sensitive.redact(&mut wanted.fields);
    }
    Ok(Some(wanted.identity.object(&wanted.fields)))
}

/// Whether a value holds text that a schema might turn into a number or boolean.
fn holds_quoted_scalar(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok())
        || tree::items(value).iter().any(holds_quoted_scalar)
        || tree::entries(value).any(|(key, entry)| key != "metadata" && holds_quoted_scalar(entry))
}
