//! One Ceph cluster, reached by running `rbd`, `rados` and `ceph`. Linking their library instead would keep
//! the executable from starting on a machine that lacks it.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::Output;
use std::sync::atomic::{AtomicU8, Ordering};

use rustix::fs::{MemfdFlags, memfd_create};
use serde::de::DeserializeOwned;
use tokio::process::Command;

use super::call::{Call, Long};
use super::config::{self, Config, Source};
use super::exit::{self, Exit};
use super::lock::Turns;
use crate::model::ErrorKind::{Rejected, Timeout, Uncertain, Unreachable};
use crate::model::{Error, Result, Secret};
use crate::support::wait;
use crate::transport::debug;
use crate::transport::program::{Failure, Resident};
use crate::transport::{Gate, Tally};

/// The log's errors tell why a call has failed. A ceph.conf could silence them, bury them, or send them to stdout.
const LOG: [&str; 4] = [
    "--log-file=/dev/null",
    "--log-to-stderr=false",
    "--err-to-stderr=true",
    "--log-stderr-prefix=",
];

pub struct Client {
    pub config: Config,
    pub gate: Gate,
    pub turns: Turns,
}

impl Client {
    /// Reads JSON.
    pub async fn fetch<T: DeserializeOwned>(&self, call: Call) -> Result<T> {
        let call = call.option("format", "json");
        self.parse(&call, &self.run(&call).await?)
    }

    /// Reads JSON. `None` means that something named in the call is missing: it may be the image, or
    /// its pool.
    pub async fn find<T: DeserializeOwned>(&self, call: Call) -> Result<Option<T>> {
        let call = call.option("format", "json");
        let output = unless_missing(self.run(&call).await?);
        output.map(|output| self.parse(&call, &output)).transpose()
    }

    /// Reads what a call prints. `None` means that an object or a key is missing.
    pub async fn bytes(&self, call: Call) -> Result<Option<Vec<u8>>> {
        let Some(output) = unless_missing(self.run(&call).await?) else { return Ok(None) };
        self.check(&call, &output).map(|()| Some(output.stdout))
    }

    pub async fn text(&self, call: Call) -> Result<Option<String>> {
        Ok(self.bytes(call).await?.map(|bytes| String::from_utf8_lossy(&bytes).into()))
    }

    /// Starts `rados watch`. `None` means that the object is missing.
    pub async fn watch(&self, call: Call) -> Result<Option<Resident>> {
        let mut command = self.command(call.program);
        let key_file = self.config.key.as_ref().map(|key| offer_key(&mut command, key));
        let _key_file = key_file.transpose().map_err(|error| not_started(call.program, &error))?;
        command.args(call.arguments());
        match self.gate.start(command).await.map_err(|failure| error_of(failure, &call))? {
            Ok(resident) => Ok(Some(resident)),
            Err(output) => {
                unless_missing(output).map_or(Ok(()), |it| self.check(&call, &it)).map(|()| None)
            }
        }
    }

    pub async fn write(&self, mut call: Call) -> Result<()> {
        call.writes = true;
        let outcome = self.run(&call).await.and_then(|output| self.check(&call, &output));
        match &outcome {
            Ok(()) => Tally::count(true),
            Err(error) if error.kind == Timeout => Tally::count(true),
            Err(error) if error.kind == Uncertain => Tally::count(false),
            Err(_) => {}
        }
        outcome
    }

    /// Makes one write after the other, until one fails.
    pub async fn write_all(&self, calls: Vec<Call>) -> Result<()> {
        for call in calls {
            self.write(call).await?;
        }
        Ok(())
    }

    fn check(&self, call: &Call, output: &Output) -> Result<()> {
        Exit::of(output)
            .map_or(Ok(()), |exit| Err(exit.error(&self.config.entity, call.writes).during(call)))
    }

    pub fn parse<T: DeserializeOwned>(&self, call: &Call, output: &Output) -> Result<T> {
        self.check(call, output)?;
        // An empty list of metadata is printed as nothing at all.
        let json = Some(output.stdout.trim_ascii()).filter(|it| !it.is_empty()).unwrap_or(b"null");
        // The parser's own message may quote a key.
        serde_json::from_slice(json)
            .map_err(|_| Error::new(Rejected, format!("{call}: its output can't be read")))
    }

    pub async fn run(&self, call: &Call) -> Result<Output> {
        let mut command = self.command(call.program);
        let unstarted = |error| not_started(call.program, &error);
        let (input, _key_file) = match (&call.input, &self.config.key) {
            (None, Some(key)) => {
                command.arg("--keyfile=-");
                (Some(key.expose().as_bytes()), None)
            }
            (Some(input), Some(key)) => {
                (Some(input.as_slice()), Some(offer_key(&mut command, key).map_err(unstarted)?))
            }
            (input, None) => (input.as_deref(), None),
        };
        command.args(call.arguments());
        if call.is_shielded {
            command.process_group(0);
        }
        let input = input.unwrap_or_default();
        let deadline = self.gate.deadline.saturating_mul(call.extensions.saturating_add(1));
        let outcome = match &call.long {
            Some(long) => self.run_long(command, input, long).await?,
            None => self.gate.run(command, input, deadline, has_stalled).await,
        };
        match &outcome {
            Ok(output) => debug::log(call, output.status),
            Err(_) => debug::log(call, "no answer"),
        }
        outcome.map_err(|failure| error_of(failure, call))
    }

    /// A stalled OSD still ends it, by the program's own limit on each operation.
    async fn run_long(
        &self,
        command: Command,
        input: &[u8],
        Long { activity, limit }: &Long,
    ) -> Result<std::result::Result<Output, Failure>> {
        let percent = AtomicU8::new(0);
        let listen = |stderr: &[u8]| percent.store(exit::percent_done(stderr), Ordering::Relaxed);
        let state = || format!("{activity}, {}% done", percent.load(Ordering::Relaxed));
        let running =
            wait::with_heartbeat(state, self.gate.run_long(command, input, listen, has_stalled));
        let Some(limit) = *limit else { return Ok(running.await) };
        tokio::time::timeout(limit, running).await.map_err(|_| {
            Error::new(Timeout, format!("stopped after {} s of {}", limit.as_secs(), state()))
                .hint("The next run goes on with it; raise `timeout` for a run to get further")
        })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        if self.config.source == Source::Section {
            for name in config::VARIABLES {
                command.env_remove(name);
            }
        }
        // The output's times and error texts are parsed, so they must not depend on the locale.
        command.env("TZ", "UTC").env("LC_ALL", "C").args(&self.config.options);
        command.args(LOG);
        // Connecting fetches the monitors' settings anyway. The earlier fetch that this skips fails without saying why.
        command.args((program == "rados").then_some("--no-mon-config"));
        // Left alone, the programs wait for minutes or for ever. Giving up on the monitors well
        // before the deadline proves that nothing was written. The other limits end a program
        // that has outlived this process.
        let seconds = self.gate.deadline.as_secs();
        command.arg(format!("--client-mount-timeout={}", (seconds / 3).max(1)));
        command.args(["osd", "mon"].map(|it| format!("--rados-{it}-op-timeout={seconds}")));
        command
    }
}

pub type Context<'a> = crate::model::Context<'a, Client>;

fn has_stalled(output: &Output) -> bool {
    Exit::of(output).is_some_and(|it| it.has_timed_out())
}

fn unless_missing(output: Output) -> Option<Output> {
    Some(output).filter(|output| !Exit::of(output).is_some_and(|exit| exit.is_missing()))
}

fn error_of(failure: Failure, call: &Call) -> Error {
    let failed =
        |kind, cause: &str| Error::new(kind, cause).hint("Check `ceph status`").during(call);
    match failure {
        Failure::NotStarted(error) => not_started(call.program, &error),
        Failure::Skipped => failed(Unreachable, "not run, as earlier calls got no answer")
            .hint("Check `ceph status`, or run `tautline doctor`"),
        Failure::Lost(cause) if call.writes => failed(Uncertain, &cause),
        Failure::Lost(cause) => failed(Unreachable, &cause),
    }
}

/// Passes the key through a file in memory, for a call whose stdin is taken. The returned file
/// must stay open while the program runs.
fn offer_key(command: &mut Command, key: &Secret) -> std::io::Result<File> {
    let mut file = File::from(memfd_create("key", MemfdFlags::CLOEXEC)?);
    file.write_all(key.expose().as_bytes())?;
    command.arg(format!("--keyfile=/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
    Ok(file)
}

fn not_started(program: &str, error: &std::io::Error) -> Error {
    match error.kind() {
        std::io::ErrorKind::NotFound => {
            // The message mustn't depend on which call came first.
            Error::settings("the program ceph, rados or rbd is missing")
                .hint("Install the package ceph-common, or put its programs on PATH")
        }
        _ => Error::settings(format!("the program {program} can't be started: {error}")),
    }
}
