//! Every resource type that Tautline offers.

use std::sync::LazyLock;

use crate::engine::AnyType;
use crate::resource::{Error, Result, did_you_mean};
use crate::{kubernetes, nomad, spot};

static TYPES: LazyLock<Vec<&'static dyn AnyType>> = LazyLock::new(|| {
    let mut types = [kubernetes::types(), nomad::types(), spot::types()].concat();
    types.sort_by_key(|resource_type| resource_type.name());
    types
});

/// All types, by name.
pub fn all() -> &'static [&'static dyn AnyType] {
    &TYPES
}

/// The type of that name.
pub fn find(name: &str) -> Result<&'static dyn AnyType> {
    all().iter().copied().find(|candidate| candidate.name() == name).ok_or_else(|| {
        let hint = did_you_mean(name, all().iter().map(|candidate| candidate.name()));
        Error::invalid(format!("unknown resource type '{name}'"))
            .hint(hint.unwrap_or_else(|| "`tautline types` lists them".into()))
    })
}
