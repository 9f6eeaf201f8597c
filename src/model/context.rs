//! What the engine tells a type about the resource at hand, and what the type tells the user.

use std::sync::Mutex;
use std::time::Duration;

use super::{Declarant, Error, ErrorKind, Ledger, Memo, Secrets, lock};

/// What the engine passes to each method of a type.
pub struct Context<'a, Client> {
    pub client: &'a Client,
    pub memo: &'a Memo,
    pub warnings: &'a Warnings,
    pub ledger: &'a dyn Ledger,
    /// Whether nothing will be written, so that a plan has no reason to wait for the server.
    pub noop: bool,
    pub purpose: Purpose,
    pub declarant: Declarant<'a>,
    /// Whether the resource was notified, so that write-only values are to be pushed.
    pub refresh: bool,
    /// Whether the declaration allows a replacement.
    pub replace: bool,
    /// Whether it consents to losses. Only the judge reads it: see [`may_lose`](Self::may_lose).
    pub force: bool,
    /// How long to wait for the server to reach a state.
    pub timeout: Duration,
    /// How long to work at a copy of data, before leaving it for the next run.
    pub copy_timeout: Duration,
}

/// Why a resource is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Converge,
    /// Every attribute is wanted.
    Show,
    /// Only what the declarant holds is wanted, and only its name and ownership.
    Purge,
}

impl<'a, Client> Context<'a, Client> {
    /// For reading outside any run.
    pub fn reading(client: &'a Client, memo: &'a Memo, warnings: &'a Warnings) -> Self {
        Self {
            client,
            memo,
            warnings,
            ledger: &(),
            noop: true,
            purpose: Purpose::Show,
            declarant: Declarant::default(),
            refresh: false,
            replace: false,
            force: false,
            timeout: Duration::ZERO,
            copy_timeout: Duration::ZERO,
        }
    }

    /// The name of the catalog, if it has one.
    pub fn owner(&self) -> Option<&'a str> {
        self.declarant.owner
    }
}

/// Messages for the user that don't fail the resource, and the secrets that no message may quote.
#[derive(Default)]
pub struct Warnings {
    texts: Mutex<Vec<String>>,
    secrets: Mutex<Secrets>,
    suspects: Mutex<Secrets>,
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

    /// As [`conceal`](Self::conceal), for former values that only may be secrets. Tautline's own refusals keep them, as
    /// they name just such things as a pool.
    pub fn suspect(&self, values: Vec<String>) {
        lock(&self.suspects).extend(values);
    }

    /// Sets [`Secrets::subject`].
    pub fn concern(&self, subject: &str) {
        for secrets in [&self.secrets, &self.suspects] {
            lock(secrets).subject = subject.into();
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
        let error = lock(&self.secrets).scrubbed(error);
        if error.kind == ErrorKind::Refused { error } else { lock(&self.suspects).scrubbed(error) }
    }
}
