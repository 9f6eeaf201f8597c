//! What a replacement records before it begins, so that any later run can finish it or call it off.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::volume::Volume;
use crate::backends::nomad::workflow::Workflow;
use crate::model::{Change, short_hash};

/// Its JSON form is stored on users' servers.
#[derive(Clone, Deserialize, Serialize)]
pub struct Journal {
    pub workflow: Workflow,
    /// The source of all that the declaration omits.
    pub old: Volume,
    /// Whether the old volume is known to have had secrets.
    pub had_secrets: bool,
    /// The ID of the [trial](trial), in the old volume's namespace.
    pub trial: String,
}

impl Journal {
    /// The change that ends it, with `live` standing. If that is the new volume, a run that failed this late
    /// has made its other changes, and must report them.
    pub fn resumption(&self, live: &Volume) -> Change {
        let resumes = live.create_index == self.old.create_index;
        Change { resumes, ..Change::resumption("replacement", "interrupted", "ended") }
    }
}

/// A volume like `new` under another ID and name, which proves that `new` can be made while `old` still stands.
///
/// The storage system would answer a name that it knows with the disk that it made before. So the name is
/// the same only for the same attempt.
pub fn trial(old: &Volume, new: &Volume) -> Volume {
    let attempt = json!([old.create_index, old.external_id, new.body()]);
    let id = format!("tautline-trial-{}", short_hash(&attempt.to_string(), 8));
    Volume { name: id.clone(), id, ..new.clone() }
}
