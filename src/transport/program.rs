//! A server that is reached by running its client program.

use std::process::{Output, Stdio};

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::Gate;

/// Why a program gave no exit status.
#[derive(Debug)]
pub enum Failure {
    NotStarted(std::io::Error),
    /// Not started, because earlier calls timed out and opened the circuit breaker.
    Skipped,
    /// Started, so the program may have done its work.
    Lost(String),
}

impl Gate {
    /// Runs a program once under the bound on concurrency and the circuit breaker, with `input` on its
    /// stdin, and kills it at the deadline. `has_stalled` recognises a program that gave up on the
    /// server by itself.
    pub async fn run(
        &self,
        mut command: Command,
        input: &str,
        has_stalled: impl Fn(&Output) -> bool,
    ) -> Result<Output, Failure> {
        let _slot = self.enter().await.ok_or(Failure::Skipped)?;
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
        let late = || Failure::Lost(format!("no answer within {} s", self.deadline.as_secs()));
        let output = self.attempt(self.deadline, running).await.ok_or_else(late)?;
        let output = output.map_err(|error| Failure::Lost(error.to_string()))?;
        match has_stalled(&output) {
            true => self.record_stall(),
            false => self.record(true),
        }
        Ok(output)
    }
}
