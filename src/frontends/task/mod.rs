//! The Bolt tasks. Each reads one JSON object and answers with one, as Bolt's task contract has it.

mod inventory;
mod nomad_snapshot;
mod resources;
mod spot_node;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::engine::{Mode, Registry, Report, Session, State};
use crate::model::{Attributes, Error, ErrorKind, Listing, Result, Warnings, schema_of};
use crate::settings::Settings;
use crate::support::input::{self, Source};

/// A task's parameters, whose doc comments are its documentation, and what it does.
trait Task: DeserializeOwned + JsonSchema + 'static {
    const NAME: &'static str;
    /// Whether it changes anything, and so takes `--noop`.
    const WRITES: bool = false;
    /// Whether Bolt calls it as a plugin, and not a person.
    const PLUGIN: bool = false;

    async fn run(self, session: &Session, mode: Mode) -> Result<Value>;
}

/// A task, whatever its parameters.
pub struct Definition {
    pub name: &'static str,
    pub writes: bool,
    pub plugin: bool,
    pub schema: fn() -> Value,
    run: for<'a> fn(&'a Session, Value, Mode) -> LocalBoxFuture<'a, Result<Value>>,
}

const fn define<T: Task>() -> Definition {
    Definition {
        name: T::NAME,
        writes: T::WRITES,
        plugin: T::PLUGIN,
        schema: schema_of::<T>,
        run: |session, parameters, mode| {
            async move { input::parse::<T>(parameters)?.run(session, mode).await }.boxed_local()
        },
    }
}

pub static TASKS: [Definition; 7] = [
    define::<resources::Get>(),
    define::<resources::Apply>(),
    define::<resources::Delete>(),
    define::<resources::NomadNodes>(),
    define::<nomad_snapshot::NomadSnapshot>(),
    define::<spot_node::SpotNode>(),
    define::<inventory::ResolveReference>(),
];

/// Runs a task on its input. The result has `_error` if it failed.
pub async fn run(
    settings: Settings,
    registry: Registry,
    name: &str,
    input: Result<Source>,
    module_version: Option<&str>,
) -> Value {
    attempt(settings, registry, name, input).await.unwrap_or_else(|mut error| {
        let own_version = env!("CARGO_PKG_VERSION");
        if let Some(version) = module_version.filter(|version| *version != own_version && error.kind == ErrorKind::Invalid) {
            let numbers = |text: &str| text.split('.').map(|part| part.parse::<u64>().ok()).collect::<Vec<_>>();
            let older = if numbers(version) < numbers(own_version) { "module" } else { "executable" };
            error = error.hint(format!("The executable is version {own_version} and the module {version}: upgrade the {older}"));
        }
        json!({ "_error": failure(&error) })
    })
}

async fn attempt(
    mut settings: Settings,
    registry: Registry,
    name: &str,
    input: Result<Source>,
) -> Result<Value> {
    let task = TASKS
        .iter()
        .find(|task| task.name == name)
        .ok_or_else(|| Error::invalid(format!("unknown task '{name}'")))?;
    let Some((_, Value::Object(all))) = input?.documents()?.pop() else {
        return Err(Error::invalid("a task's input must be one JSON object"));
    };
    let (bolts, parameters): (Attributes, Attributes) =
        all.into_iter().partition(|(key, _)| key.starts_with('_'));
    let bolts = Value::Object(bolts);
    settings.remote = bolts["_target"].as_object().cloned();
    let in_project =
        bolts["_boltdir"].as_str().map(|folder| std::path::Path::new(folder).join("tautline.yaml"));
    settings.config = settings.config.or(in_project.filter(|path| path.is_file()));
    let mode = if bolts["_noop"] == true { Mode::Noop } else { Mode::Apply };
    (task.run)(&Session::new(settings, registry), parameters.into(), mode).await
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

/// Parameters as attributes, without the omitted ones.
fn attributes(parameters: Value) -> Attributes {
    let Value::Object(mut attributes) = parameters else { return Attributes::new() };
    attributes.retain(|_, value| !value.is_null());
    attributes
}

/// Reads resources. Warnings are returned among the listing's gaps.
async fn read(
    session: &Session,
    type_name: &str,
    names: &[String],
    query: Value,
) -> Result<Listing<State>> {
    let warnings = Warnings::default();
    let mut listing = session.get_or_list(type_name, names, attributes(query), &warnings).await?;
    listing.gaps.extend(warnings.take());
    Ok(listing)
}

/// The result of a task that writes. It keeps every report when some have failed.
fn outcome(reports: &[Report]) -> Value {
    let mut result = attributes(json!({
        "changed": reports.iter().any(Report::has_changed),
        "resources": reports,
    }));
    let failed = || reports.iter().filter_map(|report| Some((report, report.error.as_ref()?)));
    if let Some((report, error)) =
        failed().min_by_key(|(_, error)| error.kind == ErrorKind::Skipped)
    {
        let others = match failed().count() - 1 {
            0 => String::new(),
            count => format!(" (and {count} more)"),
        };
        result.insert(
            "_error".into(),
            failure(
                &error.clone().during(format!("{}[{}]{others}", report.type_name, report.title)),
            ),
        );
    }
    result.into()
}
