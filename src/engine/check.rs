//! Asks the servers what is wrong with their volumes. It only reads.

use std::sync::Arc;

use futures::future::join_all;
use itertools::Itertools;

use super::session::Connection;
use super::{AnyBackend, Backend, Session, dependents};
use crate::model::{
    Code, Context, Error, Finding, Inquiry, Listing, Result, Server, Usage, Warnings, did_you_mean,
};
use crate::support::wait;

/// A server whose things depend on another back end, as a Kubernetes cluster's volumes do on Ceph.
pub struct Dependent {
    pub server: Server,
    /// Whether it is being checked. If not, it was asked for the sake of a [`Provider`] that is.
    pub is_wanted: bool,
    /// The targets of the providers that it may use.
    pub may_use: Vec<String>,
    pub usages: Vec<Usage>,
    /// Whether those are all that it has.
    pub is_whole: bool,
    pub has_answered: bool,
}

/// A server that others depend on.
pub struct Provider<'a, Client> {
    pub server: Server,
    /// Whether it is being checked. If not, it is asked for the sake of a [`Dependent`] that is.
    pub is_wanted: bool,
    pub context: Result<Context<'a, Client>>,
}

/// What a check has seen.
#[derive(Default)]
pub struct Inspection {
    pub findings: Vec<Finding>,
    /// How many volumes the wanted servers have.
    pub volumes: usize,
    /// How many servers were asked for their volumes.
    pub dependents: usize,
}

/// Every back end that has settings, in all targets or only one.
pub fn configured(session: &Session, only: Option<&str>) -> Result<Vec<Server>> {
    let mut targets = session.target_names()?;
    if let Some(only) = only {
        if !targets.iter().any(|it| it == only) {
            let hint = did_you_mean(only, targets.iter().map(String::as_str));
            return Err(Error { hint, ..Error::settings(format!("there is no target '{only}'")) });
        }
        targets = vec![only.into()];
    }
    let pairs = targets.into_iter().cartesian_product(session.registry.backends());
    let pairs = pairs.filter(|(target, backend)| backend.is_configured(session, target));
    Ok(pairs.map(|(target, backend)| Server { target, backend: backend.name() }).collect())
}

/// The error for a machine on which nothing is [`configured`].
pub fn no_settings(session: &Session) -> Error {
    let (backends, confdir) = (session.registry.backends(), session.settings.confdir.display());
    let names = backends.iter().map(|it| it.name()).join(", ");
    let variables = backends.iter().map(|it| it.variable()).join(", ");
    Error::settings(format!("no settings were found for {names}"))
        .hint(format!("Set one of {variables}, or name targets in {confdir}/tautline.yaml"))
}

/// Checks the wanted servers, and asks as many others as that takes.
pub async fn inspect(session: &Session, wanted: &[Server]) -> Result<Inspection> {
    let mut inspection = Inspection::default();
    for backend in session.registry.backends() {
        let Gathering { providers, dependents, findings } =
            gather(session, backend.name(), wanted, Depth::Findings).await?;
        inspection.findings.extend(findings);
        inspection.findings.extend(backend.judge(session, providers, &dependents).await);
        let own = dependents.iter().filter(|it| it.is_wanted);
        inspection.volumes += own.map(|it| it.usages.len()).sum::<usize>();
        inspection.dependents += dependents.len();
    }
    inspection.findings.sort();
    inspection.findings.dedup();
    Ok(inspection)
}

/// What depends on one back end.
pub struct Gathering {
    /// That back end's servers, each with whether it [is wanted](Provider::is_wanted).
    pub providers: Vec<(Server, bool)>,
    pub dependents: Vec<Dependent>,
    pub findings: Vec<Finding>,
}

/// What a wanted server is asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// The only findings are then what couldn't be seen.
    Usages,
    Findings,
}

/// Asks the wanted servers that depend on a back end, and those that may use a wanted server of it.
pub async fn gather(
    session: &Session,
    backend: &str,
    wanted: &[Server],
    depth: Depth,
) -> Result<Gathering> {
    let (all, kinds) = (configured(session, None)?, session.registry.dependents_of(backend));
    let mut providers = Vec::new();
    for server in all.iter().filter(|it| !kinds.is_empty() && it.backend == backend) {
        providers.push((server, session.targets_using(&server.target)?));
    }
    let used_by = |target: &str| {
        let used = providers.iter().filter(|(_, users)| users.iter().any(|it| it == target));
        Vec::from_iter(used.map(|(server, _)| *server))
    };
    let is_due = |it: &&Server| {
        wanted.contains(it) || used_by(&it.target).into_iter().any(|it| wanted.contains(it))
    };
    let groups = kinds.iter().map(async |&kind| {
        let servers = all.iter().filter(|it| it.backend == kind.name()).filter(is_due);
        // The first target of a server lends it its name.
        let targets = servers.sorted_by_key(|it| !wanted.contains(it)).map(|it| &*it.target);
        let groups = dependents::by_server(session, kind, targets.collect()).await;
        Vec::from_iter(groups.into_iter().map(|twins| (kind, twins)))
    });
    let answers = join_all(groups).await.into_iter().flatten().map(async |(kind, twins)| {
        let may_use = twins.iter().flat_map(|it| used_by(it)).map(|it| it.target.clone());
        ask(session, kind, &twins, wanted, may_use.collect(), depth).await
    });
    let (dependents, findings): (Vec<_>, Vec<_>) = join_all(answers).await.into_iter().unzip();

    let is_needed = |server: &Server| {
        dependents.iter().any(|it| it.is_wanted && it.may_use.contains(&server.target))
    };
    let servers = providers.iter().map(|(it, _)| ((*it).clone(), wanted.contains(it)));
    let providers = servers.filter(|(it, is_wanted)| *is_wanted || is_needed(it)).collect();
    Ok(Gathering { providers, dependents, findings: findings.concat() })
}

/// The connections to a [`Gathering`]'s providers.
pub struct Connections<Client>(Vec<(Server, bool, Opened<Client>)>);

type Opened<Client> = Result<Arc<Connection<Client>>>;

impl<Client: Backend> Connections<Client> {
    pub async fn open(session: &Session, servers: Vec<(Server, bool)>) -> Self {
        let open = async |(server, is_wanted): (Server, bool)| {
            let connection = session.connect(&server.target).await;
            (server, is_wanted, connection)
        };
        Self(join_all(servers.into_iter().map(open)).await)
    }

    pub fn providers(&self) -> Vec<Provider<'_, Client>> {
        let providers = self.0.iter().map(|(server, is_wanted, connection)| {
            let context = connection.as_ref().map(|it| it.bookkeeping(None)).map_err(Clone::clone);
            Provider { server: server.clone(), is_wanted: *is_wanted, context }
        });
        providers.collect()
    }
}

/// Asks one server through each of its targets, whose credentials may differ, until one has seen everything.
async fn ask(
    session: &Session,
    backend: &dyn AnyBackend,
    twins: &[&str],
    wanted: &[Server],
    may_use: Vec<String>,
    depth: Depth,
) -> (Dependent, Vec<Finding>) {
    let server = |target: &str| Server { target: target.into(), backend: backend.name() };
    let is_wanted = twins.iter().any(|it| wanted.contains(&server(it)));
    let unseen = |it: &[Finding]| it.iter().filter(|it| it.code == Code::Unseen).count();
    let mut answers = Vec::new();
    for target in twins {
        let asking = wait::noted(
            "its volumes",
            answer(session, backend, target, is_wanted && depth == Depth::Findings),
        );
        let name = format!("{} on target '{target}'", backend.name());
        let (usages, findings) = session.waits.of(name, asking).await;
        let is_best = unseen(&findings) == 0;
        answers.push((usages, findings));
        if is_best {
            break;
        }
    }
    let best = answers.into_iter().min_by_key(|(usages, found)| (usages.is_none(), unseen(found)));
    let (usages, findings) = best.unwrap_or_default();
    let server = server(twins.first().copied().unwrap_or_default());
    let findings = findings.into_iter().map(|it| it.on(&server)).collect();
    let is_whole = usages.as_ref().is_some_and(|it| it.gaps.is_empty());
    let (has_answered, usages) = (usages.is_some(), usages.unwrap_or_default().items);
    (Dependent { server, is_wanted, may_use, usages, is_whole, has_answered }, findings)
}

async fn answer(
    session: &Session,
    backend: &dyn AnyBackend,
    target: &str,
    wants_findings: bool,
) -> (Option<Listing<Usage>>, Vec<Finding>) {
    let (warnings, name) = (Warnings::default(), backend.name());
    let mut usages = match backend.usages(session, target, &(), Inquiry::default(), &warnings).await
    {
        Ok(usages) => usages,
        Err(error) => return (None, vec![Finding::unseen(name, error)]),
    };
    usages.gaps.extend(warnings.take().into_iter().unique());
    let mut findings = Vec::from_iter(usages.gaps.iter().map(|gap| of_gap(name, gap)));
    if wants_findings {
        let own = backend.findings(session, target).await;
        findings.extend(own.unwrap_or_else(|error| vec![Finding::unseen(name, error)]));
    }
    (Some(usages), findings)
}

/// A gap that no right would close ends in a sentence that says what does.
fn of_gap(subject: &str, gap: &str) -> Finding {
    let rights =
        "Grant the rights that `tautline check` needs; the manual's page on monitoring lists them";
    let (message, hint) = gap.rsplit_once(". ").unwrap_or((gap, rights));
    Finding::new(Code::Unseen, subject, message, hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_gap_without_a_next_step_asks_for_rights() {
        for (gap, hint) in
            [("can't list jobs.batch", "Grant"), ("a.json is junk. Repair it", "Repair")]
        {
            assert!(of_gap("", gap).hint.starts_with(hint), "{gap}");
        }
    }
}
