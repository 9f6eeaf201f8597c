//! The JSON-lines protocol that the Ruby bridge speaks to `tautline serve`. See `docs/protocol.md`.

mod corrective;
mod log;

use std::collections::BTreeSet;
use std::io::Write;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use self::corrective::{Baselines, Recollection};
use crate::documents::manifest;
use crate::engine::{
    Declaration, Mode, OnceSensitive, Reading, Report, Run, Session, State, Unwritten,
};
use crate::model::{Attributes, Digester, Error, Listing, Result, Secret};
use crate::support::{input, readable};

/// The one version that is served.
pub const VERSION: u32 = 2;

/// How many changes under one attribute go into Puppet's log.
const LOGGED: usize = 10;

const HEARTBEAT: Duration = Duration::from_secs(1);
const MAX_LINE_BYTES: u64 = 256 << 20;

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum Request {
    Hello {
        /// The module's version of the protocol.
        #[serde(default)]
        protocol: u32,
    },
    Declare {
        resources: Vec<Declaration>,
        #[serde(default)]
        sensitive: OnceSensitive,
    },
    Redeclare {
        resource: Declaration,
    },
    Plan {
        id: usize,
        #[serde(default)]
        noop: bool,
        /// Whether something else may have changed the servers since the last request.
        #[serde(default)]
        stale: bool,
        /// The `File` resources that write a bundle's source, and are not known to be in sync.
        #[serde(default)]
        unwritten_sources: Vec<String>,
        /// The same for the settings files.
        #[serde(default)]
        unwritten_settings: Vec<String>,
        /// Under noop, what a real run would have written to `tautline.yaml` by now.
        settings: Option<Secret>,
        baseline: Option<Recollection>,
    },
    Set {
        id: usize,
        #[serde(default)]
        refresh: bool,
        baseline: Option<Recollection>,
    },
    Get {
        #[serde(rename = "type")]
        type_name: String,
        #[serde(default)]
        names: Vec<String>,
        #[serde(default)]
        query: Attributes,
        /// Whether the listing is for Puppet's purge.
        #[serde(default)]
        purge: bool,
        /// Whether that purge is only planned. Unless it is known not to be, the listing writes no index.
        noop: Option<bool>,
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
                let error = Error::invalid("the request is larger than 256 MiB");
                return send(json!({ "error": error }));
            }
            _ if line.trim_ascii().is_empty() => continue,
            _ => {}
        }
        let mut answering = std::pin::pin!(answer(session, &mut run, line));
        let reply = loop {
            match tokio::time::timeout(HEARTBEAT, &mut answering).await {
                Ok(Ok(result)) => break json!({ "result": result }),
                Ok(Err(error)) => break json!({ "error": error }),
                // Tells Puppet that this is no hang, and ends this process if Puppet is gone.
                Err(_) => send(match session.waits.news() {
                    news if news.is_empty() => json!({ "working": true }),
                    news => json!({ "working": true, "progress": news }),
                })?,
            }
        };
        send(reply)?;
    }
}

async fn answer<'s>(session: &'s Session, run: &mut Run<'s>, line: Vec<u8>) -> Result<Value> {
    input::check_request(&line)?;
    // The parser's own message may quote a value, which may be a secret.
    let request = serde_json::from_slice(&line).map_err(|error| {
        let problem = format!("the request is not one that protocol {VERSION} knows");
        Error::invalid(format!("{problem}, at byte {}", error.column()))
            .hint("If Puppet sent it, install the same version of the module and the executable")
    })?;
    drop(line);
    let version = env!("CARGO_PKG_VERSION");
    match &request {
        Request::Plan { noop: true, settings, .. } => run.suppose_settings(settings.clone()),
        // It comes between two plans, and asks no server.
        Request::Redeclare { .. } => {}
        _ => run.suppose_settings(None),
    }
    Ok(match request {
        Request::Hello { protocol: ..VERSION } => {
            let problem = format!("the Puppet module is too old for tautline {version}");
            return Err(Error::settings(problem).hint("Upgrade the module to that version"));
        }
        Request::Hello { .. } => json!({ "protocol": VERSION, "version": version, "log": true }),
        Request::Declare { resources, sensitive } => {
            *run = Run::new(session, resources);
            run.once_sensitive = sensitive;
            run.prepare().await;
            let order = run.autorequires(None);
            json!({
                "order": order.required,
                "preferred": order.preferred,
                "files": run.files(),
                "preferred_files": run.preferred_files(),
            })
        }
        Request::Redeclare { resource } => json!(run.redeclare(resource)),
        Request::Plan {
            id, noop, stale, unwritten_sources, unwritten_settings, baseline, ..
        } => {
            run.unwritten = Unwritten { sources: unwritten_sources, settings: unwritten_settings };
            if stale {
                run.invalidate();
            }
            let mode = if noop { Mode::Noop } else { Mode::Preview };
            converge(run, id, mode, false, baseline).await
        }
        Request::Set { id, refresh, baseline } => {
            converge(run, id, Mode::Apply, refresh, baseline).await
        }
        Request::Get { type_name, names, query, purge, noop } => {
            let reading @ Reading { warnings, .. } = &Reading::new(session, &type_name, query);
            let Listing { items: states, gaps } = match purge {
                true => reading.purgeable(noop != Some(false)).await?,
                false => reading.get_or_list(&names).await?,
            };
            json!({ "resources": states, "warnings": session.unseen([warnings.take(), gaps].concat()) })
        }
        Request::Render { type_name, state } => {
            manifest::of_state(session.registry.find(&type_name)?.as_ref(), state).into()
        }
    })
}

/// Gives a resource its turn. Its report also has what Puppet is to keep for the next run.
async fn converge(
    run: &mut Run<'_>,
    id: usize,
    mode: Mode,
    refresh: bool,
    recollection: Option<Recollection>,
) -> Value {
    run.digester = recollection.as_ref().map(|it| Digester::new(&it.key));
    let report = run.converge_one(id, mode, refresh).await;
    let baselines = recollection.as_ref().map(Baselines::of);
    let corrective = baselines.as_ref().map(|it| it.corrective(&report)).unwrap_or_default();
    let baseline = baselines.map(|it| it.after(&report, mode == Mode::Apply));
    let sensitive = Some(run.newly_sensitive(id)).filter(|it| !it.is_empty());
    let mut reports = for_log(report, &corrective);
    if let Some(own) = reports.get_mut(0) {
        json_patch::merge(own, &json!({ "baseline": baseline, "sensitive": sensitive }));
    }
    reports
}

/// A resource's report and those of its members that have something to say, with their changes
/// condensed to what a log can hold, and worded for it.
fn for_log(report: Report, corrective: &BTreeSet<String>) -> Value {
    let is_silent =
        |it: &Report| it.changes.is_empty() && it.warnings.is_empty() && it.error.is_none();
    let reports = report.flattened().into_iter().filter(|it| it.bundle.is_none() || !is_silent(it));
    let condensed = reports.map(|report| {
        let (mut changes, mut omitted) = readable::condense(&report.changes, LOGGED);
        if report.bundle.is_some() {
            omitted += readable::fit_line(&mut changes);
        }
        let report = Report { changes, ..report };
        let mut log = log::lines(&report, omitted);
        for attribute in corrective {
            if let Some(Value::Object(event)) =
                log.get_mut("events").and_then(|it| it.get_mut(attribute))
            {
                event.insert("corrective".into(), true.into());
            }
        }
        let more = json!({ "omitted": (omitted > 0).then_some(omitted), "log": log });
        let mut report = json!(report);
        json_patch::merge(&mut report, &more);
        report
    });
    condensed.collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::documents::registry;
    use crate::settings::{Limits, Settings};

    /// The replies to some lines. The file of targets is missing, so no server is ever asked.
    fn replies(input: &[u8]) -> Vec<Value> {
        let limits = Limits { request_timeout: Duration::from_secs(1), concurrency: 2 };
        let config = Some("/nonexistent/tautline.yaml".into());
        let settings = Settings { config, ..Settings::new("/nonexistent".into(), limits) };
        let session = Session::new(settings, registry());
        let mut output = Vec::new();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(serve(&session, input, &mut output)).unwrap();
        let all = serde_json::Deserializer::from_slice(&output).into_iter::<Value>();
        all.map(|reply| reply.unwrap()).filter(|reply| reply.get("working").is_none()).collect()
    }

    #[test]
    fn a_request_has_the_limits_of_a_file() {
        let (deep, wide) = ("[".repeat(200), format!("[{}1]", "1,".repeat(20_000)));
        let replies = replies(format!("{deep}\n{wide}\n").as_bytes());
        assert_eq!(replies[0]["error"]["message"], "the request: is nested more than 100 deep");
        assert_eq!(
            replies[1]["error"]["message"],
            "the request: has more than 20000 keys and values"
        );
    }

    fn any_text() -> impl Strategy<Value = String> {
        let meaningful = "(v1|apps/v1|Secret|absent|Sensitive|1Gi|1e99|a/pod/b/c|t//n)";
        prop_oneof![".{0,12}", "[a-z0-9/.:@-]{0,12}", meaningful]
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            any::<f64>().prop_map(Value::from),
            any_text().prop_map(Value::from)
        ];
        leaf.prop_recursive(4, 24, 4, |inner| {
            let known =
                "(name|namespace|kind|apiVersion|metadata|spec|template|data|__ptype|__pvalue)";
            let key = prop_oneof![any_text(), known];
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((key, inner), 0..4).prop_map(Value::from_iter)
            ]
        })
    }

    /// A real type with some of its real attributes, so that the values get past the first checks.
    fn any_declaration() -> impl Strategy<Value = Value> {
        let registry = registry();
        select((0..registry.types().len()).collect::<Vec<_>>()).prop_flat_map(move |index| {
            let found = registry.types()[index].clone();
            let names: Vec<_> = found.descriptor().attributes.iter().map(|attribute| attribute.name.clone()).collect();
            (any_text(), prop::collection::vec((select(names), any_json()), 0..3)).prop_map(move |(title, attributes)| {
                json!({ "type": found.name(), "title": title, "attributes": Value::from_iter(attributes) })
            })
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_bytes_get_an_error_for_each_line(lines in prop::collection::vec(prop::collection::vec(14..=u8::MAX, 2..40), 1..4)) {
            let replies = replies(&lines.join(&b'\n'));
            prop_assert_eq!(replies.len(), lines.len());
            prop_assert!(replies.iter().all(|reply| reply["error"]["kind"] == "invalid"));
        }

        #[test]
        fn any_request_gets_one_reply(resources in prop::collection::vec(any_declaration(), 1..8), stray in any_json()) {
            let mut requests = vec![json!({ "op": "declare", "resources": resources }), json!({ "op": "get", "type": stray }), stray];
            for (id, resource) in resources.iter().enumerate() {
                let (type_name, title) = (&resource["type"], &resource["title"]);
                requests.extend([
                    json!({ "op": "plan", "id": id }),
                    json!({ "op": "redeclare", "resource": resource }),
                    json!({ "op": "get", "type": type_name, "names": [title], "query": resource["attributes"] }),
                    json!({ "op": "render", "type": type_name, "state": resource["attributes"] }),
                ]);
            }
            let input: String = requests.iter().map(|request| format!("{request}\n")).collect();
            let replies = replies(input.as_bytes());
            prop_assert_eq!(replies.len(), requests.len());
            prop_assert!(replies[0].get("result").is_some() && replies[3]["result"][0]["outcome"] == "failed");
        }
    }
}
