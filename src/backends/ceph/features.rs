//! An image's features, and which of them can change.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Error, Result};

/// The features that can be asked for, each after those that it needs. Ceph adds others by itself,
/// such as `operations` and `data-pool`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Feature {
    Layering,
    ExclusiveLock,
    ObjectMap,
    FastDiff,
    DeepFlatten,
    Journaling,
}

impl fmt::Display for Feature {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// A set of features, in which `object-map` and `fast-diff` come together, as Ceph has them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(from = "Vec<Value>")]
pub struct Features(BTreeSet<Feature>);

/// From the names that `rbd` prints, passing over those that can't be asked for.
impl From<Vec<Value>> for Features {
    fn from(names: Vec<Value>) -> Self {
        Self::new(names.iter().filter_map(|name| Feature::deserialize(name).ok()))
    }
}

impl Features {
    fn new(features: impl IntoIterator<Item = Feature>) -> Self {
        let (mut all, pair) =
            (BTreeSet::from_iter(features), [Feature::ObjectMap, Feature::FastDiff]);
        if pair.iter().any(|feature| all.contains(feature)) {
            all.extend(pair);
        }
        Self(all)
    }

    pub fn declared(list: Vec<Feature>) -> Result<Self> {
        let need_lock = [Feature::ObjectMap, Feature::FastDiff, Feature::Journaling];
        let lacks_lock = !list.contains(&Feature::ExclusiveLock);
        match list.iter().find(|feature| lacks_lock && need_lock.contains(feature)) {
            Some(it) => Err(Error::at("features", format!("{it} needs exclusive-lock beside it"))),
            None => Ok(Self::new(list)),
        }
    }

    pub fn contains(&self, feature: Feature) -> bool {
        self.0.contains(&feature)
    }

    pub fn list(&self) -> Vec<Feature> {
        self.0.iter().copied().collect()
    }

    /// The features in this set that `other` lacks.
    pub fn beyond(&self, other: &Self) -> Vec<Feature> {
        self.0.difference(&other.0).copied().collect()
    }

    /// Whether an image can change from `old` to these features in place. Layering can't change, and
    /// deep-flatten can only be disabled.
    pub fn can_follow(&self, old: &Self) -> bool {
        self.contains(Feature::Layering) == old.contains(Feature::Layering)
            && !self.beyond(old).contains(&Feature::DeepFlatten)
    }
}
