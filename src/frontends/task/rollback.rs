//! The tasks that bring back what an RBD image held at a snapshot.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Task;
use crate::documents::restore::{self, Goal};
use crate::documents::rollback::{self, Options};
use crate::engine::{Mode, Session};
use crate::model::{Error, Result};

const HOW_TO_FORCE: &str = "give force=true";

/// Rolls an RBD image back to a snapshot, unless it is open. It returns `undo`, a snapshot of what it has overwritten.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RbdRollback {
    /// `pool/image@snapshot`, or `pool/namespace/image@snapshot`.
    snapshot: String,
    /// Goes on although another owner holds the image, a pod has its volume or a cluster can't be asked.
    force: Option<bool>,
    /// The owner to act as. The default is `TAUTLINE_OWNER`, or else `owner` in `tautline.yaml`.
    owner: Option<String>,
    /// Seconds to wait for another run. The default is 60, or for as long as an earlier rollback is writing.
    timeout: Option<u32>,
    /// A target from `tautline.yaml` on the host.
    target: Option<String>,
}

impl Task for RbdRollback {
    async fn run(self, session: &Session, mode: Mode) -> Result<Value> {
        let Self { snapshot, force, owner, timeout, target } = self;
        let (force, noop) = (force == Some(true), mode == Mode::Noop);
        let options = Options { target, owner, force, how_to_force: HOW_TO_FORCE, noop, timeout };
        Ok(json!(rollback::run(session, &snapshot, &options).await?))
    }
}

/// Stops the workloads of a claim, rolls its image back and starts them again. The plan `tautline::restore_volume` runs it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RbdRestore {
    /// The claim, as `namespace/name`.
    claim: String,
    /// The name of a snapshot of the claim's image. Only `abort` does without.
    snapshot: Option<String>,
    /// Rolls back although the claim's last restore was from this snapshot, and has finished or was overtaken.
    again: Option<bool>,
    /// Only starts the workloads that an unfinished restore has stopped.
    abort: Option<bool>,
    /// Goes on although another owner holds the image, a pod has another volume of it or a cluster can't be asked.
    force: Option<bool>,
    /// The owner to act as. The default is `TAUTLINE_OWNER`, or else `owner` in `tautline.yaml`.
    owner: Option<String>,
    /// Seconds to wait for the pods to end, and again for the image to be let go. The default is 600.
    timeout: Option<u32>,
    /// The claim's target from `tautline.yaml` on the host.
    target: Option<String>,
}

impl Task for RbdRestore {
    async fn run(self, session: &Session, mode: Mode) -> Result<Value> {
        let Self { claim, snapshot, again, abort, force, owner, timeout, target } = self;
        let [again, abort, force] = [again, abort, force].map(|it| it == Some(true));
        let goal = match (&snapshot, abort) {
            (_, true) => Goal::Abort,
            (Some(snapshot), _) => Goal::Restore { snapshot, again },
            (None, _) => return Err(Error::at("snapshot", "is needed")),
        };
        let options = Options {
            target,
            owner,
            force,
            how_to_force: HOW_TO_FORCE,
            noop: mode == Mode::Noop,
            timeout,
        };
        Ok(json!(restore::run(session, &claim, goal, &options).await?))
    }
}
