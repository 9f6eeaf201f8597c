//! The Bolt tasks. Each reads one JSON object and answers with one, as Bolt's task contract has it.

mod check;
mod inventory;
mod nomad_ready;
mod nomad_snapshot;
mod resources;
mod rollback;
mod spot_node;

use std::path::Path;

use futures::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::documents::request::attributes;
use crate::engine::{Mode, Reading, Report, Session, State};
use crate::model::{Attributes, Error, ErrorKind, Listing, Result, schema_of};
use crate::support::input::{self, Source};

/// A task's parameters, whose doc comments are its documentation, and what it does.
trait Task: DeserializeOwned + JsonSchema + 'static {
    async fn run(self, session: &Session, mode: Mode) -> Result<Value>;
}

/// A task, whatever its parameters.
pub struct Definition {
    pub name: &'static str,
    /// Whether it changes anything, and so takes `--noop`.
    pub writes: bool,
    /// Whether only a plan or the inventory calls it, and not a person.
    pub private: bool,
    pub schema: fn() -> Value,
    run: for<'a> fn(&'a Session, Value, Mode) -> LocalBoxFuture<'a, Result<Value>>,
}

const fn define<T: Task>(name: &'static str) -> Definition {
    Definition {
        name,
        writes: false,
        private: false,
        schema: schema_of::<T>,
        run: |session, parameters, mode| {
            Box::pin(async move { input::parse::<T>(parameters)?.run(session, mode).await })
        },
    }
}

pub static TASKS: [Definition; 11] = [
    define::<resources::Get>("get"),
    Definition { writes: true, ..define::<resources::Apply>("apply") },
    Definition { writes: true, ..define::<resources::Delete>("delete") },
    define::<check::Check>("check"),
    Definition { writes: true, ..define::<rollback::RbdRollback>("rbd_rollback") },
    Definition { writes: true, ..define::<rollback::RbdRestore>("rbd_restore") },
    define::<resources::NomadNodes>("nomad_nodes"),
    Definition { private: true, ..define::<nomad_ready::NomadReady>("nomad_ready") },
    Definition { writes: true, ..define::<nomad_snapshot::NomadSnapshot>("nomad_snapshot") },
    Definition { writes: true, ..define::<spot_node::SpotNode>("spot_node") },
    Definition { private: true, ..define::<inventory::ResolveReference>("resolve_reference") },
];

/// Runs a task on the standard input, which may add to the settings of `base`. The result has
/// `_error` if it failed.
pub async fn run(base: &Session, name: &str, module_version: Option<&str>) -> Value {
    attempt(base, name).await.unwrap_or_else(|mut error| {
        let own_version = env!("CARGO_PKG_VERSION");
        if let Some(version) = module_version.filter(|version| *version != own_version && error.kind == ErrorKind::Invalid) {
            let numbers = |text: &str| text.split('.').map(|part| part.parse::<u64>().ok()).collect::<Vec<_>>();
            let older = if numbers(version) < numbers(own_version) { "module" } else { "executable" };
            error = error.hint(format!("The executable is version {own_version} and the module {version}: upgrade the {older}"));
        }
        json!({ "_error": failure(&error) })
    })
}

async fn attempt(base: &Session, name: &str) -> Result<Value> {
    let input = Source::read(Path::new("-"));
    let task = TASKS.iter().find(|task| task.name == name);
    let task = task.ok_or_else(|| Error::invalid(format!("unknown task '{name}'")))?;
    let Some((_, Value::Object(all))) = input?.documents()?.pop() else {
        return Err(Error::invalid("a task's input must be one JSON object"));
    };
    let (bolts, parameters): (Attributes, Attributes) =
        all.into_iter().partition(|(key, _)| key.starts_with('_'));
    input::places::check_parameters(&parameters)?;
    let bolts = Value::Object(bolts);
    let mut settings = base.settings.clone();
    settings.remote = bolts["_target"].as_object().cloned();
    let in_project = bolts["_boltdir"].as_str().map(|it| Path::new(it).join("tautline.yaml"));
    settings.config = settings.config.or(in_project.filter(|path| path.is_file()));
    let mode = if bolts["_noop"] == true { Mode::Noop } else { Mode::Apply };
    let mut session = Session::new(settings, base.registry.clone());
    // So that long work shows on stderr.
    session.waits = base.waits.clone();
    (task.run)(&session, parameters.into(), mode).await
}

fn failure(error: &Error) -> Value {
    let kind = json!(error.kind);
    json!({ "kind": format!("tautline/{}", kind.as_str().unwrap_or_default()), "msg": error.to_string(), "details": {} })
}

/// Checks that a parameter is given exactly if the action takes it.
fn check_pairing(parameter: &str, is_given: bool, is_taken: bool) -> Result<()> {
    match (is_given, is_taken) {
        (false, true) => Err(Error::at(parameter, "is needed for this action")),
        (true, false) => Err(Error::at(parameter, "doesn't go with this action")),
        _ => Ok(()),
    }
}

/// Reads resources. Warnings are returned among the listing's gaps.
async fn read(
    session: &Session,
    type_name: &str,
    names: &[String],
    query: Value,
) -> Result<Listing<State>> {
    let reading = Reading::new(session, type_name, attributes(query));
    let mut listing = reading.get_or_list(names).await?;
    listing.gaps.extend(reading.warnings.take());
    Ok(listing)
}

/// The result of a task that writes. It keeps every report when some have failed.
fn outcome(reports: &[Report]) -> Value {
    let changed = reports.iter().any(Report::has_changed);
    let mut result = json!({ "changed": changed, "resources": reports });
    let failed = reports.iter().filter_map(|report| Some((report, report.error.as_ref()?)));
    let cause = failed.clone().min_by_key(|(_, error)| error.kind == ErrorKind::Skipped);
    if let Some((report, error)) = cause {
        let more = failed.count() - 1;
        let others = if more > 0 { format!(" (and {more} more)") } else { String::new() };
        result["_error"] = failure(&error.clone().during(report.reference() + &others));
    }
    result
}
