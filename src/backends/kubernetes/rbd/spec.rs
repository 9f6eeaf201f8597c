//! The attributes of `kubernetes_rbd_volume_source`.

use std::collections::BTreeMap;
use std::fmt;

use derive_more::Display;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::csi;
use crate::backends::kubernetes::api::{Collection, names, split_title};
use crate::model::{Error, Key, Result, Secret};
use crate::support::quantity::Size;
use crate::support::rbd::features;
use crate::support::rbd::{KeyFrom, monitor};

/// A Ceph RBD image that pods can mount.
///
/// An RBD source is not an object of its own in Kubernetes, so this manages the PersistentVolume
/// that holds it, under the in-tree driver or ceph-csi. With a title of the form
/// `namespace/kind/workload/volume`, it manages one inline volume in a workload's pod template
/// instead, and any attribute can then change in place. The image itself is left to `ceph_rbd_image`.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct Spec {
    /// The Ceph monitors, each as `HOST`, `HOST:PORT` or `[IPV6]:PORT`, in any order. Needed at creation.
    #[schemars(length(min = 1))]
    pub monitors: Option<Vec<String>>,
    /// The name of the RBD image. Needed at creation.
    #[schemars(length(min = 1))]
    pub image: Option<String>,
    /// The Ceph pool that holds the image; `rbd` at creation.
    #[schemars(length(min = 1))]
    pub pool: Option<String>,
    /// The Ceph user, without `client.`; `admin` at creation.
    #[schemars(length(min = 1))]
    pub user: Option<String>,
    /// The path of the user's keyring on each node; `/etc/ceph/keyring` at creation. `secret_ref` overrides it.
    #[schemars(length(min = 1))]
    pub keyring: Option<String>,
    /// The Secret that holds the user's key: `name`, `namespace/name` or a hash.
    pub secret_ref: Option<Reference>,
    /// The user's key. With it, Tautline keeps the Secret in `secret_ref` in the form that the
    /// volume's driver needs, also while the volume moves to the other driver.
    #[serde(serialize_with = "redacted")]
    pub key: Option<Secret>,
    /// In place of `key`: the title of the `ceph_client` that has it, such as `kube` or `prod//kube`. Each run reads
    /// the key from Ceph, so no catalog holds it, and a rotation reaches the Secret. It also gives `user`.
    pub key_from: Option<String>,
    /// The filesystem on the image; `ext4` at creation.
    #[schemars(length(min = 1))]
    pub fs_type: Option<String>,
    /// Whether nothing may write to the image through this volume; `false` at creation. A Block
    /// volume can be read-only only under ceph-csi, as `ReadOnlyMany`.
    pub read_only: Option<bool>,
    /// The size that claims see, such as `10Gi`; `1Gi` at creation. It doesn't resize the image.
    pub capacity: Option<Size>,
    /// How the volume may be mounted; `ReadWriteOnce` at creation. ceph-csi acts on the first.
    #[schemars(length(min = 1))]
    pub access_modes: Option<Vec<AccessMode>>,
    /// Whether pods get a filesystem or the block device; `Filesystem` at creation.
    pub volume_mode: Option<VolumeMode>,
    /// The storage class that a claim must ask for. `''` means none.
    pub storage_class: Option<String>,
    /// What the cluster does with the image once its claim is deleted; `Retain` at creation.
    pub reclaim_policy: Option<ReclaimPolicy>,
    /// Options for mounting the filesystem, in order.
    pub mount_options: Option<Vec<String>>,
    /// Labels of the volume. One dropped from here is removed; those that others added stay.
    pub labels: Option<BTreeMap<String, String>>,
    /// The only claim that may bind the volume: `namespace/name`, `name` in `default`, or a hash.
    /// Without it or a `storage_class`, a new volume is reserved for a claim that names it, or else for one
    /// of its own name in its Secret's namespace. `''` lets any claim that fits take it.
    pub claim: Option<Reference>,
    /// Whether a new claim may have the volume and its data: when `claim` is changed, or once the claim that it was
    /// bound to is deleted. Otherwise the volume fails. Drop it afterwards, so that a mistyped `claim` is refused.
    pub rebind: Option<bool>,
    /// What mounts the volume. `auto`, the default, leaves an existing volume as it is. For a new one
    /// it picks `csi` if the cluster is 1.31 or later and has ceph-csi, and `in-tree` otherwise.
    pub driver: Option<Driver>,
    /// The Ceph cluster's ID in ceph-csi's configuration. Without it, `monitors` are looked up there.
    #[schemars(length(min = 1))]
    pub cluster_id: Option<String>,
    /// The name of ceph-csi's CSIDriver, where there are several or it was renamed.
    #[schemars(length(min = 1))]
    pub csi_driver: Option<String>,
    /// Under ceph-csi: what maps the image on a node; `rbd`, the kernel's client, at creation.
    pub mounter: Option<Mounter>,
    /// Under ceph-csi: options for mapping the image, such as `queue_depth=1024`. Those for
    /// `rbd-nbd` start with `nbd:`.
    pub map_options: Option<Vec<String>>,
    /// Under ceph-csi: the image's features, which the mounter must support; `layering` at creation.
    pub image_features: Option<Vec<String>>,
    /// For an inline volume: where a container mounts it.
    pub mount_path: Option<String>,
    /// For an inline volume: the container that mounts it, if the pod has several.
    pub container: Option<String>,
}

/// What the server reports about a volume.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Outputs {
    /// Whether a claim has the volume: `Available`, `Bound`, `Released`, `Pending` or `Failed`.
    /// It is `Replacing` while a replacement is unfinished.
    pub phase: Option<String>,
    /// What provisioned the volume, if it was made for a claim. Changing such a volume takes `force`.
    pub provisioner: Option<String>,
    /// Under ceph-csi: what nodes know the volume by. It is the image's name, unless that was taken.
    pub volume_handle: Option<String>,
    /// Under ceph-csi: the RADOS namespace that `cluster_id` stands for, unless it is the default one.
    pub rados_namespace: Option<String>,
}

fn redacted<S: Serializer>(key: &Option<Secret>, out: S) -> std::result::Result<S::Ok, S::Error> {
    key.as_ref().map(|_| crate::model::REDACTED).serialize(out)
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[display(rename_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Mounter {
    Rbd,
    RbdNbd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Driver {
    Auto,
    InTree,
    Csi,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
#[expect(clippy::enum_variant_names, reason = "they are Kubernetes' names")]
pub enum AccessMode {
    ReadWriteOnce,
    ReadOnlyMany,
    ReadWriteMany,
    ReadWriteOncePod,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum VolumeMode {
    #[default]
    Filesystem,
    Block,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ReclaimPolicy {
    #[default]
    Retain,
    Delete,
    Recycle,
}

/// An object's name, and perhaps its namespace.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(from = "Spelling")]
pub struct Reference {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(deny_unknown_fields)]
enum Spelling {
    Text(String),
    Hash { name: String, namespace: Option<String> },
}

impl From<Spelling> for Reference {
    fn from(spelling: Spelling) -> Self {
        match spelling {
            Spelling::Hash { name, namespace } => Self { namespace, name },
            Spelling::Text(text) => {
                let (namespace, name) = split_title(&text);
                Self::new(namespace, name)
            }
        }
    }
}

impl Reference {
    pub fn new(namespace: Option<&str>, name: &str) -> Self {
        Self { namespace: namespace.map(String::from), name: name.into() }
    }

    fn check(&self, path: &str) -> Result<()> {
        self.namespace.iter().try_for_each(|namespace| names::check_label(path, namespace))?;
        names::check_subdomain(path, &self.name)
    }

    pub fn key(&self, kind: &Collection) -> Key {
        kind.identity(self.namespace.as_deref(), &self.name)
    }

    pub fn is_empty(&self) -> bool {
        self.name.is_empty() && self.namespace.is_none()
    }

    /// A Secret's place: with no namespace of its own, it is in the claim's, or in `default`.
    pub fn beside(&self, claim: Option<&Self>) -> Self {
        self.or_in(claim.and_then(|claim| claim.namespace.as_deref())).or_in(Some("default"))
    }

    /// The same, in `namespace` unless it names one.
    pub fn or_in(&self, namespace: Option<&str>) -> Self {
        Self::new(self.namespace.as_deref().or(namespace), &self.name)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.namespace.iter().try_for_each(|namespace| write!(formatter, "{namespace}/"))?;
        formatter.write_str(&self.name)
    }
}

impl Spec {
    /// Checks what the schema can't, and what the server doesn't.
    pub fn check(&self) -> Result<()> {
        monitor::check(self.monitors.as_deref().unwrap_or_default())?;
        self.secret_ref.iter().try_for_each(|secret| secret.check("secret_ref"))?;
        self.claim.iter().filter(|it| !it.is_empty()).try_for_each(|it| it.check("claim"))?;
        if let Some(class) = self.storage_class.as_ref().filter(|class| !class.is_empty()) {
            names::check_subdomain("storage_class", class)?;
        }
        for (key, value) in self.labels.iter().flatten() {
            names::check_label_entry("labels", key, value)?;
        }
        self.capacity.iter().try_for_each(|size| size.check("capacity").map(drop))?;
        if self.driver == Some(Driver::InTree)
            && let Some(attribute) = self.first_for_csi()
        {
            return Err(Error::at(attribute, "belongs to ceph-csi, but the driver is in-tree"));
        }
        self.map_options.iter().try_for_each(|options| csi::check_options(options))?;
        self.image_features
            .iter()
            .try_for_each(|it| features::check("image_features", &it.join(",")))?;
        if self.key.as_ref().is_some_and(|key| key.expose().is_empty()) {
            return Err(Error::at("key", "is empty"));
        }
        if self.key_from()?.is_some() && self.key.is_some() {
            return Err(Error::at("key_from", "can't be combined with key").hint("Keep one"));
        }
        let modes = self.access_modes.as_deref().unwrap_or_default();
        if modes.contains(&AccessMode::ReadWriteOncePod) && !modes.iter().all_equal() {
            let problem = "ReadWriteOncePod can't be combined with another mode";
            return Err(Error::at("access_modes", problem));
        }
        Ok(())
    }

    pub fn key_from(&self) -> Result<Option<KeyFrom>> {
        self.key_from.as_ref().map(|it| KeyFrom::parse(it, self.user.as_deref())).transpose()
    }

    /// The first of these attributes that is declared.
    pub fn first_of(&self, attributes: &[&'static str]) -> Option<&'static str> {
        let declared = serde_json::json!(self);
        attributes.iter().copied().find(|name| !declared[name].is_null())
    }

    /// The first declared attribute that only ceph-csi has.
    pub fn first_for_csi(&self) -> Option<&'static str> {
        let cluster = self.cluster_id.as_ref().map(|_| "cluster_id");
        cluster
            .or(self.csi_driver.as_ref().map(|_| "csi_driver"))
            .or(self.mounter.as_ref().map(|_| "mounter"))
            .or(self.map_options.as_ref().map(|_| "map_options"))
            .or(self.image_features.as_ref().map(|_| "image_features"))
    }

    /// The first declared attribute that only an inline volume has.
    pub fn first_for_inline(&self) -> Option<&'static str> {
        let path = self.mount_path.as_ref().map(|_| "mount_path");
        path.or(self.container.as_ref().map(|_| "container"))
    }

    /// The declared driver, unless the choice is left to Tautline.
    pub fn chosen_driver(&self) -> Option<Driver> {
        self.driver.filter(|driver| *driver != Driver::Auto)
    }

    /// The declared claim: `Some(None)` if there is to be none.
    pub fn reservation(&self) -> Option<Option<Reference>> {
        self.claim.as_ref().map(|claim| (!claim.is_empty()).then(|| claim.or_in(Some("default"))))
    }
}
