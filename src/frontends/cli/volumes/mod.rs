//! `tautline volumes`.

mod table;

use itertools::Itertools;
use serde_json::{Value, json};

use super::args::Volumes;
use super::output::{self, Format};
use super::progress;
use crate::documents::{manifest, volumes};
use crate::engine::Session;
use crate::model::Result;
use crate::support::rbd::{Remarks, Selection};

pub async fn volumes(session: &Session, format: Format, arguments: Volumes) -> Result<u8> {
    let Volumes { pool, namespace, target } = arguments;
    let (selection, target) = (Selection { pool, namespace }, target.as_deref());
    let spinner = progress::spinner("listing volumes", session.waits.clone());
    if !matches!(format, Format::Puppet | Format::Yaml) {
        let inventory = volumes::inventory(session, target, &selection).await;
        spinner.finish_and_clear();
        let inventory = inventory?;
        format.print(&inventory.rows, || table::table(&inventory, output::width()))?;
        return Ok(tell(&inventory.remarks));
    }
    let adoptions = volumes::adoptions(session, target, &selection).await;
    spinner.finish_and_clear();
    let (adoptions, remarks) = adoptions?;
    if format == Format::Puppet {
        let mut all = adoptions
            .iter()
            .map(|it| manifest::declaration(it.type_name, &it.name, &it.attributes));
        output::plain(&all.join("\n"))?;
    } else {
        let mut types = json!({});
        for it in adoptions {
            types[it.type_name][it.name] = it.attributes.into();
        }
        format.print(&verbatim(types), String::new)?;
    }
    Ok(tell(&remarks))
}

/// Prints the remarks, last so that a long table doesn't hide them, and returns the exit status.
fn tell(Remarks { warnings, errors }: &Remarks) -> u8 {
    warnings.iter().unique().for_each(output::warning);
    errors.iter().unique().for_each(output::error);
    u8::from(!errors.is_empty())
}

/// Keeps Hiera from interpolating what looks like `%{variable}`.
fn verbatim(value: Value) -> Value {
    match value {
        Value::String(text) => text.replace("%{", "%{literal('%')}{").into(),
        Value::Array(items) => items.into_iter().map(verbatim).collect(),
        Value::Object(entries) => {
            entries.into_iter().map(|(key, it)| (key, verbatim(it))).collect()
        }
        scalar => scalar,
    }
}
