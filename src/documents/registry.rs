//! Every back end that Tautline offers.

use std::sync::Arc;

use super::bundle::BundleType;
use crate::backends::{ceph, kubernetes, nomad, spot};
use crate::engine::Registry;

/// All types.
pub fn all() -> Registry {
    let backends = [ceph::types(), kubernetes::types(), nomad::types(), spot::types()];
    Registry::new([backends.concat(), vec![Arc::new(BundleType::default())]].concat())
}
