//! Random histories of three catalogs, their bundles and a stranger. What may be removed is worked out from
//! what each of them did, and never from the marks on the server.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::case::{Case, Trace, one_in};
use super::server::Disk;
use super::{Checked, check_noop, seeds};
use crate::engine::{Declaration, Mode, Report};

const OWNERS: [Option<&str>; 3] = [Some("us"), Some("them"), None];
const BUNDLES: [&str; 2] = ["x", "y"];
const NAMES: [&str; 4] = ["box", "in-box", "plain", "secret"];
const DAY: i64 = 24 * 60 * 60;

/// What is true of a disk, whatever its marks say.
#[derive(Default)]
struct Facts {
    is_strangers: bool,
    /// The catalogs whose latest run has declared it, with success.
    needed_by: BTreeSet<Option<&'static str>>,
    /// Whether a catalog without an owner has ever declared it outside a bundle, which is for good.
    is_pinned: bool,
    days_unwanted: i64,
}

struct History {
    case: Case,
    rng: Rng,
    facts: BTreeMap<&'static str, Facts>,
    story: Vec<String>,
    removals: usize,
}

fn attributes(name: &str) -> Value {
    let parent = (name == "in-box").then_some(("parent", json!("box")));
    parent.into_iter().chain([("secret", json!(name == "secret"))]).collect()
}

fn declare(owner: Option<&str>, kind: &str, title: &str, mut attributes: Value) -> Declaration {
    owner.into_iter().for_each(|owner| attributes["owner"] = owner.into());
    Declaration::new(kind, title, attributes.as_object().unwrap().clone())
}

/// Disks by name, each with its bundle if it has one.
type Wanted<'a> = &'a [(&'static str, Option<&'a str>)];

impl History {
    /// Runs a catalog that declares each of these disks in a bundle, or outside any.
    async fn run(
        &mut self,
        owner: Option<&'static str>,
        wanted: Wanted<'_>,
        faults: u8,
    ) -> Checked {
        let of = |place| {
            let placed = wanted.iter().filter(move |(_, it)| *it == place);
            placed.map(|(name, _)| (*name, attributes(name)))
        };
        let mut manifest =
            Vec::from_iter(of(None).map(|(name, it)| declare(owner, "disk", name, it)));
        let mut uninstalls = false;
        for bundle in BUNDLES {
            let is_absent = of(Some(bundle)).count() == 0 && self.rng.bool();
            let disks: Value = of(Some(bundle)).collect();
            let attributes =
                if is_absent { json!({ "ensure": "absent" }) } else { json!({ "disks": disks }) };
            manifest.push(declare(owner, "bundle", bundle, attributes));
            uninstalls |= is_absent;
        }
        let unmanaged =
            NAMES.into_iter().filter(|name| owner.is_some() && !wanted.contains(&(name, None)));
        let removal = |name| declare(owner, "disk", name, json!({ "ensure": "absent" }));
        manifest.extend(unmanaged.map(|name| Declaration { purge: true, ..removal(name) }));
        self.rng.shuffle(&mut manifest);
        self.case.manifest = manifest;

        let noop = self.case.run(Mode::Noop, 0).await;
        let trace = self.case.run(Mode::Apply, faults).await;
        self.story.push(super::story(&self.case, std::slice::from_ref(&trace)));
        if faults == 0 {
            check_noop(&noop, &trace)
                .inspect_err(|_| self.story.push(super::story(&self.case, &[noop])))?;
        }
        for name in NAMES {
            let facts = self.facts.entry(name).or_default();
            facts.needed_by.remove(&owner);
            facts.is_pinned |= owner.is_none() && wanted.contains(&(name, None));
        }
        self.check_removals(&trace, wanted, uninstalls)?;
        for Report { title, bundle, .. } in trace.all_reports().filter(|it| it.error.is_none()) {
            let is_declared = wanted.iter().any(|it| it.0 == title && it.1 == bundle.as_deref());
            if is_declared && trace.after[title].is_ours {
                let facts = self.facts.get_mut(title.as_str()).unwrap();
                facts.needed_by.insert(owner);
                facts.days_unwanted = 0;
            }
        }
        Ok(())
    }

    fn check_removals(&mut self, trace: &Trace, wanted: Wanted<'_>, uninstalls: bool) -> Checked {
        let destroyed = trace.writes.iter().flat_map(|write| &write.destroyed);
        for Disk { name, has_data, is_secret, is_kept, .. } in destroyed {
            let Facts { is_strangers, needed_by, days_unwanted, .. } =
                std::mem::take(self.facts.get_mut(name.as_str()).unwrap());
            promise!(!is_strangers, "{name} went, though Tautline didn't create it");
            promise!(!has_data && !is_kept, "{name} went, though it had data or a keep mark");
            promise!(needed_by.is_empty(), "{name} went, though {needed_by:?} declares it");
            let is_wanted = wanted.iter().any(|it| it.0 == name);
            promise!(!is_wanted, "{name} went, though its own catalog declares it");
            let is_due = !is_secret || uninstalls || days_unwanted >= 7;
            promise!(is_due, "{name} went after {days_unwanted} days");
            self.removals += 1;
        }
        Ok(())
    }

    fn pass(&mut self, days: i64) {
        self.story.push(format!("{days} days pass"));
        self.facts.values_mut().for_each(|facts| facts.days_unwanted += days);
        for disk in self.case.server().disks.values_mut() {
            disk.dropped_at = disk.dropped_at.map(|moment| moment - days * DAY);
        }
    }

    fn meddle(&mut self) {
        let (name, mut server) = (self.rng.choice(NAMES).unwrap(), self.case.server());
        match server.disks.get_mut(name) {
            Some(disk) if self.rng.bool() => disk.has_data = true,
            Some(disk) => disk.is_kept = true,
            None => {
                let parent = attributes(name)["parent"].as_str().map(String::from);
                let disk = Disk { name: name.into(), parent, ..Disk::default() };
                server.disks.insert(name.into(), disk);
                self.facts.insert(name, Facts { is_strangers: true, ..Facts::default() });
            }
        }
    }

    async fn play(&mut self) -> Checked {
        for _ in 0..8 {
            let rng = &mut self.rng;
            let places = [None, Some(BUNDLES[0]), Some(BUNDLES[1])];
            let pick = |name| Some((name, rng.choice(places).unwrap())).filter(|_| one_in(rng, 3));
            let wanted = Vec::from_iter(NAMES.into_iter().filter_map(pick));
            let (owner, fault_interval, days) =
                (rng.choice(OWNERS).unwrap(), rng.choice([0, 0, 6]).unwrap(), rng.i64(1..9));
            match rng.u8(..8) {
                0 => self.meddle(),
                1 => self.pass(days),
                _ => self.run(owner, &wanted, fault_interval).await?,
            }
        }
        // Once all catalogs are empty, only what can't be had back is left, and what is in a set with that.
        for _ in 0..3 {
            for owner in OWNERS {
                self.run(owner, &[], 0).await?;
            }
            self.pass(8);
        }
        let disks = self.case.server().disks.clone();
        let may_stay = |disk: &&Disk| {
            let facts = &self.facts[disk.name.as_str()];
            disk.has_data || disk.is_kept || facts.is_strangers || facts.is_pinned
        };
        let holds_up_others =
            disks.values().filter(may_stay).any(|it| it.has_data || it.parent.is_some());
        let leftover = disks.values().find(|disk| !may_stay(disk) && !holds_up_others);
        promise!(leftover.is_none(), "{leftover:?} stays, though nobody needs it");
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn owners_and_bundles_remove_only_what_nobody_needs() {
    let (seeds, mut removals) = (seeds(2_000_000, 200), 0);
    for seed in seeds.clone() {
        let (case, rng) = (Case::empty(seed), Rng::with_seed(seed));
        let mut history =
            History { case, rng, facts: BTreeMap::new(), story: Vec::new(), removals: 0 };
        if let Err(breach) = history.play().await {
            panic!("TAUTLINE_TEST_SEED={seed}: {breach}\n{}", history.story.join("\n"));
        }
        removals += history.removals;
    }
    assert!(removals >= seeds.count() / 2);
}
