//! What `tautline volumes` asks, and its answer.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Profile;

/// Which images and volumes are wanted.
#[derive(Default)]
pub struct Selection {
    pub pool: Option<String>,
    /// Of a claim, a workload or a Nomad volume.
    pub namespace: Option<String>,
}

impl Selection {
    /// A volume whose pool is unknown may be in any.
    pub fn has(&self, pool: Option<&str>, namespace: Option<&str>) -> bool {
        self.pool.as_deref().zip(pool).is_none_or(|(wanted, pool)| wanted == pool)
            && self.namespace.as_deref().is_none_or(|wanted| Some(wanted) == namespace)
    }
}

/// An image that Ceph holds, or that a volume names.
#[derive(Default, Serialize)]
pub struct Row {
    /// As `rbd` spells it.
    pub image: String,
    /// The Ceph target that has it, or lacks it.
    pub target: Option<String>,
    pub status: Status,
    pub size: Option<u64>,
    /// In bytes, with its snapshots.
    pub used: Option<u64>,
    /// The newest.
    pub snapshot: Option<String>,
    /// Of the image and of its volumes.
    pub owners: BTreeSet<String>,
    pub volumes: Vec<Offer>,
    /// The fields that may have more than they show.
    pub unseen: BTreeSet<Field>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Present,
    Missing,
    /// No configured Ceph can tell.
    #[default]
    Unknown,
}

/// A volume that offers an image.
#[derive(Serialize)]
pub struct Offer {
    pub target: String,
    #[serde(flatten)]
    pub profile: Profile,
    /// In bytes.
    pub capacity: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Field {
    Size,
    Used,
    Snapshot,
    Owners,
    Volumes,
    Workloads,
}

/// What a listing lacks.
#[derive(Default)]
pub struct Remarks {
    pub warnings: Vec<String>,
    /// Of the servers that gave no answer.
    pub errors: Vec<String>,
}
