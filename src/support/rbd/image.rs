//! Which RBD image a volume mounts, whatever its driver.

use derive_more::Display;
use itertools::Itertools;

use super::{CEPH, monitor};
use crate::model::Key;

/// The key that all images of a name have, in any cluster and pool.
pub fn lease_key(name: &str) -> Key {
    Key::new(CEPH, "RBD image", name)
}

/// An image in a Ceph cluster. Under ceph-csi, parts of it are in a ConfigMap that may be unreadable.
/// It is shown as `rbd` spells it: `pool/namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[display("{}", pool.iter().chain(namespace).filter(|it| !it.is_empty()).chain([name]).join("/"))]
pub struct Image {
    /// The monitors identify the cluster. Empty if unknown.
    pub monitors: Vec<String>,
    pub pool: Option<String>,
    /// Empty for the pool's default RADOS namespace, and `None` if unknown.
    pub namespace: Option<String>,
    pub name: String,
}

impl Image {
    /// The image that `rbd` opens. The in-tree driver hands it the name as it is, so that may hold a
    /// namespace and a snapshot too.
    pub fn as_opened(&self) -> Self {
        let path = self.name.split('@').next().unwrap_or_default();
        let Some((namespace, name)) = path.split_once('/') else {
            return Self { name: path.into(), ..self.clone() };
        };
        Self { namespace: Some(namespace.into()), name: name.into(), ..self.clone() }
    }

    /// Whether two images aren't known to differ. A monitor has many names.
    pub fn may_be(&self, other: &Self) -> bool {
        self.is_namesake_of(other) && !monitor::are_apart(&self.monitors, &other.monitors)
    }

    /// Whether two images agree in all that is known of both.
    pub fn matches(&self, other: &Self) -> bool {
        self.is_namesake_of(other) && !self.shares_no_monitor_with(other)
    }

    /// Whether the two would be one image if they were in one cluster.
    pub fn is_namesake_of(&self, other: &Self) -> bool {
        let agree = |a: &Option<String>, b: &Option<String>| a.is_none() || b.is_none() || a == b;
        self.name == other.name
            && agree(&self.pool, &other.pool)
            && agree(&self.namespace, &other.namespace)
    }

    pub fn shares_no_monitor_with(&self, other: &Self) -> bool {
        !self.monitors.is_empty()
            && !other.monitors.is_empty()
            && !monitor::overlap(&self.monitors, &other.monitors)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(monitors: &[&str], pool: &str, namespace: Option<&str>) -> Image {
        Image {
            monitors: monitors.iter().map(ToString::to_string).collect(),
            pool: Some(pool.into()),
            namespace: namespace.map(Into::into),
            name: "db".into(),
        }
    }

    #[test]
    fn images_differ_only_in_what_is_known() {
        let plain = image(&["a", "b"], "ssd", Some(""));
        assert!(plain.matches(&image(&["B:3300", "c"], "ssd", Some(""))));
        assert!(plain.matches(&image(&[], "ssd", None)));
        assert!(!plain.matches(&image(&["a"], "hdd", Some(""))));
        assert!(!plain.matches(&image(&["a"], "ssd", Some("tenant"))));
        assert!(!plain.matches(&image(&["z"], "ssd", Some(""))));
    }

    #[test]
    fn shows_a_namespace_only_if_there_is_one() {
        assert_eq!(image(&[], "ssd", Some("")).to_string(), "ssd/db");
        assert_eq!(image(&[], "ssd", Some("tenant")).to_string(), "ssd/tenant/db");
    }
}
