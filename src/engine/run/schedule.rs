//! Applies a whole run in dependency order, independent resources concurrently.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use petgraph::Direction::Incoming;

use super::order::{Edge, FIRST_BARRIER};
use crate::engine::catalog::Id;
use crate::engine::{Mode, Report, Run};
use crate::model::{Error, ErrorKind};

/// Resources that only wait to be ready take no slot, so more are started than may work at once.
const STARTED_PER_SLOT: usize = 16;

pub type Reports = BTreeMap<Id, Report>;

/// The state of a resource that has not started, as its prerequisites have left it.
struct Pending {
    prerequisites: usize,
    refresh: bool,
    error: Option<Error>,
    /// When the last of them finished.
    ready_at: Instant,
}

impl Run<'_> {
    /// Converges everything, and returns the reports in declaration order, each bundle's followed by
    /// those of its members. `on_report` gets each declaration's as it is ready, and may amend it.
    pub async fn converge_all(
        &mut self,
        mode: Mode,
        mut on_report: impl FnMut(Id, &mut Report),
    ) -> Vec<Report> {
        self.prepare().await;
        let goes_on = |id: Id, report: &mut Report| {
            on_report(id, report);
            true
        };
        let mut reports =
            self.schedule(None, &self.level(None), mode, false, Instant::now(), goes_on).await;
        // In the catalog's order, so that the reports don't depend on which resource finished first.
        reports.values_mut().for_each(|report| self.drop_repeated_warnings(report));
        reports.into_values().flat_map(Report::flattened).collect()
    }

    /// Converges these entries of a bundle, or of the top level, until `goes_on` returns false.
    pub async fn schedule(
        &self,
        bundle: Option<Id>,
        ids: &[Id],
        mode: Mode,
        refresh: bool,
        ready_at: Instant,
        mut goes_on: impl FnMut(Id, &mut Report) -> bool,
    ) -> Reports {
        let (graph, mut errors) = self.graph(bundle, ids);
        let mut pending = BTreeMap::new();
        for id in graph.nodes() {
            // One that has failed already waits for nothing, which also breaks every cycle.
            let error = errors.remove(&id);
            let earlier = graph.neighbors_directed(id, Incoming).filter(|_| error.is_none());
            pending
                .insert(id, Pending { prerequisites: earlier.count(), refresh, error, ready_at });
        }
        let ready = pending.iter().filter(|(_, state)| state.prerequisites == 0);
        let mut ready: BTreeSet<Id> = ready.map(|(id, _)| *id).collect();
        let mut reports = BTreeMap::new();
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < self.session.settings.limits.concurrency * STARTED_PER_SLOT
                && let Some(id) = ready.pop_first()
            {
                running.extend(pending.remove(&id).map(|state| self.start(id, mode, state)));
            }
            let Some((id, mut report)) = running.next().await else { break };
            for (_, next, edge) in graph.edges(id) {
                let Some(state) = pending.get_mut(&next).filter(|it| it.prerequisites > 0) else {
                    continue;
                };
                let is_made = self.catalog.get(id).is_some_and(|entry| !entry.meta.noop);
                state.refresh |= *edge == Edge::Refreshes && report.outcome.is_change() && is_made;
                if *edge != Edge::Precedes && report.outcome.is_failure() {
                    let cause = format!("it depends on {}, which failed", report.reference());
                    state.error.get_or_insert_with(|| Error::new(ErrorKind::Skipped, cause));
                }
                state.prerequisites -= 1;
                if state.prerequisites == 0 {
                    state.ready_at = Instant::now();
                    ready.insert(next);
                }
            }
            if id >= FIRST_BARRIER {
                continue;
            }
            let is_last = !goes_on(id, &mut report);
            reports.insert(id, report);
            if is_last {
                break;
            }
        }
        reports
    }

    async fn start(&self, id: Id, mode: Mode, state: Pending) -> (Id, Report) {
        match (state.error, self.catalog.get(id)) {
            (_, None) => (id, Report::default()),
            (Some(error), Some(entry)) => {
                // Its set may be held back for its own sake, which says more than that it was skipped.
                let own = self.sets.get(&id).and_then(|set| set.refusals.get()?.get(&id).cloned());
                (id, self.label(entry, mode, own.unwrap_or(error).into()))
            }
            (None, _) => (id, self.converge(id, mode, state.refresh, state.ready_at).await),
        }
    }
}
