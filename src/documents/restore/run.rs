//! Carries out a restore, under its image's lock.

use super::verdict::{self, Verdict};
use crate::backends::ceph::rollback::{
    Consent, ImageName, Outline, Rollback, SnapshotName, Survey,
};
use crate::backends::kubernetes::restore::{Claim, Record, Restored, Source, Underway, Workload};
use crate::backends::{ceph, kubernetes};
use crate::documents::rollback::Outsider;
use crate::model::{Context, Error, Result};

type Cluster<'a> = Context<'a, kubernetes::Client>;

pub struct Restore<'a> {
    pub outsider: &'a Outsider<'a>,
    pub cluster: &'a Cluster<'a>,
    pub ceph: &'a Context<'a, ceph::Client>,
    pub claim: Claim,
    pub image: &'a ImageName,
    pub consent: Consent<'a>,
}

#[derive(Default)]
pub struct Report {
    pub undo: Option<String>,
    pub steps: Vec<String>,
}

impl Report {
    /// `rest` is what follows the rollback.
    fn of(stopped: &[Workload], rollback: &Rollback, rest: Vec<String>) -> Self {
        let Outline { undo, steps, .. } = rollback.outline();
        let stops = stopped.iter().map(|it| format!("stop the {}", it.name()));
        Self { undo, steps: stops.chain(steps).chain(rest).collect() }
    }
}

impl Restore<'_> {
    pub async fn to(&self, mut survey: Survey, snapshot: &str, again: bool) -> Result<Report> {
        let snapshot = &self.snapshot(snapshot)?;
        if again && verdict::has_ended(&self.claim.record, &survey.history) {
            survey.conclude(self.ceph).await?;
        }
        match verdict::decide(&self.claim.record, &survey.history, &snapshot.name, again) {
            Verdict::RollBack => {
                let (rollback, workloads, growth) = self.rehearse(survey, snapshot).await?;
                if self.cluster.noop {
                    return Ok(Report::of(
                        &workloads,
                        &rollback,
                        [growth, starts(&workloads)?].concat(),
                    ));
                }
                let rollback = self.roll_back(rollback, snapshot, &workloads).await?;
                Ok(Report::of(&workloads, &rollback, self.finish(&rollback).await?))
            }
            Verdict::Resume => {
                if again {
                    self.ceph.warnings.add(format!(
                        "nothing was rolled back anew, as an earlier restore from {snapshot} had yet to be finished. \
                         To do it once more, run the plan again"
                    ));
                }
                let rollback = survey.plan(self.ceph, snapshot, self.consent).await?;
                Ok(Report::of(&[], &rollback, self.finish(&rollback).await?))
            }
            Verdict::Done { undo } => {
                self.ceph.warnings.add(format!(
                    "nothing was rolled back, as the claim has been restored from {snapshot} before. To do it \
                     once more, over what was written since, give again=true"
                ));
                Ok(Report { undo, steps: Vec::new() })
            }
            Verdict::Ask(doubt) => {
                let or_abort = self.claim.record.underway.as_ref().map_or(
                    "",
                    |_| ". To keep that, and only start the workloads, give abort=true",
                );
                Err(Error::refused(format!(
                    "the claim's last restore was from {snapshot} too, but {doubt}"
                ))
                .hint(format!(
                    "To roll back over what the image holds now, give again=true{or_abort}"
                )))
            }
        }
    }

    pub async fn abort(&self, survey: Survey) -> Result<Report> {
        if self.claim.record.underway.is_none()
            && !survey.history.unfinished.as_ref().is_some_and(|it| it.is_written)
            && self.claim.stopped(self.cluster).await?.is_empty()
        {
            return Ok(Report::default());
        }
        let last = verdict::last(&self.claim.record, &survey.history);
        // Once the data is back, there is nothing left to give up.
        if let Some(rollback) = survey.remaining(self.ceph).await? {
            return Ok(Report::of(&[], &rollback, self.finish(&rollback).await?));
        }
        let mut steps = vec!["give up the restore, and keep what the image holds now".into()];
        steps.extend(starts(&self.start(last).await?)?);
        Ok(Report { undo: None, steps })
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

    /// Shows each refusal, and each missing right, before anything has stopped. It also returns the steps that grow
    /// filesystems.
    async fn rehearse(
        &self,
        survey: Survey,
        snapshot: &SnapshotName,
    ) -> Result<(Rollback, Vec<Workload>, Vec<String>)> {
        let consent = Consent { will_stop_pods: true, ..self.consent };
        let rollback = survey.plan(self.ceph, snapshot, consent).await?;
        let workloads = self.claim.workloads(self.cluster).await?;
        let trial = Context { noop: true, ..*self.cluster };
        self.stop(&trial, &rollback, &workloads).await?;
        let trial = Context { noop: true, ..*self.ceph };
        let growth = self.outsider.regrow(&trial, &rollback, consent).await?;
        Ok((rollback, workloads, growth))
    }

    /// Stops the workloads, and brings the data back.
    async fn roll_back(
        &self,
        rehearsed: Rollback,
        snapshot: &SnapshotName,
        workloads: &[Workload],
    ) -> Result<Rollback> {
        let Self { cluster, ceph, claim, .. } = self;
        let quiesced = async {
            self.stop(cluster, &rehearsed, workloads).await?;
            claim.await_pods(cluster).await?;
            rehearsed.await_closed(ceph, true).await?;
            // That may have taken minutes.
            self.outsider.session.forget();
            let survey = Survey::read(ceph, self.image).await?;
            let rollback = survey.plan(ceph, snapshot, self.consent).await?;
            claim.note(cluster, &self.underway(&rollback, rollback.to_take(), false)).await?;
            Ok(rollback)
        };
        let mut rollback = quiesced.await.map_err(still_stopped)?;
        let record = self.underway(&rollback, None, true);
        let begun = rollback.begin(ceph).await.map_err(still_stopped)?;
        begun.write(ceph, claim.note(cluster, &record)).await?;
        Ok(rollback)
    }

    async fn stop(
        &self,
        cluster: &Cluster<'_>,
        rollback: &Rollback,
        workloads: &[Workload],
    ) -> Result<()> {
        self.claim.note(cluster, &self.underway(rollback, None, false)).await?;
        for workload in workloads {
            self.claim.stop(cluster, workload).await?;
        }
        Ok(())
    }

    /// Does all that follows once the data is back, and returns the steps in Kubernetes.
    async fn finish(&self, rollback: &Rollback) -> Result<Vec<String>> {
        let (attempt, undo) = (Some(rollback.record().attempt), rollback.outline().undo);
        rollback.settle(self.ceph).await?;
        let starting = async {
            let growth = self.outsider.regrow(self.ceph, rollback, self.consent).await?;
            let started =
                self.start(Some(Restored { source: source(rollback), attempt, undo })).await?;
            Result::Ok([growth, starts(&started)?].concat())
        };
        let steps = starting.await.map_err(|it| it.then("The data is back: run the plan again"))?;
        rollback.conclude(self.ceph).await.map(|()| steps)
    }

    async fn start(&self, last: Option<Restored>) -> Result<Vec<Workload>> {
        let workloads = self.claim.stopped(self.cluster).await?;
        for workload in &workloads {
            workload.start(self.cluster).await?;
        }
        self.claim.note(self.cluster, &Record { last, underway: None }).await.map(|()| workloads)
    }

    fn underway(&self, rollback: &Rollback, taking: Option<&str>, has_begun: bool) -> Record {
        let history = &rollback.history;
        let underway = Underway {
            source: source(rollback),
            since: history.last_attempt(),
            taking: taking.map(String::from),
            has_begun: has_begun
                || history.half_written().is_some()
                || rollback.to_take().is_none(),
        };
        Record { last: verdict::last(&self.claim.record, history), underway: Some(underway) }
    }
}

fn source(rollback: &Rollback) -> Source {
    let source = &rollback.record().source;
    Source { name: source.name.clone(), id: source.id, image_id: rollback.history.image_id.clone() }
}

fn starts(workloads: &[Workload]) -> Result<Vec<String>> {
    workloads
        .iter()
        .map(|it| Ok(format!("start the {} with {}", it.name(), it.original()?)))
        .collect()
}

fn still_stopped(error: Error) -> Error {
    error.then("The workloads may still be stopped: run the plan again, with abort=true to only start them")
}
