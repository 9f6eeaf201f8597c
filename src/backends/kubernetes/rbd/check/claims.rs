//! The claims that lack their RBD volume, so that their pods can't start.

use std::collections::{BTreeSet, HashMap};

use crate::backends::kubernetes::api::{Object, tree};
use crate::backends::kubernetes::rbd::volume::Volume;
use crate::model::{Code, Finding, Result};
use crate::support::rbd;

const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const IN_TREE_PROVISIONER: &str = "kubernetes.io/rbd";

pub struct Claim {
    /// `namespace/name`.
    name: String,
    phase: String,
    /// The volume that it has or asks for.
    volume: Option<String>,
    /// Who was asked to make a volume for it. One that waits for its first pod has none yet.
    provisioner: Option<String>,
}

impl Claim {
    pub fn of(object: &Object) -> Result<Self> {
        let whole = object.value()?;
        Ok(Self {
            name: format!("{}/{}", object.namespace().unwrap_or_default(), object.name()),
            phase: tree::text(&whole["status"]["phase"]),
            volume: Some(tree::text(&whole["spec"]["volumeName"])).filter(|it| !it.is_empty()),
            provisioner: object.annotation(PROVISIONER).map(String::from),
        })
    }
}

/// `volumes` are those with an RBD source, and `names` those of all PersistentVolumes.
pub fn judge(claims: &[Claim], volumes: &[&Volume], names: &BTreeSet<&str>) -> Vec<Finding> {
    let by_name: HashMap<_, _> = volumes.iter().map(|it| (it.name(), *it)).collect();
    let by_claim: HashMap<_, _> =
        volumes.iter().filter_map(|it| Some((it.claim()?.to_string(), *it))).collect();
    let drivers = volumes.iter().filter_map(|it| Some(&*it.backing.csi.as_ref()?.driver));
    let drivers = BTreeSet::from_iter(drivers.chain([IN_TREE_PROVISIONER]));
    let is_rbd = |name: &str| drivers.contains(name) || rbd::has_rbd_name(name);
    let finding = |claim: &Claim| {
        let code = match &*claim.phase {
            "Pending" => Code::ClaimPending,
            "Lost" => Code::ClaimLost,
            _ => return None,
        };
        let volume = match &claim.volume {
            Some(name) => by_name.get(&**name),
            None => by_claim.get(&claim.name),
        };
        let (message, hint) = match (volume, &claim.volume, claim.provisioner.as_deref()) {
            (Some(volume), ..) => obstacle(claim, volume),
            (None, Some(name), _) if names.contains(&**name) => return None,
            (None, _, Some(provisioner)) if !is_rbd(provisioner) => return None,
            // Nothing says any more what kind of volume that was.
            (None, Some(name), _) => (
                format!("its volume {name} doesn't exist"),
                "Create that volume, for this claim and on the storage that holds its data. If nothing needs the claim, delete it",
            ),
            (None, None, Some(provisioner)) => (
                format!("{provisioner} hasn't made a volume for it"),
                "Look at its events, with `kubectl describe pvc`",
            ),
            (None, None, None) => return None,
        };
        Some(Finding::new(code, format!("claim {}", claim.name), message, hint))
    };
    claims.iter().filter_map(finding).collect()
}

fn obstacle(claim: &Claim, volume: &Volume) -> (String, &'static str) {
    let name = volume.name();
    let other = volume.claim().filter(|it| it.to_string() != claim.name);
    match (volume.phase.as_deref(), other) {
        _ if volume.journal.is_some() => (
            format!("its volume {name} has an unfinished replacement"),
            "Apply the volume's declaration again, which finishes the job",
        ),
        (Some("Released" | "Failed"), _) => (
            format!("its volume {name} is Released, and holds the data of an earlier claim"),
            "If that data is for this claim, and no other volume has its image, apply the volume with this claim and rebind => true",
        ),
        (_, Some(other)) => {
            (format!("its volume {name} belongs to the claim {other}"), "Give it another volume")
        }
        (_, None) => (
            format!("it isn't bound to its volume {name}"),
            "Compare their capacity, access modes, volume mode and storage class",
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::volumes::tests::volume;
    use super::*;

    #[test]
    fn a_claim_counts_unless_its_volume_is_known_not_to_be_rbd() {
        let released = json!({ "metadata": { "name": "old" }, "status": { "phase": "Released" }, "spec": { "claimRef": { "name": "old" } } });
        let volumes = [volume(json!({})), volume(released)];
        for (name, phase, volume, provisioner, expected) in [
            ("db", "Bound", Some("db"), None, None),
            ("db", "Pending", Some("db"), None, Some("claim-pending: it isn't bound")),
            ("db", "Pending", None, None, Some("claim-pending: it isn't bound")),
            ("web", "Pending", Some("db"), None, Some("claim-pending: its volume db belongs")),
            ("old", "Pending", None, None, Some("claim-pending: its volume old is Released")),
            ("old", "Pending", Some("nfs"), None, None),
            ("web", "Pending", None, None, None),
            ("web", "Pending", None, Some("ebs.csi.aws.com"), None),
            ("web", "Pending", None, Some("rook.rbd.csi.ceph.com"), Some("claim-pending: rook")),
            ("web", "Lost", Some("gone"), None, Some("claim-lost: its volume gone doesn't")),
            ("web", "Lost", Some("gone"), Some("kubernetes.io/rbd"), Some("claim-lost")),
            ("web", "Lost", Some("gone"), Some("ebs.csi.aws.com"), None),
        ] {
            let claim = Claim {
                name: format!("shop/{name}"),
                phase: phase.into(),
                volume: volume.map(Into::into),
                provisioner: provisioner.map(Into::into),
            };
            let findings = judge(&[claim], &Vec::from_iter(&volumes), &["db", "old", "nfs"].into());
            let said = findings.first().map(|it| format!("{}: {}", it.code, it.message));
            assert_eq!(said.is_some(), expected.is_some(), "{name} {phase} {said:?}");
            assert!(said.iter().zip(expected).all(|(it, start)| it.starts_with(start)), "{said:?}");
        }
    }
}
