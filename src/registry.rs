//! Every back end that Tautline offers.

use crate::engine::Registry;
use crate::{kubernetes, nomad, spot};

/// All types.
pub fn all() -> Registry {
    Registry::new([kubernetes::types(), nomad::types(), spot::types()].concat())
}
