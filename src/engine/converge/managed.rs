//! A valid declaration, and what has been read of it.

use std::any::{Any, TypeId};
use std::sync::{Arc, Mutex, OnceLock};

use crate::engine::scope::{Scope, Turn};
use crate::engine::session::Connection;
use crate::engine::{Backend, Common, Mode, Outcome, Report};
use crate::model::{
    Context, Declarant, Descriptor, Effect, Found, Key, Plan, Release, ResourceType, Result,
    Warnings, lock,
};

/// A type, and its descriptor, which is made on first use.
pub struct Described<T> {
    pub resource_type: T,
    descriptor: OnceLock<Descriptor>,
}

impl<T: ResourceType> Described<T> {
    pub fn new(resource_type: T) -> Arc<Self> {
        Self { resource_type, descriptor: OnceLock::new() }.into()
    }

    pub fn descriptor(&self) -> &Descriptor {
        self.descriptor.get_or_init(|| self.resource_type.descriptor())
    }
}

/// A valid declaration of type `T`.
pub struct Managed<T: ResourceType> {
    pub described: Arc<Described<T>>,
    pub common: Common,
    pub wanted: T::Wanted,
    pub snapshot: Mutex<Option<Snapshot<T>>>,
    /// Kept once it is known, since each resource of the same name asks for it.
    pub server_key: Mutex<Option<Option<Key>>>,
}

/// A resource's live state, read before it is applied.
pub struct Snapshot<T: ResourceType> {
    pub connection: u64,
    pub live: Option<T::Live>,
    /// What a preview decided from this state.
    pub decision: Option<Decision<T::Write>>,
}

/// A plan that may be carried out.
pub struct Decision<Write> {
    pub outcome: Outcome,
    pub plan: Plan<Write>,
    /// What it does, if it only stands in for a removal.
    pub release: Option<Release>,
}

impl<Write> Decision<Write> {
    pub fn new(outcome: Outcome, plan: Plan<Write>) -> Self {
        Self { outcome, plan, release: None }
    }

    pub fn report(&self) -> Report {
        let is_waiting = self.release == Some(Release::MarkDropped);
        Report { is_waiting, ..Report::of(self.outcome, &self.plan) }
    }

    pub fn effect(&self) -> Effect {
        match self.outcome {
            Outcome::Deleted => Effect::Removed,
            _ => Effect::Written(self.plan.projection.clone()),
        }
    }
}

impl<T: ResourceType<Client: Backend>> Managed<T> {
    /// Has the type check a declaration that fits its schema.
    pub fn new(described: Arc<Described<T>>, mut common: Common) -> Result<Self> {
        let resource_type = &described.resource_type;
        let wanted = common
            .spec()
            .and_then(|spec| resource_type.resolve(&common.name, common.ensure, spec))
            .map_err(|error| common.secrets.scrubbed(error))?;
        common.secrets.extend(resource_type.secrets(&wanted, None));
        let (snapshot, server_key) = (Mutex::default(), Mutex::default());
        Ok(Self { described, common, wanted, snapshot, server_key })
    }

    pub fn resource_type(&self) -> &T {
        &self.described.resource_type
    }

    pub async fn connect(&self, scope: &dyn Scope) -> Result<Arc<Connection<T::Client>>> {
        scope.turn().session.connect(&self.common.target).await
    }

    pub fn context<'a>(
        &'a self,
        scope: &'a dyn Scope,
        connection: &'a Connection<T::Client>,
        warnings: &'a Warnings,
    ) -> Context<'a, T::Client> {
        let Turn { mode, purpose, refresh, membership, .. } = scope.turn();
        let reading = connection.reading(self.common.owner.as_deref(), warnings);
        Context {
            ledger: scope,
            noop: mode == Mode::Noop,
            purpose,
            declarant: Declarant { membership, ..reading.declarant },
            refresh,
            replace: self.common.replace,
            timeout: self.common.timeout,
            ..reading
        }
    }

    /// Registers the live resource's secrets, so that they are redacted from messages.
    pub fn conceal(&self, context: &Context<'_, T::Client>, live: Option<&T::Live>) {
        if live.is_some() {
            context.warnings.conceal(self.resource_type().secrets(&self.wanted, live));
        }
    }

    pub fn remember(&self, connection: u64, live: Option<T::Live>) {
        *lock(&self.snapshot) = Some(Snapshot { connection, live, decision: None });
    }

    /// Looks at the live resource, and keeps it for when the resource is applied.
    pub async fn peek<Answer>(
        &self,
        scope: &dyn Scope,
        warnings: &Warnings,
        look: impl AsyncFnOnce(&Context<'_, T::Client>, Option<&T::Live>) -> Result<Answer>,
    ) -> Result<Answer> {
        let connection = self.connect(scope).await?;
        let context = self.context(scope, &connection, warnings);
        let answer = async {
            let (live, _) = self.current(scope, connection.id, &context).await?;
            self.remember(connection.id, live.clone());
            look(&context, live.as_ref()).await
        };
        answer.await.map_err(|error| self.common.secrets.scrubbed(warnings.scrubbed(error)))
    }

    /// The live resource, and whether it was read just now. The first resource of a batch reads ahead for
    /// the others.
    pub async fn current(
        &self,
        scope: &dyn Scope,
        connection: u64,
        context: &Context<'_, T::Client>,
    ) -> Result<(Option<T::Live>, bool)> {
        let batch = scope.batch(TypeId::of::<T>(), connection);
        batch.get_or_init(|| self.read_ahead(scope, connection, context)).await;
        let snapshot = lock(&self.snapshot).take();
        match snapshot.filter(|snapshot| snapshot.connection == connection) {
            Some(snapshot) => Ok((snapshot.live, false)),
            None => Ok((self.resource_type().read(context, &self.wanted).await?, true)),
        }
    }

    async fn read_ahead(
        &self,
        scope: &dyn Scope,
        connection: u64,
        context: &Context<'_, T::Client>,
    ) {
        let peers: Vec<&Self> =
            scope.peers().into_iter().filter_map(<dyn Any>::downcast_ref).collect();
        let wanted: Vec<&T::Wanted> = peers.iter().map(|peer| &peer.wanted).collect();
        // An error isn't kept: each resource then reads alone, and meets its own error or none.
        let found = self.resource_type().read_many(context, &wanted).await.unwrap_or_default();
        for (peer, found) in peers.iter().zip(found) {
            match found {
                Found::Present(live) => peer.remember(connection, Some(live)),
                Found::Absent => peer.remember(connection, None),
                Found::Unknown => {}
            }
        }
    }
}
