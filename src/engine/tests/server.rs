//! A server of disks in memory, behind a transport that fails as a seed tells it to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fastrand::Rng;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::to_string;

use crate::model::{Holder, Ownership, lock};
use crate::transport::http::{Failure, Request, Transport};

/// A secret that the server quotes in its errors, and that no report may show.
pub const KEY: &str = "hunter2-hunter2";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Disk {
    pub name: String,
    pub size: u8,
    pub format: u8,
    /// The disk that it lies in, and is removed with.
    pub parent: Option<String>,
    /// A disk that it is removed with, which no declaration shows.
    pub owner: Option<String>,
    /// No two disks should share an image, but the server doesn't check.
    pub image: Option<String>,
    pub has_data: bool,
    /// Whether a prune has to wait before it takes the disk.
    pub is_secret: bool,
    pub is_ours: bool,
    pub is_kept: bool,
    pub holders: BTreeSet<Holder>,
    /// In seconds since 1970.
    pub dropped_at: Option<i64>,
    pub uid: u32,
    pub version: u32,
}

impl Disk {
    pub fn ownership(&self) -> Ownership {
        let dropped_at = self.dropped_at.map(|second| Timestamp::from_second(second).unwrap());
        let Self { is_ours: is_created, is_kept, holders, .. } = self.clone();
        Ownership { is_created, holders, is_kept, dropped_at, is_other_tools: false }
    }

    pub fn with(&self, ownership: Ownership) -> Self {
        let Ownership { is_created: is_ours, holders, dropped_at, .. } = ownership;
        Self { is_ours, holders, dropped_at: dropped_at.map(Timestamp::as_second), ..self.clone() }
    }
}

pub type Disks = BTreeMap<String, Disk>;

/// The disks that are removed along with the named one, at any depth.
pub fn dependents<'a>(disks: &'a Disks, name: &str) -> Vec<&'a Disk> {
    let mut found: Vec<&Disk> = Vec::new();
    // Parents and owners sort before what they hold.
    for disk in disks.values() {
        let mut holders = disk.parent.iter().chain(&disk.owner);
        if holders.any(|holder| holder == name || found.iter().any(|it| it.name == *holder)) {
            found.push(disk);
        }
    }
    found
}

/// A write that took effect.
#[derive(Debug)]
pub struct Landed {
    pub method: http::Method,
    pub name: String,
    pub destroyed: Vec<Disk>,
}

#[derive(Default)]
pub struct Server {
    pub disks: Disks,
    /// The IDs of the bundles that are installed.
    pub bundles: BTreeSet<String>,
    pub log: Vec<Landed>,
    /// Whether it turns down a write that is outdated or comes twice.
    pub is_conditional: bool,
    /// One request in so many fails. Zero means none.
    pub fault_interval: u8,
    pub rng: Rng,
}

impl Server {
    fn serve(&mut self, request: &Request) -> (u16, String) {
        let url = request.path_and_query();
        let (path, query) = url.split_once('?').unwrap_or((&url, ""));
        let name = path.trim_start_matches('/');
        let live = self.disks.get(name).cloned();
        if !request.writes {
            return match live {
                _ if name.is_empty() => (200, to_string(&self.disks).unwrap()),
                Some(disk) => (200, to_string(&disk).unwrap()),
                None => (404, String::new()),
            };
        }
        let mut disk: Disk = serde_json::from_slice(&request.body).unwrap();
        let is_outdated = |live: &Disk| (live.uid, live.version) != (disk.uid, disk.version);
        let mut destroyed = Vec::new();
        match (request.method.as_str(), live) {
            (_, Some(live)) if self.is_conditional && is_outdated(&live) => {
                return (409, String::new());
            }
            ("POST", live) => {
                destroyed.extend(live);
                disk.uid = self.rng.u32(1000..);
            }
            (_, None) => return (404, String::new()),
            ("PUT", Some(live)) => disk.version = live.version + 1,
            (_, Some(live)) => {
                let along = dependents(&self.disks, name).into_iter().filter(|_| query.is_empty());
                destroyed.extend(along.cloned().chain([live]));
            }
        }
        destroyed.iter().for_each(|gone| drop(self.disks.remove(&gone.name)));
        if request.method != "DELETE" {
            self.disks.insert(name.into(), disk.clone());
        }
        self.log.push(Landed { method: request.method.clone(), name: name.into(), destroyed });
        (200, to_string(&disk).unwrap())
    }
}

#[derive(Clone, Copy)]
enum Fault {
    NotSent,
    /// Turned down with this status.
    Refused(u16),
    /// Another writer gets there first.
    Overtaken,
    /// What comes in place of the reply, and whether the request was served first.
    Spoilt(Spoilt, bool),
}

#[derive(Clone, Copy)]
enum Spoilt {
    Reset,
    Silence,
    Status(u16),
    Garbage,
}

impl Fault {
    fn pick(rng: &mut Rng) -> Self {
        let spoilt = match rng.u8(..10) {
            0 => return Self::NotSent,
            1 => return Self::Refused(429),
            2 => return Self::Refused(rng.choice([403, 422]).unwrap()),
            3 => return Self::Overtaken,
            4 | 5 => Spoilt::Reset,
            6 => Spoilt::Silence,
            7 => Spoilt::Status(500),
            8 => Spoilt::Status(503),
            _ => return Self::Spoilt(Spoilt::Garbage, true),
        };
        Self::Spoilt(spoilt, rng.bool())
    }
}

#[derive(Clone)]
pub struct Wire(pub Arc<Mutex<Server>>);

#[async_trait]
impl Transport for Wire {
    async fn send(&self, request: &Request) -> Result<http::Response<Bytes>, Failure> {
        // Uneven delays shuffle the resources that run side by side.
        let (delay, fault) = {
            let Server { rng, fault_interval, .. } = &mut *lock(&self.0);
            let fails = *fault_interval > 0 && rng.u8(..*fault_interval) == 0;
            (rng.u64(..20), fails.then(|| Fault::pick(rng)))
        };
        tokio::time::sleep(Duration::from_millis(delay)).await;
        let serve = || lock(&self.0).serve(request);
        let (status, body) = match fault {
            None => serve(),
            Some(Fault::NotSent) => return Err(Failure::NotSent("refused".into())),
            Some(Fault::Refused(status)) => (status, format!("not with {KEY}")),
            Some(Fault::Overtaken) => {
                lock(&self.0).disks.values_mut().for_each(|disk| disk.version += 1);
                serve()
            }
            Some(Fault::Spoilt(spoilt, is_served)) => {
                is_served.then(serve);
                match spoilt {
                    Spoilt::Reset => return Err(Failure::Lost("reset".into())),
                    Spoilt::Silence => std::future::pending().await,
                    Spoilt::Status(status) => (status, format!("broken by {KEY}")),
                    Spoilt::Garbage => (200, "<html>".into()),
                }
            }
        };
        Ok(http::Response::builder().status(status).body(body.into()).unwrap())
    }
}
