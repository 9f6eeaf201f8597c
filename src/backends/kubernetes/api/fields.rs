//! The fields that Tautline reads of built-in kinds, under the API's own names.

use std::collections::BTreeMap;

use derive_more::Display;
use serde::Deserialize;
use serde::de::IgnoredAny;

/// Any object with a spec and a status.
#[derive(Deserialize)]
pub struct Parts<Spec> {
    pub spec: Option<Spec>,
    pub status: Option<ObjectStatus>,
}

pub type PersistentVolume = Parts<PersistentVolumeSpec>;
pub type PersistentVolumeClaim = Parts<PersistentVolumeClaimSpec>;
pub type StatefulSet = Parts<StatefulSetSpec>;
pub type Namespace = Parts<IgnoredAny>;

#[derive(Deserialize)]
pub struct ObjectStatus {
    pub phase: Option<String>,
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Deserialize)]
pub struct Condition {
    pub status: Option<String>,
    pub message: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PersistentVolumeSpec {
    pub access_modes: Option<Vec<String>>,
    pub capacity: Option<Resources>,
    pub claim_ref: Option<ObjectReference>,
    pub csi: Option<CsiSource>,
    pub persistent_volume_reclaim_policy: Option<String>,
    pub storage_class_name: Option<String>,
    pub volume_attributes_class_name: Option<String>,
    pub volume_mode: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiSource {
    pub driver: String,
    pub volume_attributes: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PersistentVolumeClaimSpec {
    pub access_modes: Option<Vec<String>>,
    pub resources: Option<ResourceRequirements>,
    pub volume_attributes_class_name: Option<String>,
    pub volume_mode: Option<String>,
    pub volume_name: Option<String>,
}

#[derive(Deserialize)]
pub struct ResourceRequirements {
    pub requests: Option<Resources>,
}

#[derive(Deserialize)]
pub struct Resources {
    pub storage: Option<Quantity>,
}

/// The server sends text, but takes a number too.
#[derive(Deserialize, Display)]
#[serde(untagged)]
pub enum Quantity {
    Text(String),
    Number(serde_json::Number),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StatefulSetSpec {
    pub ordinals: Option<Ordinals>,
    pub persistent_volume_claim_retention_policy: Option<RetentionPolicy>,
    pub replicas: Option<i32>,
    pub volume_claim_templates: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
pub struct Ordinals {
    pub start: Option<i32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RetentionPolicy {
    pub when_scaled: Option<String>,
}

#[derive(Default, Deserialize)]
pub struct ObjectReference {
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub uid: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: Option<bool>,
}

/// The body of an unsuccessful reply.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub message: String,
    pub reason: String,
    pub details: Option<StatusDetails>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StatusDetails {
    pub name: String,
    pub kind: String,
    pub causes: Vec<StatusCause>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StatusCause {
    pub field: String,
    pub reason: String,
    pub message: String,
}
