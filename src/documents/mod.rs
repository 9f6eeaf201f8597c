//! Declarations as people and other tools write them: files, manifests, states and bundles.

pub mod bundle;
pub mod check;
pub mod declarations;
pub mod foreign;
pub mod listing;
pub mod manifest;
pub mod request;
pub mod restore;
pub mod rollback;
pub mod validation;
pub mod volumes;

use crate::backends::{ceph, kubernetes, nomad, spot};
use crate::engine::Registry;

/// The types of every back end that Tautline offers.
pub fn registry() -> Registry {
    let mut types = [ceph::types(), kubernetes::types(), nomad::types(), spot::types()].concat();
    types.push(std::sync::Arc::new(bundle::BundleType::default()));
    Registry::new(types)
}

#[cfg(test)]
mod tests {
    /// Under test, building a descriptor also asserts that each attribute which it marks exists.
    #[test]
    fn every_type_describes_its_attributes() {
        for each in super::registry().types() {
            assert!(each.descriptor().attribute("name").is_some(), "{}", each.name());
        }
    }
}
