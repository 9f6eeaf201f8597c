//! The connections of one process.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::{AnyBackend, Backend, Registry};
use crate::model::{Context, Declarant, Error, Memo, Result, Warnings, lock};
use crate::settings::{Settings, Target};
use crate::support::wait::Waits;

/// A client, and what is remembered for as long as its settings stay the same.
pub struct Connection<Client> {
    /// Tells what was read through this connection from what was read through an earlier one.
    pub id: u64,
    pub client: Client,
    pub memo: Arc<Memo>,
    /// The owner of the resources that name none.
    owner: Option<String>,
    target: Target,
    unheard: Warnings,
}

impl<C> Connection<C> {
    /// As [`reading`](Self::reading), for work whose warnings concern nobody.
    pub fn bookkeeping<'a>(&'a self, owner: Option<&'a str>) -> Context<'a, C> {
        self.reading(owner, &self.unheard)
    }

    /// A context for reading outside any run. `owner` overrides the one in the settings.
    pub fn reading<'a>(&'a self, owner: Option<&'a str>, warnings: &'a Warnings) -> Context<'a, C> {
        let owner = owner.or(self.owner.as_deref());
        let declarant = Declarant { owner, membership: None };
        Context { declarant, ..Context::reading(&self.client, &self.memo, warnings) }
    }
}

#[derive(Default)]
enum State<Client> {
    #[default]
    Empty,
    Connected(Arc<Connection<Client>>),
    Failed {
        error: Error,
        target: Box<Target>,
        retry_at: Instant,
    },
}

/// One back end's connections, by target.
type Pool<Client> = Mutex<HashMap<String, Arc<tokio::sync::Mutex<State<Client>>>>>;

/// Connects to each target when it is first needed.
pub struct Session {
    pub settings: Settings,
    pub registry: Registry,
    /// One for each resource that may be read or written at once.
    pub slots: Semaphore,
    pub waits: Waits,
    pools: Memo,
    memos: Mutex<Vec<Weak<Memo>>>,
    connections_made: AtomicU64,
    warned: Mutex<HashSet<String>>,
}

impl Session {
    pub fn new(settings: Settings, registry: Registry) -> Self {
        Self {
            slots: Semaphore::new(settings.limits.concurrency),
            settings,
            registry,
            waits: Waits::default(),
            pools: Memo::default(),
            memos: Mutex::default(),
            connections_made: AtomicU64::new(0),
            warned: Mutex::default(),
        }
    }

    pub fn backend(&self, name: &str) -> Result<&dyn AnyBackend> {
        let found = self.registry.backends().into_iter().find(|backend| backend.name() == name);
        found.ok_or_else(|| Error::settings(format!("there is no back end {name}")))
    }

    fn backend_names(&self) -> Vec<&'static str> {
        self.registry.backends().iter().map(|backend| backend.name()).collect()
    }

    /// The default target, then the named ones.
    pub fn target_names(&self) -> Result<Vec<String>> {
        self.settings.target_names(&self.backend_names())
    }

    /// The targets whose clusters may use the Ceph of the named one.
    pub fn targets_using(&self, ceph: &str) -> Result<Vec<String>> {
        self.settings.targets_using(ceph, &self.backend_names())
    }

    pub fn target<Client: Backend>(&self, name: &str) -> Result<Target> {
        let Some(remote) = self.settings.remote(name) else {
            return self.settings.target(name, Client::NAME, &self.backend_names());
        };
        if let Some(section) = remote.section(Client::NAME) {
            return Ok(self.settings.remote_target(section.clone()));
        }
        let is_meant = |other: &&dyn AnyBackend| {
            remote.transport() == Some(other.name())
                || (remote.section(other.name()).is_some() && remote.loose_entries().count() == 0)
                || other.recognizes(remote)
        };
        let others = self.registry.backends().into_iter().filter(|it| it.name() != Client::NAME);
        match others.filter(|_| remote.transport() != Some(Client::NAME)).find(is_meant) {
            Some(other) => Err(wrong_remote::<Client>(&format!("for {}, and ", other.name()))),
            None => Ok(self.settings.remote_target(remote.loose(Client::ADDRESS_KEY))),
        }
    }

    async fn open<Client: Backend>(&self, name: &str, target: &Target) -> Result<Client> {
        let client = Client::connect(target).await?;
        let is_loose =
            self.settings.remote(name).is_some_and(|it| it.section(Client::NAME).is_none());
        if is_loose && client.reaches_other_server().await {
            return Err(wrong_remote::<Client>("another kind of server, and "));
        }
        Ok(client)
    }

    /// Drops what the connections remember.
    pub fn forget(&self) {
        lock(&self.memos).iter().filter_map(Weak::upgrade).for_each(|memo| memo.clear());
    }

    /// Has each target connected anew when it is next needed.
    pub fn disconnect(&self) {
        self.pools.clear();
    }

    /// The connection to a target, made anew if a file that it came from has changed.
    pub async fn connect<Client: Backend>(&self, name: &str) -> Result<Arc<Connection<Client>>> {
        let pool = self.pools.get::<Pool<Client>>();
        let state = Arc::clone(lock(&pool).entry(name.into()).or_default());
        let mut state = state.lock().await;
        match &*state {
            State::Connected(connection) if !connection.target.is_outdated() => {
                return Ok(Arc::clone(connection));
            }
            State::Failed { error, target, retry_at }
                if Instant::now() < *retry_at && !target.is_outdated() =>
            {
                return Err(error.clone());
            }
            _ => {}
        }
        let target = self.target::<Client>(name)?;
        let owner = self.settings.owner(&self.backend_names())?;
        let started = Instant::now();
        match self.open(name, &target).await {
            Ok(client) => {
                let id = self.connections_made.fetch_add(1, Ordering::Relaxed);
                let (memo, unheard) = Default::default();
                let connection = Arc::new(Connection { id, client, memo, owner, target, unheard });
                lock(&self.memos).push(Arc::downgrade(&connection.memo));
                *state = State::Connected(Arc::clone(&connection));
                Ok(connection)
            }
            Err(error) => {
                // A slow failure, such as a credential plugin that hangs, isn't repeated for each resource.
                let retry_at = Instant::now() + started.elapsed() * 2;
                *state = State::Failed { error: error.clone(), target: Box::new(target), retry_at };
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

fn wrong_remote<Client: Backend>(what_it_is: &str) -> Error {
    let name = Client::NAME;
    Error::settings(format!("the Bolt target is {what_it_is}not for {name}"))
        .hint(format!("Choose another target, or give this one settings under remote.{name}"))
}
