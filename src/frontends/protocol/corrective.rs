//! Which of a resource's changes Puppet is to report as corrective. It keeps the baselines between runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::json;

use crate::engine::Report;
use crate::model::{Baseline, ErrorKind};

/// What an agent sends along with a resource.
#[derive(Deserialize)]
pub struct Recollection {
    /// For the [`Digester`](crate::model::Digester).
    pub key: String,
    /// What it was last given to keep.
    last: Option<String>,
}

/// The baselines of a resource and its members, by [thing](crate::model::Sighting::thing).
#[derive(Default)]
pub struct Baselines(BTreeMap<String, Baseline>);

impl Baselines {
    /// Those that can't be read count as none, which calls every change intentional.
    pub fn of(recollection: &Recollection) -> Self {
        let last = recollection.last.as_ref().and_then(|text| serde_json::from_str(text).ok());
        Self(last.unwrap_or_default())
    }

    /// The attributes whose events are corrective. That of `ensure` stands for all changes, also those of members.
    pub fn corrective(&self, report: &Report) -> BTreeSet<String> {
        let repaired = |report: &Report| {
            let sighting = report.sighting.as_ref().filter(|_| !report.is_held_back)?;
            let repairs = self.0.get(&sighting.thing)?.repairs(&sighting.before, &report.changes);
            let attributes = BTreeSet::from_iter(repairs.iter().map(|it| it.attribute().into()));
            Some(attributes).filter(|it| !it.is_empty())
        };
        let own = repaired(report);
        let has_any = own.is_some() || report.members.iter().any(|it| repaired(it).is_some());
        own.into_iter().flatten().chain(has_any.then(|| "ensure".into())).collect()
    }

    /// What Puppet is to keep after this report. Whatever is left out of sync keeps its baseline, unless it may be
    /// half written.
    pub fn after(mut self, report: &Report, is_written: bool) -> String {
        let all = || std::iter::once(report).chain(&report.members);
        let is_settled = |it: &Report| {
            it.error.is_none() && (it.changes.is_empty() || (is_written && !it.is_held_back))
        };
        if all().all(is_settled) {
            self.0.clear();
        }
        for (report, sighting) in all().filter_map(|it| Some((it, it.sighting.as_ref()?))) {
            let is_uncertain =
                report.error.as_ref().is_some_and(|it| it.kind == ErrorKind::Uncertain);
            if let Some(after) = &sighting.after {
                self.0.insert(sighting.thing.clone(), after.clone());
            } else if is_written && (report.has_changed() || is_uncertain) {
                self.0.remove(&sighting.thing);
            }
        }
        json!(self.0).to_string()
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::model::{Change, Ensure, Error, Sighting};

    /// A member that is missing and has to be created, or with `after` has been.
    fn missing(thing: &str, after: Option<bool>) -> Report {
        let (before, after) = (Baseline::of_existence(false), after.map(Baseline::of_existence));
        let sighting = Some(Sighting { thing: thing.into(), before, after }.into());
        Report { changes: vec![Change::existence(Ensure::Present)], sighting, ..Report::default() }
    }

    fn known() -> Baselines {
        Baselines(["a", "b"].map(|it| (it.into(), Baseline::of_existence(true))).into())
    }

    #[test]
    fn a_baseline_lasts_until_its_thing_is_written_or_no_longer_declared() {
        let failure = || Error::refused("no");
        for (member, is_written, corrective, kept) in [
            (missing("a", Some(true)), true, "ensure", "a"),
            (missing("new", Some(true)), true, "", "new"),
            (missing("a", None), false, "ensure", "a b"),
            (missing("new", None), false, "", "a b"),
            (Report { is_held_back: true, ..missing("a", None) }, true, "", "a b"),
            (Report { error: Some(failure()), ..missing("a", None) }, true, "ensure", "b"),
            (failure().into(), true, "", "a b"),
        ] {
            let bundle = Report { members: vec![member], ..Report::default() };
            assert_eq!(known().corrective(&bundle).iter().join(" "), corrective, "{bundle:?}");
            let last = Some(known().after(&bundle, is_written));
            let next = Baselines::of(&Recollection { key: String::new(), last });
            assert_eq!(next.0.keys().join(" "), kept, "{bundle:?}");
        }
    }
}
