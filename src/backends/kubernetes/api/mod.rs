//! The API server: how to reach it, its verbs, and the shape of its objects.

pub mod access;
mod client;
mod collection;
pub mod discovery;
pub mod fields;
pub mod head_start;
mod identity;
mod kinds;
mod mutation;
pub mod names;
mod object;
pub mod rights;
pub mod tree;

pub use client::{Client, Context, FEW, Filter, Query, error_of};
pub use collection::{
    ANY_NAMESPACE, CLAIMS, CONFIG_MAPS, Collection, KUBERNETES, NAMESPACES, PODS, Place, SECRETS,
    STORAGE_CLASSES, VOLUMES, version_path,
};
pub use identity::{Identity, split_title};
pub use kinds::{
    BuiltIn, DEFAULT_NAMESPACE, KINDS, Kind, KindName, OBJECT_TYPE, SELECTOR, Shape, group_of,
};
pub use mutation::{FIELD_MANAGER, Mutation, Propagation, Rejection, Validated};
pub use object::{Metadata, Object};
