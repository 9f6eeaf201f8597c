//! The attributes of `ceph_rbd_pool`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backends::ceph::names;
use crate::backends::ceph::osd_map::{AutoscaleMode, Pool};
use crate::model::{Error, Result};
use crate::support::quantity::Size;

/// Ceph reads a quota as a signed number.
const LARGEST_QUOTA: u64 = i64::MAX.unsigned_abs();

/// A Ceph pool for RBD images, created and initialised.
///
/// Lowering its redundancy takes `force`. A pool that holds anything, its trash included, is never removed,
/// and one that belongs to another application is left alone.
#[derive(Clone, Default, Deserialize, Serialize, JsonSchema)]
pub struct Spec {
    /// How many copies it keeps; the cluster's default at creation. Lowering it takes `force`.
    #[schemars(range(min = 1, max = 10))]
    pub size: Option<u8>,
    /// How many copies or chunks must be up for it to serve. Lowering it takes `force`. Without it, a new
    /// `size` brings half of that, rounded up, but a larger `size` never lowers it.
    #[schemars(range(min = 1))]
    pub min_size: Option<u8>,
    /// The number of placement groups, best a power of two. Ceph moves there gradually. While `pg_autoscale_mode`
    /// is `on`, it is only the number to start with.
    #[schemars(range(min = 1))]
    pub pg_num: Option<u32>,
    /// Whether Ceph chooses `pg_num`. At creation it is `off` if `pg_num` is declared, and otherwise the
    /// cluster's default.
    pub pg_autoscale_mode: Option<AutoscaleMode>,
    /// The name of the CRUSH rule that places its data. Changing to one with a narrower failure domain, or
    /// one that can't be compared, takes `force`.
    #[schemars(length(min = 1))]
    pub crush_rule: Option<String>,
    /// Makes it an erasure-coded pool with overwrites, for use as an image's `data_pool`. `''` means a replicated
    /// pool, which is the default at creation. Only an empty pool can be replaced.
    pub erasure_code_profile: Option<String>,
    /// The quota on its data, such as `500Gi`, or 0 for none. One that the pool has reached takes `force`,
    /// as it would stop every volume in it.
    pub max_bytes: Option<Size>,
    /// The quota on its objects, or 0 for none. One that the pool has reached takes `force`.
    pub max_objects: Option<u64>,
}

impl Spec {
    /// What a pool has, whose rule has that name.
    pub fn of(pool: &Pool, crush_rule: Option<String>) -> Self {
        Self {
            size: (!pool.is_erasure_coded()).then_some(pool.size),
            min_size: Some(pool.min_size),
            pg_num: Some(pool.pg_num_target),
            pg_autoscale_mode: Some(pool.pg_autoscale_mode),
            crush_rule,
            erasure_code_profile: pool.is_erasure_coded().then(|| pool.profile().into()),
            max_bytes: Some(Size::of(pool.quota_max_bytes)),
            max_objects: Some(pool.quota_max_objects),
        }
    }

    /// The declared profile, if the pool is to be erasure-coded.
    pub fn profile(&self) -> Option<&str> {
        self.erasure_code_profile.as_deref().filter(|it| !it.is_empty())
    }

    fn check(&self) -> Result<()> {
        if self.size.is_some() && self.profile().is_some() {
            return Err(
                Error::at("size", "is set by the erasure_code_profile").hint("Leave it out")
            );
        }
        if let Some((min_size, size)) = self.min_size.zip(self.size).filter(|(min, it)| min > it) {
            return Err(Error::at(
                "min_size",
                format!("{min_size} is more than the size of {size}"),
            ));
        }
        if let Some(size) = &self.max_bytes
            && size.bytes().is_none_or(|bytes| bytes > LARGEST_QUOTA)
        {
            let problem = format!("{} is not a size that Ceph takes", serde_json::json!(size));
            return Err(Error::at("max_bytes", problem)
                .hint("Write it as Kubernetes does, such as 500Gi, or 0 for no quota"));
        }
        match self.max_objects {
            Some(count) if count > LARGEST_QUOTA => Err(Error::at("max_objects", "is too large")),
            _ => Ok(()),
        }
    }
}

/// A checked declaration.
#[derive(Clone)]
pub struct Wanted {
    pub name: String,
    pub spec: Spec,
}

impl Wanted {
    pub fn resolve(name: &str, spec: Spec) -> Result<Self> {
        names::check_pool("name", name)?;
        spec.check().map(|()| Self { name: name.into(), spec })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn refuses_offline_what_ceph_would_refuse_or_misread() {
        let error = |name, spec| {
            Wanted::resolve(name, serde_json::from_value(spec).unwrap()).err().map(|it| it.message)
        };
        for name in ["a/b", "a@b", ".mgr", "a\nb", "tautline-removing.a"] {
            assert!(error(name, json!({})).unwrap().starts_with("name: "), "{name}");
        }
        for (spec, attribute) in [
            (json!({"size": 2, "min_size": 3}), "min_size"),
            (json!({"size": 3, "erasure_code_profile": "p"}), "size"),
            (json!({"max_bytes": "10GB"}), "max_bytes"),
            (json!({"max_bytes": "-1"}), "max_bytes"),
            (json!({"max_bytes": u64::MAX}), "max_bytes"),
            (json!({"max_objects": u64::MAX}), "max_objects"),
        ] {
            assert!(error("p", spec).unwrap().starts_with(attribute), "{attribute}");
        }
        let lifted =
            json!({"size": 3, "erasure_code_profile": "", "max_bytes": 0, "max_objects": 0});
        assert_eq!(error("-a b", lifted), None);
    }
}
