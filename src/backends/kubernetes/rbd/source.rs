//! Which image a volume mounts, and as whom.

use serde::{Deserialize, Serialize};

use super::spec::{Reference, Spec};
use crate::model::{Change, Changes, Error, Result};
use crate::support::rbd::{Image, filesystem, monitor};

/// What the server and the kubelet assume for a field that is unset.
pub const DEFAULT_POOL: &str = "rbd";
pub const DEFAULT_USER: &str = "admin";
pub const DEFAULT_KEYRING: &str = "/etc/ceph/keyring";
const DEFAULT_FS_TYPE: &str = "ext4";

/// The `rbd` field of a volume.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    pub monitors: Vec<String>,
    pub image: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keyring: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fs_type: Option<String>,
    pub read_only: bool,
}

impl Source {
    /// A new source.
    pub fn declared(spec: &Spec) -> Result<Self> {
        match (&spec.monitors, &spec.image) {
            (None, _) => Err(Error::needed_to_create("monitors")),
            (_, None) => Err(Error::needed_to_create("image")),
            _ => Ok(Self::default().with(spec)),
        }
    }

    pub fn pool(&self) -> &str {
        self.pool.as_deref().unwrap_or(DEFAULT_POOL)
    }

    /// The image as the in-tree driver finds it, which is always in the default RADOS namespace.
    pub fn image(&self) -> Image {
        Image {
            monitors: self.monitors.clone(),
            pool: Some(self.pool().into()),
            namespace: Some(String::new()),
            name: self.image.clone(),
        }
    }

    /// Whether the two open one image as one user.
    pub fn mounts_like(&self, other: &Self) -> bool {
        let mut changes = Changes::default();
        self.compare(&Spec { read_only: None, fs_type: None, ..other.attributes() }, &mut changes);
        changes.0.is_empty()
    }

    pub fn check_filesystem(&self) -> Result<()> {
        filesystem::check("fs_type", self.fs_type.as_deref().unwrap_or_default())
    }

    /// This source with the declared attributes in place of its own.
    pub fn with(&self, spec: &Spec) -> Self {
        let pick = |declared: &Option<String>, live: &Option<_>| declared.clone().or(live.clone());
        Self {
            monitors: spec.monitors.as_ref().unwrap_or(&self.monitors).clone(),
            image: spec.image.as_ref().unwrap_or(&self.image).clone(),
            pool: pick(&spec.pool, &self.pool),
            user: pick(&spec.user, &self.user),
            keyring: pick(&spec.keyring, &self.keyring),
            secret_ref: self.secret_ref_with(spec).or_else(|| self.secret_ref.clone()),
            fs_type: pick(&spec.fs_type, &self.fs_type),
            read_only: spec.read_only.unwrap_or(self.read_only),
        }
    }

    /// The declared Secret. Its namespace, if omitted, is unmanaged.
    fn secret_ref_with(&self, spec: &Spec) -> Option<Reference> {
        let live_namespace = self.secret_ref.as_ref().and_then(|live| live.namespace.as_deref());
        spec.secret_ref.as_ref().map(|declared| declared.or_in(live_namespace))
    }

    /// As attributes, with the values that unset fields stand for.
    pub fn attributes(&self) -> Spec {
        let or = |value: &Option<String>, default: &str| value.clone().or(Some(default.into()));
        Spec {
            monitors: Some(monitor::declarable(&self.monitors)),
            image: Some(self.image.clone()),
            pool: Some(self.pool().into()),
            user: or(&self.user, DEFAULT_USER),
            keyring: or(&self.keyring, DEFAULT_KEYRING),
            secret_ref: self.secret_ref.clone(),
            fs_type: or(&self.fs_type, DEFAULT_FS_TYPE),
            read_only: Some(self.read_only),
            ..Spec::default()
        }
    }

    pub fn compare(&self, spec: &Spec, changes: &mut Changes) {
        let live = self.attributes();
        if let Some(monitors) = spec.monitors.as_ref().filter(|it| **it != self.monitors)
            && monitor::set(monitors) != monitor::set(&self.monitors)
        {
            changes.0.push(Change::new("monitors", &self.monitors, monitors));
        }
        changes.compare("image", live.image.as_ref(), spec.image.as_ref());
        changes.compare("pool", live.pool.as_ref(), spec.pool.as_ref());
        changes.compare("user", live.user.as_ref(), spec.user.as_ref());
        changes.compare("keyring", live.keyring.as_ref(), spec.keyring.as_ref());
        let secret = self.secret_ref_with(spec);
        changes.compare("secret_ref", live.secret_ref.as_ref(), secret.as_ref());
        changes.compare("fs_type", live.fs_type.as_ref(), spec.fs_type.as_ref());
        changes.compare("read_only", live.read_only.as_ref(), spec.read_only.as_ref());
    }
}
