//! A server that is reached by running its client program.

use std::io::{PipeWriter, Write};
use std::process::{Output, Stdio};
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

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
        command: Command,
        input: &[u8],
        deadline: Duration,
        has_stalled: impl Fn(&Output) -> bool,
    ) -> Result<Output, Failure> {
        let _slot = self.enter().await.ok_or(Failure::Skipped)?;
        let running = finish(spawn(command)?, input, |_| ());
        let output = self.attempt(deadline, running).await.ok_or_else(|| late(deadline))??;
        self.record_exit(has_stalled(&output));
        Ok(output)
    }

    /// As [`run`](Self::run), with no deadline. `listen` gets the program's stderr so far, whenever that grows.
    /// Dropping the future kills the program.
    pub async fn run_long(
        &self,
        command: Command,
        input: &[u8],
        listen: impl Fn(&[u8]),
        has_stalled: impl Fn(&Output) -> bool,
    ) -> Result<Output, Failure> {
        let _slot = self.enter().await.ok_or(Failure::Skipped)?;
        let output = finish(spawn(command)?, input, listen).await?;
        self.record_exit(has_stalled(&output));
        Ok(output)
    }

    fn record_exit(&self, has_stalled: bool) {
        match has_stalled {
            true => self.record_stall(),
            false => self.record(true),
        }
    }

    /// Starts a program that prints a prompt once it holds something, and then waits for a line. The inner
    /// error is the output of one that has ended instead.
    pub async fn start(&self, mut command: Command) -> Result<Result<Resident, Output>, Failure> {
        let _slot = self.enter().await.ok_or(Failure::Skipped)?;
        let (stdin, line) = std::io::pipe().map_err(Failure::NotStarted)?;
        // In a group of its own, it outlives an interrupt long enough to let go properly.
        command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().map_err(Failure::NotStarted)?;
        // Later programs inherit the pipe. So if this process is killed, the resident stays until they too
        // have ended.
        fcntl_setfd(&line, FdFlags::empty()).map_err(|it| Failure::NotStarted(it.into()))?;
        let line = Line(line);
        let starting = async {
            if let Some(stdout) = &mut child.stdout
                && stdout.read_u8().await.is_ok()
            {
                return Ok(Ok(Resident { child, line }));
            }
            child.wait_with_output().await.map(Err)
        };
        let started =
            self.attempt(self.deadline, starting).await.ok_or_else(|| late(self.deadline))?;
        started.map_err(|error| Failure::Lost(error.to_string()))
    }
}

fn spawn(mut command: Command) -> Result<Child, Failure> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.kill_on_drop(true).spawn().map_err(Failure::NotStarted)
}

async fn finish(mut child: Child, input: &[u8], listen: impl Fn(&[u8])) -> Result<Output, Failure> {
    let (stdin, stderr) = (child.stdin.take(), child.stderr.take());
    let feeding = async move {
        if let Some(mut stdin) = stdin {
            // A program that ends without reading says why in its own output.
            let _ = stdin.write_all(input).await;
        }
    };
    let listening = async move {
        let mut text = Vec::new();
        if let Some(mut stderr) = stderr {
            while stderr.read_buf(&mut text).await? > 0 {
                listen(&text);
            }
        }
        std::io::Result::Ok(text)
    };
    let ((), stderr, output) = tokio::join!(feeding, listening, child.wait_with_output());
    let output = stderr.and_then(|stderr| Ok(Output { stderr, ..output? }));
    output.map_err(|error| Failure::Lost(error.to_string()))
}

fn late(deadline: Duration) -> Failure {
    Failure::Lost(format!("no answer within {} s", deadline.as_secs()))
}

/// A program that holds something on the server for as long as it runs. It ends when this is dropped, or
/// when this process dies.
pub struct Resident {
    child: Child,
    line: Line,
}

impl Resident {
    /// Ends it, and waits that long for it to have let go.
    pub async fn end(self, patience: Duration) {
        let Self { mut child, line } = self;
        drop(line);
        if tokio::time::timeout(patience, child.wait()).await.is_err() {
            // The server frees what a dead client held.
            let _ = child.kill().await;
        }
    }
}

/// Sends a line when it is dropped. Closing wouldn't do, as other programs share the pipe.
struct Line(PipeWriter);

impl Drop for Line {
    fn drop(&mut self) {
        // The program may have ended already.
        let _ = self.0.write_all(b"\n");
    }
}
