//! `tautline doctor`.

use futures::future::join_all;
use itertools::Itertools;
use serde::Serialize;

use super::inspect;
use super::output::{BOLD, Format, GREEN, RED, YELLOW, printable};
use crate::documents::declarations::Inputs;
use crate::engine::{Run, Session};
use crate::model::{Diagnosis, Error, Result, did_you_mean};

#[derive(Serialize)]
struct Checkup {
    target: String,
    backend: &'static str,
    ok: bool,
    #[serde(flatten)]
    diagnosis: Diagnosis,
}

impl Checkup {
    fn new(target: &str, backend: &'static str, diagnosis: Diagnosis) -> Self {
        let Diagnosis { error, missing_rights, problems, .. } = &diagnosis;
        let ok = error.is_none() && missing_rights.is_empty() && problems.is_empty();
        Self { target: target.into(), backend, ok, diagnosis }
    }
}

/// Examines the servers that some declarations use, for the rights that those need.
pub async fn of_files(session: &Session, format: Format, inputs: &Inputs) -> Result<u8> {
    format.refuse_puppet()?;
    let is_invalid = !inspect::check(session, inputs);
    let needs = Run::new(session, inputs.declarations.clone()).needs_by_server().await;
    let examinations = needs.into_iter().map(async |((target, name), needs)| {
        let backend = session.registry.backends().into_iter().find(|it| it.name() == name)?;
        let mut diagnosis = backend.diagnose(session, &target).await;
        diagnosis.missing_rights.retain(|_| needs.is_general);
        diagnosis.missing_rights.extend(needs.missing_rights);
        diagnosis.error = diagnosis.error.or(needs.error);
        Some(Checkup::new(&target, name, diagnosis))
    });
    let checkups: Vec<Checkup> = join_all(examinations).await.into_iter().flatten().collect();
    Ok(print(format, &checkups)?.max(is_invalid.into()))
}

/// Examines every back end that has settings, in all targets or only one.
pub async fn of_targets(session: &Session, format: Format, only: Option<String>) -> Result<u8> {
    format.refuse_puppet()?;
    let mut targets = session.target_names()?;
    if let Some(only) = only {
        if !targets.contains(&only) {
            let hint = did_you_mean(&only, targets.iter().map(String::as_str));
            return Err(Error { hint, ..Error::settings(format!("there is no target '{only}'")) });
        }
        targets = vec![only];
    }
    let backends = session.registry.backends();

    let pairs = targets.iter().cartesian_product(&backends);
    let pairs = pairs.filter(|(target, backend)| backend.is_configured(session, target));
    let examinations = pairs.map(async |(target, backend)| {
        Checkup::new(target, backend.name(), backend.diagnose(session, target).await)
    });
    let checkups: Vec<Checkup> = join_all(examinations).await;
    if checkups.is_empty() {
        let confdir = session.settings.confdir.display();
        let names = backends.iter().map(|it| it.name()).join(", ");
        let variables = backends.iter().map(|it| it.variable()).join(", ");
        return Err(Error::settings(format!("no settings were found for {names}"))
            .hint(format!("Set one of {variables}, or name targets in {confdir}/tautline.yaml")));
    }
    print(format, &checkups)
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
