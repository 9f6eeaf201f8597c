//! The commands that need no server.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::args::Format;
use super::output::{self, BOLD, Output};
use crate::documents::declarations::{Inputs, read_sources_among};
use crate::documents::validation::{Finding, Findings};
use crate::engine::{Registry, Session};
use crate::frontends::generate::{self, data_type};
use crate::model::{Attribute, Error, Result};

pub fn types(registry: &Registry, output: Output) -> Result<u8> {
    let rows = registry.types().iter().map(|found| (found.name(), found.descriptor().summary()));
    let data: Vec<Value> =
        rows.clone().map(|(name, summary)| json!({ "name": name, "summary": summary })).collect();
    output.print(&data, || {
        output::table(
            &["type", "summary"],
            rows.map(|(name, summary)| vec![name.into(), summary.into()]),
        )
    })?;
    Ok(0)
}

pub fn describe(registry: &Registry, output: Output, type_name: &str, schema: bool) -> Result<u8> {
    let descriptor = registry.find(type_name)?.descriptor();
    if schema {
        let output =
            if output.format == Format::Table { Output { format: Format::Json } } else { output };
        output.print(&descriptor.schema(), String::new)?;
        return Ok(0);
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
    output.print(&data, || {
        let paragraphs = attributes.iter().map(|attribute| {
            let [name, role, kind, docs] = ["name", "role", "type", "description"]
                .map(|key| attribute[key].as_str().unwrap_or_default());
            format!("\n{BOLD}{name}{BOLD:#} ({}) {kind}\n    {docs}\n", role.replace('_', "-"))
        });
        format!("{}\n\n{}\n{}", descriptor.docs, descriptor.example, paragraphs.collect::<String>())
    })?;
    Ok(0)
}

pub fn validate(session: &Session, output: Output, files: &[PathBuf]) -> Result<u8> {
    let sources = files
        .iter()
        .map(|path| read_sources_among(path, &["yaml", "yml", "json", "eyaml"]))
        .collect::<Result<Vec<_>>>()?;
    let findings = Findings::of_sources(session, sources.into_iter().flatten().collect())?;
    let (is_valid, Findings { resources, errors, .. }) = (report(&findings), &findings);
    let data = json!({ "valid": is_valid, "resources": resources, "errors": errors });
    output.print(&data, || {
        format!("{} valid, {} invalid\n", resources.saturating_sub(errors.len()), errors.len())
    })?;
    Ok((!is_valid).into())
}

/// Prints what is wrong with the declarations, and returns whether they are valid.
pub fn check(session: &Session, inputs: &Inputs) -> bool {
    report(&Findings::of_inputs(session, inputs))
}

fn report(findings: &Findings) -> bool {
    findings.warnings.iter().for_each(|warning| output::warning(warning));
    for Finding { type_name, title, error } in &findings.errors {
        output::error(&format_args!("{type_name}[{title}]: {error}"));
    }
    findings.errors.is_empty()
}

pub fn generate(registry: &Registry, module: &Path) -> Result<u8> {
    for (path, text) in generate::module_files(registry) {
        let path = module.join(path);
        std::fs::create_dir_all(path.parent().unwrap_or(module))
            .and_then(|()| std::fs::write(&path, text))
            .map_err(|error| {
                Error::invalid(format!("can't be written: {error}")).during(path.display())
            })?;
    }
    Ok(0)
}
