//! Waiting for a node. Spot answers a write at once, and carries it out later.

use std::time::Duration;

use crate::backends::spot::client::{Client, Context};
use crate::backends::spot::status::Status;
use crate::model::{Error, ErrorKind, Result};
use crate::support::wait::{self, Progress};

/// One node that is being changed.
#[derive(Clone, Copy)]
pub struct Watch<'a> {
    pub client: &'a Client,
    pub id: &'a str,
    pub timeout: Duration,
}

impl<'a> Watch<'a> {
    pub fn new(context: &Context<'a>, id: &'a str) -> Self {
        Self { client: context.client, id, timeout: context.timeout }
    }

    /// The status of a node that must exist. One that is new may be missing for a moment.
    pub async fn status(self) -> Result<Status> {
        let missing = || format!("Spot has no status for node {}", self.id);
        let status = self.client.status(self.id).await?;
        status.ok_or_else(|| Error::new(ErrorKind::Unreachable, missing()))
    }

    /// Waits until the node is running or paused, which is when Spot takes changes.
    pub async fn settled(self) -> Result<Status> {
        let status = self.at_rest().await?;
        if status.state().is_some() { Ok(status) } else { Err(stuck(&status)) }
    }

    /// Waits until the node is no longer busy. It may then be failed or stopped too.
    pub async fn at_rest(self) -> Result<Status> {
        let look = || async {
            match self.status().await? {
                status if status.is_busy() => Ok(Progress::Waiting(status.to_string())),
                status => Ok(Progress::Done(status)),
            }
        };
        wait::until("the node to be running or paused", self.timeout, look).await
    }

    /// Looks whether the node is being deallocated, or gone.
    pub async fn removal(self) -> Result<Progress<()>> {
        let status = self.client.status_unless_gone(self.id).await?;
        Ok(Progress::unless(status.filter(Status::exists).map(|now| now.to_string())))
    }

    /// Waits until `look` shows the effect of a write. The write is never sent again.
    pub async fn confirm<Look: Future<Output = Result<Progress<()>>>>(
        self,
        effect: &str,
        sent: Result<()>,
        look: impl FnMut() -> Look,
    ) -> Result<()> {
        match sent {
            Ok(()) => wait::until(effect, self.timeout, look).await,
            Err(error) => wait::recover(error, self.timeout, look).await,
        }
    }
}

/// The error for a node that only a person can help.
pub fn stuck(status: &Status) -> Error {
    Error::new(ErrorKind::Rejected, status.to_string()).hint("See the node's log in Spot's console")
}
