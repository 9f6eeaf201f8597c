//! Every back end that Tautline offers.

use crate::engine::Registry;
use crate::{ceph, kubernetes, nomad, spot};

/// All types.
pub fn all() -> Registry {
    Registry::new([ceph::types(), kubernetes::types(), nomad::types(), spot::types()].concat())
}
