//! Where settings come from: Puppet's confdir, `tautline.yaml` and its named targets.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::{Attributes, Error, ErrorKind, Result, Secret, check_owner, did_you_mean, lock};
use crate::support::input::{self, parse, places, unknown_key};

/// The target of a resource that names none.
pub const DEFAULT_TARGET: &str = "default";

/// Bounds on the requests to each server.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The deadline of one request.
    pub request_timeout: Duration,
    /// How many resources and requests are in flight at once.
    pub concurrency: usize,
}

/// The settings of one run.
#[derive(Clone, Debug)]
pub struct Settings {
    pub confdir: PathBuf,
    /// The file of targets, if it isn't the confdir's. It must then exist.
    pub config: Option<PathBuf>,
    pub limits: Limits,
    /// Overrides the owner in the file.
    pub owner: Option<String>,
    /// A Bolt remote target, which stands in for the default target.
    pub remote: Option<Attributes>,
    /// Whether Puppet runs it, so that nobody has just looked at where the settings lead.
    pub is_unattended: bool,
    /// Stands in for the file of targets: what a real run would have written there by now.
    pub planned: Arc<Mutex<Option<Secret>>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    owner: Option<String>,
    #[serde(default)]
    targets: BTreeMap<String, Sections>,
}

/// One target's settings.
#[derive(Deserialize, JsonSchema)]
struct Sections {
    /// The targets whose Ceph its clusters use, beside that of its own `ceph` section. Without it, they may use any.
    uses_ceph: Option<Vec<String>>,
    #[serde(flatten)]
    by_backend: BTreeMap<String, Option<Attributes>>,
}

impl Settings {
    /// The settings of a confdir, with nothing overridden.
    pub fn new(confdir: PathBuf, limits: Limits) -> Self {
        let (config, owner, remote, planned) = Default::default();
        Self { confdir, config, limits, owner, remote, is_unattended: false, planned }
    }

    /// Has this text stand in for the file of targets, or none. Says whether that is a change.
    pub fn suppose(&self, text: Option<Secret>) -> bool {
        let mut planned = lock(&self.planned);
        let former = std::mem::replace(&mut *planned, text);
        former.as_ref().map(Secret::expose) != planned.as_ref().map(Secret::expose)
    }

    fn config_path(&self) -> PathBuf {
        self.config.clone().unwrap_or_else(|| self.confdir.join("tautline.yaml"))
    }

    fn file(&self, backends: &[&str]) -> Result<ConfigFile> {
        let path = self.config_path();
        let source = match lock(&self.planned).clone() {
            Some(text) => input::Source::new(path.display().to_string(), text.expose().into()),
            None if self.config.is_none() && matches!(path.try_exists(), Ok(false)) => {
                return Ok(ConfigFile::default());
            }
            None => input::Source::read(&path)?,
        };
        match source.documents()?.as_slice() {
            [] => Ok(ConfigFile::default()),
            [(index, document)] => {
                parse_file(document.clone(), backends).map_err(|error| source.locate(*index, error))
            }
            _ => Err(Error::invalid("has several YAML documents").during(path.display())),
        }
    }

    /// The owner of the resources that name none.
    pub fn owner(&self, backends: &[&str]) -> Result<Option<String>> {
        let owner = match &self.owner {
            Some(owner) => check_owner(owner).map(|()| Some(owner.clone())),
            None => self.file(backends).map(|file| file.owner),
        };
        owner.map_err(|error| error.with_kind(ErrorKind::Settings))
    }

    /// The default target, then the named ones.
    pub fn target_names(&self, backends: &[&str]) -> Result<Vec<String>> {
        let named = self.file(backends)?.targets.into_keys().filter(|name| name != DEFAULT_TARGET);
        Ok(std::iter::once(DEFAULT_TARGET.into()).chain(named).collect())
    }

    /// The targets whose clusters may use the Ceph of the named one.
    pub fn targets_using(&self, ceph: &str, backends: &[&str]) -> Result<Vec<String>> {
        let (names, file) = (self.target_names(backends)?, self.file(backends)?);
        let may_use = |name: &String| {
            let Some(Sections { uses_ceph: Some(used), by_backend }) = file.targets.get(name)
            else {
                return true;
            };
            used.iter().any(|it| it == ceph) || (name == ceph && by_backend.contains_key("ceph"))
        };
        Ok(names.into_iter().filter(may_use).collect())
    }

    /// The Bolt target, if that stands in for the named one.
    pub fn remote(&self, name: &str) -> Option<Remote<'_>> {
        self.remote.as_ref().filter(|_| name == DEFAULT_TARGET).map(Remote)
    }

    /// A target whose section comes from Bolt.
    pub fn remote_target(&self, section: Attributes) -> Target {
        Target {
            origin: "the Bolt target".into(),
            is_default: false,
            is_unattended: self.is_unattended,
            section: Some(section),
            folder: PathBuf::new(),
            confdir: self.confdir.clone(),
            limits: self.limits,
            watched: Mutex::default(),
        }
    }

    /// One back end's view of a target. `backends` are all those that the file may name.
    pub fn target(&self, name: &str, backend: &str, backends: &[&str]) -> Result<Target> {
        let path = self.config_path();
        let stamp = Stamp::of(&path);
        let file = self.file(backends).map_err(|error| error.with_kind(ErrorKind::Settings))?;
        let section =
            file.targets.get(name).and_then(|sections| sections.by_backend.get(backend)?.clone());
        if section.is_none() && name != DEFAULT_TARGET {
            let others = file.targets.keys().map(String::as_str).filter(|other| *other != name);
            let hint = did_you_mean(name, others)
                .unwrap_or_else(|| format!("Add them under targets.{name}.{backend}"));
            let problem = format!("has no {backend} settings for target '{name}'");
            return Err(Error::settings(format!("{} {problem}", path.display())).hint(hint));
        }
        Ok(Target {
            origin: format!("targets.{name}.{backend} in {}", path.display()),
            is_default: name == DEFAULT_TARGET,
            is_unattended: self.is_unattended,
            section,
            folder: path.parent().map(Path::to_owned).unwrap_or_default(),
            confdir: self.confdir.clone(),
            limits: self.limits,
            watched: Mutex::new(vec![(path, stamp)]),
        })
    }
}

fn parse_file(document: Value, backends: &[&str]) -> Result<ConfigFile> {
    document.as_object().map(|it| places::check_settings(it, &["owner"])).transpose()?;
    for (target, sections) in document["targets"].as_object().into_iter().flatten() {
        if let Some(name) = backends.iter().find(|it| sections.get(it).is_some_and(Value::is_null))
        {
            return Err(places::blank(&format!("targets.{target}.{name}")));
        }
    }
    let file: ConfigFile = parse(document)?;
    file.owner.as_deref().map(check_owner).transpose()?;
    for (target, Sections { uses_ceph, by_backend }) in &file.targets {
        let at = |key: &str| ["targets", target, key].map(String::from).into();
        let unknown = by_backend.iter().find(|(name, _)| !backends.contains(&name.as_str()));
        if let Some((name, section)) = unknown {
            let (parent, known) =
                (format!("targets.{target}"), [backends, &["uses_ceph"]].concat());
            return Err(Error {
                path: at(name),
                ..unknown_key(&parent, name, section.is_none(), &known)
            });
        }
        // A slip here would leave a cluster unasked.
        let has_ceph = |name: &str| {
            file.targets.get(name).is_some_and(|it| it.by_backend.contains_key("ceph"))
        };
        if let Some(name) =
            uses_ceph.iter().flatten().find(|it| *it != DEFAULT_TARGET && !has_ceph(it))
        {
            let problem =
                format!("targets.{target}.uses_ceph: no target '{name}' has a ceph section");
            return Err(Error { path: at("uses_ceph"), ..Error::invalid(problem) });
        }
    }
    Ok(file)
}

/// A Bolt remote target. Its settings are in a section named after the back end, or else "loose": at
/// the top level, beside Bolt's own.
#[derive(Clone, Copy)]
pub struct Remote<'a>(&'a Attributes);

impl<'a> Remote<'a> {
    pub fn section(self, backend: &str) -> Option<&'a Attributes> {
        self.0.get(backend)?.as_object()
    }

    /// The name by which Puppet's own modules tell their remote targets apart.
    pub fn transport(self) -> Option<&'a str> {
        self.0.get("remote-transport")?.as_str()
    }

    /// The loose settings, with `endpoint` or the target's URI under `address_key`.
    pub fn loose(self, address_key: &str) -> Attributes {
        let mut section: Attributes =
            self.loose_entries().map(|(key, value)| (key.clone(), value.clone())).collect();
        let is_http = |uri: &str| uri.starts_with("http") && uri.contains("://");
        let uri = self.0.get("uri").filter(|uri| uri.as_str().is_some_and(is_http));
        if let Some(address) = section.shift_remove("endpoint").or_else(|| uri.cloned()) {
            section.entry(address_key).or_insert(address);
        }
        section
    }

    pub fn loose_entries(self) -> impl Iterator<Item = (&'a String, &'a Value)> {
        const BOLTS_OWN: [&str; 7] =
            ["name", "uri", "protocol", "user", "password", "host", "port"];
        self.0.iter().filter(|(key, value)| {
            !BOLTS_OWN.contains(&key.as_str()) && !key.contains('-') && !value.is_object()
        })
    }
}

/// What a back end needs in order to connect.
#[derive(Debug)]
pub struct Target {
    /// Where the section is, for messages.
    pub origin: String,
    pub is_default: bool,
    pub is_unattended: bool,
    section: Option<Attributes>,
    folder: PathBuf,
    pub confdir: PathBuf,
    pub limits: Limits,
    watched: Mutex<Vec<(PathBuf, Option<Stamp>)>>,
}

impl Target {
    /// The back end's section. Without one, the back end does as its vendor's own client would.
    /// `places` are the keys that, left blank, could lead to another server or another part of it.
    pub fn section<T: DeserializeOwned + JsonSchema>(&self, places: &[&str]) -> Result<Option<T>> {
        let read = |it: &Attributes| {
            places::check_settings(it, places).and_then(|()| parse(it.clone().into()))
        };
        let section = self.section.as_ref().map(read).transpose();
        section.map_err(|error| error.with_kind(ErrorKind::Settings).during(&self.origin))
    }

    pub fn has_section(&self) -> bool {
        self.section.is_some()
    }

    /// Resolves a path from the section against the settings file's folder, and watches it for changes.
    pub fn path(&self, path: &Path) -> PathBuf {
        let path = self.folder.join(path);
        self.watch(&path);
        path
    }

    /// Notes that the connection depends on this file, and says whether it exists.
    pub fn watch(&self, path: &Path) -> bool {
        lock(&self.watched).push((path.to_owned(), Stamp::of(path)));
        // A file that can't be examined counts as there, so that reading it reports why.
        !matches!(path.try_exists(), Ok(false))
    }

    /// Whether any watched file was written, created or removed since.
    pub fn is_outdated(&self) -> bool {
        lock(&self.watched).iter().any(|(path, stamp)| Stamp::of(path) != *stamp)
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        let changed = (file.ctime(), file.ctime_nsec());
        Some(Self { inode: file.ino(), size: file.size(), changed })
    }
}

/// The text of a file that settings name. Under Puppet, standard input is the protocol's pipe, so
/// `-` is a name like any other.
pub fn read_file(path: &Path) -> Result<String> {
    let path = if path == Path::new("-") { Path::new("./-") } else { path };
    input::read_text(path).map_err(|error| error.with_kind(ErrorKind::Settings))
}

/// As [`read_file`], but refuses an empty file. For a token, key or certificate.
pub fn read_non_empty(path: &Path) -> Result<String> {
    let text = read_file(path)?;
    if text.trim().is_empty() {
        return Err(Error::settings(format!("{} is empty", path.display())));
    }
    Ok(text)
}

/// An environment variable, unless it is empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The confdir that Puppet would use for this user.
pub fn default_confdir() -> PathBuf {
    if !rustix::process::geteuid().is_root()
        && let Some(home) = std::env::home_dir()
    {
        return home.join(".puppetlabs/etc/puppet");
    }
    let (vendor, debian) = (Path::new("/etc/puppetlabs/puppet"), Path::new("/etc/puppet"));
    if !vendor.is_dir() && debian.is_dir() { debian.into() } else { vendor.into() }
}
