//! How ceph-csi is installed: its drivers, and the Ceph clusters that their ConfigMaps list.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::Value;

use crate::backends::kubernetes::api::{
    ANY_NAMESPACE, CONFIG_MAPS, Collection, Context, Filter, Object, tree,
};
use crate::backends::kubernetes::cluster::view;
use crate::model::{Error, ErrorKind, Key, Result, unless_denied};
use crate::support::cache::{Age, Cached};
use crate::support::rbd::{DRIVER, has_rbd_name, monitor};

static DRIVERS: Collection =
    Collection::new(["storage.k8s.io/v1", "CSIDriver", "csidrivers"], false);

const ROOK_CONFIG: &str = "rook-ceph-csi-config";
/// The ConfigMaps that list Ceph clusters, and the key in each.
const CONFIGS: [(&str, &str); 2] =
    [("ceph-csi-config", "config.json"), (ROOK_CONFIG, "csi-cluster-config-json")];

/// The first Kubernetes version without the in-tree driver.
const IN_TREE_REMOVED: (u32, u32) = (1, 31);

#[derive(Default)]
struct Version(Cached<String>);

/// An installed CSIDriver.
#[derive(Clone, Debug)]
pub struct CsiDriver {
    pub name: String,
    /// Whether it is known to be ceph-csi's RBD driver.
    pub is_rbd: bool,
    /// Where Helm installed it, and so where its ConfigMap is.
    helm_namespace: Option<String>,
}

/// One entry of a driver's ConfigMap: a Ceph cluster, or one RADOS namespace in it.
#[derive(Clone, Debug)]
pub struct Entry {
    pub id: String,
    pub monitors: Vec<String>,
    pub rados_namespace: String,
    /// Rook adds such an entry for each CephFS subvolume group, beside the cluster's own.
    has_subvolume_group: bool,
    /// The namespace and name of its ConfigMap.
    config: (String, &'static str),
}

impl Entry {
    /// Whether its ID is a hash. Rook adds such an entry for a pool's implicit RADOS namespace, and it leads to the
    /// same images as the cluster's own.
    fn is_derived(&self) -> bool {
        self.id.len() == 32 && self.id.bytes().all(|byte| byte.is_ascii_hexdigit())
    }
}

/// What a volume asks of ceph-csi.
#[derive(Clone, Copy, Default)]
pub struct Inquiry<'a> {
    pub driver: Option<&'a str>,
    pub cluster_id: Option<&'a str>,
    pub monitors: &'a [String],
}

/// The driver and cluster ID that answer an [`Inquiry`].
#[derive(Debug)]
pub struct Choice {
    pub driver: String,
    pub cluster_id: String,
    /// `None` if the ID was declared, and no ConfigMap that can be read lists it.
    pub entry: Option<Entry>,
}

/// The keys of the objects that tell how ceph-csi is installed, should a run declare them.
pub fn settings_keys(driver: Option<&str>) -> impl Iterator<Item = Key> {
    let usual = [DRIVER.into(), format!("rook-ceph.{DRIVER}")];
    let drivers = usual.into_iter().chain(driver.map(String::from));
    let configs = CONFIGS.map(|(name, _)| CONFIG_MAPS.key(Some(ANY_NAMESPACE), name));
    drivers.map(|name| DRIVERS.key(None, &name)).chain(configs)
}

/// Whether this cluster is too new to mount in-tree volumes.
pub async fn lacks_in_tree(context: &Context<'_>) -> Result<bool> {
    let version = context.memo.get::<Version>().0.get(Age::Any, context.client.version()).await?;
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
    let problem = format!("the server's version '{version}' can't be read");
    let unreadable = Error::new(ErrorKind::Unreachable, problem).hint("Set `driver`");
    Ok(numbers.next().zip(numbers.next()).ok_or(unreadable)? >= IN_TREE_REMOVED)
}

/// Every installed CSIDriver.
pub async fn drivers(context: &Context<'_>, age: Age) -> Result<Vec<CsiDriver>> {
    let table = view::list(context, DRIVERS.all(), age).await?;
    Ok(table.all().iter().map(CsiDriver::of).collect())
}

impl CsiDriver {
    fn of(object: &Object) -> Self {
        // Helm's `driverName` can be anything, but the chart labels what it makes.
        let is_rbd = is_from_chart(object) || has_rbd_name(object.name());
        let helm_namespace = object.annotation("meta.helm.sh/release-namespace").map(String::from);
        Self { name: object.name().into(), is_rbd, helm_namespace }
    }

    /// Whether it is known to read the ConfigMap in that namespace.
    fn is_installed_in(&self, namespace: &str) -> bool {
        self.name == format!("{namespace}.{DRIVER}")
            || self.helm_namespace.as_deref() == Some(namespace)
    }
}

/// The entries of every driver's ConfigMap. Rook 1.18 and later have theirs written to `ceph-csi-config`, and leave
/// the old one beside it, which nothing reads or updates any more.
pub async fn entries(context: &Context<'_>, age: Age) -> Result<Vec<Entry>> {
    Ok(lists(context, age).await?.into_iter().flatten().flatten().collect())
}

/// As [`entries`], by ConfigMap. `None` stands for one that is malformed.
pub async fn lists(context: &Context<'_>, age: Age) -> Result<Vec<Option<Vec<Entry>>>> {
    let (mut lists, mut namespaces) = (Vec::new(), BTreeSet::new());
    for (name, key) in CONFIGS {
        let query = CONFIG_MAPS.select(None, Filter::Named(name));
        for config in view::list(context, query, age).await?.all() {
            let (whole, namespace) = (config.value()?, config.namespace().unwrap_or_default());
            let Some(text) = whole["data"][key].as_str() else { continue };
            if !is_from_chart(&config) && !namespaces.insert(namespace.to_owned()) {
                continue;
            }
            let listed = parse_entries(text, (namespace.into(), name));
            if listed.is_none() {
                let config = config.key();
                context
                    .warnings
                    .add(format!("{key} in {config} is not a list of Ceph clusters. Repair it"));
            }
            lists.push(listed);
        }
    }
    Ok(lists)
}

/// Whether ceph-csi's own Helm chart made an object.
fn is_from_chart(object: &Object) -> bool {
    let mut labels = ["app", "chart"].iter().filter_map(|it| object.metadata().labels.get(*it));
    labels.any(|value| value.starts_with("ceph-csi-rbd"))
}

/// The declared monitors that an entry lacks. If it has none of them, they may be other names of the same.
pub fn unlisted(declared: &[String], listed: &[String]) -> Vec<String> {
    let (declared, listed) = (monitor::hosts(declared), monitor::hosts(listed));
    declared.difference(&listed).filter(|_| !declared.is_disjoint(&listed)).cloned().collect()
}

/// Reads the list as ceph-csi does: keys in any case, and the first entry of each ID.
fn parse_entries(text: &str, config: (String, &'static str)) -> Option<Vec<Entry>> {
    fn field<'a>(parent: &'a Value, name: &str) -> &'a Value {
        let mut fields = parent.as_object().into_iter().flatten();
        fields.rfind(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, it)| it)
    }
    let text_of = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let listed: Vec<Value> = serde_json::from_str(text).ok()?;
    let entries = listed.iter().map(|entry| Entry {
        id: text_of(field(entry, "clusterID")),
        monitors: tree::items(field(entry, "monitors")).iter().map(text_of).collect(),
        rados_namespace: text_of(field(field(entry, "rbd"), "radosNamespace")),
        has_subvolume_group: !text_of(field(field(entry, "cephFS"), "subvolumeGroup")).is_empty(),
        config: config.clone(),
    });
    Some(entries.filter(|entry| !entry.id.is_empty()).unique_by(|entry| entry.id.clone()).collect())
}

/// The ConfigMap entry that ceph-csi uses to mount a live volume, if that can be told.
pub async fn entry_of(context: &Context<'_>, driver: &str, id: &str) -> Result<Option<Entry>> {
    let entries = unless_denied(entries(context, Age::Any).await)?.unwrap_or_default();
    let mut listed: Vec<&Entry> = entries.iter().filter(|entry| entry.id == id).collect();
    if listed.len() > 1 {
        let drivers = unless_denied(drivers(context, Age::Any).await)?.unwrap_or_default();
        let installation = Installation::new(&drivers, &entries, Some(driver));
        listed.retain(|entry| installation.readers(entry).contains(&driver));
    }
    Ok(agreed(&listed).cloned())
}

/// One of the entries, provided that they all mean the same.
fn agreed<'a>(entries: &[&'a Entry]) -> Option<&'a Entry> {
    let first = *entries.first()?;
    let is_same_cluster = entries.iter().all(|it| monitor::overlap(&it.monitors, &first.monitors));
    (is_same_cluster && entries.iter().map(|it| &it.rados_namespace).all_equal()).then_some(first)
}

/// The RBD drivers of a cluster, and their entries.
pub struct Installation<'a> {
    drivers: Vec<&'a CsiDriver>,
    entries: &'a [Entry],
}

impl<'a> Installation<'a> {
    /// `named` is the driver that the volume names. It counts as an RBD driver, whatever it is called.
    pub fn new(drivers: &'a [CsiDriver], entries: &'a [Entry], named: Option<&str>) -> Self {
        let drivers = drivers.iter().filter(|it| it.is_rbd || named == Some(&it.name));
        Self { drivers: drivers.collect(), entries }
    }

    /// The drivers that may read an entry. No object ties a driver to its ConfigMap.
    fn readers(&self, entry: &Entry) -> Vec<&'a str> {
        let (namespace, name) = &entry.config;
        let mut readers = self.drivers.clone();
        if readers.iter().any(|driver| driver.is_installed_in(namespace)) {
            readers.retain(|driver| driver.is_installed_in(namespace));
            return readers.iter().map(|driver| driver.name.as_str()).collect();
        }
        let mut others = self.entries.iter().map(|it| &it.config).filter(|it| **it != entry.config);
        readers.retain(|driver| !others.clone().any(|(there, _)| driver.is_installed_in(there)));
        let has_plain_config = |(there, name): &(String, &str)| {
            *name != ROOK_CONFIG && !self.drivers.iter().any(|it| it.is_installed_in(there))
        };
        let has_plain_driver = readers.iter().any(|driver| driver.name == DRIVER);
        // Rook's drivers always have a prefix, and a lone plain ConfigMap is the plain driver's.
        match (*name == ROOK_CONFIG, others.any(has_plain_config)) {
            (true, plain) if plain || readers.len() > 1 => readers.retain(|it| it.name != DRIVER),
            (false, false) if has_plain_driver => readers.retain(|it| it.name == DRIVER),
            _ => {}
        }
        readers.iter().map(|driver| driver.name.as_str()).collect()
    }

    /// The entries of that ID that a driver may read.
    pub fn entries_for(&self, driver: &str, id: &str) -> Vec<&'a Entry> {
        self.entries.iter().filter(|it| it.id == id && self.readers(it).contains(&driver)).collect()
    }

    pub fn has_one_driver(&self) -> bool {
        self.drivers.len() == 1
    }

    /// The IDs that a driver is known to have.
    pub fn ids_of(&self, driver: &str) -> Vec<&'a str> {
        let read = self.entries.iter().filter(|entry| self.readers(entry) == [driver]);
        read.map(|entry| entry.id.as_str()).collect()
    }

    /// The driver and cluster ID for a volume: by the ID if there is one, else by its monitors.
    pub fn choose(&self, query: Inquiry<'_>) -> Result<Choice> {
        let names: Vec<&str> = self.drivers.iter().map(|driver| driver.name.as_str()).collect();
        let allowed = |name: &&str| query.driver.is_none_or(|named| named == *name);
        let candidates: Vec<&str> = names.iter().copied().filter(allowed).collect();
        if candidates.is_empty() {
            return Err(Error::refused(format!(
                "the cluster has no CSIDriver named {}, so nothing could mount the volume",
                query.driver.unwrap_or(DRIVER)
            ))
            .hint("Install ceph-csi first, or set csi_driver to its driver's name"));
        }
        let readers = |entry| self.readers(entry).into_iter().filter(allowed);
        let served: Vec<&Entry> =
            self.entries.iter().filter(|it| readers(it).next().is_some()).collect();
        let matching = match query.cluster_id {
            Some(id) => served.into_iter().filter(|entry| entry.id == id).collect(),
            None => by_monitors(&served, query.monitors)?,
        };
        let ids: BTreeSet<&str> = matching.iter().map(|entry| entry.id.as_str()).collect();
        let (Some(id), ..=1) = (query.cluster_id.or(ids.first().copied()), ids.len()) else {
            return Err(mismatch("several Ceph clusters have", query.monitors, &matching));
        };
        let drivers: BTreeSet<&str> = match matching.as_slice() {
            [] => candidates.into_iter().collect(),
            entries => entries.iter().flat_map(|entry| readers(entry)).collect(),
        };
        let Ok(&driver) = drivers.iter().exactly_one() else {
            let several = drivers.iter().join(", ");
            let problem =
                format!("can't tell which of the drivers {several} serves cluster '{id}'");
            return Err(Error::refused(problem).hint("Set csi_driver"));
        };
        let entry = agreed(&matching).cloned();
        Ok(Choice { driver: driver.into(), cluster_id: id.into(), entry })
    }
}

/// The entries that match these monitors best, or an error if none does. Monitors come and go, so one in
/// common is enough. They identify only a cluster, so an entry with a RADOS namespace is never picked.
fn by_monitors<'a>(entries: &[&'a Entry], monitors: &[String]) -> Result<Vec<&'a Entry>> {
    let overlapping = entries.iter().copied().filter(|it| monitor::overlap(&it.monitors, monitors));
    let (mut plain, scoped): (Vec<_>, Vec<_>) =
        overlapping.partition(|it| it.rados_namespace.is_empty());
    let rank = |entry: &&Entry| {
        (entry.has_subvolume_group, monitor::set(&entry.monitors) != monitor::set(monitors))
    };
    match plain.iter().map(rank).min() {
        Some(best) => plain.retain(|entry| rank(entry) == best),
        None if scoped.is_empty() => {
            return Err(mismatch("no Ceph cluster that ceph-csi knows has", monitors, entries));
        }
        None => {
            let hint = "Add an entry without rbd.radosNamespace to ceph-csi's ConfigMap. \
                        For an image in that namespace, set cluster_id";
            let error = mismatch("only entries with a RADOS namespace have", monitors, &scoped);
            return Err(error.hint(hint));
        }
    }
    let outranks = |one: &Entry, other: &Entry| {
        one.config == other.config
            && monitor::hosts(&one.monitors) == monitor::hosts(&other.monitors)
            && !one.is_derived()
            && other.is_derived()
    };
    Ok(plain.iter().copied().filter(|it| !plain.iter().any(|other| outranks(other, it))).collect())
}

fn mismatch(problem: &str, monitors: &[String], candidates: &[&Entry]) -> Error {
    let describe = |entry: &&Entry| {
        let Entry { id, monitors, rados_namespace, config: (namespace, _), .. } = entry;
        let scope = match rados_namespace.as_str() {
            "" => String::new(),
            name => format!(", RADOS namespace {name}"),
        };
        format!("'{id}' ({}{scope}, in namespace {namespace})", monitors.join(" "))
    };
    let listed = match candidates {
        [] => format!("none, in any ConfigMap named {}", CONFIGS.map(|(it, _)| it).join(" or ")),
        _ => candidates.iter().map(describe).join(", "),
    };
    let monitors = monitors.join(" ");
    Error::refused(format!("{problem} the monitors {monitors}; the candidates are {listed}"))
        .hint("Set cluster_id")
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::json;

    use super::*;

    pub fn driver(name: &str) -> CsiDriver {
        CsiDriver { is_rbd: has_rbd_name(name), name: name.into(), helm_namespace: None }
    }

    pub fn plain(namespace: &str, list: Value) -> Vec<Entry> {
        parse_entries(&list.to_string(), (namespace.into(), CONFIGS[0].0)).unwrap()
    }

    fn rook(namespace: &str, list: Value) -> Vec<Entry> {
        parse_entries(&list.to_string(), (namespace.into(), ROOK_CONFIG)).unwrap()
    }

    fn entry(id: &str, monitors: &[&str]) -> Value {
        json!({ "clusterID": id, "monitors": monitors })
    }

    /// "ID by DRIVER", or the error.
    fn pick(drivers: &[&str], entries: &[Entry], query: Inquiry<'_>, monitors: &[&str]) -> String {
        let drivers: Vec<_> = drivers.iter().map(|name| driver(name)).collect();
        let monitors: Vec<_> = monitors.iter().map(ToString::to_string).collect();
        let installation = Installation::new(&drivers, entries, query.driver);
        match installation.choose(Inquiry { monitors: &monitors, ..query }) {
            Ok(choice) => format!("{} by {}", choice.cluster_id, choice.driver),
            Err(error) => error.to_string(),
        }
    }

    fn by_monitors(entries: &[Entry], monitors: &[&str]) -> String {
        pick(&[DRIVER], entries, Inquiry::default(), monitors)
    }

    #[test]
    fn exact_monitors_win_over_shared_ones() {
        let entries = plain("csi", json!([entry("two", &["a", "b"]), entry("3", &["a,b", "c"])]));
        assert_eq!(by_monitors(&entries, &["b:6789", "a"]), "two by rbd.csi.ceph.com");
        assert_eq!(by_monitors(&entries, &["c"]), "3 by rbd.csi.ceph.com");
        assert!(by_monitors(&entries, &["a"]).starts_with("several"));
        assert!(by_monitors(&entries, &["z"]).contains("'two' (a b, in namespace csi)"));
    }

    #[test]
    fn monitors_never_pick_a_rados_namespace_however_it_is_spelled() {
        let tenant = json!({"ClusterId": "t", "monitors": ["a"], "RBD": {"radosnamespace": "x"}});
        let both = plain("csi", json!([tenant, entry("main", &["a", "b"])]));
        assert_eq!(by_monitors(&both, &["a"]), "main by rbd.csi.ceph.com");
        assert!(by_monitors(&plain("csi", json!([tenant])), &["a"]).contains("RADOS namespace x"));
    }

    #[test]
    fn a_subvolume_group_counts_only_for_want_of_another_entry() {
        let group =
            json!({"clusterID": "fs", "monitors": ["a"], "cephFS": {"subvolumeGroup": "csi"}});
        let both = plain("csi", json!([group, entry("main", &["a", "b"])]));
        assert_eq!(by_monitors(&both, &["a"]), "main by rbd.csi.ceph.com");
        assert_eq!(by_monitors(&plain("csi", json!([group])), &["a"]), "fs by rbd.csi.ceph.com");
    }

    #[test]
    fn the_entry_of_an_implicit_namespace_yields_to_the_clusters_own() {
        let hash = "2a74e5201e6ff9d15916ce2109c4f868";
        let implicit =
            json!({"clusterID": hash, "monitors": ["a", "b"], "rbd": {"radosNamespace": ""}});
        let both = plain("csi", json!([implicit, entry("main", &["b", "a"])]));
        for monitors in [&["a"][..], &["a", "b"]] {
            assert_eq!(by_monitors(&both, monitors), "main by rbd.csi.ceph.com");
        }
        assert!(by_monitors(&plain("csi", json!([implicit])), &["a"]).starts_with(hash));
        let apart = plain("csi", json!([implicit, entry("main", &["a", "c"])]));
        assert!(by_monitors(&apart, &["a"]).starts_with("several"));
    }

    #[test]
    fn a_monitor_is_unlisted_only_beside_one_that_is_listed() {
        let listed = ["a:6789".into(), "b:3300".into()];
        for (declared, expected) in [("a,b,c", "c:6789"), ("B", ""), ("v2:a:3300", ""), ("x,y", "")]
        {
            assert_eq!(unlisted(&[declared.into()], &listed).join(" "), expected);
        }
    }

    #[test]
    fn an_entry_goes_with_its_own_driver() {
        let mut entries = plain("csi", json!([entry("plain", &["p"])]));
        entries.extend(rook("rook", json!([entry("rook", &["r"])])));
        let with =
            |drivers: &[&str], monitor| pick(drivers, &entries, Inquiry::default(), &[monitor]);
        let (usual, prefixed) = ("rook.rbd.csi.ceph.com", "acme.rbd.csi.ceph.com");
        assert_eq!(with(&[DRIVER, usual], "r"), format!("rook by {usual}"));
        let two = [DRIVER, prefixed];
        assert_eq!(with(&two, "r"), format!("rook by {prefixed}"));
        assert_eq!(with(&two, "p"), format!("plain by {DRIVER}"));
        assert!(with(&[DRIVER], "r").starts_with("no Ceph cluster"));
        let three = [DRIVER, prefixed, "other.rbd.csi.ceph.com"];
        assert!(with(&three, "r").ends_with("Set csi_driver."));
        let named = Inquiry { driver: Some(prefixed), ..Inquiry::default() };
        assert_eq!(pick(&three, &entries, named, &["r"]), format!("rook by {prefixed}"));
    }

    #[test]
    fn two_plain_config_maps_leave_the_choice_to_the_manifest() {
        let entries =
            [plain("a", json!([entry("a", &["a"])])), plain("b", json!([entry("b", &["b"])]))];
        let (entries, drivers) = (entries.concat(), [DRIVER, "x.rbd.csi.ceph.com", "renamed"]);
        assert!(pick(&drivers, &entries, Inquiry::default(), &["b"]).ends_with("Set csi_driver."));
        let named = Inquiry { driver: Some("renamed"), ..Inquiry::default() };
        assert_eq!(pick(&drivers, &entries, named, &["b"]), "b by renamed");
    }
}
