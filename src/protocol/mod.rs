//! The JSON-lines protocol that Puppet's shim speaks to `tautline serve`. See `docs/protocol.md`.

use std::io::Write;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use crate::engine::{Declaration, Mode, Run, Session, State};
use crate::generate::manifest;
use crate::registry;
use crate::resource::{Attributes, Error, Result, Warnings};

/// Raised when a released module and a released executable can no longer work together.
pub const VERSION: u32 = 1;

const HEARTBEAT: Duration = Duration::from_secs(1);
const MAX_LINE_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum Request {
    Hello,
    Declare {
        resources: Vec<Declaration>,
    },
    Redeclare {
        resource: Declaration,
    },
    Plan {
        #[serde(rename = "type")]
        type_name: String,
        title: String,
        #[serde(default)]
        noop: bool,
    },
    Set {
        #[serde(rename = "type")]
        type_name: String,
        title: String,
        #[serde(default)]
        refresh: bool,
    },
    Get {
        #[serde(rename = "type")]
        type_name: String,
        #[serde(default)]
        names: Vec<String>,
        #[serde(default)]
        query: Attributes,
    },
    Render {
        #[serde(rename = "type")]
        type_name: String,
        state: State,
    },
}

/// Answers each line of `input` with one line, until the input ends or nobody listens.
pub async fn serve(
    session: &Session,
    mut input: impl AsyncBufRead + Unpin,
    mut output: impl Write,
) -> std::io::Result<()> {
    let mut run = Run::new(session, Vec::new());
    let mut send = |message: Value| {
        output.write_all(format!("{message}\n").as_bytes()).and_then(|()| output.flush())
    };
    loop {
        let mut line = Vec::new();
        match (&mut input).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? as u64 {
            0 => return Ok(()),
            MAX_LINE_BYTES => {
                return send(
                    json!({ "error": Error::invalid("the request is larger than 256 MiB") }),
                );
            }
            _ if line.trim_ascii().is_empty() => continue,
            _ => {}
        }
        let mut answering = std::pin::pin!(answer(session, &mut run, line));
        let answer = loop {
            match tokio::time::timeout(HEARTBEAT, &mut answering).await {
                Ok(answer) => break answer,
                // Tells Puppet that this is no hang, and ends this process if Puppet is gone.
                Err(_) => send(json!({ "working": true }))?,
            }
        };
        send(
            answer.map_or_else(
                |error| json!({ "error": error }),
                |result| json!({ "result": result }),
            ),
        )?;
    }
}

async fn answer<'s>(session: &'s Session, run: &mut Run<'s>, line: Vec<u8>) -> Result<Value> {
    // The parser's own message may quote a value, which may be a secret.
    let request = serde_json::from_slice(&line).map_err(|error| {
        Error::invalid(format!(
            "the request is not one that protocol {VERSION} knows, at byte {}",
            error.column()
        ))
        .hint("If Puppet sent it, install the same version of the module and the executable")
    })?;
    drop(line);
    let index = |run: &Run<'_>, type_name: &str, title: &str| {
        run.find(type_name, title)
            .ok_or_else(|| Error::invalid(format!("{type_name}[{title}] was not declared")))
    };
    Ok(match request {
        Request::Hello => json!({ "protocol": VERSION, "version": env!("CARGO_PKG_VERSION") }),
        Request::Declare { resources } => {
            *run = Run::new(session, resources);
            let order = run.autorequires().await;
            json!({ "order": order, "files": run.files().collect::<Vec<_>>() })
        }
        Request::Redeclare { resource } => json!(run.redeclare(resource)),
        Request::Plan { type_name, title, noop } => {
            let mode = if noop { Mode::Noop } else { Mode::Preview };
            json!(run.converge(index(run, &type_name, &title)?, mode, false).await)
        }
        Request::Set { type_name, title, refresh } => {
            json!(run.converge(index(run, &type_name, &title)?, Mode::Apply, refresh).await)
        }
        Request::Get { type_name, names, query } => {
            let warnings = Warnings::default();
            let states = Run::get_or_list(session, &type_name, &names, query, &warnings).await?;
            json!({ "resources": states, "warnings": session.unseen(warnings.take()) })
        }
        Request::Render { type_name, state } => {
            manifest::of_state(registry::find(&type_name)?, state).into()
        }
    })
}
