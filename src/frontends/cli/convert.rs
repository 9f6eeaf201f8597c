//! `tautline convert` and `tautline compile`: from files to a manifest, and to Kubernetes objects.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::inspect;
use super::output::{self, Format};
use crate::backends::kubernetes::objects::documents;
use crate::documents::declarations::Inputs;
use crate::documents::manifest::{self, mark_sensitive};
use crate::engine::Session;
use crate::model::{Result, Warnings};

pub fn convert(session: &Session, files: &[PathBuf]) -> Result<u8> {
    let inputs = Inputs::read_to_convert(&session.registry, files)?;
    if !inspect::check(session, &inputs) {
        return Ok(1);
    }
    if inputs.declarations.is_empty() {
        output::warning("found nothing to convert, so the manifest is empty");
    }
    let mut resources = Vec::new();
    for (index, mut declaration) in inputs.declarations.iter().cloned().enumerate() {
        if inputs.is_plain_object(index) {
            declaration = documents::for_manifest(declaration)?;
        }
        let resource_type = session.registry.find(&declaration.type_name)?.as_ref();
        let attributes = &mut declaration.attributes;
        attributes.retain(|_, value| !value.is_null());
        attributes.entry("ensure").or_insert_with(|| "present".into());
        let descriptor = resource_type.descriptor();
        mark_sensitive(attributes, |name| descriptor.attribute(name).is_some_and(|it| it.secret));
        resources.push(manifest::resource(resource_type, &declaration.title, attributes));
    }
    output::plain(&resources.join("\n"))?;
    Ok(0)
}

pub async fn compile(
    session: &Session,
    format: Format,
    files: &[PathBuf],
    show_secrets: bool,
) -> Result<u8> {
    format.refuse_puppet()?;
    let inputs = Inputs::read(&session.registry, files)?;
    if !inspect::check(session, &inputs) {
        return Ok(1);
    }
    let warnings = Warnings::default();
    let mut objects = Vec::<Value>::new();
    for declaration in inputs.declarations {
        objects.extend(documents::compile(session, declaration, show_secrets, &warnings).await?);
    }
    session.unseen(warnings.take()).iter().for_each(output::warning);

    if format == Format::Json {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
        return format.print(&list, String::new).map(|()| 0);
    }
    for object in &objects {
        output::plain("---\n")?;
        Format::Yaml.print(object, String::new)?;
    }
    Ok(0)
}
