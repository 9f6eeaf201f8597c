//! What a cluster holds, as a run sees it.

pub mod dependents;
pub mod discovery;
pub mod inventory;
pub mod offer;
pub mod references;
pub mod storage;
pub mod users;
pub mod view;
