//! Where the servers differ from what a run declares.

use std::collections::HashMap;

use itertools::Itertools;

use crate::engine::catalog::{Entry, Id};
use crate::engine::{Mode, Outcome, Report, Run};
use crate::model::{Checked, Code, Error, ErrorKind, Finding, Server, enumerate};

impl Run<'_> {
    /// Plans the run without sending any write for a dry run, which would take the right to make it. `locate` says
    /// where a declaration's error is.
    pub async fn drift(mut self, locate: impl Fn(Id, Error) -> Error) -> Vec<Finding> {
        self.skips_dry_runs = true;
        let located =
            |id, report: &mut Report| report.error = report.error.take().map(|it| locate(id, it));
        let reports = self.converge_all(Mode::Noop, located).await;
        let server = |entry: &Entry| {
            let server = Server { target: entry.target()?.into(), backend: entry.backend()? };
            Some(((entry.type_name.clone(), entry.title.clone()), server))
        };
        let servers: HashMap<_, _> = self.catalog.entries().filter_map(|it| server(it.1)).collect();
        let placed = reports.iter().map(|report| {
            let server = servers.get(&(report.type_name.clone(), report.title.clone()));
            (server.cloned().unwrap_or_default(), report)
        });
        judge(placed.collect())
    }
}

/// The resources of a server that is down share one finding.
fn judge(reports: Vec<(Server, &Report)>) -> Vec<Finding> {
    let (mut findings, mut unplanned) = (Vec::new(), Vec::new());
    for (server, report) in &reports {
        let subject = report.reference();
        let finding = match &report.error {
            None => differences(report).map(|message| {
                let hint = "Apply it; `tautline apply --noop` shows the plan";
                Finding::new(Code::Drift, subject, message, hint)
            }),
            Some(error) => match error.kind {
                // What it depends on has a finding.
                ErrorKind::Skipped => None,
                ErrorKind::Refused | ErrorKind::Rejected => {
                    let error = error.clone().during("it can't be applied");
                    Some(Finding::of_error(Code::Drift, subject, error, "Correct its declaration"))
                }
                ErrorKind::Invalid => {
                    let hint = "Correct its declaration";
                    Some(Finding::of_error(Code::Unseen, subject, error.clone(), hint))
                }
                _ => {
                    unplanned.push((server, (subject, error)));
                    None
                }
            },
        };
        let own = report.changes.iter().filter_map(|change| match &change.checked {
            Checked::Finding(finding) => Some((**finding).clone()),
            _ => None,
        });
        findings.extend(finding.into_iter().chain(own).map(|it| it.on(server)));
    }
    for (server, failures) in unplanned.into_iter().into_group_map() {
        let names = failures.iter().map(|(subject, _)| subject.as_str());
        let clause = enumerate("there is no plan for the resource", names);
        let error =
            clause.zip(failures.first()).map(|(it, (_, error))| (*error).clone().during(it));
        findings.extend(error.map(|error| Finding::unseen("declarations", error).on(server)));
    }
    findings
}

/// It names attributes, and never their values.
fn differences(report: &Report) -> Option<String> {
    let drifted = report.changes.iter().filter(|change| change.checked == Checked::Drift);
    let attributes = drifted.map(|change| change.attribute()).unique();
    match report.outcome {
        // A bundle's outcome repeats those of its members.
        _ if report.changes.is_empty() => None,
        Outcome::Created => Some("it is declared, but doesn't exist".into()),
        Outcome::Deleted => Some("it exists, but is declared absent".into()),
        _ => enumerate("it differs from its declaration in the attribute", attributes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Change;

    #[test]
    fn a_plan_is_drift_and_the_lack_of_one_is_never_health() {
        let changed = |outcome| {
            let changes = vec![Change::new("data.password", "old-value", "new-value")];
            Report { outcome, changes, ..Report::default() }
        };
        let failed = |kind| Report::from(Error::new(kind, "why"));
        for (report, expected) in [
            (Report::default(), &[][..]),
            (changed(Outcome::Created), &[Code::Drift; 2]),
            (changed(Outcome::Updated), &[Code::Drift; 2]),
            (failed(ErrorKind::Refused), &[Code::Drift; 2]),
            (failed(ErrorKind::Invalid), &[Code::Unseen; 2]),
            (failed(ErrorKind::Unreachable), &[Code::Unseen]),
            (failed(ErrorKind::Denied), &[Code::Unseen]),
        ] {
            let findings = judge(vec![(Server::default(), &report); 2]);
            assert_eq!(Vec::from_iter(findings.iter().map(|it| it.code)), expected, "{report:?}");
            assert!(!format!("{findings:?}").contains("-value"));
        }
    }
}
