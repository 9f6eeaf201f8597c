//! What a cluster says about its ceph-csi: the drivers, their Ceph clusters, and whom a Secret signs in as.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;

use super::spec::Reference;
use super::{Context, monitor};
use crate::kubernetes::object::ANY_NAMESPACE;
use crate::kubernetes::{Collection, Object};
use crate::resource::{Error, ErrorKind, Result, lock};

/// The driver's name. Rook puts its namespace and a dot in front.
pub const DRIVER: &str = "rbd.csi.ceph.com";
const DRIVERS: Collection = Collection::new("storage.k8s.io/v1", "CSIDriver", "csidrivers");
const CONFIG_MAPS: Collection = Collection::new("v1", "ConfigMap", "configmaps");
pub const SECRETS: Collection = Collection::new("v1", "Secret", "secrets");

/// The ConfigMaps that list Ceph clusters, and the key in each.
const CONFIGS: [(&str, &str); 2] =
    [("ceph-csi-config", "config.json"), ("rook-ceph-csi-config", "csi-cluster-config-json")];

/// The first Kubernetes version without the in-tree driver.
const IN_TREE_REMOVED: (u32, u32) = (1, 31);

/// How old an answer may be.
#[derive(Clone, Copy)]
pub enum Age {
    /// From any time in this run: enough to show a volume, or to find it in sync.
    Any,
    /// Recent enough to write by, yet shared by the volumes that are created together.
    Recent,
    Now,
}

/// Runs a check on remembered answers, and again on fresh ones before it may fail.
pub async fn confirmed<T, Check: Future<Output = Result<T>>>(
    age: Age,
    check: impl Fn(Age) -> Check,
) -> Result<T> {
    match check(age).await {
        Err(error) if error.kind == ErrorKind::Refused => check(Age::Now).await,
        outcome => outcome,
    }
}

struct Remembered<T>(tokio::sync::Mutex<Option<(Instant, Result<T>)>>);

impl<T> Default for Remembered<T> {
    fn default() -> Self {
        Self(None.into())
    }
}

impl<T: Clone> Remembered<T> {
    async fn get(&self, age: Age, fetch: impl Future<Output = Result<T>>) -> Result<T> {
        let oldest = match age {
            Age::Any => Duration::MAX,
            Age::Recent => Duration::from_secs(2),
            Age::Now => Duration::ZERO,
        };
        let mut slot = self.0.lock().await;
        if let Some((_, answer)) = slot.as_ref().filter(|(asked, _)| asked.elapsed() < oldest) {
            return answer.clone();
        }
        let answer = fetch.await;
        let lasting = answer.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Denied);
        *slot = lasting.then(|| (Instant::now(), answer.clone()));
        answer
    }
}

#[derive(Default)]
struct Answers {
    version: Remembered<String>,
    drivers: Remembered<Vec<String>>,
    clusters: Remembered<Arc<Vec<CephCluster>>>,
    logins: Mutex<HashMap<String, Arc<Remembered<Login>>>>,
}

pub fn is_rbd_driver(name: &str) -> bool {
    name.strip_suffix(DRIVER).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('.'))
}

/// The keys of the objects that tell how ceph-csi is installed, should a run declare them.
pub fn settings_keys() -> impl Iterator<Item = String> {
    let drivers =
        [DRIVER.into(), format!("rook-ceph.{DRIVER}")].map(|name| DRIVERS.key(None, &name));
    drivers.into_iter().chain(CONFIGS.map(|(name, _)| CONFIG_MAPS.key(Some(ANY_NAMESPACE), name)))
}

/// Under noop, whether a real run would have changed those objects by now.
pub fn is_unfinished(context: &Context<'_>) -> bool {
    context.noop && settings_keys().any(|key| context.would_have_written(&key))
}

/// Whether this cluster is too new to mount in-tree volumes.
pub async fn lacks_in_tree(context: &Context<'_>) -> Result<bool> {
    let version =
        context.memo.get::<Answers>().version.get(Age::Any, context.client.version()).await?;
    let mut numbers =
        version.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
    let parsed = numbers.next().zip(numbers.next());
    parsed.map(|parsed| parsed >= IN_TREE_REMOVED).ok_or_else(|| {
        Error::new(
            ErrorKind::Unreachable,
            format!("the server's version '{version}' can't be read"),
        )
        .hint("Set `driver`")
    })
}

/// The names of the installed RBD drivers.
pub async fn drivers(context: &Context<'_>, age: Age) -> Result<Vec<String>> {
    let fetch = async {
        let all = context.client.list(&DRIVERS, None).await?;
        Ok(all
            .iter()
            .map(Object::name)
            .filter(|name| is_rbd_driver(name))
            .map(String::from)
            .collect())
    };
    context.memo.get::<Answers>().drivers.get(age, fetch).await
}

/// One entry of a driver's ConfigMap.
#[derive(Clone, Debug, Deserialize)]
pub struct CephCluster {
    #[serde(rename = "clusterID")]
    pub id: String,
    #[serde(default)]
    monitors: Option<Vec<String>>,
    #[serde(skip)]
    namespace: String,
}

impl CephCluster {
    pub fn monitors(&self) -> &[String] {
        self.monitors.as_deref().unwrap_or_default()
    }

    /// The driver that reads the ConfigMap that this entry is in.
    fn driver<'a>(&self, drivers: &'a [String]) -> Option<&'a String> {
        let named = |name: &str| drivers.iter().find(|driver| *driver == name);
        named(&format!("{}.{DRIVER}", self.namespace))
            .or_else(|| named(DRIVER))
            .or(drivers.first().filter(|_| drivers.len() == 1))
    }
}

#[derive(Deserialize)]
struct Data {
    #[serde(default)]
    data: BTreeMap<String, String>,
}

pub async fn clusters(context: &Context<'_>, age: Age) -> Result<Arc<Vec<CephCluster>>> {
    let fetch = async {
        let mut clusters = Vec::new();
        for (name, key) in CONFIGS {
            for config in context
                .client
                .list_selected(&CONFIG_MAPS, "fieldSelector", &format!("metadata.name={name}"))
                .await?
            {
                let namespace = config.namespace().unwrap_or_default();
                let Some(text) = config.parse::<Data>()?.data.remove(key) else { continue };
                match serde_json::from_str::<Vec<CephCluster>>(&text) {
                    Ok(listed) => clusters.extend(
                        listed
                            .into_iter()
                            .map(|entry| CephCluster { namespace: namespace.into(), ..entry }),
                    ),
                    Err(_) => context.warnings.add(format!(
                        "{key} in ConfigMap {namespace}/{name} is not a list of Ceph clusters"
                    )),
                }
            }
        }
        Ok(Arc::new(clusters))
    };
    context.memo.get::<Answers>().clusters.get(age, fetch).await
}

/// The entries that have these monitors. Failing that, those that share one: monitors come and go.
pub fn with_monitors<'a>(clusters: &'a [CephCluster], monitors: &[String]) -> Vec<&'a CephCluster> {
    let wanted = monitor::set(monitors);
    let exact: Vec<_> =
        clusters.iter().filter(|cluster| monitor::set(cluster.monitors()) == wanted).collect();
    if exact.is_empty() {
        clusters.iter().filter(|cluster| monitor::overlap(cluster.monitors(), monitors)).collect()
    } else {
        exact
    }
}

/// The driver and cluster ID for a volume: by `id` if there is one, else by its monitors.
pub fn choose(
    drivers: &[String],
    clusters: &[CephCluster],
    id: Option<&str>,
    monitors: &[String],
) -> Result<(String, String)> {
    if drivers.is_empty() {
        return Err(Error::refused(format!(
            "the cluster has no CSIDriver named {DRIVER}, so nothing could mount the volume"
        ))
        .hint("Install ceph-csi first"));
    }
    let matching = match id {
        Some(id) => clusters.iter().filter(|cluster| cluster.id == id).collect(),
        None => with_monitors(clusters, monitors),
    };
    let mut choices: Vec<(String, String)> = matching
        .iter()
        .filter_map(|cluster| Some((cluster.driver(drivers)?.clone(), cluster.id.clone())))
        .collect();
    choices.sort();
    choices.dedup();
    match (choices.as_slice(), id, drivers) {
        ([only], _, _) => Ok(only.clone()),
        ([], Some(id), [driver]) => Ok((driver.clone(), id.into())),
        (_, Some(id), _) => Err(Error::refused(format!(
            "can't tell which of the drivers {} serves cluster '{id}'",
            drivers.join(", ")
        ))
        .hint("List that cluster in the ConfigMap of exactly one")),
        ([], None, _) => {
            Err(mismatch("no Ceph cluster that ceph-csi knows has", monitors, clusters.iter()))
        }
        (_, None, _) => Err(mismatch("several Ceph clusters have", monitors, matching.into_iter())),
    }
}

fn mismatch<'a>(
    problem: &str,
    monitors: &[String],
    candidates: impl Iterator<Item = &'a CephCluster>,
) -> Error {
    let describe = |cluster: &CephCluster| {
        format!(
            "'{}' ({}, in namespace {})",
            cluster.id,
            cluster.monitors().join(" "),
            cluster.namespace
        )
    };
    let listed = candidates.map(describe).reduce(|all, next| format!("{all}, {next}"));
    let listed = listed.unwrap_or_else(|| {
        format!("none, in any ConfigMap named {}", CONFIGS.map(|(name, _)| name).join(" or "))
    });
    Error::refused(format!(
        "{problem} the monitors {}; the candidates are {listed}",
        monitors.join(" ")
    ))
    .hint("Set cluster_id")
}

/// What ceph-csi makes of a Secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Login {
    NoSecret,
    NoKey,
    As(String),
}

pub async fn login(context: &Context<'_>, secret: &Reference, age: Age) -> Result<Login> {
    let fetch = async {
        match context.client.get(&SECRETS, secret.namespace.as_deref(), &secret.name).await? {
            Some(found) => Ok(login_of(&found.parse::<Data>()?.data)),
            None => Ok(Login::NoSecret),
        }
    };
    let slot = Arc::clone(
        lock(&context.memo.get::<Answers>().logins).entry(secret.to_string()).or_default(),
    );
    slot.get(age, fetch).await
}

fn login_of(data: &BTreeMap<String, String>) -> Login {
    let entry = |key: &str| data.get(key).filter(|value| !value.is_empty());
    let text = |key: &str| String::from_utf8(BASE64_STANDARD.decode(entry(key)?).ok()?).ok();
    // With the in-tree `key`, ceph-csi ignores `userID` and `userKey`.
    match (entry("key"), entry("userKey"), text("userID")) {
        (Some(_), ..) => Login::As(text("adminId").unwrap_or_else(|| "admin".into())),
        (None, Some(_), Some(user)) => Login::As(user),
        _ => Login::NoKey,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strings(texts: &[&str]) -> Vec<String> {
        texts.iter().map(|text| text.to_string()).collect()
    }

    #[test]
    fn chooses_by_monitors_and_pairs_rook_with_its_namespace() {
        let cluster = |id: &str, namespace: &str, monitors| CephCluster {
            id: id.into(),
            namespace: namespace.into(),
            monitors: Some(strings(monitors)),
        };
        let clusters = [
            cluster("plain", "csi", &["a", "b"]),
            cluster("wide", "csi", &["a", "b", "c"]),
            cluster("rook", "rook", &["r:3300"]),
        ];
        let drivers = strings(&[DRIVER, "rook.rbd.csi.ceph.com"]);
        let pick = |id, monitors| {
            choose(&drivers, &clusters, id, &strings(monitors))
                .map(|(driver, id)| format!("{id} by {driver}"))
        };
        assert_eq!(pick(None, &["b:6789", "a"]).unwrap(), "plain by rbd.csi.ceph.com");
        assert_eq!(pick(None, &["c"]).unwrap(), "wide by rbd.csi.ceph.com");
        assert_eq!(pick(Some("rook"), &["a"]).unwrap(), "rook by rook.rbd.csi.ceph.com");
        assert!(pick(None, &["a"]).unwrap_err().message.starts_with("several"));
        assert!(
            pick(None, &["z"]).unwrap_err().message.contains("'rook' (r:3300, in namespace rook)")
        );
    }

    #[test]
    fn an_in_tree_key_signs_in_as_admin_whatever_else_is_there() {
        let login = |entries: &[(&str, &str)]| {
            login_of(
                &entries
                    .iter()
                    .map(|(key, value)| (key.to_string(), BASE64_STANDARD.encode(value)))
                    .collect(),
            )
        };
        assert_eq!(login(&[("userID", "kube"), ("userKey", "k")]), Login::As("kube".into()));
        assert_eq!(
            login(&[("userID", "kube"), ("userKey", "k"), ("key", "k")]),
            Login::As("admin".into())
        );
        assert_eq!(login(&[("key", "k"), ("adminId", "kube")]), Login::As("kube".into()));
        assert_eq!(login(&[("userKey", "k")]), Login::NoKey);
    }
}
