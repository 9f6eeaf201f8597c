//! A workload that is stopped while one of its claims is restored. One write stops it and notes what it was, so no
//! kill can part the two. The notes are labels, as a Deployment hands its annotations to its ReplicaSets for good.

use serde_json::{Value, json};

use crate::backends::kubernetes::api::{BuiltIn, Object};
use crate::model::{Loss, Result, short_hash};

/// These are stored on users' clusters, so they must never change. The first names the claim.
pub const STOPPED_FOR: &str = "tautline/stopped-for";
/// The former value of the [`Switch`].
pub const RESUME_WITH: &str = "tautline/resume-with";

/// The field of `spec` that stops a kind's pods.
pub struct Switch {
    field: &'static str,
    off: Value,
    default: Value,
}

impl Switch {
    pub fn of(workload: &Object) -> Option<Self> {
        Self::of_kind(workload.built_in())
    }

    pub fn of_kind(kind: BuiltIn) -> Option<Self> {
        use BuiltIn::*;
        match kind {
            Deployment | StatefulSet | ReplicaSet | ReplicationController => {
                Some(Self { field: "replicas", off: 0.into(), default: 1.into() })
            }
            CronJob => Some(Self { field: "suspend", off: true.into(), default: false.into() }),
            _ => None,
        }
    }

    fn position(&self, workload: &Object) -> Result<Value> {
        let spec = &workload.value()?["spec"];
        Ok(spec.get(self.field).unwrap_or(&self.default).clone())
    }

    pub fn is_off(&self, workload: &Object) -> Result<bool> {
        Ok(self.position(workload)? == self.off)
    }

    /// Where it was before the first attempt.
    fn original(&self, workload: &Object) -> Result<Value> {
        let noted = workload.metadata().labels.get(RESUME_WITH);
        let noted = noted.and_then(|it| serde_json::from_str(it).ok());
        noted.map_or_else(|| self.position(workload), Ok)
    }

    /// "replicas 3".
    pub fn describe_original(&self, workload: &Object) -> Result<String> {
        Ok(format!("{} {}", self.field, self.original(workload)?))
    }

    /// The patch that stops it for a claim.
    pub fn stop(&self, workload: &Object, claim: &str) -> Result<Value> {
        let original = self.original(workload)?.to_string();
        let labels = json!({ STOPPED_FOR: tag(claim), RESUME_WITH: original });
        Ok(json!({ "metadata": { "labels": labels }, "spec": { self.field: self.off } }))
    }

    pub fn start(&self, workload: &Object) -> Result<Value> {
        let labels = json!({ STOPPED_FOR: null, RESUME_WITH: null });
        Ok(
            json!({ "metadata": { "labels": labels }, "spec": { self.field: self.original(workload)? } }),
        )
    }
}

/// A claim's name as a label's value, which has 63 characters at most.
pub fn tag(claim: &str) -> String {
    if claim.len() <= 63 { claim.into() } else { format!("{claim:.54}-{}", short_hash(claim, 4)) }
}

/// The [`tag`] of the claim that a workload is stopped for.
pub fn holder(workload: &Object) -> Option<&str> {
    workload.metadata().labels.get(STOPPED_FOR).map(String::as_str)
}

/// What is lost if a declaration starts such a workload.
pub fn loss(before: &Object, after: &Object) -> Result<Option<Loss>> {
    let Some((claim, switch)) = holder(before).zip(Switch::of(before)) else { return Ok(None) };
    let loss = Loss::held(format!("it is stopped while its claim {claim} is restored"))
        .hint("Let the plan tautline::restore_volume finish, or run it again");
    Ok((!switch.is_off(after)?).then_some(loss))
}

#[cfg(test)]
mod tests {
    use super::super::tests::object;
    use super::*;
    use crate::backends::kubernetes::api::names::check_label_entry;

    #[test]
    fn a_workload_starts_as_it_was_before_the_first_attempt() {
        for (kind, spec, meanwhile, expected) in [
            ("Deployment", json!({ "replicas": 3 }), json!({}), json!({ "replicas": 3 })),
            (
                "Deployment",
                json!({ "replicas": 3 }),
                json!({ "replicas": 1 }),
                json!({ "replicas": 3 }),
            ),
            ("StatefulSet", json!({ "replicas": 0 }), json!({}), json!({ "replicas": 0 })),
            ("ReplicaSet", json!({}), json!({}), json!({ "replicas": 1 })),
            ("CronJob", json!({}), json!({}), json!({ "suspend": false })),
            ("CronJob", json!({ "suspend": true }), json!({}), json!({ "suspend": true })),
        ] {
            let running = object(kind, json!({ "spec": spec }));
            let switch = Switch::of(&running).unwrap();
            let stop = |it: &Object| it.patched(&switch.stop(it, "db").unwrap()).unwrap();
            let stopped = stop(&stop(&running).patched(&json!({ "spec": meanwhile })).unwrap());
            let started = stopped.patched(&switch.start(&stopped).unwrap()).unwrap();
            assert_eq!(started.value().unwrap()["spec"], expected, "{kind} {spec}");
            assert!(started.metadata().labels.is_empty() && switch.is_off(&stopped).unwrap());
            let is_held = loss(&stopped, &started).unwrap().is_some();
            assert_eq!(is_held, !switch.is_off(&running).unwrap());
        }
    }

    #[test]
    fn any_claim_has_a_tag_of_its_own() {
        let [one, other] = ["0", "1"].map(|end| tag(&format!("{}{end}", "a.".repeat(60))));
        assert!(one != other && check_label_entry("", STOPPED_FOR, &one).is_ok());
    }
}
