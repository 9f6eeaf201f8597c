//! Declarations as people and other tools write them: files, manifests, states and bundles.

pub mod bundle;
pub mod declarations;
pub mod foreign;
pub mod manifest;
pub mod registry;
pub mod request;
pub mod validation;
