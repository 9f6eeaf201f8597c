//! The `csi` field of a volume, as ceph-csi reads it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::source::Source;
use super::spec::{Mounter, Reference, Spec};
use crate::backends::kubernetes::api::tree;
use crate::backends::kubernetes::cluster::storage;
use crate::model::{Change, Changes, Error, Result};
use crate::support::rbd::{self, features, handle};

/// What ceph-csi's other drivers put in a volume, beside a cluster ID and a pool.
const FOREIGN_ATTRIBUTES: [&str; 4] = ["fsName", "rootPath", "subvolumeName", "subsystemNQN"];
const UUID_LENGTH: usize = 36;

pub const OWN_NAME_HINT: &str = "An encrypted volume's handle must be its image's name. Give the image a plain name that no other has";

/// The field as the server has it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiField {
    driver: String,
    volume_handle: String,
    fs_type: Option<String>,
    read_only: bool,
    node_stage_secret_ref: Option<Reference>,
    volume_attributes: BTreeMap<String, String>,
}

/// What a ceph-csi volume has beyond its [`Source`].
#[derive(Clone, Debug)]
pub struct Csi {
    pub driver: String,
    pub cluster_id: String,
    /// The `volumeHandle`. A node identifies the volume by this and the driver alone.
    pub handle: String,
    /// Whether the volume names an existing image. If not, ceph-csi provisioned it and finds it by its own records.
    pub is_static: bool,
    /// Whether ceph-csi opens the image with LUKS.
    pub is_encrypted: bool,
    /// From the ConfigMap's entry. `None` if that is unknown.
    pub rados_namespace: Option<String>,
    pub mapping: Mapping,
}

/// How a node maps the image, in ceph-csi's spelling.
#[derive(Clone, Debug)]
pub struct Mapping {
    mounter: Option<String>,
    options: Option<String>,
    features: Option<String>,
}

impl Default for Mapping {
    fn default() -> Self {
        Self { mounter: None, options: None, features: Some("layering".into()) }
    }
}

impl CsiField {
    /// A driver can be given any name, so an unusual one is known by its volume's attributes.
    fn is_rbd(&self) -> bool {
        let has = |name: &&str| self.volume_attributes.contains_key(*name);
        rbd::has_rbd_name(&self.driver)
            || (["clusterID", "pool"].iter().all(has)
                && ["staticVolume", "imageName", "imageFeatures"].iter().any(has)
                && !FOREIGN_ATTRIBUTES.iter().any(has))
    }

    /// The volume, if its driver is ceph-csi's for RBD.
    pub fn read(mut self) -> Option<(Source, Csi)> {
        if !self.is_rbd() {
            return None;
        }
        let is_static = storage::is_static(&self.volume_attributes);
        let mut attribute = |name: &str| self.volume_attributes.remove(name);
        let handle = self.volume_handle;
        let image = match (is_static, attribute("migration").as_deref()) {
            (true, Some("true")) => attribute("imageName").unwrap_or_default(),
            (true, _) => handle.clone(),
            (false, _) => attribute("imageName")
                .or_else(|| provisioned_name(&handle, attribute("volumeNamePrefix")))
                .unwrap_or_else(|| handle.clone()),
        };
        let source = Source {
            image,
            pool: attribute("pool"),
            secret_ref: self.node_stage_secret_ref,
            fs_type: self.fs_type,
            read_only: self.read_only,
            ..Source::default()
        };
        let is_encrypted = attribute("encryptionType").as_deref() != Some("file")
            && attribute("encrypted")
                .is_some_and(|it| ["1", "t", "true"].contains(&&*it.to_lowercase()));
        let csi = Csi {
            is_encrypted,
            driver: self.driver,
            cluster_id: attribute("clusterID").unwrap_or_default(),
            handle,
            is_static,
            // ceph-csi records this on the volumes that it provisions, but mounts by what the ConfigMap says.
            rados_namespace: attribute("radosNamespace").filter(|_| !is_static),
            mapping: Mapping {
                mounter: attribute("mounter"),
                options: attribute("mapOptions"),
                features: attribute("imageFeatures"),
            },
        };
        Some((source, csi))
    }
}

/// A provisioned volume's handle ends in the UUID that its image is named after.
fn provisioned_name(handle: &str, prefix: Option<String>) -> Option<String> {
    let uuid = handle.strip_prefix("0001-")?.get(handle.len().checked_sub(UUID_LENGTH + 5)?..)?;
    Some(format!("{}{uuid}", prefix.as_deref().unwrap_or("csi-vol-")))
}

impl Csi {
    /// Refuses a handle that ceph-csi fails on, for a volume of that image.
    pub fn check_handle(&self, image: &str) -> Result<()> {
        let handle = &self.handle;
        if let Some(flaw) = handle::flaw(handle) {
            let hint = "Apply it as a kubernetes_rbd_volume_source with replace => true, which gives it another";
            return Err(Error::refused(format!(
                "ceph-csi rejects the handle '{handle}', which {flaw}"
            ))
            .hint(if self.is_encrypted { OWN_NAME_HINT } else { hint }));
        }
        // It opens the LUKS device under the image's name, and looks for it under the handle.
        if self.is_encrypted && self.is_static && handle != image {
            let problem = format!(
                "ceph-csi can't grow or close an encrypted image under the handle '{handle}'"
            );
            return Err(Error::refused(problem).hint(OWN_NAME_HINT));
        }
        Ok(())
    }

    /// Refuses a volume that ceph-csi surely can't mount.
    pub fn check_stageable(&self, source: &Source) -> Result<()> {
        if handle::flaw(&self.handle).is_some() {
            return self.check_handle(&source.image);
        }
        handle::check_findable(
            &self.handle,
            self.is_static,
            Some(&self.cluster_id),
            source.pool.as_deref(),
        )?;
        self.mapping.options.iter().try_for_each(|it| check_options(std::slice::from_ref(it)))?;
        // It reads a provisioned image's features from the image.
        let Some(list) = self.mapping.features.as_ref().filter(|_| self.is_static) else {
            return Ok(());
        };
        features::check("imageFeatures", list).and_then(|()| self.mapping.check())
    }

    /// A merge patch for the `csi` field.
    pub fn patch(&self, source: &Source) -> Value {
        let shown = source.attributes();
        let Mapping { mounter, options, features } = &self.mapping;
        let mut field = json!({
            "driver": self.driver,
            "fsType": shown.fs_type,
            "readOnly": source.read_only,
            "nodeStageSecretRef": source.secret_ref,
            "volumeAttributes": { "mounter": mounter, "mapOptions": options, "imageFeatures": features },
        });
        if self.is_static {
            // `migration` and `imageName` let the image's name differ from the handle, as in Kubernetes'
            // own CSI migration.
            let image_name = (self.handle != source.image).then_some(&source.image);
            let attributes = json!({
                "clusterID": self.cluster_id,
                "pool": shown.pool,
                "staticVolume": "true",
                "migration": image_name.map(|_| "true"),
                "imageName": image_name,
            });
            field["volumeHandle"] = self.handle.as_str().into();
            tree::overlay(&mut field["volumeAttributes"], &attributes);
        }
        field
    }
}

impl Mapping {
    /// This mapping with the declared attributes in place of its own.
    pub fn with(&self, spec: &Spec) -> Self {
        let unless_empty = |text: String| Some(text).filter(|text| !text.is_empty());
        Self {
            mounter: spec.mounter.map(|it| it.to_string()).or_else(|| self.mounter.clone()),
            options: (spec.map_options.as_deref())
                .map_or_else(|| self.options.clone(), |it| unless_empty(join_options(it))),
            features: (spec.image_features.as_ref())
                .map_or_else(|| self.features.clone(), |it| unless_empty(it.join(","))),
        }
    }

    fn mounter(&self) -> Mounter {
        let is_nbd = self.mounter == Some(Mounter::RbdNbd.to_string());
        if is_nbd { Mounter::RbdNbd } else { Mounter::Rbd }
    }

    /// The mapping as attributes, leaving out values that ceph-csi would reject.
    pub fn attributes(&self) -> Spec {
        let (options, features) = (split(&self.options), split(&self.features));
        Spec {
            mounter: Some(self.mounter()),
            map_options: Some(options).filter(|it| !it.is_empty() && check_options(it).is_ok()),
            image_features: Some(features).filter(|it| features::check("", &it.join(",")).is_ok()),
            ..Spec::default()
        }
    }

    pub fn compare(&self, spec: &Spec, changes: &mut Changes) {
        let declared = self.with(spec);
        changes.compare("mounter", Some(&self.mounter()), spec.mounter.as_ref());
        if split(&declared.options) != split(&self.options) {
            let (from, to) = (split(&self.options), split(&declared.options));
            changes.0.push(Change::new("map_options", from, to));
        }
        let features = spec.image_features.as_ref().map(|_| split(&declared.features));
        changes.compare_sets("image_features", Some(&split(&self.features)), features.as_deref());
    }

    /// Refuses a mapping now that ceph-csi would reject only when a pod tries to mount the volume.
    pub fn check(&self) -> Result<()> {
        let list = self.features.as_deref().unwrap_or_default();
        features::check_mounter("image_features", list, self.mounter.as_deref())
    }
}

fn split(list: &Option<String>) -> Vec<String> {
    let items = list.iter().flat_map(|list| list.split(',')).map(str::trim);
    items.filter(|item| !item.is_empty()).map(String::from).collect()
}

fn mounter_prefix(options: &str) -> Option<&str> {
    options.split_once(':').map(|(prefix, _)| prefix.trim())
}

fn is_mounter_prefix(prefix: &str) -> bool {
    ["krbd", "nbd"].iter().any(|known| prefix.eq_ignore_ascii_case(known))
}

/// ceph-csi wants commas between options, and a semicolon before those of another mounter.
fn join_options(options: &[String]) -> String {
    options.iter().fold(String::new(), |all, option| match mounter_prefix(option) {
        _ if all.is_empty() => option.clone(),
        Some(prefix) if is_mounter_prefix(prefix) => format!("{all};{option}"),
        _ => format!("{all},{option}"),
    })
}

pub fn check_options(options: &[String]) -> Result<()> {
    if join_options(options).split(';').filter_map(mounter_prefix).all(is_mounter_prefix) {
        return Ok(());
    }
    Err(Error::at("map_options", "ceph-csi takes what precedes a colon for a mounter")
        .hint("Start the first option with krbd: or nbd:"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(driver: &str, handle: &str, attributes: Value) -> Option<String> {
        let field =
            json!({"driver": driver, "volumeHandle": handle, "volumeAttributes": attributes});
        CsiField::deserialize(field).unwrap().read().map(|(source, _)| source.image)
    }

    #[test]
    fn finds_the_image_that_the_driver_would_map() {
        let read = |attributes| image(rbd::DRIVER, "handle", attributes).unwrap();
        for spelling in ["1", "t", "T", "true", "True", "TRUE"] {
            assert_eq!(read(json!({"staticVolume": spelling, "imageName": "named"})), "handle");
        }
        assert_eq!(read(json!({"staticVolume": "tRuE", "imageName": "named"})), "named");
        let migrated = |flag| json!({"staticVolume": "1", "migration": flag, "imageName": "named"});
        assert_eq!(read(migrated("true")), "named");
        assert_eq!(read(migrated("True")), "handle");

        let uuid = "b0285c97-a0ce-11eb-8c66-0242ac110002";
        let handle = format!("0001-0004-main-0000000000000002-{uuid}");
        assert_eq!(image(rbd::DRIVER, &handle, json!({})), Some(format!("csi-vol-{uuid}")));
    }

    #[test]
    fn knows_the_handles_that_the_driver_fails_on() {
        let long = "a".repeat(129);
        for (handle, image, attributes, is_sound) in [
            ("a.b", "a.b", json!({}), true),
            ("a..b", "a..b", json!({}), false),
            ("a\\b", "a\\b", json!({}), false),
            (&long, &long, json!({}), false),
            ("made-up", "a..b", json!({}), true),
            ("db", "db", json!({"encrypted": "true"}), true),
            ("made-up", "db", json!({"encrypted": "True"}), false),
            ("made-up", "db", json!({"encrypted": "false"}), true),
            ("made-up", "db", json!({"encrypted": "true", "encryptionType": "file"}), true),
            ("0001-a", "db", json!({"encrypted": "true", "staticVolume": "false"}), true),
        ] {
            let mut field = json!({"driver": rbd::DRIVER, "volumeHandle": handle, "volumeAttributes": {"staticVolume": "true"}});
            json_patch::merge(&mut field["volumeAttributes"], &attributes);
            let (_, csi) = CsiField::deserialize(field).unwrap().read().unwrap();
            assert_eq!(csi.check_handle(image).is_ok(), is_sound, "{handle} {attributes}");
        }
    }

    #[test]
    fn knows_a_renamed_driver_from_other_drivers() {
        let mut attributes = json!({"clusterID": "c", "pool": "p", "staticVolume": "true"});
        assert_eq!(image("block.example.com", "db", attributes.clone()).unwrap(), "db");
        attributes["rootPath"] = "/volumes/db".into();
        assert_eq!(image("cephfs.csi.ceph.com", "db", attributes), None);
        assert_eq!(image("ebs.csi.aws.com", "db", json!({"pool": "p"})), None);
    }

    #[test]
    fn options_are_spelled_as_the_driver_parses_them() {
        let list = |items: &[&str]| items.iter().map(ToString::to_string).collect::<Vec<_>>();
        let mixed = list(&["krbd:rxbounce", "crush_location=zone:a", "nbd:try-netlink"]);
        assert_eq!(join_options(&mixed), "krbd:rxbounce,crush_location=zone:a;nbd:try-netlink");
        assert!(check_options(&mixed).is_ok());
        assert!(check_options(&list(&["crush_location=zone:a"])).is_err());
    }
}
