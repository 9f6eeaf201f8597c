//! What the engine needs from a client.

use std::marker::PhantomData;

use async_trait::async_trait;

use super::check::Connections;
use super::dependents::Asker;
use super::{Dependent, Provider, Session};
use crate::model::{
    Attributes, Context, Diagnosis, Error, Finding, Inquiry, Listing, Projection, Result, Server,
    ServerId, Usage, Warnings,
};
use crate::settings::{Remote, Target};

/// A client for one kind of server.
#[async_trait(?Send)]
pub trait Backend: Sized + Send + Sync + 'static {
    /// The key of this back end's section in a target.
    const NAME: &'static str;
    /// The key in that section that a Bolt target's URI stands for.
    const ADDRESS_KEY: &'static str;
    /// The environment variable that the vendor's own client is usually set up with.
    const VARIABLE: &'static str;
    /// The back ends that this one's resources may depend on, as a Kubernetes volume does on Ceph.
    const DEPENDS_ON: &'static [&'static str] = &[];

    /// Builds a client. Every file that it depends on goes through `target`, so that the engine
    /// can connect anew when an earlier resource of the run rewrites one.
    async fn connect(target: &Target) -> Result<Self>;

    /// Whether this machine has any settings for the default target. `doctor` passes over it if not.
    fn is_configured(target: &Target) -> bool;

    /// Whether the settings that a Bolt target has outside any section are plainly for this back end.
    fn recognizes(_settings: &Attributes) -> bool {
        false
    }

    /// Whether the address definitely leads to another kind of server.
    async fn reaches_other_server(&self) -> bool {
        false
    }

    /// Refuses writes, if the settings leave open which server is meant.
    fn check_writable(&self) -> Result<()> {
        Ok(())
    }

    /// Asks the server, without writing, whether it answers and what the credentials may do.
    async fn diagnose(&self) -> Diagnosis;

    /// What on this server depends on one of [`DEPENDS_ON`](Self::DEPENDS_ON). A gap is a less likely place
    /// in which the credentials may not look.
    async fn usages(_context: &Context<'_, Self>, _inquiry: Inquiry<'_>) -> Result<Listing<Usage>> {
        Ok(Listing::default())
    }

    /// Answers a resource of a back end that depends on this one.
    async fn answer(_context: &Context<'_, Self>, _question: Projection) -> Result<Projection> {
        Err(Error::refused(format!("nothing depends on {}", Self::NAME)))
    }

    /// Which server this is. Only a back end that has usages is asked.
    async fn identify(_context: &Context<'_, Self>) -> Option<ServerId> {
        None
    }

    /// For `check`: what this server alone can tell is wrong with the things that have usages.
    async fn findings(_context: &Context<'_, Self>) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }

    /// For `check`: where this back end's servers fail what depends on them. There may be no server at all.
    async fn judge(_providers: &[Provider<'_, Self>], _dependents: &[Dependent]) -> Vec<Finding> {
        Vec::new()
    }
}

/// A back end, whatever its client.
#[async_trait(?Send)]
pub trait AnyBackend: Send + Sync {
    /// [`Backend::NAME`].
    fn name(&self) -> &'static str;

    /// [`Backend::VARIABLE`].
    fn variable(&self) -> &'static str;

    /// [`Backend::DEPENDS_ON`].
    fn depends_on(&self) -> &'static [&'static str];

    /// [`Backend::recognizes`].
    fn recognizes(&self, remote: Remote<'_>) -> bool;

    /// Whether a target has settings for it.
    fn is_configured(&self, session: &Session, target: &str) -> bool;

    /// [`Backend::usages`], including the changes that the asker has made.
    async fn usages(
        &self,
        session: &Session,
        target: &str,
        asker: &dyn Asker,
        inquiry: Inquiry<'_>,
        warnings: &Warnings,
    ) -> Result<Listing<Usage>>;

    /// [`Backend::answer`], including the changes that the asker has made.
    async fn answer(
        &self,
        session: &Session,
        target: &str,
        asker: &dyn Asker,
        question: Projection,
    ) -> Result<Projection>;

    /// [`Backend::identify`].
    async fn identify(&self, session: &Session, target: &str) -> Option<ServerId>;

    /// [`Backend::findings`].
    async fn findings(&self, session: &Session, target: &str) -> Result<Vec<Finding>>;

    /// [`Backend::judge`]. Each server comes with whether it [is wanted](Provider::is_wanted).
    async fn judge(
        &self,
        session: &Session,
        servers: Vec<(Server, bool)>,
        dependents: &[Dependent],
    ) -> Vec<Finding>;

    /// Runs `doctor`'s checks of this back end in one target.
    async fn diagnose(&self, session: &Session, target: &str) -> Diagnosis;
}

#[async_trait(?Send)]
impl<Client: Backend> AnyBackend for PhantomData<Client> {
    fn name(&self) -> &'static str {
        Client::NAME
    }

    fn variable(&self) -> &'static str {
        Client::VARIABLE
    }

    fn depends_on(&self) -> &'static [&'static str] {
        Client::DEPENDS_ON
    }

    fn recognizes(&self, remote: Remote<'_>) -> bool {
        Client::recognizes(&remote.loose(Client::ADDRESS_KEY))
    }

    fn is_configured(&self, session: &Session, target: &str) -> bool {
        // A Bolt target's settings outside any section count only for the back end of the resource itself.
        session.settings.remote(target).is_none_or(|remote| remote.section(Client::NAME).is_some())
            && session.target::<Client>(target).is_ok_and(|it| Client::is_configured(&it))
    }

    async fn usages(
        &self,
        session: &Session,
        target: &str,
        asker: &dyn Asker,
        inquiry: Inquiry<'_>,
        warnings: &Warnings,
    ) -> Result<Listing<Usage>> {
        let (connection, ledger) = (session.connect(target).await?, asker.ledger(target));
        let context = Context {
            ledger: &*ledger,
            noop: asker.is_noop(),
            ..connection.reading(None, warnings)
        };
        let usages = Client::usages(&context, inquiry).await;
        usages.map_err(|error| warnings.scrubbed(error))
    }

    async fn answer(
        &self,
        session: &Session,
        target: &str,
        asker: &dyn Asker,
        question: Projection,
    ) -> Result<Projection> {
        let (connection, ledger) = (session.connect(target).await?, asker.ledger(target));
        let context =
            Context { ledger: &*ledger, noop: asker.is_noop(), ..connection.bookkeeping(None) };
        Client::answer(&context, question).await
    }

    async fn identify(&self, session: &Session, target: &str) -> Option<ServerId> {
        Client::identify(&session.connect(target).await.ok()?.bookkeeping(None)).await
    }

    async fn findings(&self, session: &Session, target: &str) -> Result<Vec<Finding>> {
        Client::findings(&session.connect(target).await?.bookkeeping(None)).await
    }

    async fn judge(
        &self,
        session: &Session,
        servers: Vec<(Server, bool)>,
        dependents: &[Dependent],
    ) -> Vec<Finding> {
        let connections = Connections::<Client>::open(session, servers).await;
        let providers = connections.providers();
        session.waits.of(Client::NAME.into(), Client::judge(&providers, dependents)).await
    }

    async fn diagnose(&self, session: &Session, target: &str) -> Diagnosis {
        let connection = match session.connect::<Client>(target).await {
            Ok(connection) => connection,
            Err(error) => {
                let section = session.target::<Client>(target).ok().filter(Target::has_section);
                let origin = section.map_or_else(|| "the environment".into(), |it| it.origin);
                return Diagnosis { origin, error: Some(error), ..Diagnosis::default() };
            }
        };
        connection.client.diagnose().await
    }
}
