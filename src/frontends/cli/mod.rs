//! The command line.

mod args;
mod change;
mod check;
mod convert;
mod doctor;
mod inspect;
mod output;
mod progress;
mod read;
mod rollback;
mod volumes;

use std::fs::File;
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tokio::runtime::Builder;

use self::args::{Arguments, Command};
use self::output::Format;
use super::{generate, protocol, task};
use crate::documents::declarations::Inputs;
use crate::documents::registry;
use crate::documents::request::{Defaults, Request};
use crate::engine::Session;
use crate::model::{Ensure, Error, Health, Result};
use crate::transport::debug;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(usage) => {
            let _ = usage.print();
            // clap's own status for wrong usage is 2, which to Puppet users means "changed".
            return ExitCode::from(if usage.use_stderr() { failure(means_check()) } else { 0 });
        }
    };
    let failure = failure(matches!(arguments.command, Command::Check(_)));
    if arguments.debug {
        debug::turn_on();
    }
    ExitCode::from(
        run_blocking(arguments).inspect_err(|error| output::error(error)).unwrap_or(failure),
    )
}

/// The exit status of a command that couldn't do its work. To a monitoring system, 1 is only a warning.
fn failure(is_check: bool) -> u8 {
    if is_check { Health::Unknown.exit_status() } else { 1 }
}

/// Whether arguments that can't be parsed name `check` before any other command.
fn means_check() -> bool {
    let command = Arguments::command();
    let named = std::env::args_os().skip(1).find_map(|word| command.find_subcommand(word));
    named.is_some_and(|it| it.get_name() == "check")
}

fn run_blocking(arguments: Arguments) -> Result<u8> {
    // Spare workers keep deadlines running while a credential plugin blocks one.
    let runtime = Builder::new_multi_thread().worker_threads(4).enable_all().build();
    let runtime = runtime.map_err(not_started)?;
    let status = runtime.block_on(run(arguments));
    // Dropping the runtime would wait for a blocked read of stdin, or for a plugin that hangs.
    runtime.shutdown_background();
    status
}

fn not_started(error: std::io::Error) -> Error {
    Error::settings(format!("can't start: {error}"))
}

async fn run(arguments: Arguments) -> Result<u8> {
    let session = Session::new(arguments.settings()?, registry());
    let registry = &session.registry;
    let usual = if std::io::stdout().is_terminal() { Format::Table } else { Format::Json };
    let format = arguments.output.unwrap_or(usual);
    let converge = |inputs, options| change::converge(&session, format, inputs, options);
    if !matches!(arguments.command, Command::Check(_)) {
        format.refuse_prometheus()?;
    }
    if !matches!(arguments.command, Command::Serve) && !std::io::stderr().is_terminal() {
        tokio::spawn(progress::log(session.waits.clone()));
    }
    match arguments.command {
        Command::Types => inspect::types(registry, format),
        Command::Describe { type_name, schema } => {
            inspect::describe(registry, format, &type_name, schema)
        }
        Command::Get(query) => read::get(&session, format, query).await,
        Command::Set { type_name, options } => {
            converge(Inputs::of_changes(registry, &type_name)?, options).await
        }
        Command::Apply { files, prune, shared, options } => {
            converge(Request { prune, ..shared.request(files) }.read(registry)?, options).await
        }
        Command::Delete { files, shared, options, .. } => {
            let request = Request { ensure: Ensure::Absent, ..shared.request(files) };
            converge(request.read(registry)?, options).await
        }
        Command::Validate { files } => inspect::validate(&session, format, &files),
        Command::Convert { files } => convert::convert(&session, &files),
        Command::Compile { files, show_secrets } => {
            let format = arguments.output.unwrap_or(Format::Yaml);
            convert::compile(&session, format, &files, show_secrets).await
        }
        Command::Check(arguments) => check::check(&session, format, arguments).await,
        Command::Volumes(arguments) => volumes::volumes(&session, format, arguments).await,
        Command::Rollback(arguments) => rollback::rollback(&session, format, arguments).await,
        Command::Doctor { files, target, .. } if files.is_empty() => {
            doctor::of_targets(&session, format, target).await
        }
        Command::Doctor { files, target, namespace } => {
            let defaults = Defaults { target, namespace, ..Defaults::default() };
            let inputs = Request { files, defaults, ..Request::default() }.read(registry)?;
            doctor::of_files(&session, format, &inputs).await
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "tautline", &mut script);
            output::plain(&String::from_utf8_lossy(&script)).map(|()| 0)
        }
        Command::Manual { folder } => {
            let written = clap_mangen::generate_to(Arguments::command(), &folder);
            written.map(|()| 0).map_err(|error| generate::unwritable(&folder, &error))
        }
        Command::Task { name, module_version } => {
            let result = task::run(&session, &name, module_version.as_deref()).await;
            output::plain(&format!("{result}\n")).map(|()| result.get("_error").is_some().into())
        }
        Command::Generate { module } => generate::write(registry, &module).map(|()| 0),
        Command::Serve => {
            let pipe = take_stdin().map_err(not_started)?;
            let input = tokio::io::BufReader::with_capacity(1 << 16, tokio::fs::File::from(pipe));
            Ok(u8::from(protocol::serve(&session, input, std::io::stdout()).await.is_err()))
        }
    }
}

/// Takes the pipe, and points stdin at /dev/null, so that a setting such as `/dev/stdin` can't consume
/// a request.
fn take_stdin() -> std::io::Result<File> {
    let pipe = std::io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(pipe.into())
}
