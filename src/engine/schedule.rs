//! Applies a whole run in dependency order, independent resources concurrently.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::run::Entry;
use super::{Mode, Report, Run};
use crate::resource::{Error, ErrorKind, Result};

/// Resources that only wait to be ready take no turn, so more are started than may work at once.
const STARTED_PER_TURN: usize = 16;

/// Pairs of indexes, first before second, and whether a change to the first refreshes the second.
type Edges = BTreeMap<(usize, usize), bool>;

/// What the resources before one have left for it.
#[derive(Default)]
struct Pending {
    prerequisites: usize,
    refresh: bool,
    error: Option<Error>,
}

impl Run<'_> {
    /// Every error that can be found without a server, by index.
    pub fn problems(&self) -> Vec<(usize, Error)> {
        let problem = |(index, entry)| {
            self.admitted(index, entry)
                .and_then(|_| self.links(index, entry))
                .err()
                .map(|error| (index, error))
        };
        self.entries.iter().enumerate().filter_map(problem).collect()
    }

    /// Converges everything, and returns the reports in declaration order. `on_report` gets each
    /// as it is ready, and may amend it.
    pub async fn converge_all(
        &mut self,
        mode: Mode,
        mut on_report: impl FnMut(usize, &mut Report),
    ) -> Vec<Report> {
        let (edges, mut pending) = self.graph().await;
        let mut ready: BTreeSet<usize> = pending
            .iter()
            .filter(|(_, state)| state.prerequisites == 0)
            .map(|(index, _)| *index)
            .collect();
        let mut reports = BTreeMap::new();
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < self.session.settings.limits.concurrency * STARTED_PER_TURN
                && let Some(index) = ready.pop_first()
            {
                running.push(self.take_turn(
                    index,
                    mode,
                    pending.remove(&index).unwrap_or_default(),
                ));
            }
            let Some((index, mut report)) = running.next().await else { break };
            for (&(_, next), &refreshes) in edges.range((index, 0)..(index + 1, 0)) {
                let Some(state) = pending.get_mut(&next) else { continue };
                state.prerequisites -= 1;
                state.refresh |=
                    refreshes && report.outcome.is_change() && (mode == Mode::Noop || !report.noop);
                if report.outcome.is_failure() {
                    let cause = format!(
                        "it depends on {}[{}], which failed",
                        report.type_name, report.title
                    );
                    state.error.get_or_insert_with(|| Error::new(ErrorKind::Skipped, cause));
                }
                if state.prerequisites == 0 {
                    ready.insert(next);
                }
            }
            on_report(index, &mut report);
            reports.insert(index, report);
        }
        for index in pending.into_keys().collect::<BTreeSet<_>>() {
            let error = Error::invalid("it is part of a dependency cycle, or depends on one")
                .hint("Check require, before, subscribe and notify");
            let (_, mut report) = self
                .take_turn(index, mode, Pending { error: Some(error), ..Pending::default() })
                .await;
            on_report(index, &mut report);
            reports.insert(index, report);
        }
        reports.into_values().collect()
    }

    async fn take_turn(&self, index: usize, mode: Mode, state: Pending) -> (usize, Report) {
        match (state.error, self.entries.get(index)) {
            (Some(error), Some(entry)) => (index, self.label(entry, mode, error.into())),
            _ => (index, self.converge(index, mode, state.refresh).await),
        }
    }

    async fn graph(&mut self) -> (Edges, HashMap<usize, Pending>) {
        let mut pending: HashMap<usize, Pending> =
            (0..self.entries.len()).map(|index| (index, Pending::default())).collect();
        let mut edges = Edges::new();
        for (index, entry) in self.entries.iter().enumerate() {
            match self.links(index, entry) {
                Ok(links) => links
                    .into_iter()
                    .for_each(|(pair, refreshes)| *edges.entry(pair).or_default() |= refreshes),
                Err(error) => pending.entry(index).or_default().error = Some(error),
            }
        }
        for (first, second) in self.autorequires().await {
            // As in Puppet, an explicit relationship overrides an automatic one.
            if !edges.contains_key(&(second, first)) {
                edges.entry((first, second)).or_default();
            }
        }
        edges.keys().for_each(|(_, second)| pending.entry(*second).or_default().prerequisites += 1);
        (edges, pending)
    }

    fn links(&self, index: usize, entry: &Entry) -> Result<Vec<((usize, usize), bool)>> {
        let edges = entry.meta.links.iter().map(|link| {
            let other = self.find(&link.type_name, &link.title).ok_or_else(|| {
                Error::at(
                    link.name,
                    format!("{}[{}] is not declared in these files", link.type_name, link.title),
                )
            })?;
            Ok((
                if link.other_goes_first() { (other, index) } else { (index, other) },
                link.refreshes(),
            ))
        });
        edges.collect()
    }
}
