//! What the monitors know: their addresses, the keys that they allow, and who is signed in.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use serde::Deserialize;

use super::call::Call;
use super::client::{Client, Context};
use crate::model::{Error, Result};
use crate::support::cache::{Age, Cached};
use crate::support::rbd::key::KeyType;
use crate::support::rbd::{Mount, monitor};

/// What `ceph mon dump` prints.
#[derive(Deserialize)]
pub struct Monitors {
    fsid: String,
    /// The addresses by which the target's settings know them.
    #[serde(skip)]
    configured: Vec<String>,
    mons: Vec<Monitor>,
    /// The ranks of those that are up.
    quorum: Vec<u32>,
    /// Missing before there were two types of key.
    auth_allowed_ciphers: Option<Vec<Cipher>>,
}

#[derive(Deserialize)]
struct Monitor {
    rank: u32,
    name: String,
    public_addrs: Addresses,
}

#[derive(Deserialize)]
struct Addresses {
    addrvec: Vec<Address>,
}

#[derive(Deserialize)]
struct Address {
    /// `v1` for msgr1, or `v2`.
    #[serde(default, rename = "type")]
    protocol: String,
    addr: String,
}

#[derive(Deserialize)]
struct Cipher {
    name: String,
}

/// Whether a volume's image is in a given cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Serves {
    No,
    /// The volume names its monitors by names that the cluster doesn't know, or names none.
    Maybe,
    Surely,
}

impl Monitors {
    pub async fn read(client: &Client) -> Result<Self> {
        let configured = client.config.monitors.clone();
        client.fetch(Call::ceph("mon dump")).await.map(|dump| Self { configured, ..dump })
    }

    /// As [`read`](Self::read), but once for a run.
    pub async fn of(context: &Context<'_>) -> Result<Arc<Self>> {
        let read = async { Self::read(context.client).await.map(Arc::new) };
        context.memo.get::<Cached<Arc<Self>>>().get(Age::Any, read).await
    }

    pub fn addresses(&self) -> Vec<String> {
        self.mons.iter().flat_map(|it| &it.public_addrs.addrvec).map(|it| it.addr.clone()).collect()
    }

    /// Tells by what the volume names, and asks neither those monitors nor a name server. `cluster_id` is
    /// ceph-csi's, which is often the fsid.
    pub fn serves(&self, monitors: &[String], cluster_id: Option<&str>) -> Serves {
        // A monitor is usually named after its host.
        let is_named = |(host, _): &(String, u16)| {
            let names = [host.as_str(), host.split('.').next().unwrap_or_default()];
            let is_own = |name| self.mons.iter().any(|it| it.name.eq_ignore_ascii_case(name));
            host.parse::<IpAddr>().is_err() && names.into_iter().any(is_own)
        };
        let addresses = self.addresses();
        let overlaps =
            [&addresses, &self.configured].iter().any(|it| monitor::overlap(it, monitors));
        if overlaps || cluster_id == Some(&self.fsid) || monitor::set(monitors).iter().any(is_named)
        {
            Serves::Surely
        } else if monitor::are_apart(&addresses, monitors) {
            Serves::No
        } else {
            Serves::Maybe
        }
    }

    /// If some of these are its monitors, the addresses that would pass for another cluster's beside them.
    pub fn apart_from(&self, named: &[String]) -> Vec<String> {
        let (is_own, mut all) = (self.serves(named, None) == Serves::Surely, self.addresses());
        all.retain(|it| is_own && monitor::are_apart(named, std::slice::from_ref(it)));
        all
    }

    /// Whether a volume has this cluster's fsid for its ID, and only addresses that are none of its monitors'.
    pub fn is_misaddressed(&self, monitors: &[String], cluster_id: Option<&str>) -> bool {
        cluster_id == Some(&self.fsid) && self.serves(monitors, None) == Serves::No
    }

    pub fn may_serve(&self, Mount { image, cluster_id, .. }: &Mount) -> bool {
        self.serves(&image.monitors, cluster_id.as_deref()) != Serves::No
    }

    /// Refuses monitors that are named only by their ports for msgr2, which `rbd map` speaks unasked only from Ceph 20
    /// on. The nodes of a cluster that has no other ports must have been set up for it.
    pub fn check_msgr1(&self, monitors: &[String]) -> Result<()> {
        let all = self.mons.iter().flat_map(|it| &it.public_addrs.addrvec);
        let [older, newer] = ["v1", "v2"].map(|protocol| {
            Vec::from_iter(
                all.clone().filter(|it| it.protocol == protocol).map(|it| it.addr.clone()),
            )
        });
        let ports = |list| BTreeSet::from_iter(monitor::set(list).into_iter().map(|it| it.1));
        let named = ports(monitors);
        if older.is_empty()
            || !named.is_disjoint(&ports(&older))
            || named.is_disjoint(&ports(&newer))
        {
            return Ok(());
        }
        let problem =
            format!("the kernel speaks msgr1, and the monitors {} only msgr2", monitors.join(" "));
        Err(Error::refused(problem).hint(format!("Name {} too", older.join(" "))))
    }

    /// The types of key that can sign in. `None` for a Ceph that knows only `aes`.
    pub fn allowed_keys(&self) -> Option<Vec<&str>> {
        Some(self.auth_allowed_ciphers.as_ref()?.iter().map(|it| it.name.as_str()).collect())
    }

    pub fn allows(&self, kind: KeyType) -> bool {
        self.allowed_keys().map_or(kind == KeyType::Aes, |all| all.contains(&&*kind.to_string()))
    }

    /// A setting as the leading monitor has it, if the credentials may ask. `ceph config get` would miss what its
    /// ceph.conf says.
    pub async fn setting<T: FromStr>(&self, client: &Client, name: &str) -> Option<T> {
        let leader = self.mons.iter().find(|it| self.quorum.first() == Some(&it.rank))?;
        let call = Call::ceph("tell").operand(format!("mon.{}", leader.name));
        let call = call.operand("config").operand("get").operand(name);
        client.fetch::<BTreeMap<String, String>>(call).await.ok()?.get(name)?.parse().ok()
    }

    /// The addresses from which a user is signed in. Each client has a session with one monitor.
    pub async fn sessions(&self, client: &Client, entity: &str) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Session {
            entity_name: String,
            socket_addr: Address,
        }
        let mut addresses = Vec::new();
        for Monitor { name, .. } in self.mons.iter().filter(|it| self.quorum.contains(&it.rank)) {
            let call = Call::ceph("tell").operand(format!("mon.{name}")).operand("sessions");
            let own = client
                .fetch::<Vec<Session>>(call)
                .await?
                .into_iter()
                .filter(|it| it.entity_name == entity);
            addresses.extend(own.map(|it| it.socket_addr.addr.trim_end_matches(":0").into()));
        }
        Ok(addresses)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn monitors_need_a_port_for_msgr1_where_the_cluster_has_one() {
        let all = [("v2", "10.0.0.1:3300"), ("v1", "10.0.0.1:6789")]
            .map(|(protocol, addr)| json!({ "type": protocol, "addr": addr }));
        for (named, addresses, is_sound) in [
            ("10.0.0.1:3300", &all[..], false),
            ("v2:ceph-a,ceph-b:3300", &all, false),
            ("ceph-a", &all, true),
            ("ceph-a:3300,ceph-a:6789", &all, true),
            ("[v2:10.0.0.1:3300,v1:10.0.0.1:6789]", &all, true),
            ("proxy:7000", &all, true),
            ("10.0.0.1:3300", &all[..1], true),
        ] {
            let mons =
                json!([{ "rank": 0, "name": "a", "public_addrs": { "addrvec": addresses } }]);
            let dump = Monitors::deserialize(json!({ "fsid": "", "quorum": [0], "mons": mons }));
            assert_eq!(dump.unwrap().check_msgr1(&[named.into()]).is_ok(), is_sound, "{named}");
        }
    }

    #[test]
    fn knows_its_own_volumes_by_address_by_name_or_by_fsid() {
        let addresses = json!({ "addrvec": [{ "addr": "10.0.0.1:3300" }] });
        let mons = json!([{ "rank": 0, "name": "ceph-a", "public_addrs": addresses }]);
        let dump = Monitors::deserialize(json!({ "fsid": "f51d", "quorum": [0], "mons": mons }));
        let monitors = Monitors { configured: vec!["mon.example.com".into()], ..dump.unwrap() };
        for (named, cluster_id, expected) in [
            ("10.0.0.9 10.0.0.1:6789", None, Serves::Surely),
            ("CEPH-A.example.com:6789", None, Serves::Surely),
            ("v2:mon.example.com", None, Serves::Surely),
            ("", Some("f51d"), Serves::Surely),
            ("", Some("main"), Serves::Maybe),
            ("ceph-ab", None, Serves::Maybe),
            ("[fd00::1]", None, Serves::Maybe),
            ("10.0.0.9", Some("main"), Serves::No),
            ("10.0.0.1:7000", None, Serves::No),
        ] {
            let list = Vec::from_iter(named.split_whitespace().map(String::from));
            assert_eq!(monitors.serves(&list, cluster_id), expected, "{named}");
        }
        for (named, id, expected) in [
            ("10.0.0.9", "f51d", true),
            ("10.0.0.1", "f51d", false),
            ("ceph-z", "f51d", false),
            ("10.0.0.9", "main", false),
        ] {
            assert_eq!(monitors.is_misaddressed(&[named.into()], Some(id)), expected, "{named}");
        }
    }
}
