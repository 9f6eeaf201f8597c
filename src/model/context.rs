//! What the engine tells a type about the run and the resource at hand.

use std::time::Duration;

use super::{Declarant, Ledger, Memo, Warnings};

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
    /// How long to wait for the server to reach a state.
    pub timeout: Duration,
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
            timeout: Duration::ZERO,
        }
    }

    /// The name of the catalog, if it has one.
    pub fn owner(&self) -> Option<&'a str> {
        self.declarant.owner
    }
}
