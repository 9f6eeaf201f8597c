//! What the engine needs from a client.

use async_trait::async_trait;

use crate::resource::{Diagnosis, Result};
use crate::settings::Target;

/// A client for one kind of server.
#[async_trait]
pub trait Backend: Sized + Send + Sync + 'static {
    /// The key of this back end's section in a target.
    const NAME: &'static str;
    /// The key in that section that a Bolt target's URI stands for.
    const ADDRESS_KEY: &'static str;
    /// The environment variable that the vendor's own client is usually set up with.
    const VARIABLE: &'static str;

    /// Builds a client. Every file that it depends on goes through `target`, so that the engine
    /// can connect anew when an earlier resource of the run rewrites one.
    async fn connect(target: &Target) -> Result<Self>;

    /// Whether this machine has any settings for the default target. `doctor` passes over it if not.
    fn is_configured(target: &Target) -> bool;

    /// Asks the server, without writing, whether it answers and what the credentials may do.
    async fn diagnose(&self) -> Diagnosis;
}
