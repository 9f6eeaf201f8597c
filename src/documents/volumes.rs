//! What `tautline volumes` is asked for: a row for each RBD image, or the declarations that adopt the volumes.

use futures::future::join_all;

use crate::backends::kubernetes::adoption::{self, Adoption};
use crate::backends::{ceph, kubernetes};
use crate::engine::{Backend, Session, check, dependents};
use crate::model::{Error, Finding, Inquiry, Result, Server, Warnings, enumerate};
use crate::settings::DEFAULT_TARGET;
use crate::support::rbd::{Mount, Remarks, Row, Selection};

#[derive(Default)]
pub struct Inventory {
    pub rows: Vec<Row>,
    pub has_ceph: bool,
    /// Whether any Kubernetes or Nomad cluster was asked for its volumes.
    pub has_clusters: bool,
    pub remarks: Remarks,
}

/// A name as a title has it, with its target unless that is the default one.
pub fn qualified(target: Option<&str>, name: &str) -> String {
    target.filter(|it| *it != DEFAULT_TARGET).map_or(name.into(), |it| format!("{it}//{name}"))
}

/// The images and volumes of all targets, or of one.
pub async fn inventory(
    session: &Session,
    target: Option<&str>,
    selection: &Selection,
) -> Result<Inventory> {
    let (wanted, mut remarks) = (servers(session, target)?, Remarks::default());
    let check::Gathering { providers, dependents, findings } =
        check::gather(session, ceph::Client::NAME, &wanted, check::Depth::Usages).await?;
    for Finding { server, message, .. } in findings {
        let has_answered = dependents.iter().any(|it| it.server == server && it.has_answered);
        let remarks = if has_answered { &mut remarks.warnings } else { &mut remarks.errors };
        remarks.push(format!("{}: {message}", about(&server)));
    }
    let (has_ceph, has_clusters) = (!providers.is_empty(), !dependents.is_empty());
    if !has_ceph {
        let gap = "no Ceph is configured, so the images' sizes and snapshots, and images without a volume, can't be seen";
        remarks.warnings.push(gap.into());
    }
    if !has_clusters {
        let gap =
            "no Kubernetes or Nomad cluster is configured, so the images' volumes can't be seen";
        remarks.warnings.push(gap.into());
    }
    let connections = check::Connections::open(session, providers).await;
    let providers = connections.providers();
    let listing = ceph::inventory::rows(&providers, &dependents, selection, &mut remarks);
    let rows = session.waits.of(ceph::Client::NAME.into(), listing).await?;
    Ok(Inventory { rows, has_ceph, has_clusters, remarks })
}

/// The declarations of the static volumes in all targets, or in one. Each name is a title.
pub async fn adoptions(
    session: &Session,
    target: Option<&str>,
    selection: &Selection,
) -> Result<(Vec<Adoption>, Remarks)> {
    let (wanted, mut servers) = (servers(session, target)?, Vec::new());
    for backend in session.registry.dependents_of(ceph::Client::NAME) {
        let targets = wanted.iter().filter(|it| it.backend == backend.name()).map(|it| &*it.target);
        let groups = dependents::by_server(session, backend, targets.collect()).await;
        servers.extend(groups.into_iter().filter_map(|twins| Some((backend, *twins.first()?))));
    }
    if servers.is_empty() {
        return Err(Error::settings(
            "no Kubernetes cluster is configured, so there is no volume to adopt",
        )
        .hint("Set KUBECONFIG, or name the cluster in tautline.yaml"));
    }
    let reads = servers.into_iter().map(async |(backend, target)| {
        let (server, warnings) =
            (Server { target: target.into(), backend: backend.name() }, Warnings::default());
        let found = session.waits.of(about(&server), async {
            if backend.name() == kubernetes::Client::NAME {
                let connection = session.connect::<kubernetes::Client>(target).await?;
                return adoption::all(&connection.reading(None, &warnings), selection).await;
            }
            let usages =
                backend.usages(session, target, &(), Inquiry::default(), &warnings).await?;
            let mounts = usages.items.iter().filter_map(|it| it.details.downcast_ref());
            passed_over(mounts, selection).into_iter().for_each(|it| warnings.add(it));
            Ok(Vec::new())
        });
        let found = found.await.map_err(|error| warnings.scrubbed(error));
        (server, found, warnings.take())
    });

    let (mut all, mut remarks) = (Vec::new(), Remarks::default());
    for (server, found, warnings) in join_all(reads).await {
        let target = Some(&*server.target);
        let prefix =
            if server.target == DEFAULT_TARGET { String::new() } else { about(&server) + ": " };
        remarks.warnings.extend(warnings.into_iter().map(|it| format!("{prefix}{it}")));
        match found {
            Ok(found) => all.extend(
                found.into_iter().map(|it| Adoption { name: qualified(target, &it.name), ..it }),
            ),
            Err(error) => remarks.errors.push(format!("{}: {error}", about(&server))),
        }
    }
    if all.is_empty() && remarks.errors.is_empty() {
        remarks.warnings.push("found no volume to adopt".into());
    }
    Ok((all, remarks))
}

/// Says which of Nomad's volumes get no declaration.
fn passed_over<'a>(
    mounts: impl Iterator<Item = &'a Mount>,
    selection: &Selection,
) -> Option<String> {
    let selected = mounts
        .filter(|it| selection.has(it.image.pool.as_deref(), it.profile.namespace.as_deref()));
    let names = Vec::from_iter(selected.map(|it| format!("'{}'", it.profile.name)));
    let names = enumerate("Nomad volume", names.iter().map(String::as_str))?;
    Some(format!(
        "{names}: left out: Nomad never shows a volume's secrets, which a tautline::nomad_rbd_volume would overwrite"
    ))
}

fn servers(session: &Session, target: Option<&str>) -> Result<Vec<Server>> {
    let wanted = check::configured(session, target)?;
    if wanted.is_empty() { Err(check::no_settings(session)) } else { Ok(wanted) }
}

fn about(Server { target, backend }: &Server) -> String {
    format!("{backend} on target '{target}'")
}
