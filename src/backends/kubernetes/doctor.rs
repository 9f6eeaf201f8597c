//! What `tautline doctor` asks a cluster.

use futures::future::try_join_all;

use super::Client;
use super::api::{KINDS, rights};
use crate::model::{Diagnosis, Result};

/// The rights to check: verbs, API group, `resource` or `resource/name`, and purpose. The right to read a
/// volume's Secret is not here, as it is best granted by name.
const RIGHTS: &[(&[&str], &str, &str, &str)] = &[
    (&["get", "list"], "", "persistentvolumes", "to read volumes"),
    (&["create", "patch", "delete"], "", "persistentvolumes", "to change volumes"),
    (&["list"], "storage.k8s.io", "csidrivers", "to choose a new volume's driver"),
    (&["list"], "", "configmaps/ceph-csi-config", "to find a Ceph cluster by its monitors"),
    (&["list"], "", "configmaps/rook-ceph-csi-config", "to find a Ceph cluster by its monitors"),
    (&["get"], "", "persistentvolumeclaims", "to replace a bound volume"),
    (&["list"], "", "pods", "to replace a bound volume"),
];

pub async fn examine(client: &Client, diagnosis: &mut Diagnosis) -> Result<()> {
    diagnosis.server = Some(format!("Kubernetes {}", client.version().await?));
    for (verbs, group, resource, purpose) in RIGHTS {
        let mut missing = Vec::new();
        for verb in *verbs {
            if !rights::is_allowed(client, verb, group, resource, None).await? {
                missing.push(*verb);
            }
        }
        if !missing.is_empty() {
            diagnosis.missing_rights.push(format!("{} {resource}, {purpose}", missing.join(", ")));
        }
    }
    let workloads = KINDS.iter().filter(|it| it.rules.pod_spec.is_some()).map(|it| &it.collection);
    let answers = workloads.map(async |kind| {
        let is_allowed = rights::is_allowed(client, "list", kind.group(), &kind.plural, None).await;
        is_allowed.map(|it| (!it).then_some(&*kind.plural))
    });
    let unlisted = Vec::from_iter(try_join_all(answers).await?.into_iter().flatten());
    if !unlisted.is_empty() {
        diagnosis
            .missing_rights
            .push(format!("list {}, to find inline volumes", unlisted.join(", ")));
    }
    Ok(())
}
