//! Applies a bundle: writes its record, applies its members, and prunes the former ones. The record
//! says where to look for members. It is widened before any member is written and narrowed after the
//! last is pruned, so a killed run leaves nothing that a later one can't find.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::expand::Expansion;
use super::{Bundle, Record, Survey, Update};
use crate::engine::catalog::Id;
use crate::engine::converge::outputs;
use crate::engine::run::place::Place;
use crate::engine::run::schedule::Reports;
use crate::engine::{Mode, Outcome, Report};
use crate::model::{
    Baseline, Case, Change, Declarant, Ensure, Error, ErrorKind, Fate, Judgement, Key, Loss,
    Membership, Reason, Result, Sighting, bundle_key, enumerate, judge,
};

/// One application of a bundle.
pub struct BundleApply<'a> {
    place: Place<'a>,
    bundle: &'a Bundle,
    expansion: &'a Expansion,
    survey: Option<&'a Survey>,
    own: Report,
    members: Reports,
}

impl<'a> BundleApply<'a> {
    pub async fn run(place: Place<'a>, bundle: &'a Bundle) -> Report {
        let mut report = Self::expanded(place, bundle).await.unwrap_or_else(Report::from);
        let asserts = bundle.reader.is_none() && place.entry.keeps();
        let resource_type = place.entry.resource_type.as_ref();
        if let Some(found) = resource_type.filter(|_| asserts || !bundle.common.outputs.is_empty())
        {
            let live = match bundle.inventory.show(place.run.session).await {
                Ok(None) if asserts => {
                    return Error::needed_to_create("content, source or resources").into();
                }
                Ok(live) => live,
                Err(error) => return report.failed(error),
            };
            report.warnings.extend(outputs::warnings(&**found, &bundle.common, live.as_ref()));
        }
        report
    }

    async fn expanded(place: Place<'a>, bundle: &'a Bundle) -> Result<Report> {
        let mut own = Report::default();
        let Some(expansion) = place.run.expansions.get(&place.id) else { return Ok(own) };
        match &expansion.read {
            Some(Ok(members)) => own.warnings.clone_from(&members.warnings),
            Some(Err(error)) if place.entry.hides_members => return Err(error.clone()),
            Some(Err(error)) => {
                own.warnings.push(format!("it is removed by its name alone: {error}"))
            }
            None => {}
        }
        let survey = expansion.survey.as_ref().map(Result::as_ref).transpose();
        let survey = survey.map_err(|error| error.clone().during("reading the bundle's record"))?;
        let unseen = survey.iter().flat_map(|it| &it.unseen).map(String::as_str);
        own.warnings.extend(enumerate("the credentials have no rights on the recorded kind", unseen).map(|it| {
            format!("{it}, so any members there stay. If there are none, set force once, and the record forgets that")
        }));
        let denials = survey.iter().flat_map(|it| &it.denials).filter(|_| bundle.common.force);
        let left = |why| format!("any former members that can't be seen are left behind: {why}");
        own.warnings.extend(denials.map(left));
        let mut apply = Self { place, bundle, expansion, survey, own, members: Reports::new() };
        apply.check(survey.map(|it| it.doubts.clone()).unwrap_or_default())?;
        let outcome = match place.entry.ensure {
            Ensure::Present => apply.apply().await,
            Ensure::Absent => apply.remove().await,
        };
        Ok(apply.report(outcome))
    }

    /// Has the judge rule on what the bundle as a whole would lose.
    fn check(&self, losses: Vec<Loss>) -> Result<()> {
        let (entry, force) = (self.place.entry, self.bundle.common.force);
        let reason = entry.removal.unwrap_or(Reason::Updated);
        let case = Case { reference: entry.to_string(), reason, force, losses, dropped_for: None };
        let Judgement::Refuse(error) = judge(&case, |_| Fate::Stays) else { return Ok(()) };
        Err(error)
    }

    async fn apply(&mut self) -> Result<()> {
        let Expansion { members, former_members, .. } = self.expansion;
        let declared = self.keys(members);
        let mut gained = Vec::new();
        if let Some(survey) = self.survey.filter(|it| !it.is_complete && !declared.is_empty()) {
            gained = self.widen(&survey.membership, Vec::new()).await?;
            self.own.changes.push(match survey.exists {
                true => record_update(),
                false => Change::existence(Ensure::Present),
            });
        }
        self.converge(members, self.place.wave).await;
        let Some(survey) = self.survey else { return Ok(()) };

        // Once every member has succeeded, none still carries the bundle's former ID.
        let is_sound = self.failures() == 0;
        let former_id = survey.membership.former_id.clone().filter(|_| !is_sound);
        let has_run = self.has_run(survey, false);
        let membership = Membership { has_run, former_id, ..survey.membership.clone() };
        let is_written = |id: &Id| self.members.get(id).is_some_and(Report::has_changed);
        let written = Vec::from_iter(members.iter().copied().filter(is_written));
        let (written, is_outdated) = (self.keys(&written), membership != survey.membership);
        if self.place.mode == Mode::Apply && (is_outdated || !written.is_empty()) {
            gained.extend(self.widen(&membership, written).await?);
        }
        if is_outdated {
            self.report_record();
        }
        self.let_vanish(survey).await;
        self.withdraw(&membership, gained).await?;
        if self.failures() > 0 || !self.bundle.prunes {
            return Ok(());
        }
        self.prune(former_members).await?;
        let keeps_unseen = self.keeps_unseen();
        let forgets_unseen = !keeps_unseen && !survey.unseen.is_empty();
        let has_vacated = survey.is_too_wide && former_members.is_empty();
        self.check_former_members_seen()?;
        if self.failures() == 0 && (forgets_unseen || has_vacated) {
            self.report_record();
        }
        if self.failures() == 0 && self.has_changed() && self.place.mode == Mode::Apply {
            let kept =
                Vec::from_iter(former_members.iter().copied().filter(|id| !self.has_left(*id)));
            let narrow =
                Record::Narrow { kept: [declared, self.keys(&kept)].concat(), keeps_unseen };
            self.record(&membership, narrow).await?;
        }
        Ok(())
    }

    async fn widen(&self, membership: &Membership, written: Vec<&Key>) -> Result<Vec<Key>> {
        let declared = self.keys(&self.expansion.members);
        self.record(membership, Record::Widen { declared, written }).await
    }

    /// Takes back each of the places just `gained` where nothing can have been written. It might otherwise look like
    /// one with hidden members ever after.
    async fn withdraw(&self, membership: &Membership, gained: Vec<Key>) -> Result<()> {
        let members = &self.expansion.members;
        let is_in_vain = |place: &Key| {
            let is_there =
                |key: &Key| key.kind == place.kind && key.namespace() == place.namespace();
            let all = self.place.run.recorded(self.place.entry, members);
            all.filter(|(_, it)| is_there(&it.identity))
                .all(|(id, _)| self.members.get(&id).is_some_and(Report::failed_without_writing))
        };
        let refused = Vec::from_iter(gained.into_iter().filter(is_in_vain));
        if self.place.mode == Mode::Apply && !refused.is_empty() {
            self.record(membership, Record::Withdraw { declared: self.keys(members), refused })
                .await?;
        }
        Ok(())
    }

    /// `force` goes past a denial, which may last for ever, but not past a server's failure.
    fn check_former_members_seen(&self) -> Result<()> {
        let Some(Survey { former_members, denials, .. }) = self.survey else { return Ok(()) };
        let denials = if self.bundle.common.force { &[][..] } else { denials };
        let gaps = [&former_members.gaps[..], denials].concat().join("; ");
        let error = Error::refused(format!("it may have members that can't be seen: {gaps}"));
        match (&former_members.gaps[..], denials) {
            ([], []) => Ok(()),
            ([], _) => Err(error.hint("Grant that right, or set force once to leave them behind")),
            _ => Err(error),
        }
    }

    /// A write to the record is a change of its own only if there is no other.
    fn report_record(&mut self) {
        if !self.has_changed() {
            self.own.changes.push(record_update());
        }
    }

    /// Whether the record has to go on naming places that the credentials can't look into.
    fn keeps_unseen(&self) -> bool {
        !self.bundle.common.force && self.survey.is_some_and(|it| !it.unseen.is_empty())
    }

    /// A member that runs once is kept from vanishing until the record has it, so that no killed run can make
    /// it run twice. This applies it again, now that it has. One that has failed may vanish too, to run again.
    async fn let_vanish(&mut self, survey: &Survey) {
        let (run, has_run) = (self.place.run, self.has_run(survey, true));
        let membership = &Membership { has_run, ..survey.membership.clone() };
        for (id, relations) in run.recorded(self.place.entry, &self.expansion.members) {
            let key = relations.identity.to_string();
            let is_new = membership.has_run.get(&key) != survey.membership.has_run.get(&key);
            if let Some(entry) =
                run.catalog.get(id).filter(|_| is_new && self.place.mode == Mode::Apply)
                && let Some((resource, report)) = entry.resource().zip(self.members.get_mut(&id))
            {
                let place =
                    Place { membership: Some(membership), ..run.place(id, entry, Mode::Apply) };
                if let (Some(error), None) = (resource.converge(&place).await.error, &report.error)
                {
                    (report.outcome, report.error) = (Outcome::Failed, Some(error));
                }
            }
        }
    }

    async fn remove(&mut self) -> Result<()> {
        let Expansion { members, former_members, .. } = self.expansion;
        let (survey, all) =
            (self.survey.filter(|it| it.exists), [&members[..], former_members].concat());
        if survey.is_none() || self.keeps_unseen() || self.place.mode != Mode::Preview {
            self.prune(&all).await?;
        }
        let is_waiting = self.members.values().any(|report| report.is_waiting);
        if let Some(survey) = survey.filter(|_| self.failures() == 0 && !is_waiting) {
            self.check_former_members_seen()?;
            if !self.keeps_unseen() {
                self.record(&survey.membership, Record::Remove).await?;
                self.own.changes.push(Change::existence(Ensure::Absent));
            }
        }
        Ok(())
    }

    /// Removes these members, unless one of them is refused.
    async fn prune(&mut self, ids: &[Id]) -> Result<()> {
        let Place { run, mode, .. } = self.place;
        if !self.bundle.common.force {
            self.check_former_members_seen()?;
        }
        if mode == Mode::Preview && self.has_changed() {
            return Ok(());
        }
        let wave = Instant::now();
        for (id, error) in run.judge_whole(ids, mode, wave).await {
            let Some(entry) = run.catalog.get(id) else { continue };
            let mut report = run.label(entry, mode, error.into());
            self.show(id, &mut report);
            self.members.insert(id, report);
        }
        if self.failures() == 0 {
            self.converge(ids, wave).await;
        }
        Ok(())
    }

    fn show(&self, member: Id, report: &mut Report) {
        report.error = report.error.take().map(|error| self.expansion.locate(member, error));
        report.bundle = Some(self.place.entry.title.clone());
        self.place.run.watcher.inspect(|watcher| watcher.finished(report));
    }

    /// A preview only has to tell Puppet whether there is anything to do, so it ends at the first change.
    async fn converge(&mut self, ids: &[Id], wave: Instant) {
        let Place { run, id, mode, refresh, .. } = self.place;
        let is_preview = mode == Mode::Preview;
        if ids.is_empty() || (is_preview && self.has_changed()) {
            return;
        }
        let on_report = |member: Id, report: &mut Report| {
            self.show(member, report);
            !(is_preview && report.has_changed())
        };
        let reports = Box::pin(run.schedule(Some(id), ids, mode, refresh, wave, on_report)).await;
        self.members.extend(reports);
    }

    async fn record(&self, membership: &Membership, change: Record<'_>) -> Result<Vec<Key>> {
        let Place { run, mode, .. } = self.place;
        if mode == Mode::Preview {
            return Ok(Vec::new());
        }
        let update = Update { change, membership, noop: mode == Mode::Noop };
        let written = self.bundle.inventory.record(run.session, update).await;
        written.map_err(|error| error.during("writing the bundle's record"))
    }

    fn keys(&self, ids: &'a [Id]) -> Vec<&'a Key> {
        self.place.run.recorded(self.place.entry, ids).map(|(_, it)| &it.identity).collect()
    }

    /// The fingerprint with which each run-once member last succeeded. A failed one keeps its old
    /// fingerprint, so that it runs again, unless `with_failed`.
    fn has_run(&self, survey: &Survey, with_failed: bool) -> BTreeMap<String, String> {
        let members = self.place.run.recorded(self.place.entry, &self.expansion.members);
        let runs = members.filter_map(|(id, relations)| {
            let key = relations.identity.to_string();
            let (latest, recorded) =
                (relations.runs_once.as_ref(), survey.membership.has_run.get(&key));
            let report = self.members.get(&id).filter(|it| !it.is_held_back);
            let end = report.map(|it| (it.error.as_ref().map(|error| error.kind), it.is_unready));
            let fingerprint = match end {
                Some((None, _)) => latest.or(recorded),
                Some((Some(ErrorKind::Unverified), _)) if with_failed => latest.or(recorded),
                // It was recorded while it ran, and has failed since.
                Some((Some(ErrorKind::Unverified), true)) if recorded == latest => None,
                _ => recorded,
            };
            Some((key, fingerprint?.clone()))
        });
        // Without a prune, what the bundle no longer lists is still a member.
        let mut dropped = survey.membership.has_run.clone();
        let listed =
            BTreeSet::from_iter(self.keys(&self.expansion.members).into_iter().map(Key::to_string));
        dropped.retain(|key, _| !self.bundle.prunes && !listed.contains(key));
        dropped.into_iter().chain(runs).collect()
    }

    fn has_left(&self, id: Id) -> bool {
        self.members.get(&id).is_some_and(|report| report.has_changed() && !report.is_waiting)
    }

    fn has_changed(&self) -> bool {
        !self.own.changes.is_empty() || self.members.values().any(Report::has_changed)
    }

    fn failures(&self) -> usize {
        self.members.values().filter(|report| report.outcome.is_failure()).count()
    }

    /// Of the bundle itself, only the existence of its record can drift.
    fn sighting(&self) -> Option<Sighting> {
        let (Place { run, mode, .. }, common) = (self.place, &self.bundle.common);
        let (digester, survey) = (run.digester.as_ref()?, self.survey?);
        let thing = common.digest_of(
            digester,
            &bundle_key(&survey.membership.bundle.id),
            Declarant::default(),
        );
        let comes_or_goes = self.own.changes.iter().any(|change| change.path == "ensure");
        let after =
            (mode == Mode::Apply || !comes_or_goes).then_some(survey.exists != comes_or_goes);
        let before = Baseline::of_existence(survey.exists);
        Some(Sighting { thing, before, after: after.map(Baseline::of_existence) })
    }

    fn report(self, outcome: Result<()>) -> Report {
        let (has_changed, failures) = (self.has_changed(), self.failures());
        let is_pending = self.place.mode == Mode::Preview && has_changed;
        let is_unpruned =
            self.expansion.former_members.iter().any(|id| !self.members.contains_key(id));
        let sighting = self.sighting().map(Box::new);
        let Self { own, members, place, .. } = self;
        let mut own = Report { sighting, ..own };
        own.members = members.into_values().collect();
        if own.members.iter().any(Report::has_changed) {
            own.changes.retain(|change| change.path == "ensure");
        }
        own.outcome = match (own.changes.iter().any(|it| it.path == "ensure"), place.entry.ensure) {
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
            let unpruned = if is_unpruned { ", so nothing was removed" } else { "" };
            let causes = own.members.iter().filter_map(|member| member.error.as_ref());
            let kind = causes.map(|error| error.kind).find(|kind| *kind != ErrorKind::Skipped);
            let message = format!("{failures} of its members failed{unpruned}");
            Error::new(kind.unwrap_or(ErrorKind::Rejected), message)
        });
        own.error = outcome.err().or(failed);
        Report { outcome: if own.error.is_some() { Outcome::Failed } else { own.outcome }, ..own }
    }
}

/// A record only follows its members.
fn record_update() -> Change {
    Change { is_consequence: true, ..Change::new("record", "outdated", "current") }
}
