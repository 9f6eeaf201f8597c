//! Where Ceph is and how to sign in: a target's `ceph` section, or else what `rbd` would find.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::names;
use crate::model::{Error, ErrorKind, Key, Relations, Result, Secret};
use crate::settings::{Target, read_non_empty, variable};
use crate::support::rbd::key;

pub const VARIABLES: [&str; 3] = ["CEPH_CONF", "CEPH_ARGS", "CEPH_KEYRING"];
const DEFAULT_CONF: &str = "/etc/ceph/ceph.conf";
const DEFAULT_KEYRING: &str = "/etc/ceph/ceph.client.admin.keyring";
const DEFAULT_USER: &str = "admin";

/// The keys of a target's `ceph` section.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Section {
    conf: Option<PathBuf>,
    #[schemars(length(min = 1))]
    monitors: Option<Vec<String>>,
    user: Option<String>,
    key: Option<Secret>,
    key_file: Option<PathBuf>,
    keyring: Option<PathBuf>,
}

/// How to start Ceph's programs.
#[derive(Clone)]
pub struct Config {
    /// Where the settings came from.
    pub origin: String,
    pub source: Source,
    /// Whom the programs sign in as: `client.admin`.
    pub entity: String,
    /// As the settings spell them. Empty if they are in a ceph.conf.
    pub monitors: Vec<String>,
    pub options: Vec<OsString>,
    pub key: Option<Secret>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// A target's section. The `CEPH_*` variables are then unset, so that one cluster's key never goes
    /// to another.
    Section,
    Variables,
    /// A ceph.conf in its usual place, which may well be there for other programs.
    DefaultFile,
}

impl Config {
    pub fn find(target: &Target) -> Result<Self> {
        if let Some(section) = target.section::<Section>(&["conf", "monitors", "user"])? {
            return Self::of_section(target, section)
                .map_err(|error| error.with_kind(ErrorKind::Settings).during(&target.origin));
        }
        let hint =
            format!("Set CEPH_CONF, provide {DEFAULT_CONF}, or give the target a ceph section");
        let missing = Error::settings("no Ceph settings were found").hint(hint);
        let (origin, source) = ambient_origin(target).ok_or(missing)?;
        let entity = entity_in(&variable("CEPH_ARGS").unwrap_or_default())?;
        Ok(Self { origin, source, entity, monitors: Vec::new(), options: Vec::new(), key: None })
    }

    /// The same cluster, as another user. Ceph's programs take the last of an option that is given twice.
    pub fn as_user(&self, entity: String, key: Secret) -> Self {
        let own = [format!("--name={entity}").into(), "--keyring=/dev/null".into()];
        let options = self.options.iter().cloned().chain(own).collect();
        Self { entity, options, key: Some(key), ..self.clone() }
    }

    fn of_section(target: &Target, section: Section) -> Result<Self> {
        let Section { conf, monitors, user, key, key_file, keyring } = section;
        if conf.is_some() == monitors.is_some() {
            return Err(Error::invalid("needs either conf or monitors"));
        }
        if u8::from(key.is_some()) + u8::from(key_file.is_some()) + u8::from(keyring.is_some()) > 1
        {
            return Err(Error::invalid("takes only one of key, key_file and keyring"));
        }
        let user = user.as_deref().unwrap_or(DEFAULT_USER);
        let entity = names::entity("user", user.strip_prefix("client.").unwrap_or(user))?;
        let read_key = |path: PathBuf| read_non_empty(&target.path(&path)).map(Secret::from);
        let key = match key_file {
            Some(path) => Some(key::check("key_file", &read_key(path)?)?),
            None => key.map(|key| key::check("key", &key)).transpose()?,
        };

        let mut options = vec![format!("--name={entity}").into()];
        // Where the section names no file, /dev/null keeps Ceph from reading the machine's own. Only a
        // `conf` that comes without a key may still find its keyring.
        let skips_keyring = key.is_some() || monitors.is_some();
        for (name, path, is_disabled) in [("conf", conf, true), ("keyring", keyring, skips_keyring)]
        {
            let path = path.map(|path| readable(name, target.path(&path))).transpose()?;
            if let Some(path) = path.or_else(|| is_disabled.then(|| "/dev/null".into())) {
                let option = format!("--{name}=");
                options.push(OsString::from_iter([option.as_ref(), path.as_os_str()]));
            }
        }
        if let Some(monitors) = &monitors {
            options.push(format!("--mon-host={}", mon_host(monitors)?).into());
        }
        let (origin, monitors) = (target.origin.clone(), monitors.unwrap_or_default());
        Ok(Self { origin, source: Source::Section, entity, monitors, options, key })
    }
}

/// The relations that every Ceph resource has: it comes after the files that it may sign in with.
pub fn relations(identity: Key) -> Relations {
    let files =
        variable("CEPH_CONF").into_iter().chain([DEFAULT_CONF.into(), DEFAULT_KEYRING.into()]);
    Relations { files: files.collect(), ..Relations::of(identity) }
}

/// Where `rbd` would find its settings, if anywhere.
pub fn ambient_origin(target: &Target) -> Option<(String, Source)> {
    let set: Vec<_> = VARIABLES.into_iter().filter(|name| variable(name).is_some()).collect();
    if !set.is_empty() {
        return Some((set.join(", "), Source::Variables));
    }
    let personal = std::env::home_dir().map(|home| home.join(".ceph/ceph.conf"));
    let file = [DEFAULT_CONF.into()].into_iter().chain(personal).find(|it| target.watch(it))?;
    Some((file.display().to_string(), Source::DefaultFile))
}

fn readable(name: &str, path: PathBuf) -> Result<PathBuf> {
    let failed = |problem: String| Error::at(name, format!("{} {problem}", path.display()));
    // Ceph reads `--conf` and `--keyring` as lists of paths, and expands variables in them.
    if path.to_string_lossy().contains([',', ';', '=', '$', ' ', '\t']) {
        return Err(failed("has a character at which Ceph would split or expand it".into()));
    }
    std::fs::File::open(&path).map_err(|error| failed(format!("can't be read: {error}")))?;
    Ok(path)
}

fn mon_host(monitors: &[String]) -> Result<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:,/[]".contains(c);
    match monitors.iter().all(|address| !address.is_empty() && address.chars().all(is_plain)) {
        true => Ok(monitors.join(",")),
        false => Err(Error::at("monitors", "holds something that is not an address")
            .hint("Write each as HOST, HOST:PORT, v1:IP:PORT or v2:IP:PORT, in a list")),
    }
}

/// The entity that the options in `CEPH_ARGS` sign in as.
fn entity_in(arguments: &str) -> Result<String> {
    let words: Vec<&str> = arguments.split_whitespace().flat_map(|it| it.splitn(2, '=')).collect();
    let named = words.windows(2).filter_map(|pair| match pair {
        ["--id" | "--user", user] => Some(format!("client.{user}")),
        ["--name" | "-n", entity] => Some((*entity).to_owned()),
        _ => None,
    });
    let mut named: BTreeSet<String> = named.collect();
    match (named.pop_first(), named.is_empty()) {
        (entity, true) => Ok(entity.unwrap_or_else(|| format!("client.{DEFAULT_USER}"))),
        // `rbd` and `ceph` would each pick a different one.
        _ => Err(Error::settings("CEPH_ARGS names more than one user").hint("Keep one")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_whom_the_variable_signs_in_as() {
        assert_eq!(entity_in("--keyring /k").unwrap(), "client.admin");
        assert_eq!(entity_in("--id=a --keyring=/k").unwrap(), "client.a");
        assert_eq!(entity_in("--user b  -n client.b").unwrap(), "client.b");
        assert!(entity_in("-n client.a --id b").is_err());
    }
}
