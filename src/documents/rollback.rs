//! What `tautline rollback` and its task are asked for: an image, as it was at one of its snapshots.

use std::time::Duration;

use async_trait::async_trait;
use itertools::Itertools;
use serde::Serialize;

use crate::backends::ceph::Client;
use crate::backends::ceph::rollback::{self, Consent, Outline, Rollback, SnapshotName, Survey};
use crate::backends::kubernetes;
use crate::engine::{Backend, Session, dependents};
use crate::model::{Context, Error, Inquiry, Ledger, Loss, Result, Usages, Warnings, check_owner};
use crate::settings::DEFAULT_TARGET;
use crate::support::rbd::{Mount, VolumeKind};
use crate::support::readable::shell_word;

/// It outlasts the watcher of an attempt that was killed.
const TIMEOUT: u32 = 60;

/// What a rollback and a restore both take.
pub struct Options {
    pub target: Option<String>,
    pub owner: Option<String>,
    pub force: bool,
    /// How a refusal tells the user to give `force`.
    pub how_to_force: &'static str,
    pub noop: bool,
    /// In seconds. It limits each wait, and never the rollback itself.
    pub timeout: Option<u32>,
}

#[derive(Serialize)]
pub struct Outcome {
    pub changed: bool,
    pub noop: bool,
    pub snapshot: String,
    #[serde(flatten)]
    pub outline: Outline,
    pub undo_command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// A Ceph target outside any run, which can still ask the others for their volumes.
pub struct Outsider<'a> {
    pub session: &'a Session,
    pub target: &'a str,
}

#[async_trait(?Send)]
impl Ledger for Outsider<'_> {
    async fn usages(&self, inquiry: Inquiry<'_>) -> Usages {
        dependents::ask(self.session, Client::NAME, self.target, &(), inquiry).await
    }
}

impl Outsider<'_> {
    /// Has the filesystems of the image's volumes grow again at their next mount, and returns those steps. Under noop,
    /// it shows a missing right.
    pub async fn regrow(
        &self,
        ceph: &Context<'_, Client>,
        rollback: &Rollback,
        consent: Consent<'_>,
    ) -> Result<Vec<String>> {
        let Some(Usages { items, unasked, .. }) = rollback.outgrown() else {
            return Ok(Vec::new());
        };
        let mut failures = Vec::from_iter(unasked.iter().map(Error::refused));
        let mut steps = Vec::new();
        for usage in items {
            let profile = usage.details.downcast_ref::<Mount>().map(|it| &it.profile);
            let Some(volume) = profile.filter(|it| it.kind == VolumeKind::Persistent) else {
                continue;
            };
            let asking = async {
                let target = usage.elsewhere.as_deref().unwrap_or(self.target);
                let cluster = self.session.connect::<kubernetes::Client>(target).await?;
                let cluster =
                    Context { noop: ceph.noop, ..cluster.reading(ceph.owner(), ceph.warnings) };
                kubernetes::restore::regrow(&cluster, &volume.name, rollback.record().written_size)
                    .await
            };
            match asking.await {
                Ok(true) => steps.push(format!(
                    "have the filesystem of the volume {usage} grow at its next mount"
                )),
                Ok(false) => {}
                Err(error) => failures.push(error.during(format!("the volume {usage}"))),
            }
        }
        let loss = |Error { message, hint, .. }| Loss {
            hint,
            ..Loss::unseen(format!("a filesystem may stay at the snapshot's size: {message}"))
        };
        let losses = Vec::from_iter(failures.into_iter().map(loss));
        consent.check(rollback.image(), losses.clone())?;
        losses.into_iter().for_each(|it| ceph.warnings.add(it.clause));
        Ok(steps)
    }
}

impl Options {
    pub fn target(&self) -> &str {
        self.target.as_deref().unwrap_or(DEFAULT_TARGET)
    }

    pub fn owner(&self) -> Result<Option<&str>> {
        self.owner.as_deref().map(|it| check_owner(it).map(|()| it)).transpose()
    }

    pub fn consent(&self) -> Consent<'static> {
        Consent {
            force: self.force,
            how_to_force: self.how_to_force,
            claim: None,
            will_stop_pods: false,
        }
    }

    /// The timeout, if one was given.
    pub fn limit(&self) -> Option<Duration> {
        self.timeout.map(|it| Duration::from_secs(it.into()))
    }

    pub fn applied_to<'a, C>(&self, context: Context<'a, C>, usual_timeout: u32) -> Context<'a, C> {
        let timeout = self.limit().unwrap_or(Duration::from_secs(usual_timeout.into()));
        Context { noop: self.noop, timeout, ..context }
    }
}

pub async fn run(session: &Session, title: &str, options: &Options) -> Result<Outcome> {
    let (snapshot, target) = (SnapshotName::parse("snapshot", title)?, options.target());
    let (connection, warnings) = (session.connect::<Client>(target).await?, Warnings::default());
    let reading = connection.reading(options.owner()?, &warnings);
    let (outsider, consent) = (Outsider { session, target }, options.consent());
    let context = Context { ledger: &outsider, ..options.applied_to(reading, TIMEOUT) };
    let work = async |survey: Survey| {
        let mut rollback = survey.plan(&context, &snapshot, consent).await?;
        let trial = Context { noop: true, ..context };
        let mut growth = outsider.regrow(&trial, &rollback, consent).await?;
        rollback.await_closed(&context, false).await?;
        if let Some(claim) = rollback.history.unfinished.as_ref().and_then(|it| it.claim.as_ref()) {
            warnings.add(format!(
                "this takes over from the restore of the claim {claim}. To start its workloads, run the plan \
                 tautline::restore_volume with abort=true"
            ));
        }
        if !context.noop {
            // That attempt may have been at work until now.
            if rollback.history.unfinished.is_some() {
                session.forget();
                let survey = Survey::read(&context, &snapshot.image).await?;
                rollback = survey.plan(&context, &snapshot, consent).await?;
            }
            rollback.begin(&context).await?.write(&context, async { Ok(()) }).await?;
            rollback.settle(&context).await?;
            let regrown = outsider.regrow(&context, &rollback, consent).await;
            growth = regrown.map_err(|it| rollback.stuck(it, "The data is back"))?;
            rollback.conclude(&context).await?;
        }
        let mut outline = rollback.outline();
        outline.steps.extend(growth);
        Ok(outline)
    };
    let locked = rollback::exclusively(&context, &snapshot.image, options.limit(), work);
    let outline = session.waits.of(snapshot.image.to_string(), locked).await;
    let mut outline = outline.map_err(|error| warnings.scrubbed(error).during(&snapshot.image))?;

    outline.undo = outline.undo.map(|it| snapshot.image.snapshot(&it).to_string());
    let flags = [("target", options.target.as_deref()), ("owner", context.owner())];
    let flags = flags
        .iter()
        .filter_map(|(flag, value)| Some(format!(" --{flag} {}", shell_word((*value)?))));
    let undo_command = outline
        .undo
        .as_ref()
        .map(|it| format!("tautline rollback {}{}", shell_word(it), flags.format("")));
    let warnings = warnings.take().into_iter().unique().collect();
    Ok(Outcome {
        changed: true,
        noop: context.noop,
        snapshot: title.into(),
        outline,
        undo_command,
        warnings,
    })
}
