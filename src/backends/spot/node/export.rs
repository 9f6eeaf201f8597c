//! A live node as a manifest would declare it.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::blocks::{Configuration, Extent, NODE};
use super::live::Live;
use super::power;
use crate::backends::spot::api::Node;
use crate::model::{Attributes, Error, Export, REDACTED, Result, schema_of};
use crate::support::input::{Checker, remove_at};

pub fn export(live: &Live) -> Result<Export> {
    let Node { id, name, wire } = &live.node;
    // Declaring the state of a node that a schedule moves would fight that schedule.
    let state = live.status.state().filter(|_| !power::is_scheduled(wire));
    // `//` in a title would be read as the end of a target's name.
    let title = if live.has_namesake || name.contains("//") { id } else { name };
    let mut export = Export::new(title, json!({ "id": id, "state": state }))?;
    export.attributes.extend(declarable(with_placeholder(NODE.read(wire))));
    export.attributes.extend(Export::new(title, &live.status)?.attributes);
    Ok(export)
}

/// Adds a placeholder password to a login that must have one, since Spot never returns it.
fn with_placeholder(mut configuration: Attributes) -> Attributes {
    let on_windows = configuration.get("os").is_some_and(|os| os == "Windows");
    if let Some(Value::Object(login)) = configuration.get_mut("login")
        && (on_windows || !login.contains_key("ssh_public_key"))
    {
        login.insert("password".into(), REDACTED.into());
    }
    configuration
}

/// Drops the live values that Spot's published rules don't allow, so that the export is valid and
/// leaves them unmanaged. They occur because other tools store 0 for "unset", and Azure gains disk
/// types.
fn declarable(configuration: Attributes) -> Attributes {
    let mut configuration = Value::Object(configuration);
    while let Err(error) = validate(&mut configuration)
        && configuration.as_object_mut().is_some_and(|it| remove_at(it, &error.path))
    {}
    configuration.as_object_mut().map(std::mem::take).unwrap_or_default()
}

fn validate(configuration: &mut Value) -> Result<()> {
    static CHECKER: LazyLock<Result<Checker>> =
        LazyLock::new(|| Checker::new(schema_of::<Configuration>()));
    CHECKER.as_ref().map_err(Clone::clone)?.check(configuration, &|_| false)?;
    let typed: Configuration = serde_json::from_value(configuration.clone())
        .map_err(|error| Error::invalid(error.to_string()))?;
    typed.check(Extent::Declared)
}
