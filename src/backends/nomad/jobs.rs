//! Which jobs name which volumes. A job that isn't stopped uses them, whether or not it runs just now.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::client::{Context, concurrently};
use super::namespace;
use super::wire::{VolumeRequest, or_empty};
use super::workflow::{Kind, Workflow};
use crate::model::{ErrorKind, Loss, LossKind, Result};
use crate::support::cache::{Age, CachedBy};
use crate::transport::http::{Request, segment};

pub const VANISHED: &str = "it was removed by hand, so a new one may be empty";

/// What a removal or replacement of a volume loses to the jobs of its namespace. `name` is a host volume's
/// name, or a CSI volume's ID.
///
/// If the token may not read the jobs, destroying a volume takes `force`, and deregistering one gives a
/// warning.
pub async fn losses(
    context: &Context<'_>,
    workflow: Workflow,
    kind: Kind,
    namespace: &str,
    name: &str,
) -> Result<Vec<Loss>> {
    match users(context, kind, namespace, name).await {
        Ok(users) => {
            let hint = "Take the volume out of the job, or stop the job with `nomad job stop`";
            let named =
                |id| Loss::in_use("it is named by the job").of(format!("'{id}'")).hint(hint);
            Ok(users.into_iter().map(named).collect())
        }
        Err(error) if error.kind == ErrorKind::Denied => {
            let kind =
                if workflow == Workflow::Create { LossKind::Unseen } else { LossKind::Denied };
            let clause = format!("the token may not see which jobs name volume '{name}'");
            Ok(vec![Loss::new(kind, clause).hint(format!("Grant it {}", right(namespace)))])
        }
        Err(error) => Err(error),
    }
}

/// What those jobs lose if the volume comes to offer other storage than it did. `how` says so, as a clause.
pub async fn misled(
    context: &Context<'_>,
    kind: Kind,
    namespace: &str,
    name: &str,
    how: &str,
) -> Result<Vec<Loss>> {
    let hint = "Stop the job, and see to its data before you start it again";
    let reword =
        |loss: Loss| Loss { clause: format!("{how}, and {}", loss.clause), ..loss.hint(hint) };
    Ok(losses(context, Workflow::Create, kind, namespace, name)
        .await?
        .into_iter()
        .map(reword)
        .collect())
}

/// The IDs of the jobs that name a volume. A wave of removals shares one look at each namespace.
pub async fn users(
    context: &Context<'_>,
    kind: Kind,
    namespace: &str,
    name: &str,
) -> Result<Vec<String>> {
    users_as_of(context, kind, namespace, name, Age::Wave(context.ledger.wave())).await
}

pub async fn users_as_of(
    context: &Context<'_>,
    kind: Kind,
    namespace: &str,
    name: &str,
    age: Age,
) -> Result<Vec<String>> {
    let cached = context.memo.get::<Known>().by_namespace.of(namespace);
    let jobs = cached.get(age, list(context, namespace)).await?;
    Ok(jobs.iter().filter(|job| job.names(kind, name)).map(|job| job.id.clone()).collect())
}

#[derive(Default)]
struct Known {
    by_namespace: CachedBy<String, Arc<[Arc<Job>]>>,
    /// By namespace, ID and index, so that a later look reads only the jobs that have changed.
    by_version: CachedBy<(String, String, u64), Option<Arc<Job>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Stub {
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "ParentID")]
    parent_id: String,
    status: String,
    modify_index: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Job {
    #[serde(rename = "ID")]
    id: String,
    stop: bool,
    task_groups: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Group {
    count: u64,
    scaling: Option<Scaling>,
    #[serde(default, deserialize_with = "or_empty")]
    volumes: BTreeMap<String, VolumeRequest>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Scaling {
    max: u64,
}

impl Job {
    fn names(&self, kind: Kind, name: &str) -> bool {
        !self.stop && self.task_groups.iter().any(|group| group.names(kind, name))
    }
}

impl Group {
    /// With `per_alloc`, it names `SOURCE[INDEX]` for each allocation that it may come to have. A group that
    /// is scaled to zero no longer says how many those are.
    fn names(&self, kind: Kind, name: &str) -> bool {
        let most = self.count.max(self.scaling.as_ref().map_or(0, |scaling| scaling.max));
        let mut requests = self.volumes.values();
        requests.any(|VolumeRequest { r#type, source, per_alloc }| {
            let index = || name.strip_prefix(source)?.strip_prefix('[')?.strip_suffix(']');
            let is_reached =
                |index: &str| index.parse().is_ok_and(|it: u64| it < most || most == 0);
            (r#type == "csi") == (kind == Kind::Csi)
                && if *per_alloc { index().is_some_and(is_reached) } else { source == name }
        })
    }
}

fn right(namespace: &str) -> String {
    namespace::right("read-job", namespace)
}

/// `/v1/jobs` would need `list-jobs` too. The list is read in one piece: it is ordered by the time of the
/// last change, so a job could slip between two pages.
async fn list(context: &Context<'_>, namespace: &str) -> Result<Arc<[Arc<Job>]>> {
    let (client, right, known) = (context.client, right(namespace), context.memo.get::<Known>());
    let request = Request::get("/v1/jobs/statuses")
        .query("namespace", namespace)
        .query("include_children", "true")
        .query("filter", "Stop == false and (any TaskGroups as it { it.Volumes is not empty })");
    let stubs: Option<Vec<Stub>> = client.call(request, &right).await?.json()?;
    // A finished launch of a periodic or parameterized job never runs again.
    let stubs = stubs.iter().flatten().filter(|it| it.parent_id.is_empty() || it.status != "dead");
    let reads = stubs.map(|stub| async {
        let request = Request::get(format!("/v1/job/{}", segment(&stub.id)));
        let read = client.get("job", request.query("namespace", namespace), &right);
        let version = known.by_version.of((namespace.into(), stub.id.clone(), stub.modify_index));
        version.get(Age::Any, async { Ok(read.await?.map(Arc::new)) }).await
    });
    concurrently(reads.collect()).await.into_iter().filter_map(Result::transpose).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_group_names_the_volumes_that_its_allocations_would_take() {
        for (r#type, per_alloc, count, max, kind, name, expected) in [
            ("host", false, 1, None, Kind::Host, "db", true),
            ("host", false, 0, None, Kind::Host, "db", true),
            ("", false, 1, None, Kind::Host, "db", true),
            ("host", false, 1, None, Kind::Csi, "db", false),
            ("csi", false, 1, None, Kind::Csi, "db", true),
            ("csi", false, 1, None, Kind::Host, "db", false),
            ("host", false, 1, None, Kind::Host, "db[0]", false),
            ("host", true, 2, None, Kind::Host, "db", false),
            ("csi", true, 2, None, Kind::Csi, "db[1]", true),
            ("host", true, 2, None, Kind::Host, "db[2]", false),
            ("host", true, 2, Some(5), Kind::Host, "db[4]", true),
            ("host", true, 0, None, Kind::Host, "db[7]", true),
            ("host", true, 2, None, Kind::Host, "db2[0]", false),
            ("host", true, 2, None, Kind::Host, "db[x]", false),
        ] {
            let group: Group = serde_json::from_value(json!({
                "Count": count,
                "Scaling": max.map(|max| json!({ "Max": max })),
                "Volumes": { "v": { "Type": r#type, "Source": "db", "PerAlloc": per_alloc } },
            }))
            .unwrap();
            assert_eq!(group.names(kind, name), expected, "{type} {per_alloc} {count} {name}");
        }
    }
}
