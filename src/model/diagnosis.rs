//! What `tautline doctor` finds out about one server.

use serde::Serialize;

use super::Error;

/// The state of one back end in one target. It holds no credential.
#[derive(Debug, Default, Serialize)]
pub struct Diagnosis {
    /// Where the settings came from: a file, or the names of variables.
    pub origin: String,
    pub address: String,
    /// What answered, such as "Kubernetes v1.34.3".
    pub server: Option<String>,
    /// Why the server couldn't be examined, or not to the end.
    pub error: Option<Error>,
    /// Each right, with what it is needed for: "delete persistentvolumes, to remove volumes".
    pub missing_rights: Vec<String>,
    /// Findings that endanger data, and so make `doctor` fail.
    pub problems: Vec<String>,
    /// Anything else that an operator should know.
    pub findings: Vec<String>,
}

impl Diagnosis {
    pub fn new(origin: &str, address: &str) -> Self {
        Self { origin: origin.into(), address: address.into(), ..Self::default() }
    }
}

/// What the credentials must be able to do with a declared resource.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Apply,
    /// To apply it, and to find and remove it once its bundle has dropped it.
    Prune,
    Remove,
}
