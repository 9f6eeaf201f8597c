//! `tautline get`.

use itertools::Itertools;
use serde_json::Value;

use super::args::Query;
use super::output::{self, Format};
use crate::documents::request::options;
use crate::documents::{listing, manifest};
use crate::engine::{AnyType, Reading, Row, Session};
use crate::model::{Error, Result};

const TABLE_WIDTH: usize = 140;
const WIDEST_CELL: usize = 50;

pub async fn get(session: &Session, format: Format, request: Query) -> Result<u8> {
    let (type_name, names) = (&request.type_name, &request.names);
    let resource_type = session.registry.find(type_name)?.as_ref();
    let reading @ Reading { warnings, .. } = &Reading::new(session, type_name, options(&request));
    let (rows, errors): (Vec<Row>, Vec<Error>) = if names.is_empty() {
        let listing = reading.list().await?;
        listing.gaps.into_iter().for_each(|gap| warnings.add(gap));
        (listing.items, Vec::new())
    } else {
        reading.get(names).await.into_iter().partition_result()
    };
    let failed = !errors.is_empty();
    errors.iter().for_each(output::error);
    session.unseen(warnings.take()).iter().for_each(output::warning);

    if format == Format::Puppet {
        let mut resources = rows.into_iter().map(|it| manifest::of_state(resource_type, it.state));
        output::plain(&resources.join("\n"))?;
    } else if !(failed && rows.is_empty()) {
        let states = rows.iter().map(|row| row.state.clone());
        let data = match format {
            Format::Yaml => listing::by_title(resource_type.name(), states),
            _ => states.collect(),
        };
        format.print(&data, || table(resource_type, &rows))?;
    }
    Ok(failed.into())
}

/// The columns are the name, the attributes that the type picks, and its computed columns. If it has
/// neither, they are the attributes with short values.
fn table(resource_type: &dyn AnyType, rows: &[Row]) -> String {
    let mut headings: Vec<&str> = vec!["name"];
    let own = rows.iter().flat_map(|row| &row.columns).map(|(heading, _)| *heading);
    match (resource_type.descriptor().columns, own.clone().next()) {
        ([], None) => headings = short_attributes(resource_type, rows),
        (chosen, _) => {
            let is_absent = |row: &Row| row.state.get("ensure").is_some_and(|it| it == "absent");
            let ensure = rows.iter().any(is_absent).then_some("ensure");
            headings.extend(ensure.into_iter().chain(chosen.iter().copied()).chain(own).unique());
            headings.retain(|it| *it == "name" || rows.iter().any(|row| !cell(row, it).is_empty()));
        }
    }
    let shown = |row, heading| match cell(row, heading) {
        text if heading == "name" || text.chars().count() <= WIDEST_CELL => text,
        text => format!("{text:.width$}...", width = WIDEST_CELL - 3),
    };
    let line = |row| headings.iter().map(|heading| shown(row, heading)).collect();
    output::table(&headings, rows.iter().map(line))
}

fn cell(row: &Row, heading: &str) -> String {
    let own = row.columns.iter().find(|(own, _)| *own == heading).map(|(_, text)| text.clone());
    own.or_else(|| short(row.state.get(heading)?)).unwrap_or_default()
}

/// As many of the short attributes as fit a wide terminal.
fn short_attributes<'a>(resource_type: &'a dyn AnyType, rows: &[Row]) -> Vec<&'a str> {
    let mut room = TABLE_WIDTH;
    let names = resource_type.descriptor().attributes.iter().map(|it| it.name.as_str());
    let fitting = names.filter(|name| {
        let widest = rows.iter().map(|row| cell(row, name).len()).max().unwrap_or(0);
        let width = widest.max(name.len()).saturating_add(2);
        let fits = *name == "name" || ((1..=WIDEST_CELL).contains(&widest) && width <= room);
        room = room.saturating_sub(if fits { width } else { 0 });
        fits
    });
    fitting.collect()
}

/// A scalar, or a list of them, as one cell.
fn short(value: &Value) -> Option<String> {
    match value {
        // A reference, such as a volume's claim.
        Value::Object(parts) if parts.len() == 2 => {
            Some(format!("{}/{}", parts.get("namespace")?.as_str()?, parts.get("name")?.as_str()?))
        }
        Value::Object(_) => None,
        Value::Array(items) => Some(items.iter().map(short).collect::<Option<Vec<_>>>()?.join(",")),
        Value::String(text) => Some(text.clone()),
        scalar => Some(scalar.to_string()),
    }
}
