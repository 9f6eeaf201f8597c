//! A random server and a random manifest, and runs of that manifest against that server.

use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::bundle::BundleType;
use super::disk::{DiskType, WIRE};
use super::server::{Disk, Disks, KEY, Landed, Server, Wire};
use crate::engine::{Declaration, Mode, Registry, Report, Run, Session, register};
use crate::model::{Attributes, Ownership, lock};
use crate::settings::{Limits, Settings};

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const OWNER: &str = "us";
const IMAGES: [&str; 3] = ["x", "y", "z"];

static UNCONDITIONAL: LazyLock<Registry> =
    LazyLock::new(|| Registry::new(vec![register("disk", DiskType::<false>)]));
static CONDITIONAL: LazyLock<Registry> = LazyLock::new(|| {
    Registry::new(vec![register("disk", DiskType::<true>), Arc::new(BundleType::default())])
});

pub struct Case {
    pub manifest: Vec<Declaration>,
    wire: Wire,
    concurrency: usize,
}

/// One run, with what it did to the server.
#[derive(Debug)]
pub struct Trace {
    pub before: Disks,
    pub reports: Vec<Report>,
    pub writes: Vec<Landed>,
    pub after: Disks,
}

impl Trace {
    /// The reports, with those of the bundles' members.
    pub fn all_reports(&self) -> impl Iterator<Item = &Report> {
        self.reports.iter().flat_map(|it| it.members.iter().chain([it]))
    }
}

/// The disk that a declaration names.
pub fn subject(declaration: &Declaration) -> &str {
    declaration.attributes.get("name").and_then(Value::as_str).unwrap_or(&declaration.title)
}

/// Whether a declaration has an attribute with this value.
pub fn says(declaration: &Declaration, attribute: &str, value: impl Into<Value>) -> bool {
    declaration.attributes.get(attribute) == Some(&value.into())
}

pub fn one_in(rng: &mut Rng, chances: u8) -> bool {
    rng.u8(..chances) == 0
}

fn disks(rng: &mut Rng) -> Disks {
    let (mut disks, mut images) = (Disks::new(), Vec::from(IMAGES));
    rng.shuffle(&mut images);
    for (uid, name) in (1..).zip(NAMES) {
        let mut holder = || rng.choice(disks.keys()).filter(|_| one_in(rng, 4)).cloned();
        let disk = Disk {
            name: name.into(),
            parent: holder(),
            owner: holder(),
            size: rng.u8(..2),
            format: rng.u8(..2),
            image: one_in(rng, 3).then(|| images.pop()).flatten().map(String::from),
            has_data: one_in(rng, 3),
            uid,
            ..Disk::default()
        };
        let disk =
            if one_in(rng, 3) { disk } else { disk.with(Ownership::created_by(Some(OWNER))) };
        if !one_in(rng, 3) {
            disks.insert(name.into(), disk);
        }
    }
    disks
}

fn declaration(rng: &mut Rng, title: String, name: &str, disks: &Disks) -> Declaration {
    let parent = match disks.get(name) {
        Some(live) => live.parent.clone(),
        None => rng.choice(NAMES).filter(|parent| *parent < name).map(String::from),
    };
    let options = [
        (3, "ensure", json!("absent")),
        (2, "size", json!(rng.u8(..2))),
        (3, "format", json!(rng.u8(..2))),
        (3, "image", json!(rng.choice(IMAGES))),
        (2, "parent", json!(parent)),
        (3, "force", json!(true)),
        (2, "replace", json!(true)),
        (10, "noop", json!(true)),
        (24, "size", json!("1 Gig")),
        (24, "sise", json!(1)),
    ];
    let chosen =
        options.into_iter().filter(|(chances, _, value)| one_in(rng, *chances) && !value.is_null());
    let mut attributes: Attributes = chosen.map(|(_, name, value)| (name.into(), value)).collect();
    attributes.extend([("name".into(), name.into()), ("key".into(), KEY.into())]);
    Declaration::new("disk", title, attributes)
}

fn manifest(rng: &mut Rng, disks: &Disks) -> Vec<Declaration> {
    let mut manifest = Vec::new();
    for name in NAMES {
        // Under another title, a disk may be declared twice, and Puppet doesn't keep it from purge.
        for (chances, title) in [(7, name.into()), (1, format!("also-{name}"))] {
            if rng.u8(..12) < chances {
                manifest.push(declaration(rng, title, name, disks));
            }
        }
    }
    let titles: Vec<_> = manifest.iter().map(|it| it.title.clone()).collect();
    for declaration in &mut manifest {
        let link = rng.choice(["require", "before", "subscribe"]).unwrap();
        let other = rng.choice(&titles).filter(|_| one_in(rng, 6));
        declaration.attributes.extend(other.map(|it| (link.into(), format!("Disk[{it}]").into())));
    }
    if one_in(rng, 3) {
        let attributes = json!({ "ensure": "absent", "force": one_in(rng, 4), "key": KEY });
        let removal =
            |name| Declaration::new("disk", name, attributes.as_object().unwrap().clone());
        let unmanaged = disks.keys().filter(|name| !titles.contains(name));
        manifest.extend(unmanaged.map(|name| Declaration { purge: true, ..removal(name) }));
    }
    manifest.iter_mut().for_each(|it| it.set_defaults(json!({ "owner": OWNER })));
    rng.shuffle(&mut manifest);
    manifest
}

impl Case {
    pub fn new(seed: u64) -> Self {
        // The pauses between retries take their jitter from the thread's generator.
        fastrand::seed(seed);
        let mut rng = Rng::with_seed(seed);
        let disks = disks(&mut rng);
        let manifest = manifest(&mut rng, &disks);
        let (is_conditional, concurrency) = (rng.bool(), rng.usize(1..5));
        let server = Server { disks, is_conditional, rng, ..Server::default() };
        Self { manifest, wire: Wire(Arc::new(Mutex::new(server))), concurrency }
    }

    /// A case with conditional writes, that has no disks and no manifest yet.
    pub fn empty(seed: u64) -> Self {
        let case = Self { manifest: Vec::new(), ..Self::new(seed) };
        case.server().disks.clear();
        case.server().is_conditional = true;
        case
    }

    pub fn server(&self) -> MutexGuard<'_, Server> {
        lock(&self.wire.0)
    }

    /// Runs the manifest while one request in `fault_interval` fails, or none if that is zero.
    pub async fn run(&self, mode: Mode, fault_interval: u8) -> Trace {
        self.server().fault_interval = fault_interval;
        let before = self.server().disks.clone();
        let registry = if self.server().is_conditional { &CONDITIONAL } else { &UNCONDITIONAL };
        WIRE.set(Some(self.wire.clone()));
        let limits =
            Limits { request_timeout: Duration::from_secs(30), concurrency: self.concurrency };
        let mut settings = Settings::new("/".into(), limits);
        settings.remote = Some(Attributes::new());
        let session = Session::new(settings, Registry::clone(registry));
        let reports = Run::new(&session, self.manifest.clone()).converge_all(mode, |_, _| {}).await;
        let writes = std::mem::take(&mut self.server().log);
        Trace { before, reports, writes, after: self.server().disks.clone() }
    }
}
