//! What `tautline doctor` asks a cluster.

use super::api::rights;
use super::{Client, rbd};
use crate::model::{Context, Diagnosis, ErrorKind, Memo, Result, Warnings};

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
    let (memo, warnings) = (Memo::default(), Warnings::default());
    match rbd::doctor::examine(&Context::reading(client, &memo, &warnings), diagnosis).await {
        Err(error) if error.kind == ErrorKind::Denied => {
            diagnosis.missing_rights.push(format!("to list every volume: {}", error.message))
        }
        outcome => outcome?,
    }
    Ok(())
}
