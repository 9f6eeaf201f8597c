//! Every back end that Tautline offers.

use crate::engine::Registry;
use crate::{bundle, ceph, kubernetes, nomad, spot};

/// All types.
pub fn all() -> Registry {
    let backends = [ceph::types(), kubernetes::types(), nomad::types(), spot::types()];
    Registry::new([backends.concat(), vec![bundle::resource_type()]].concat())
}
