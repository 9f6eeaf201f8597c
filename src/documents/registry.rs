//! Every back end that Tautline offers.

use super::bundle;
use crate::backends::{ceph, kubernetes, nomad, spot};
use crate::engine::Registry;

/// All types.
pub fn all() -> Registry {
    let backends = [ceph::types(), kubernetes::types(), nomad::types(), spot::types()];
    Registry::new([backends.concat(), vec![bundle::resource_type()]].concat())
}
