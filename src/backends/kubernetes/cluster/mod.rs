//! What a cluster holds, as a run sees it.

pub mod dependents;
pub mod discovery;
pub mod inventory;
pub mod owner_graph;
pub mod pods;
pub mod storage;
pub mod view;
