//! `tautline doctor`.

use futures::future::join_all;
use itertools::Itertools;
use serde::Serialize;

use super::inspect;
use super::output::{BOLD, Format, GREEN, RED, YELLOW, printable};
use crate::documents::declarations::Inputs;
use crate::engine::{Run, Session, check};
use crate::model::{Code, Diagnosis, Error, Finding, Result, Server};

#[derive(Serialize)]
struct Checkup {
    target: String,
    backend: &'static str,
    ok: bool,
    #[serde(flatten)]
    diagnosis: Diagnosis,
}

impl Checkup {
    fn new((Server { target, backend }, diagnosis): (Server, Diagnosis)) -> Self {
        let Diagnosis { error, missing_rights, problems, .. } = &diagnosis;
        let ok = error.is_none() && missing_rights.is_empty() && problems.is_empty();
        Self { target, backend, ok, diagnosis }
    }
}

/// Examines the servers that some declarations use, for the rights that those need.
pub async fn of_files(session: &Session, format: Format, inputs: &Inputs) -> Result<u8> {
    format.refuse_puppet()?;
    let is_invalid = !inspect::check(session, inputs);
    let needs = Run::new(session, inputs.declarations.clone()).needs_by_server().await;
    let examinations = needs.into_iter().map(async |((target, backend), needs)| {
        let (server, mut diagnosis) = diagnose(session, Server { target, backend }).await?;
        diagnosis.missing_rights.retain(|_| needs.is_general);
        diagnosis.missing_rights.extend(needs.missing_rights);
        diagnosis.error = diagnosis.error.or(needs.error);
        Some((server, diagnosis))
    });
    let checkups = with_findings(session, join_all(examinations).await).await?;
    Ok(print(format, &checkups)?.max(is_invalid.into()))
}

/// Examines every back end that has settings, in all targets or only one.
pub async fn of_targets(session: &Session, format: Format, only: Option<String>) -> Result<u8> {
    format.refuse_puppet()?;
    let servers = check::configured(session, only.as_deref())?;
    if servers.is_empty() {
        return Err(check::no_settings(session));
    }
    let diagnoses = join_all(servers.into_iter().map(|it| diagnose(session, it))).await;
    print(format, &with_findings(session, diagnoses).await?)
}

async fn diagnose(session: &Session, server: Server) -> Option<(Server, Diagnosis)> {
    let backend = session.registry.backends().into_iter().find(|it| it.name() == server.backend)?;
    let diagnosis = backend.diagnose(session, &server.target).await;
    Some((server, diagnosis))
}

/// Adds what `check` finds on the servers that have answered.
async fn with_findings(
    session: &Session,
    diagnoses: Vec<Option<(Server, Diagnosis)>>,
) -> Result<Vec<Checkup>> {
    let mut diagnoses = Vec::from_iter(diagnoses.into_iter().flatten());
    let answered = diagnoses.iter().filter(|(_, it)| it.server.is_some() && it.error.is_none());
    let answered = Vec::from_iter(answered.map(|(server, _)| server.clone()));
    let findings = match answered.is_empty() {
        true => Vec::new(),
        false => check::inspect(session, &answered).await?.findings,
    };
    for Finding { code, server, subject, message, hint, .. } in findings {
        let own = diagnoses.iter().position(|(it, _)| *it == server);
        let elsewhere =
            own.map_or_else(|| format!(" on target '{}'", server.target), |_| "".into());
        let Some((_, diagnosis)) = diagnoses.get_mut(own.unwrap_or(0)) else { continue };
        let line = Error::refused(format!("{code}: {subject}{elsewhere}: {message}")).hint(hint);
        match code {
            Code::Unseen if diagnosis.error.is_some() => {}
            Code::SharedHandle => diagnosis.problems.push(line.to_string()),
            _ => diagnosis.findings.push(line.to_string()),
        }
    }
    Ok(diagnoses.into_iter().map(Checkup::new).collect())
}

fn print(format: Format, checkups: &[Checkup]) -> Result<u8> {
    format.print(&checkups, || checkups.iter().map(describe).join("\n"))?;
    Ok(checkups.iter().any(|checkup| !checkup.ok).into())
}

fn describe(Checkup { target, backend, ok, diagnosis }: &Checkup) -> String {
    let (colour, verdict) = if *ok { (GREEN, "ok") } else { (RED, "not ok") };
    let plain = anstyle::Style::new();
    let Diagnosis { origin, address, server, .. } = diagnosis;
    let facts =
        [("settings", Some(origin)), ("address", Some(address)), ("server", server.as_ref())];
    let lines = facts
        .into_iter()
        .filter_map(|(label, text)| Some((plain, label, text.filter(|it| !it.is_empty())?.clone())))
        .chain(diagnosis.error.iter().map(|error| (RED, "error", error.to_string())))
        .chain(diagnosis.missing_rights.iter().map(|right| (RED, "missing", right.clone())))
        .chain(diagnosis.problems.iter().map(|problem| (RED, "problem", problem.clone())))
        .chain(diagnosis.findings.iter().map(|finding| (YELLOW, "note", finding.clone())))
        .map(|(style, label, text)| format!("  {style}{label:8}{style:#}  {}\n", printable(&text)));
    let lines: String = lines.collect();
    format!("{BOLD}{target}: {backend}{BOLD:#} is {colour}{verdict}{colour:#}\n{lines}")
}
