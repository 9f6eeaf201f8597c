//! A valid declaration, and what has been read of it.

use std::any::{Any, TypeId};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use super::handler::Handler;
use crate::engine::scope::{Scope, Turn};
use crate::engine::session::Connection;
use crate::engine::{AnyType, Backend, Common, Mode, Outcome, Report};
use crate::model::{
    Context, Effect, ErrorKind, Found, Key, Owned, Plan, Release, ResourceType, Result, Role,
    Warnings, lock, scalars, values_at,
};

/// A valid declaration of type `T`.
pub struct Managed<T: ResourceType> {
    pub handler: Arc<Handler<T>>,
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
    pub decision: Option<Decision<T>>,
}

/// A plan that may be carried out.
pub struct Decision<T: ResourceType> {
    pub outcome: Outcome,
    pub plan: Plan<T::Write>,
    /// What it does, if it only stands in for a removal.
    pub release: Option<Release>,
}

impl<T: ResourceType> Decision<T> {
    pub fn new(outcome: Outcome, plan: Plan<T::Write>) -> Self {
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

/// One resource while it is being worked on.
pub struct Convergence<'a, T: ResourceType> {
    pub resource_type: &'a T,
    pub owned: Option<&'a dyn Owned<T>>,
    pub handler: &'a dyn AnyType,
    pub common: &'a Common,
    pub wanted: &'a T::Wanted,
    pub scope: &'a dyn Scope,
    /// [`Connection::id`].
    pub connection: u64,
    pub context: Context<'a, T::Client>,
}

impl<T: ResourceType> Convergence<'_, T> {
    pub async fn read(&self) -> Result<Option<T::Live>> {
        self.resource_type.read(&self.context, self.wanted).await
    }

    pub fn warn(&self, warning: impl Into<String>) {
        self.context.warnings.add(warning);
    }

    /// Registers the live resource's secrets, so that they are redacted from messages.
    pub fn conceal(&self, live: Option<&T::Live>) {
        if let Some(live) = live {
            let secrets = self.resource_type.secrets(self.wanted, Some(live));
            self.context.warnings.conceal([secrets, self.former_secrets(live)].concat());
        }
    }

    /// Where it has or has had Sensitive values, as far as the declaration, the caller or the server knows.
    pub fn sensitive_paths(&self, live: Option<&T::Live>) -> BTreeSet<String> {
        let mut paths = self.scope.sensitive_paths();
        paths.extend(
            self.owned.zip(live).into_iter().flat_map(|(it, live)| it.once_sensitive(live)),
        );
        paths
    }

    /// Has the server note those paths that it lacks, and whose former values would otherwise show.
    pub async fn record_sensitive(&self, live: &T::Live) {
        let mut paths = self.scope.sensitive_paths();
        paths.retain(|path| {
            let attribute =
                path.split('.').next().and_then(|it| self.handler.descriptor().attribute(it));
            attribute.is_some_and(|it| it.role == Role::Property && it.free_text.is_none())
        });
        if let Some(owned) = self.owned.filter(|_| !paths.is_empty())
            && !paths.is_subset(&owned.once_sensitive(live))
            && let Err(error) = owned.record_sensitive(&self.context, self.wanted, live, paths).await
            // A run that changes nothing needs no right to write, and the next one tries again.
            && !matches!(error.kind, ErrorKind::Denied | ErrorKind::Conflict)
        {
            self.warn(format!("another node may show its former Sensitive values: {error}"));
        }
    }

    /// The live values that were Sensitive, and that the declaration no longer has.
    fn former_secrets(&self, live: &T::Live) -> Vec<String> {
        let paths = self.sensitive_paths(Some(live));
        let export = (!paths.is_empty()).then(|| self.resource_type.export(live).ok());
        let mut found = Vec::new();
        for (name, value) in export.flatten().into_iter().flat_map(|it| it.attributes) {
            // The type picks those of an attribute that holds a whole object.
            if self.handler.descriptor().attribute(&name).is_some_and(|it| !it.sometimes_secret) {
                let declared = self.common.own.get(&name).map(scalars).unwrap_or_default();
                let values = values_at(&paths, &name, &value).into_iter();
                found.extend(values.filter(|it| !declared.contains(it)));
            }
        }
        found
    }
}

impl<T: ResourceType<Client: Backend>> Managed<T> {
    /// Has the type check a declaration that fits its schema.
    pub fn new(handler: Arc<Handler<T>>, mut common: Common) -> Result<Self> {
        let resource_type = &handler.resource_type;
        let resolve = |spec| resource_type.resolve(&common.name, common.ensure, spec);
        let mut wanted =
            common.spec().and_then(resolve).map_err(|it| common.secrets.scrubbed(it))?;
        resource_type.note_sensitive(&mut wanted, &common.sensitive);
        common.secrets.subject =
            format!("{} {}", handler.name(), resource_type.relations(&wanted).identity);
        common.secrets.extend(resource_type.secrets(&wanted, None));
        let (snapshot, server_key) = (Mutex::default(), Mutex::default());
        Ok(Self { handler, common, wanted, snapshot, server_key })
    }

    pub fn resource_type(&self) -> &T {
        &self.handler.resource_type
    }

    pub async fn connect(&self, scope: &dyn Scope) -> Result<Arc<Connection<T::Client>>> {
        scope.turn().session.connect(&self.common.target).await
    }

    pub fn at_work<'a>(
        &'a self,
        scope: &'a dyn Scope,
        connection: &'a Connection<T::Client>,
        warnings: &'a Warnings,
    ) -> Convergence<'a, T> {
        let Self { handler, common, wanted, .. } = self;
        let Turn { mode, purpose, refresh, membership, .. } = scope.turn();
        warnings.concern(&common.secrets.subject);
        let mut context = connection.reading(common.owner.as_deref(), warnings);
        context.declarant.membership = membership;
        let (noop, &Common { replace, timeout, copy_timeout, .. }) = (mode == Mode::Noop, common);
        let context = Context {
            ledger: scope,
            noop,
            purpose,
            refresh,
            replace,
            force: common.force,
            timeout,
            copy_timeout,
            ..context
        };
        let (resource_type, handler) = (&handler.resource_type, &**handler);
        let owned = resource_type.capabilities().owned;
        let connection = connection.id;
        Convergence { resource_type, owned, handler, common, wanted, scope, connection, context }
    }

    pub fn remember(&self, connection: u64, live: Option<T::Live>) {
        *lock(&self.snapshot) = Some(Snapshot { connection, live, decision: None });
    }

    /// Looks at the live resource, and keeps it for when the resource is applied.
    pub async fn peek<Answer>(
        &self,
        scope: &dyn Scope,
        warnings: &Warnings,
        look: impl AsyncFnOnce(&Convergence<'_, T>, Option<&T::Live>) -> Result<Answer>,
    ) -> Result<Answer> {
        let connection = self.connect(scope).await?;
        let work = self.at_work(scope, &connection, warnings);
        let answer = async {
            let (live, _) = self.current(&work).await?;
            self.remember(connection.id, live.clone());
            look(&work, live.as_ref()).await
        };
        answer.await.map_err(|error| self.common.secrets.scrubbed(warnings.scrubbed(error)))
    }

    /// The live resource, and whether it was read just now. The first resource of a batch reads ahead for
    /// the others.
    pub async fn current(&self, work: &Convergence<'_, T>) -> Result<(Option<T::Live>, bool)> {
        let batch = work.scope.batch(TypeId::of::<T>(), work.connection);
        batch.get_or_init(|| Self::read_ahead(work)).await;
        let snapshot = lock(&self.snapshot).take();
        match snapshot.filter(|snapshot| snapshot.connection == work.connection) {
            Some(snapshot) => Ok((snapshot.live, false)),
            None => Ok((work.read().await?, true)),
        }
    }

    async fn read_ahead(work: &Convergence<'_, T>) {
        let peers = work.scope.peers().into_iter().filter_map(<dyn Any>::downcast_ref);
        let peers: Vec<&Self> = peers.collect();
        let wanted: Vec<&T::Wanted> = peers.iter().map(|peer| &peer.wanted).collect();
        // An error isn't kept: each resource then reads alone, and meets its own error or none.
        let found = work.resource_type.read_many(&work.context, &wanted).await.unwrap_or_default();
        for (peer, found) in peers.iter().zip(found) {
            match found {
                Found::Present(live) => peer.remember(work.connection, Some(live)),
                Found::Absent => peer.remember(work.connection, None),
                Found::Unknown => {}
            }
        }
    }
}
