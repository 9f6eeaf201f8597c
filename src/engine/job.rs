//! What one resource may ask of its run.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::handler::AnyResource;
use super::run::{Batch, Entry};
use super::{Mode, Run, Session};
use crate::resource::{Declarations, Ensure, Error, ErrorKind, Result, lock};

/// One turn of one resource.
pub struct Job<'a> {
    pub session: &'a Session,
    pub(super) run: &'a Run<'a>,
    pub(super) entry: &'a Entry,
    pub mode: Mode,
    pub refresh: bool,
}

impl Declarations for Job<'_> {
    fn ensure(&self, key: &str) -> Option<Ensure> {
        self.run.providers(self.entry, key).find(|(_, other)| !other.purge)?.1.ensure()
    }

    fn is_unmade(&self, key: &str) -> bool {
        self.run.providers(self.entry, key).any(|(_, other)| other.unmade.load(Ordering::Relaxed))
    }
}

impl Job<'_> {
    /// Refuses to remove what the run declares present: inside this resource, or by another name.
    pub async fn check_removal(&self, server_id: Option<String>) -> Result<()> {
        let is_kept = |other: &&Entry| {
            other.ensure() == Some(Ensure::Present) && other.shares_server_with(self.entry)
        };
        let refuse = |reason: String| {
            Err(Error::refused(format!("refusing to remove it: {reason}"))
                .hint("Make the two agree"))
        };
        if let Some(inside) = self.run.contents(self.entry).find(is_kept) {
            return refuse(format!("it holds {}, which is declared present", inside.reference()));
        }
        for other in self.run.entries.iter().filter(|other| server_id.is_some() && is_kept(other)) {
            let Ok(resource) = &other.resource else { continue };
            match resource.server_id(&self.run.job(other, Mode::Noop, false)).await {
                Ok(id) if id == server_id => {
                    return refuse(format!("it is declared present, as {}", other.reference()));
                }
                Err(error) if error.kind == ErrorKind::Unreachable => return Err(error),
                // Any other error is that declaration's own, and fails it alone.
                _ => {}
            }
        }
        Ok(())
    }

    pub fn batch(&self, connection: u64) -> Batch {
        Arc::clone(
            lock(&self.run.batches).entry((self.entry.type_name.clone(), connection)).or_default(),
        )
    }

    /// The resources of this type and target whose turn is still to come, this one included.
    pub fn peers(&self) -> Vec<&dyn AnyResource> {
        let is_peer = |other: &&Entry| {
            other.type_name == self.entry.type_name
                && other.shares_server_with(self.entry)
                && !other.partial
                && !other.finished.load(Ordering::Relaxed)
        };
        self.run
            .entries
            .iter()
            .filter(is_peer)
            .filter_map(|peer| peer.resource.as_deref().ok())
            .collect()
    }
}
