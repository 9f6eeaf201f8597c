//! What the plan `tautline::restore_volume` is asked for: a claim's data, as it was at a snapshot of its image. The
//! claim's [`Record`] says how far an earlier attempt has come, and the image's lock keeps two attempts apart.

use itertools::Itertools;
use serde::Serialize;

use super::rollback::{Options, Outsider};
use crate::backends::ceph::rollback::{self, Consent, ImageName, Rollback, SnapshotName};
use crate::backends::kubernetes::restore::{Claim, Record, RolledBack, Workload};
use crate::backends::{ceph, kubernetes};
use crate::engine::{Backend, Session, check};
use crate::model::{Context, Error, Result, Server, Warnings};

/// Time for pods to end, and for their node to unmap the image.
const TIMEOUT: u32 = 600;

pub enum Goal<'a> {
    /// `again` repeats a restore that has finished.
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

struct Restore<'a> {
    session: &'a Session,
    cluster: &'a Context<'a, kubernetes::Client>,
    ceph: &'a Context<'a, ceph::Client>,
    claim: Claim,
    image: &'a ImageName,
    force: bool,
    steps: Vec<String>,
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
    let ceph = &Context { ledger: &Outsider { session, target }, ..ceph };
    let work = async {
        // Another attempt may have had the lock.
        let claim = Claim::read(cluster, title).await?;
        if claim.volume != volume {
            return Err(Error::refused("the claim has just got another volume"));
        }
        let (force, steps) = (options.force, Vec::new());
        let mut restore = Restore { session, cluster, ceph, claim, image, force, steps };
        let undo = match goal {
            Goal::Restore { snapshot, again } => Some(restore.to(snapshot, again).await?),
            Goal::Abort => restore.abort().await.map(|()| None)?,
        };
        let Restore { claim, steps, .. } = restore;
        let (changed, noop, image) = (!steps.is_empty(), options.noop, image.to_string());
        Ok(Outcome {
            changed,
            noop,
            claim: claim.title(),
            image,
            undo,
            steps,
            ..Outcome::default()
        })
    };
    session.waits.of(image.to_string(), rollback::exclusively(ceph, image, work)).await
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

impl Restore<'_> {
    /// Returns the undo snapshot's name.
    async fn to(&mut self, snapshot: &str, again: bool) -> Result<String> {
        let snapshot = &self.snapshot(snapshot)?;
        let earlier = self.claim.record.clone().filter(|it| it.snapshot == snapshot.name);
        let done = match earlier {
            Some(Record { rollback: Some(done), is_finished: false, .. }) => {
                self.steps.push(format!("go on after the rollback to {snapshot}"));
                done
            }
            Some(Record { rollback: Some(done), .. })
                if !again
                    && rollback::is_latest(self.ceph, snapshot, &done.latest_undo).await? =>
            {
                self.ceph.warnings.add(format!(
                    "nothing was rolled back, as the claim has been restored from {snapshot} before. To do it \
                     once more, over what was written since, give again=true"
                ));
                return Ok(done.undo);
            }
            _ if self.cluster.noop => return Ok(self.roll_back(snapshot).await?.undo),
            _ => self.roll_back(snapshot).await?,
        };
        let undo = done.undo.clone();
        let record =
            Record { snapshot: snapshot.name.clone(), rollback: Some(done), is_finished: true };
        self.resume(Some(&record)).await.map_err(unfinished)?;
        Ok(undo)
    }

    /// It is given alone, or with its image.
    fn snapshot(&self, text: &str) -> Result<SnapshotName> {
        let title = if text.contains('@') { text.into() } else { format!("{}@{text}", self.image) };
        let snapshot = SnapshotName::parse("snapshot", &title)?;
        if snapshot.image != *self.image {
            return Err(Error::at("snapshot", format!("the claim's image is {}", self.image)));
        }
        Ok(snapshot)
    }

    async fn roll_back(&mut self, snapshot: &SnapshotName) -> Result<RolledBack> {
        let Self { session, cluster, ceph, claim, force, .. } = &*self;
        let title = claim.title();
        let consent = Consent { force: *force, claim: Some(&title) };
        let mut rollback = Rollback::plan(ceph, snapshot, consent).await?;
        let workloads = claim.workloads(cluster).await?;
        let record =
            |rollback| Record { snapshot: snapshot.name.clone(), rollback, is_finished: false };
        let stop = async |context| {
            claim.note(context, Some(&record(None))).await?;
            for workload in &workloads {
                claim.stop(context, workload).await?;
            }
            Ok::<_, Error>(())
        };
        let rolled_back = |it: &Rollback| {
            let rollback::Outline { undo, latest_undo, .. } = it.outline();
            RolledBack { undo, latest_undo }
        };
        // A dry run shows a missing right before anything has stopped.
        let trial = Context { noop: true, ..**cluster };
        stop(&trial).await?;
        claim.regrow(&trial, rollback.written_size()).await?;
        if !cluster.noop {
            let work = async {
                stop(cluster).await?;
                claim.await_pods(cluster).await?;
                rollback.await_closed(ceph, true).await?;
                // That may have taken minutes.
                session.forget();
                rollback =
                    Rollback::plan(ceph, snapshot, Consent { claim: None, ..consent }).await?;
                rollback.write(ceph).await?;
                claim.regrow(cluster, rollback.written_size()).await?;
                claim.note(cluster, Some(&record(Some(rolled_back(&rollback))))).await
            };
            work.await.map_err(unfinished)?;
        }
        let mut steps =
            Vec::from_iter(workloads.iter().map(|it| format!("stop the {}", it.name())));
        steps.extend(rollback.outline().steps);
        if cluster.noop {
            steps.extend(starts(&workloads)?);
        }
        let done = rolled_back(&rollback);
        self.steps.extend(steps);
        Ok(done)
    }

    /// Starts the workloads once the image is whole, and leaves that record.
    async fn resume(&mut self, record: Option<&Record>) -> Result<()> {
        rollback::conclude(self.ceph, self.image).await?;
        let workloads = self.claim.stopped(self.cluster).await?;
        for workload in &workloads {
            workload.start(self.cluster).await?;
        }
        self.steps.extend(starts(&workloads)?);
        self.claim.note(self.cluster, record).await
    }

    async fn abort(&mut self) -> Result<()> {
        let record = self.claim.record.clone().filter(|it| !it.is_finished);
        if record.is_none() && self.claim.stopped(self.cluster).await?.is_empty() {
            return Ok(());
        }
        self.steps.push("give up the restore, and leave the data as it is".into());
        let done = record.filter(|it| it.rollback.is_some());
        self.resume(done.map(|it| Record { is_finished: true, ..it }).as_ref()).await
    }
}

fn starts(workloads: &[Workload]) -> Result<Vec<String>> {
    workloads
        .iter()
        .map(|it| Ok(format!("start the {} with {}", it.name(), it.original()?)))
        .collect()
}

fn unfinished(error: Error) -> Error {
    error.then("The workloads may still be stopped: run the plan again to finish, or with abort=true to only start them")
}
