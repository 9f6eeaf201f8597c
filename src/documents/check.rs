//! What `check` is asked for, from the shell or from Bolt: the servers' findings, and any files' drift.

use super::request::Request;
use crate::engine::{Inspection, Run, Session, check};
use crate::model::{Code, Error, Finding, Result, Server};
use crate::settings::DEFAULT_TARGET;
use crate::support::wait;

/// Checks all targets, or the request's. Whatever goes wrong is a finding.
pub async fn run(session: &Session, request: Request) -> Inspection {
    let (target, has_input) = (request.defaults.target.clone(), request.has_input());
    let mut inspection = servers(session, target.as_deref()).await.unwrap_or_else(|error| {
        let finding = Finding::of_error(Code::Unseen, "settings", error, "Correct them");
        Inspection { findings: vec![finding], ..Inspection::default() }
    });
    if has_input {
        inspection.findings.extend(drift(session, request).await.unwrap_or_else(|error| {
            vec![Finding::of_error(Code::Unseen, "declarations", error, "Correct the input")]
        }));
    }
    for finding in inspection.findings.iter_mut().filter(|it| it.server == Server::default()) {
        finding.server.target = target.as_deref().unwrap_or(DEFAULT_TARGET).into();
    }
    inspection.findings.sort();
    // Both a declared policy and its record on the server tell of an overdue snapshot.
    inspection.findings.dedup_by(|one, other| {
        (one.code, other.code) == (Code::SnapshotOverdue, Code::SnapshotOverdue)
            && (&one.server, &one.subject) == (&other.server, &other.subject)
    });
    inspection
}

async fn servers(session: &Session, target: Option<&str>) -> Result<Inspection> {
    let wanted = match check::configured(session, target)? {
        none if none.is_empty() => return Err(check::no_settings(session)),
        wanted => wanted,
    };
    let mut inspection = check::inspect(session, &wanted).await?;
    if inspection.dependents == 0 {
        let message = "no Kubernetes or Nomad cluster is configured, so no volume was checked";
        let hint = "Set KUBECONFIG or NOMAD_ADDR, or name the clusters in tautline.yaml";
        inspection.findings.push(Finding::new(Code::Unseen, "settings", message, hint));
    }
    Ok(inspection)
}

async fn drift(session: &Session, request: Request) -> Result<Vec<Finding>> {
    let mut inputs = request.read(&session.registry)?;
    if inputs.declarations.is_empty() {
        return Err(Error::invalid("the input declares no resources"));
    }
    let run = Run::new(session, std::mem::take(&mut inputs.declarations));
    let planning = wait::noted("their plans", run.drift(|id, it| inputs.locate(id, it)));
    Ok(session.waits.of("the declarations".into(), planning).await)
}
