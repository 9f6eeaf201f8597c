//! `tautline get`.

use serde_json::Value;

use super::args::Format;
use super::output::{self, Output};
use crate::engine::{AnyType, Session, State};
use crate::manifest;
use crate::resource::{Attributes, Result, Warnings};

const TABLE_WIDTH: usize = 140;
const WIDEST_CELL: usize = 40;

pub async fn get(
    session: &Session,
    output: Output,
    type_name: &str,
    names: &[String],
    query: Attributes,
) -> Result<u8> {
    let resource_type = session.registry.find(type_name)?.as_ref();
    let warnings = Warnings::default();
    let mut failed = false;
    let states = if names.is_empty() {
        let listing = resource_type.list(session, query, &warnings).await?;
        listing.gaps.into_iter().for_each(|gap| warnings.add(gap));
        listing.items
    } else {
        let results = session.get(type_name, names, &query, &warnings).await;
        failed = results.iter().any(Result::is_err);
        results
            .into_iter()
            .filter_map(|result| result.inspect_err(|error| output::error(error)).ok())
            .collect()
    };
    session.unseen(warnings.take()).iter().for_each(|warning| output::warning(warning));

    if output.format == Format::Puppet {
        let resources: Vec<String> =
            states.into_iter().map(|state| manifest::of_state(resource_type, state)).collect();
        output::plain(&resources.join("\n"))?;
    } else if !(failed && states.is_empty()) {
        output.print(&states, || table(resource_type, &states))?;
    }
    Ok(failed.into())
}

/// As many of the short attributes as fit a wide terminal.
fn table(resource_type: &dyn AnyType, states: &[State]) -> String {
    let cell = |state: &State, name: &str| state.get(name).map_or(Some(String::new()), short);
    let mut room = TABLE_WIDTH;
    let mut columns = Vec::new();
    for attribute in &resource_type.descriptor().attributes {
        let name = attribute.name.as_str();
        let widest = states
            .iter()
            .map(|state| cell(state, name).map_or(usize::MAX, |text| text.len()))
            .max()
            .unwrap_or(0);
        let width = widest.max(name.len()).saturating_add(2);
        if name == "name" || ((1..=WIDEST_CELL).contains(&widest) && width <= room) {
            room = room.saturating_sub(width);
            columns.push(name);
        }
    }
    let row = |state| columns.iter().map(|name| cell(state, name).unwrap_or_default()).collect();
    output::table(&columns, states.iter().map(row))
}

/// A scalar, or a list of them, as one cell.
fn short(value: &Value) -> Option<String> {
    match value {
        Value::Object(_) => None,
        Value::Array(items) => {
            items.iter().map(short).collect::<Option<Vec<_>>>().map(|items| items.join(","))
        }
        Value::String(text) => Some(text.clone()),
        scalar => Some(scalar.to_string()),
    }
}
