//! Applies a bundle: writes its record, applies its members, and prunes the former ones. The record
//! says where to look for members. It is widened before any member is written and narrowed after the
//! last is pruned, so a killed run leaves nothing that a later one can't find.

use std::collections::BTreeMap;

use futures::future::try_join_all;

use super::{Bundle, Expansion, Record, Survey};
use crate::engine::catalog::Id;
use crate::engine::run::schedule::Reports;
use crate::engine::run::scope::Scope;
use crate::engine::{Mode, Outcome, Report};
use crate::model::{Change, Ensure, Error, ErrorKind, Key, Membership, Result};

/// One application of a bundle.
pub struct Rollout<'a> {
    scope: Scope<'a>,
    bundle: &'a dyn Bundle,
    expansion: &'a Expansion,
    survey: Option<&'a Survey>,
    own: Report,
    members: Reports,
}

impl<'a> Rollout<'a> {
    pub async fn run(scope: Scope<'a>, bundle: &'a dyn Bundle, expansion: &'a Expansion) -> Report {
        let mut own = Report::default();
        match &expansion.read {
            Some(Ok(members)) => own.warnings.clone_from(&members.warnings),
            Some(Err(error)) if scope.entry.hides_members => return error.clone().into(),
            Some(Err(error)) => {
                own.warnings.push(format!("it is removed by its name alone: {error}"))
            }
            None => {}
        }
        let survey = match expansion.survey.as_ref().map(Result::as_ref).transpose() {
            Ok(survey) => survey,
            Err(error) => return error.clone().during("reading the bundle's record").into(),
        };
        let mut rollout = Self { scope, bundle, expansion, survey, own, members: Reports::new() };
        let outcome = match scope.entry.ensure {
            Ensure::Present => rollout.apply().await,
            Ensure::Absent => rollout.remove().await,
        };
        rollout.report(outcome)
    }

    async fn apply(&mut self) -> Result<()> {
        let Expansion { members, former_members, .. } = self.expansion;
        let declared = self.keys(members);
        if let Some(survey) = self.survey.filter(|it| !it.is_complete && !declared.is_empty()) {
            self.record(Record::Widen(&survey.membership, declared.clone())).await?;
            self.own.changes.push(match survey.exists {
                true => Change::new("record", "outdated", "current"),
                false => Change::existence(Ensure::Present),
            });
        }
        self.converge(members).await;
        let is_sound = self.failures() == 0;
        let pruned = if is_sound { self.prune(former_members).await } else { Ok(()) };
        let Some(survey) = self.survey else { return pruned };

        // Once every member has succeeded, none still carries the bundle's former ID.
        let former_id = survey.membership.former_id.clone().filter(|_| !is_sound);
        let membership =
            Membership { has_run: self.has_run(survey), former_id, ..survey.membership.clone() };
        let has_pruned = is_sound
            && pruned.is_ok()
            && self.bundle.prunes()
            && survey.former_members.gaps.is_empty();
        if has_pruned && self.failures() == 0 && self.has_changed() && self.is_real() {
            let kept: Vec<Id> =
                former_members.iter().copied().filter(|id| !self.is_changed(*id)).collect();
            self.record(Record::Narrow(&membership, [declared, self.keys(&kept)].concat())).await?;
        } else if membership != survey.membership {
            if self.is_real() {
                self.record(Record::Widen(&membership, declared)).await?;
            }
            if !self.has_changed() {
                self.own.changes.push(Change::new("record", "outdated", "current"));
            }
        }
        pruned.and(check_former_members_seen(survey))
    }

    async fn remove(&mut self) -> Result<()> {
        let survey = self.survey.filter(|survey| survey.exists);
        if survey.is_none() || self.scope.mode != Mode::Preview {
            let Expansion { members, former_members, .. } = self.expansion;
            self.prune(&[&members[..], former_members].concat()).await?;
        }
        if let Some(survey) = survey.filter(|_| self.failures() == 0) {
            check_former_members_seen(survey)?;
            self.record(Record::Remove(&survey.membership)).await?;
            self.own.changes.push(Change::existence(Ensure::Absent));
        }
        Ok(())
    }

    /// Removes these members. If one is refused, or that can't be ruled out, none is
    /// removed: the others may be the operator and the Secrets that it depends on.
    async fn prune(&mut self, ids: &[Id]) -> Result<()> {
        let Scope { run, mode, entry: bundle, .. } = self.scope;
        if !bundle.resource.as_ref().is_ok_and(|it| it.common().force) {
            self.survey.map_or(Ok(()), check_former_members_seen)?;
        }
        let if_refused = async |id: &Id| {
            let Some(entry) = run.catalog.get(*id).filter(|it| it.is_pruned()) else {
                return Ok(None);
            };
            let scope = run.scope(*id, entry, mode);
            let is_refused = match (scope.spared(), &entry.resource) {
                (Ok(Some(_)), _) => false,
                (Ok(None), Ok(resource)) => {
                    resource.is_prune_refused(&scope).await.map_err(|error| {
                        error.during(format!(
                            "nothing was pruned, as {} can't be checked",
                            entry.reference()
                        ))
                    })?
                }
                _ => true,
            };
            Ok::<_, Error>(is_refused.then_some(*id))
        };
        let refused = try_join_all(ids.iter().map(if_refused)).await?;
        let refused: Vec<Id> = refused.into_iter().flatten().collect();
        self.converge(&refused).await;
        if self.failures() == 0 {
            let rest = ids.iter().copied().filter(|id| !self.members.contains_key(id));
            self.converge(&Vec::from_iter(rest)).await;
        }
        Ok(())
    }

    /// A preview only has to tell Puppet whether there is anything to do, so it ends at the first change.
    async fn converge(&mut self, ids: &[Id]) {
        let Scope { run, id, mode, refresh, .. } = self.scope;
        let is_preview = mode == Mode::Preview;
        if ids.is_empty() || (is_preview && self.has_changed()) {
            return;
        }
        let on_report = |member: Id, report: &mut Report| {
            report.error = report.error.take().map(|error| self.expansion.locate(member, error));
            report.bundle = Some(self.scope.entry.title.clone());
            run.watcher.iter().for_each(|watcher| watcher.finished(report));
            !(is_preview && report.has_changed())
        };
        let reports = Box::pin(run.schedule(Some(id), ids, mode, refresh, on_report)).await;
        self.members.extend(reports);
    }

    async fn record(&self, record: Record<'_>) -> Result<()> {
        let Scope { run, entry, mode, .. } = self.scope;
        if mode == Mode::Preview {
            return Ok(());
        }
        let written = self.bundle.record(entry.server(run.session), record, mode).await;
        written.map_err(|error| error.during("writing the bundle's record"))
    }

    fn keys(&self, ids: &'a [Id]) -> Vec<&'a Key> {
        self.scope.run.recorded(self.scope.entry, ids).map(|(_, it)| &it.identity).collect()
    }

    /// The fingerprint with which each run-once member last succeeded. A failed one keeps its old
    /// fingerprint, so that it runs again.
    fn has_run(&self, survey: &Survey) -> BTreeMap<String, String> {
        let members = self.scope.run.recorded(self.scope.entry, &self.expansion.members);
        let runs = members.filter_map(|(id, relations)| {
            let key = relations.identity.to_string();
            let has_succeeded =
                self.members.get(&id).is_some_and(|it| it.error.is_none() && !it.is_held_back);
            let latest = relations.runs_once.as_ref().filter(|_| has_succeeded);
            let fingerprint = latest.or(survey.membership.has_run.get(&key))?.clone();
            Some((key, fingerprint))
        });
        runs.collect()
    }

    fn is_real(&self) -> bool {
        self.scope.mode == Mode::Apply
    }

    fn is_changed(&self, id: Id) -> bool {
        self.members.get(&id).is_some_and(Report::has_changed)
    }

    fn has_changed(&self) -> bool {
        !self.own.changes.is_empty() || self.members.values().any(Report::has_changed)
    }

    fn failures(&self) -> usize {
        self.members.values().filter(|report| report.outcome.is_failure()).count()
    }

    fn report(self, outcome: Result<()>) -> Report {
        let (has_changed, failures) = (self.has_changed(), self.failures());
        let is_pending = self.scope.mode == Mode::Preview && has_changed;
        let is_unpruned =
            self.expansion.former_members.iter().any(|id| !self.members.contains_key(id));
        let Self { mut own, members, scope, .. } = self;
        own.members = members.into_values().collect();
        if own.members.iter().any(Report::has_changed) {
            own.changes.retain(|change| change.path == "ensure");
        }
        own.outcome = match (own.changes.iter().any(|it| it.path == "ensure"), scope.entry.ensure) {
            (true, Ensure::Present) => Outcome::Created,
            (true, Ensure::Absent) => Outcome::Deleted,
            _ if has_changed => Outcome::Updated,
            _ => Outcome::Unchanged,
        };
        if is_pending {
            // A member may fail in a preview only because the changes before it aren't made yet.
            own.members.iter_mut().for_each(|member| member.error = None);
            return own;
        }
        let failed = (failures > 0).then(|| {
            let unpruned = if is_unpruned { ", so nothing was pruned" } else { "" };
            let causes = own.members.iter().filter_map(|member| member.error.as_ref());
            let kind = causes.map(|error| error.kind).find(|kind| *kind != ErrorKind::Skipped);
            let message = format!("{failures} of its members failed{unpruned}");
            Error::new(kind.unwrap_or(ErrorKind::Rejected), message)
        });
        own.error = outcome.err().or(failed);
        if own.error.is_some() {
            own.outcome = Outcome::Failed;
        }
        own
    }
}

fn check_former_members_seen(survey: &Survey) -> Result<()> {
    if survey.former_members.gaps.is_empty() {
        return Ok(());
    }
    let gaps = survey.former_members.gaps.join("; ");
    Err(Error::refused(format!("it may have members that can't be seen: {gaps}")))
}
