//! Declarations as people and other tools write them: files, manifests, states and bundles.

pub mod bundle;
pub mod check;
pub mod declarations;
pub mod foreign;
pub mod manifest;
pub mod request;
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
