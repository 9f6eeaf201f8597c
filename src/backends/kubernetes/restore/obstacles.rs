//! What keeps the users of a claim from being stopped, and from staying so.

use serde_json::Value;

use super::hold::{self, Switch};
use crate::backends::kubernetes::api::{BuiltIn, Object, tree};
use crate::backends::kubernetes::cluster::storage;
use crate::model::{Error, Result};

/// `Deployment shop/web`.
pub fn named(object: &Object) -> String {
    format!("{} {}", object.collection().kind, object.identity().path())
}

/// A claim that would go once its pods have.
pub fn of_claim(claim: &Object) -> Result<()> {
    let is_scratch = claim.metadata().owner_references.iter().any(|it| it.kind == "Pod");
    let problem = match (claim.is_terminating(), is_scratch) {
        (true, _) => "is being deleted, and would go",
        (_, true) => "belongs to a pod, and would go",
        _ => return Ok(()),
    };
    Err(Error::refused(format!("the claim {problem} as soon as its pods are stopped")))
}

/// For a workload that names the claim, or a pod that no such workload controls.
pub fn of_user(user: &Object, claim: &str, autoscalers: &[Object]) -> Result<()> {
    let refuse = |problem: &str, hint: &str| {
        Err(Error::refused(format!("the {} {problem}", named(user))).hint(hint))
    };
    let Some(switch) = Switch::of(user) else {
        let Value::Object(whole) = user.value()? else { return Ok(()) };
        let at = |part: &str, field: &str| whole.get(part).and_then(|it| it.get(field));
        let is_idle = at("status", "desiredNumberScheduled").is_some_and(|it| it == 0)
            && at("status", "observedGeneration") == at("metadata", "generation");
        return match user.built_in() {
            _ if user.is_terminating() => Ok(()),
            BuiltIn::Job if at("spec", "suspend").is_some_and(|it| it == true) => Ok(()),
            BuiltIn::Job => {
                refuse("uses the claim, and hasn't finished", "Wait for it, or suspend it")
            }
            BuiltIn::DaemonSet if is_idle => Ok(()),
            BuiltIn::DaemonSet => refuse(
                "uses the claim, and can't be scaled",
                "Stop it yourself, with a nodeSelector that no node has",
            ),
            _ => refuse(
                "uses the claim, and isn't of a workload that could be stopped and started",
                "Delete it, or wait until it has ended",
            ),
        };
    };
    if let Some(other) = hold::holder(user).filter(|it| *it != hold::tag(claim)) {
        return refuse(&format!("is stopped for the claim {other}"), "Finish that restore first");
    }
    if let Some(owner) = user.controller().filter(|_| !matches!(switch.is_off(user), Ok(true))) {
        let problem = format!("would be started again by its {} {}", owner.kind, owner.name);
        return refuse(&problem, "Stop it through that first");
    }
    if user.built_in() == BuiltIn::StatefulSet
        && storage::of_scaling(user, &user.patched(&switch.stop(user, claim)?)?)?.is_some()
    {
        return refuse("deletes its claims when it is scaled down", "Set its whenScaled to Retain");
    }
    for autoscaler in autoscalers {
        if wakes(autoscaler, user)? {
            let problem = format!("may be scaled up from 0 by the {}", named(autoscaler));
            return refuse(&problem, "Pause or remove that first");
        }
    }
    Ok(())
}

/// An autoscaler leaves a workload alone that has no replicas, unless it scales to 0 itself, or is KEDA's.
fn wakes(autoscaler: &Object, workload: &Object) -> Result<bool> {
    let spec = &autoscaler.value()?["spec"];
    let [kind, name] = ["kind", "name"].map(|it| tree::text(&spec["scaleTargetRef"][it]));
    let is_kedas = autoscaler.controller().is_some_and(|it| it.kind == "ScaledObject");
    let is_its = kind == workload.collection().kind && name == workload.name();
    Ok(is_its && (is_kedas || spec["minReplicas"] == 0))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tests::object;
    use super::*;

    fn owned_by(kind: &str) -> Value {
        let owner = json!({ "apiVersion": "v1", "kind": kind, "name": "x", "uid": "1", "controller": true });
        json!({ "ownerReferences": [owner] })
    }

    fn assert_refusal(outcome: Result<()>, expected: Option<&str>, case: &Value) {
        let said = outcome.err().map(|it| it.message);
        assert_eq!(said.is_some(), expected.is_some(), "{case}: {said:?}");
        assert!(said.iter().zip(expected).all(|(it, part)| it.contains(part)), "{case}: {said:?}");
    }

    #[test]
    fn a_user_is_stopped_or_idle_or_refused() {
        let set = |policy: &str, replicas: u8| {
            let policy = json!({ "whenScaled": policy });
            json!({ "spec": { "replicas": replicas, "volumeClaimTemplates": [{}], "persistentVolumeClaimRetentionPolicy": policy } })
        };
        let daemons = |desired: u8, observed: u8| json!({ "metadata": { "generation": 2 }, "status": { "desiredNumberScheduled": desired, "observedGeneration": observed } });
        let held = |claim: &str| json!({ "metadata": { "labels": { hold::STOPPED_FOR: claim } } });
        for (kind, fields, expected) in [
            ("Deployment", json!({}), None),
            ("Deployment", held("db"), None),
            ("Deployment", held("logs"), Some("stopped for the claim logs")),
            ("Deployment", json!({ "metadata": owned_by("Postgres") }), Some("by its Postgres x")),
            (
                "Deployment",
                json!({ "metadata": owned_by("Postgres"), "spec": { "replicas": 0 } }),
                None,
            ),
            ("StatefulSet", set("Retain", 2), None),
            ("StatefulSet", set("Delete", 2), Some("deletes its claims")),
            ("StatefulSet", set("Delete", 0), None),
            ("CronJob", json!({}), None),
            ("Job", json!({}), Some("hasn't finished")),
            ("Job", json!({ "spec": { "suspend": true } }), None),
            ("DaemonSet", daemons(1, 2), Some("can't be scaled")),
            ("DaemonSet", daemons(0, 1), Some("can't be scaled")),
            ("DaemonSet", daemons(0, 2), None),
            ("Pod", json!({}), Some("isn't of a workload")),
            ("Pod", json!({ "metadata": { "deletionTimestamp": "now" } }), None),
        ] {
            assert_refusal(of_user(&object(kind, fields.clone()), "db", &[]), expected, &fields);
        }
    }

    #[test]
    fn only_an_autoscaler_that_starts_from_zero_is_in_the_way() {
        for (target, least, metadata, expected) in [
            ("web", 1, json!({}), None),
            ("web", 0, json!({}), Some("scaled up from 0")),
            ("web", 1, owned_by("ScaledObject"), Some("scaled up from 0")),
            ("other", 0, owned_by("ScaledObject"), None),
        ] {
            let target = json!({ "kind": "Deployment", "name": target });
            let fields = json!({ "metadata": metadata, "spec": { "scaleTargetRef": target, "minReplicas": least } });
            let autoscalers = [object("HorizontalPodAutoscaler", fields.clone())];
            assert_refusal(
                of_user(&object("Deployment", json!({})), "db", &autoscalers),
                expected,
                &fields,
            );
        }
    }

    #[test]
    fn a_claim_has_to_outlast_its_pods() {
        for (metadata, expected) in [
            (owned_by("StatefulSet"), None),
            (owned_by("Pod"), Some("belongs to a pod")),
            (json!({ "deletionTimestamp": "now" }), Some("being deleted")),
        ] {
            let claim = object("PersistentVolumeClaim", json!({ "metadata": metadata }));
            assert_refusal(of_claim(&claim), expected, &metadata);
        }
    }
}
