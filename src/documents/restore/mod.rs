//! What the plan `tautline::restore_volume` is asked for: a claim's data, as it was at a snapshot of its image. The
//! claim's record says how far an earlier attempt has come, and the image's lock keeps two attempts apart.

mod run;
mod verdict;

use itertools::Itertools;
use serde::Serialize;

use self::run::{Report, Restore};
use super::rollback::{Options, Outsider};
use crate::backends::ceph::rollback::{self, Consent, ImageName, Survey};
use crate::backends::kubernetes::restore::Claim;
use crate::backends::{ceph, kubernetes};
use crate::engine::{Backend, Session, check};
use crate::model::{Context, Error, Result, Server, Warnings};

/// Time for pods to end, and for their node to unmap the image.
const TIMEOUT: u32 = 600;

pub enum Goal<'a> {
    /// `again` repeats a restore that has finished, or may have.
    Restore { snapshot: &'a str, again: bool },
    /// Starts the workloads, and leaves the data as it is.
    Abort,
}

#[derive(Default, Serialize)]
pub struct Outcome {
    changed: bool,
    noop: bool,
    claim: String,
    image: String,
    /// The snapshot of what the claim held before.
    undo: Option<String>,
    steps: Vec<String>,
    warnings: Vec<String>,
}

pub async fn run(
    session: &Session,
    claim: &str,
    goal: Goal<'_>,
    options: &Options,
) -> Result<Outcome> {
    let warnings = Warnings::default();
    let outcome = attempt(session, claim, goal, options, &warnings).await;
    let outcome = outcome.map_err(|error| warnings.scrubbed(error))?;
    Ok(Outcome { warnings: warnings.take().into_iter().unique().collect(), ..outcome })
}

async fn attempt(
    session: &Session,
    title: &str,
    goal: Goal<'_>,
    options: &Options,
    warnings: &Warnings,
) -> Result<Outcome> {
    let owner = options.owner()?;
    let cluster = session.connect::<kubernetes::Client>(options.target()).await?;
    cluster.client.check_writable()?;
    let cluster = &options.applied_to(cluster.reading(owner, warnings), TIMEOUT);
    let volume = Claim::read(cluster, title).await?.volume;
    let (target, image) = &locate(session, options.target(), &volume).await?;
    let ceph = session.connect::<ceph::Client>(target).await?;
    let ceph = options.applied_to(ceph.reading(owner, warnings), TIMEOUT);
    let outsider = &Outsider { session, target };
    let ceph = &Context { ledger: outsider, ..ceph };
    let work = async |survey: Survey| {
        // Another attempt may have had the lock.
        let claim = Claim::read(cluster, title).await?;
        if claim.volume != volume {
            return Err(Error::refused("the claim has just got another volume"));
        }
        let title = claim.title();
        let consent = Consent { claim: Some(&title), ..options.consent() };
        let restore = Restore { outsider, cluster, ceph, claim, image, consent };
        let Report { undo, steps } = match goal {
            Goal::Restore { snapshot, again } => restore.to(survey, snapshot, again).await?,
            Goal::Abort => restore.abort(survey).await?,
        };
        let (changed, noop, image) = (!steps.is_empty(), options.noop, image.to_string());
        Ok(Outcome { changed, noop, claim: title, image, undo, steps, ..Outcome::default() })
    };
    session
        .waits
        .of(image.to_string(), rollback::exclusively(ceph, image, options.limit(), work))
        .await
}

/// A volume's image, and the target whose Ceph has it.
async fn locate(session: &Session, target: &str, volume: &str) -> Result<(String, ImageName)> {
    let server = Server { target: target.into(), backend: kubernetes::Client::NAME };
    let wanted = std::slice::from_ref(&server);
    let check::Gathering { providers, dependents, findings } =
        check::gather(session, ceph::Client::NAME, wanted, check::Depth::Usages).await?;
    if !dependents.iter().any(|it| it.is_wanted && it.has_answered) {
        let causes = findings.iter().map(|it| &it.message).join("; ");
        return Err(Error::refused(format!("the cluster's volumes can't be seen: {causes}")));
    }
    let connections = check::Connections::open(session, providers).await;
    rollback::locate(&connections.providers(), &dependents, volume).await
}
