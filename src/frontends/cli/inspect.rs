//! The commands that need no server.

use std::path::PathBuf;

use itertools::Itertools;
use serde_json::{Value, json};

use super::output::{self, BOLD, Format};
use crate::documents::declarations::{Inputs, read_sources_among};
use crate::documents::validation::Findings;
use crate::engine::{Problem, Registry, Session};
use crate::frontends::generate::data_type;
use crate::model::{Attribute, Result};

pub fn types(registry: &Registry, format: Format) -> Result<u8> {
    let rows = registry.types().iter().map(|found| (found.name(), found.descriptor().summary()));
    let data: Vec<Value> =
        rows.clone().map(|(name, summary)| json!({ "name": name, "summary": summary })).collect();
    let cells = rows.map(|(name, summary)| vec![name.into(), summary.into()]);
    format.print(&data, || output::table(&["type", "summary"], cells))?;
    Ok(0)
}

pub fn describe(registry: &Registry, format: Format, type_name: &str, schema: bool) -> Result<u8> {
    let descriptor = registry.find(type_name)?.descriptor();
    if schema {
        let format = if format == Format::Table { Format::Json } else { format };
        return format.print(&descriptor.schema(), String::new).map(|()| 0);
    }
    let as_data = |attribute: &Attribute| {
        json!({
            "name": attribute.name,
            "role": attribute.role,
            "type": data_type(&attribute.schema),
            "immutable": attribute.immutable,
            "secret": attribute.secret,
            "description": attribute.docs(),
        })
    };
    let attributes: Vec<Value> = descriptor.attributes.iter().map(as_data).collect();
    let data = json!({ "name": type_name, "description": descriptor.docs, "example": descriptor.example, "attributes": attributes });
    format.print(&data, || {
        let paragraphs = attributes.iter().map(|attribute| {
            let [name, role, kind, docs] = ["name", "role", "type", "description"]
                .map(|key| attribute[key].as_str().unwrap_or_default());
            format!("\n{BOLD}{name}{BOLD:#} ({}) {kind}\n    {docs}\n", role.replace('_', "-"))
        });
        format!("{}\n\n{}\n{}", descriptor.docs, descriptor.example, paragraphs.collect::<String>())
    })?;
    Ok(0)
}

pub fn validate(session: &Session, format: Format, files: &[PathBuf]) -> Result<u8> {
    let read = |path: &PathBuf| read_sources_among(path, &["yaml", "yml", "json", "eyaml"]);
    let findings =
        Findings::of_sources(session, files.iter().map(read).flatten_ok().try_collect()?)?;
    let (is_valid, Findings { resources, errors, .. }) = (report(&findings), &findings);
    let data = json!({ "valid": is_valid, "resources": resources, "errors": errors });
    format.print(&data, || {
        let invalid = errors.iter().unique_by(|it| (it.index, &it.type_name, &it.title)).count();
        format!("{} valid, {invalid} invalid\n", resources.saturating_sub(invalid))
    })?;
    Ok((!is_valid).into())
}

/// Prints what is wrong with the declarations, and returns whether they are valid.
pub fn check(session: &Session, inputs: &Inputs) -> bool {
    report(&Findings::of_inputs(session, inputs))
}

fn report(findings: &Findings) -> bool {
    findings.warnings.iter().for_each(output::warning);
    for Problem { type_name, title, error, .. } in &findings.errors {
        output::error(format_args!("{type_name}[{title}]: {error}"));
    }
    findings.errors.is_empty()
}
