//! A server that is reached by running its client program.

use std::process::{Output, Stdio};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::Gate;
use crate::settings::Limits;

/// Why a program gave no exit status.
#[derive(Debug)]
pub enum Failure {
    NotStarted(std::io::Error),
    /// Not started, because earlier calls timed out and opened the circuit breaker.
    Skipped,
    /// Started, so the program may have done its work.
    Lost(String),
}

/// Runs programs under one server's deadline, bound on concurrency and circuit breaker.
pub struct Runner(Gate);

impl Runner {
    pub fn new(limits: Limits) -> Self {
        Self(Gate::new(limits))
    }

    pub fn deadline(&self) -> Duration {
        self.0.deadline
    }

    /// Runs a program once, with `input` on its stdin, and kills it at the deadline.
    /// `has_stalled` recognises a program that gave up on the server by itself.
    pub async fn run(
        &self,
        mut command: Command,
        input: &str,
        has_stalled: impl Fn(&Output) -> bool,
    ) -> Result<Output, Failure> {
        let _slot = self.0.enter().await.ok_or(Failure::Skipped)?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().map_err(Failure::NotStarted)?;
        let stdin = child.stdin.take();
        let feeding = async move {
            if let Some(mut stdin) = stdin {
                // A program that ends without reading says why in its own output.
                let _ = stdin.write_all(input.as_bytes()).await;
            }
        };
        let running = async { tokio::join!(feeding, child.wait_with_output()).1 };
        let late = || Failure::Lost(format!("no answer within {} s", self.deadline().as_secs()));
        let output = self.0.attempt(self.0.deadline, running).await.ok_or_else(late)?;
        let output = output.map_err(|error| Failure::Lost(error.to_string()))?;
        match has_stalled(&output) {
            true => self.0.record_stall(),
            false => self.0.record(true),
        }
        Ok(output)
    }
}
