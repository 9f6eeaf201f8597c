//! Random histories of three catalogs, their bundles and a stranger. What may be removed is worked out from
//! what each of them did, and never from the marks on the server.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::case::{Case, Trace, one_in};
use super::server::Disk;
use super::{Checked, check_noop, seeds};
use crate::engine::{Declaration, Mode};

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

impl History {
    fn declare(
        owner: Option<&str>,
        type_name: &str,
        title: &str,
        mut attributes: Value,
    ) -> Declaration {
        owner.into_iter().for_each(|owner| attributes["owner"] = owner.into());
        Declaration::new(type_name, title, attributes.as_object().unwrap().clone())
    }

    /// Runs a catalog that declares each of these disks in a bundle, or outside any.
    async fn run(
        &mut self,
        owner: Option<&'static str>,
        wanted: &[(&'static str, Option<&str>)],
        fault_interval: u8,
    ) -> Checked {
        let of = |place| {
            wanted
                .iter()
                .filter(move |(_, it)| *it == place)
                .map(|(name, _)| (*name, attributes(name)))
        };
        let mut manifest =
            Vec::from_iter(of(None).map(|(name, it)| Self::declare(owner, "disk", name, it)));
        let mut uninstalls = false;
        for bundle in BUNDLES {
            let is_absent = of(Some(bundle)).count() == 0 && self.rng.bool();
            let disks: Value = of(Some(bundle)).collect();
            let attributes =
                if is_absent { json!({ "ensure": "absent" }) } else { json!({ "disks": disks }) };
            manifest.push(Self::declare(owner, "bundle", bundle, attributes));
            uninstalls |= is_absent;
        }
        let unmanaged =
            NAMES.into_iter().filter(|name| owner.is_some() && !wanted.contains(&(name, None)));
        manifest.extend(unmanaged.map(|name| Declaration {
            purge: true,
            ..Self::declare(owner, "disk", name, json!({ "ensure": "absent" }))
        }));
        self.rng.shuffle(&mut manifest);
        self.case.manifest = manifest;

        let noop = self.case.run(Mode::Noop, 0).await;
        let trace = self.case.run(Mode::Apply, fault_interval).await;
        self.story.push(super::story(&self.case, std::slice::from_ref(&trace)));
        if fault_interval == 0 {
            check_noop(&noop, &trace)
                .inspect_err(|_| self.story.push(super::story(&self.case, &[noop])))?;
        }
        for name in NAMES {
            let facts = self.facts.entry(name).or_default();
            facts.needed_by.remove(&owner);
            facts.is_pinned |= owner.is_none() && wanted.contains(&(name, None));
        }
        self.check_removals(&trace, wanted, uninstalls)?;
        for report in trace
            .reports
            .iter()
            .flat_map(|it| it.members.iter().chain([it]))
            .filter(|it| it.error.is_none())
        {
            let is_declared = |name: &str| {
                name == report.title && wanted.contains(&(name, report.bundle.as_deref()))
            };
            for (_, facts) in self
                .facts
                .iter_mut()
                .filter(|(name, _)| is_declared(name) && trace.after[**name].is_ours)
            {
                facts.needed_by.insert(owner);
                facts.days_unwanted = 0;
            }
        }
        Ok(())
    }

    fn check_removals(
        &mut self,
        trace: &Trace,
        wanted: &[(&str, Option<&str>)],
        uninstalls: bool,
    ) -> Checked {
        for Disk { name, has_data, is_secret, is_kept, .. } in
            trace.writes.iter().flat_map(|write| &write.destroyed)
        {
            let Facts { is_strangers, needed_by, days_unwanted, .. } =
                std::mem::take(self.facts.get_mut(name.as_str()).unwrap());
            promise!(!is_strangers, "{name} went, though Tautline didn't create it");
            promise!(!has_data && !is_kept, "{name} went, though it had data or a keep mark");
            promise!(needed_by.is_empty(), "{name} went, though {needed_by:?} declares it");
            promise!(
                wanted.iter().all(|it| it.0 != name),
                "{name} went, though its own catalog declares it"
            );
            promise!(
                !is_secret || uninstalls || days_unwanted >= 7,
                "{name} went after {days_unwanted} days"
            );
            self.removals += 1;
        }
        Ok(())
    }

    fn pass(&mut self, days: i64) {
        self.story.push(format!("{days} days pass"));
        self.facts.values_mut().for_each(|facts| facts.days_unwanted += days);
        self.case
            .server()
            .disks
            .values_mut()
            .filter_map(|disk| disk.dropped_at.as_mut())
            .for_each(|it| *it -= days * DAY);
    }

    fn meddle(&mut self) {
        let (name, mut server) = (self.rng.choice(NAMES).unwrap(), self.case.server());
        match server.disks.get_mut(name) {
            Some(disk) if self.rng.bool() => disk.has_data = true,
            Some(disk) => disk.is_kept = true,
            None => {
                let parent = attributes(name)["parent"].as_str().map(String::from);
                server
                    .disks
                    .insert(name.into(), Disk { name: name.into(), parent, ..Disk::default() });
                self.facts.insert(name, Facts { is_strangers: true, ..Facts::default() });
            }
        }
    }

    async fn play(&mut self) -> Checked {
        for _ in 0..8 {
            let rng = &mut self.rng;
            let place =
                |rng: &mut Rng| rng.choice([None, Some(BUNDLES[0]), Some(BUNDLES[1])]).unwrap();
            let wanted = Vec::from_iter(
                NAMES
                    .into_iter()
                    .filter_map(|name| Some((name, place(rng))).filter(|_| one_in(rng, 3))),
            );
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
        let mut history = History {
            case: Case::empty(seed),
            rng: Rng::with_seed(seed),
            facts: BTreeMap::new(),
            story: Vec::new(),
            removals: 0,
        };
        if let Err(breach) = history.play().await {
            panic!("TAUTLINE_TEST_SEED={seed}: {breach}\n{}", history.story.join("\n"));
        }
        removals += history.removals;
    }
    assert!(removals >= seeds.count() / 2);
}
