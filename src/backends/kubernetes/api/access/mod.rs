//! Reaches a cluster as kubectl would: finds its settings, signs in, and signs in again.

mod config;
mod credentials;
mod kubeconfig;
mod oidc;
mod plugin;
mod transport;

pub use config::{Access, find, has_defaults};
pub use transport::KubeTransport;
