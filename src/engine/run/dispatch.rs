//! Gives each declaration its turn.

use std::time::Instant;

use super::Run;
use super::place::Place;
use crate::engine::bundle::apply::BundleApply;
use crate::engine::catalog::{Entry, Id};
use crate::engine::{Checked, Mode, Outcome, Report};
use crate::model::{Error, Fate, Relations, Result, Secret, lock};

/// How often a run prefetches again after an invalidation. Beyond that, resources are read one by one,
/// since a catalog that interleaves them with other changes would otherwise refetch all each time.
const MAX_INVALIDATIONS: usize = 3;

impl Run<'_> {
    /// Reads what ordering the run needs from the servers: the records of bundles, and live relations.
    pub async fn prepare(&mut self) {
        for id in Vec::from_iter(self.expansions.keys().copied()) {
            self.survey(id).await;
        }
        if self.learn_live_relations().await {
            self.form_sets();
        }
    }

    /// Converges one declaration, for a caller such as Puppet, which picks the order itself and applies other
    /// resources in between.
    pub async fn converge_one(&mut self, id: Id, mode: Mode, refresh: bool) -> Report {
        if std::mem::take(&mut self.has_stale_sources) {
            Vec::from_iter(self.expansions.keys().copied())
                .into_iter()
                .for_each(|it| self.expand(it));
        }
        if self.expansions.contains_key(&id) {
            self.survey(id).await;
            self.learn_live_relations().await;
        }
        // Removals of one type make a wave for as long as nothing else happens between them.
        let kind =
            |id| self.catalog.get(id).filter(|it| it.removal.is_some()).map(|it| &it.type_name);
        let has_waited = self.session.waits.has_waited();
        let goes_on = |last| !has_waited && kind(id).is_some() && kind(last) == kind(id);
        let wave = self.latest.filter(|it| goes_on(it.0)).map_or_else(Instant::now, |it| it.2);
        let mut report = self.converge(id, mode, refresh, wave).await;
        self.drop_repeated_warnings(&mut report);
        self.latest = Some((id, mode, wave));
        if let Some(expansion) = self.expansions.get_mut(&id).filter(|_| mode == Mode::Apply) {
            expansion.is_surveyed = false;
        }
        report
    }

    /// Goes on with this text in place of `tautline.yaml`, or with the file itself.
    pub fn suppose_settings(&mut self, text: Option<Secret>) {
        if self.session.settings.suppose(text) {
            self.invalidate();
            self.session.disconnect();
        }
    }

    /// Drops all that was read, because something else may have changed the servers.
    pub fn invalidate(&mut self) {
        let mut batches = lock(&self.batches);
        self.invalidations += usize::from(!batches.is_empty());
        if self.invalidations <= MAX_INVALIDATIONS {
            batches.clear();
        }
        self.catalog.entries().for_each(|(_, entry)| entry.forget());
        self.expansions.values_mut().for_each(|expansion| expansion.is_surveyed = false);
        (self.has_stale_sources, self.latest) = (true, None);
        self.session.forget();
    }

    /// Plans or applies one declaration. `refresh` says that it was notified.
    pub async fn converge(&self, id: Id, mode: Mode, refresh: bool, wave: Instant) -> Report {
        let Some(entry) = self.catalog.get(id) else {
            return Error::invalid("it is not declared").into();
        };
        let refresh = refresh
            && entry.resource_type.as_ref().is_some_and(|found| found.descriptor().refreshable)
            && !lock(&self.refreshed).contains(&id);
        let place = Place { refresh, wave, ..self.place(id, entry, mode) };
        let mut report = self.try_converge(place).await.unwrap_or_else(Report::from);
        lock(&self.finished).insert(id, Instant::now());
        let is_fresh = entry.as_bundle().is_none() && (report.made_anew() || report.covers_refresh);
        if place.mode != Mode::Preview && !entry.meta.noop && is_fresh {
            lock(&self.refreshed).insert(id);
        }
        if report.outcome != Outcome::Deleted {
            let fate = if report.is_waiting { Fate::Waits } else { Fate::Stays };
            lock(&self.fates).entry(id).and_modify(|it| *it = fate);
        }
        if place.mode == Mode::Apply && report.outcome != Outcome::Unchanged {
            // A removal or replacement, even a failed one, may have removed its users too.
            let is_gone = !matches!(report.outcome, Outcome::Created | Outcome::Updated);
            let keys = entry.relations.iter().flat_map(Relations::keys).filter(|_| is_gone);
            keys.flat_map(|key| self.catalog.needing(key)).for_each(|(_, user)| user.forget());
        }
        self.note_displacement(id, entry, &mut report);
        let sources = self.unwritten.sources.iter().filter(|_| entry.as_bundle().is_some());
        for file in sources.chain(&self.unwritten.settings).filter(|_| mode == Mode::Noop) {
            report.warnings.push(format!(
                "noop can't plan what follows from {file}, which it doesn't write: a real run may change or remove more"
            ));
        }
        self.label(entry, mode, report)
    }

    /// To make again what a replacement has taken along repairs no drift.
    fn note_displacement(&self, id: Id, entry: &Entry, report: &mut Report) {
        let mut displaced = lock(&self.displaced);
        if report.outcome == Outcome::Replaced {
            let keys = entry.relations.iter().flat_map(Relations::keys);
            displaced.extend(keys.flat_map(|key| self.catalog.needing(key)).map(|(user, _)| user));
        } else if report.outcome == Outcome::Created && displaced.contains(&id) {
            report.changes.iter_mut().for_each(|change| change.is_consequence = true);
        }
    }

    async fn try_converge(&self, place: Place<'_>) -> Result<Report> {
        let checked = self.catalog.validated(place.id, place.entry)?;
        if let Some(report) = place.spared()? {
            return Ok(report);
        }
        Ok(match checked {
            Checked::Bundle(bundle) => BundleApply::run(place, bundle).await,
            Checked::Resource(resource) => {
                self.admit(place).await?;
                self.session.waits.of(place.entry.to_string(), resource.converge(&place)).await
            }
        })
    }

    pub fn label(&self, entry: &Entry, mode: Mode, report: Report) -> Report {
        Report {
            type_name: entry.type_name.clone(),
            title: entry.title.clone(),
            noop: mode == Mode::Noop || entry.meta.noop,
            is_held_back: entry.meta.noop && mode != Mode::Noop,
            ..report
        }
    }

    /// A warning that many resources share stays with the first report that comes here.
    pub(super) fn drop_repeated_warnings(&self, report: &mut Report) {
        report.warnings = self.session.unseen(std::mem::take(&mut report.warnings));
        report.members.iter_mut().for_each(|member| self.drop_repeated_warnings(member));
    }
}
