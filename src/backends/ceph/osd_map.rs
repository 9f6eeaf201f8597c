//! The pools, as the monitors describe them.

use std::collections::BTreeMap;

use derive_more::Display;
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::call::Call;
use super::client::Client;
use crate::model::Result;

/// The application that a pool is tagged with once it is initialised for RBD.
pub const RBD: &str = "rbd";

/// A new pool has this option and value until it is initialised. Only a few options can be set along with the
/// creation, and to the autoscaler one byte means nothing.
pub const DRAFT_MARK: (&str, u64) = ("target_size_bytes", 1);

/// Ceph's number for the type of an erasure-coded pool, and of its rule.
pub const ERASURE: u8 = 3;

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[display(rename_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum AutoscaleMode {
    On,
    Off,
    Warn,
}

/// An entry of `ceph osd pool ls detail`.
#[derive(Clone, Deserialize)]
pub struct Pool {
    #[serde(rename = "pool_name")]
    pub name: String,
    #[serde(rename = "type")]
    kind: u8,
    pub size: u8,
    pub min_size: u8,
    /// The number that the pool is to have. A manager moves the present one there in steps.
    pub pg_num_target: u32,
    pub pg_autoscale_mode: AutoscaleMode,
    pub crush_rule: u32,
    erasure_code_profile: String,
    /// 0 means no limit.
    pub quota_max_bytes: u64,
    pub quota_max_objects: u64,
    flags_names: String,
    application_metadata: BTreeMap<String, IgnoredAny>,
    pub pool_snaps: Vec<PoolSnapshot>,
    #[serde(default)]
    options: Options,
}

#[derive(Clone, Default, Deserialize)]
struct Options {
    target_size_bytes: Option<u64>,
}

#[derive(Clone, Deserialize)]
pub struct PoolSnapshot {
    pub name: String,
}

impl Pool {
    pub fn is_erasure_coded(&self) -> bool {
        self.kind == ERASURE
    }

    /// Empty for a replicated pool.
    pub fn profile(&self) -> &str {
        if self.is_erasure_coded() { &self.erasure_code_profile } else { "" }
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags_names.split(',').any(|it| it == flag)
    }

    /// Whether Tautline has begun to create it, and not finished.
    pub fn is_draft(&self) -> bool {
        self.options.target_size_bytes == Some(DRAFT_MARK.1)
    }

    pub fn is_initialised(&self) -> bool {
        self.application_metadata.contains_key(RBD)
    }

    pub fn other_application(&self) -> Option<&str> {
        self.application_metadata.keys().map(String::as_str).find(|it| *it != RBD)
    }

    /// The application that has the pool to itself, unless that is RBD.
    pub fn foreign_application(&self) -> Option<&str> {
        self.other_application().filter(|_| !self.is_initialised())
    }
}

pub async fn pools(client: &Client) -> Result<Vec<Pool>> {
    client.fetch(Call::ceph("osd pool ls detail")).await
}

pub async fn pool(client: &Client, name: &str) -> Result<Option<Pool>> {
    Ok(pools(client).await?.into_iter().find(|pool| pool.name == name))
}
