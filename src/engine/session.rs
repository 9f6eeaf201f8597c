//! The connections of one process.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::resource::{Backend, Error, Memo, Result, lock};
use crate::settings::{Settings, Target};

/// A client, and what is remembered for as long as its settings stay the same.
pub struct Connection<Client> {
    /// Tells what was read through this connection from what was read through an earlier one.
    pub id: u64,
    pub client: Client,
    pub memo: Memo,
    target: Target,
}

enum Slot<Client> {
    Empty,
    Connected(Arc<Connection<Client>>),
    Failed { error: Error, target: Box<Target>, retry_at: Instant },
}

/// One back end's slots, by target.
struct Slots<Client>(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Slot<Client>>>>>);

impl<Client> Default for Slots<Client> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

/// Connects to each target when it is first needed.
pub struct Session {
    pub settings: Settings,
    /// One for each resource that may be read or written at once.
    pub(super) turns: Semaphore,
    slots: Memo,
    connections_made: AtomicU64,
    warned: Mutex<HashSet<String>>,
}

impl Session {
    pub fn new(settings: Settings) -> Self {
        Self {
            turns: Semaphore::new(settings.limits.concurrency),
            settings,
            slots: Memo::default(),
            connections_made: AtomicU64::new(0),
            warned: Mutex::default(),
        }
    }

    /// The connection to a target, made anew if a file that it came from has changed.
    pub async fn connect<Client: Backend>(&self, name: &str) -> Result<Arc<Connection<Client>>> {
        let slot = {
            let slots = self.slots.get::<Slots<Client>>();
            Arc::clone(
                lock(&slots.0).entry(name.into()).or_insert_with(|| Arc::new(Slot::Empty.into())),
            )
        };
        let mut slot = slot.lock().await;
        match &*slot {
            Slot::Connected(connection) if !connection.target.is_outdated() => {
                return Ok(Arc::clone(connection));
            }
            Slot::Failed { error, target, retry_at }
                if Instant::now() < *retry_at && !target.is_outdated() =>
            {
                return Err(error.clone());
            }
            _ => {}
        }
        let target = self.settings.target(name, Client::NAME)?;
        let started = Instant::now();
        match Client::connect(&target).await {
            Ok(client) => {
                let id = self.connections_made.fetch_add(1, Ordering::Relaxed);
                let connection = Arc::new(Connection { id, client, memo: Memo::default(), target });
                *slot = Slot::Connected(Arc::clone(&connection));
                Ok(connection)
            }
            Err(error) => {
                // A slow failure, such as a credential plugin that hangs, isn't repeated for each resource.
                let retry_at = Instant::now() + started.elapsed() * 2;
                *slot = Slot::Failed { error: error.clone(), target: Box::new(target), retry_at };
                Err(error)
            }
        }
    }

    /// Keeps the warnings that have not been shown yet.
    pub fn unseen(&self, mut warnings: Vec<String>) -> Vec<String> {
        warnings.retain(|warning| lock(&self.warned).insert(warning.clone()));
        warnings
    }
}
