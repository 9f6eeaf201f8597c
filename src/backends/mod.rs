//! A client and its resource types, for each kind of server. They don't know each other.

pub mod ceph;
pub mod kubernetes;
pub mod nomad;
pub mod spot;
