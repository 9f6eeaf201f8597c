//! What a type tells the user without failing.

use std::sync::Mutex;

use super::{Error, Secrets, lock};

/// Messages for the user that don't fail the resource, and the secrets that no message may quote.
#[derive(Debug, Default)]
pub struct Warnings {
    texts: Mutex<Vec<String>>,
    secrets: Mutex<Secrets>,
}

impl Warnings {
    /// Each text is shown once per run.
    pub fn add(&self, warning: impl Into<String>) {
        lock(&self.texts).push(warning.into());
    }

    /// Registers secrets that came from the server, so that they are redacted if it echoes them.
    pub fn conceal(&self, secrets: Vec<String>) {
        if !secrets.is_empty() {
            lock(&self.secrets).extend(secrets);
        }
    }

    /// The warnings so far, without the concealed secrets.
    pub fn take(&self) -> Vec<String> {
        let mut texts = std::mem::take(&mut *lock(&self.texts));
        texts.iter_mut().for_each(|text| self.scrub(text));
        texts
    }

    pub fn scrub(&self, text: &mut String) {
        lock(&self.secrets).scrub(text);
    }

    pub fn scrubbed(&self, error: Error) -> Error {
        lock(&self.secrets).scrubbed(error)
    }
}
