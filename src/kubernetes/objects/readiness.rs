//! When an object is fit for use, going by its status.

use serde_json::Value;

use super::Context;
use super::live::Live;
use crate::kubernetes::kinds::{BuiltIn, KindName};
use crate::kubernetes::tree;
use crate::resource::{Error, ErrorKind, Result};
use crate::wait::{self, Progress};

pub async fn wait(context: &Context<'_>, Live { collection, object, .. }: &Live) -> Result<()> {
    let kind = KindName::of(collection);
    if let Ok(Progress::Done(())) = judge(&kind, &object.parse()?) {
        return Ok(());
    }
    wait::until("it to be ready", context.timeout, || async {
        match context.client.get(collection, object.namespace(), object.name()).await? {
            Some(now) => judge(&kind, &now.parse()?),
            None => Err(failed("it was deleted before it was seen ready".into())),
        }
    })
    .await
}

/// An error means that waiting is pointless.
fn judge(kind: &KindName, object: &Value) -> Result<Progress<()>> {
    let (spec, status) = (&object["spec"], &object["status"]);
    let state = State { object, status };
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let obstacle = match kind.built_in() {
        _ if state.is_outdated(status)
            || (kind.rules().is_observed && status.get("observedGeneration").is_none()) =>
        {
            Some("its controller hasn't seen the latest change".into())
        }
        BuiltIn::Deployment => {
            if let Some(stalled) = state
                .condition("Progressing")
                .filter(|it| it["reason"] == "ProgressDeadlineExceeded")
            {
                return Err(failed(format!("the rollout stalled{}", explanation(stalled))));
            }
            let old = state.count("replicas") - state.count("updatedReplicas");
            state
                .short_of("updatedReplicas", replicas, "updated")
                .or_else(|| (old > 0).then(|| format!("{old} old pods are still running")))
                .or_else(|| state.short_of("availableReplicas", replicas, "available"))
        }
        BuiltIn::StatefulSet => {
            let held_back = spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64();
            let due = state.due_for_update(replicas.saturating_sub(held_back.unwrap_or(0)));
            state
                .short_of("updatedReplicas", due, "updated")
                .or_else(|| state.short_of("readyReplicas", replicas, "ready"))
        }
        BuiltIn::DaemonSet => {
            let nodes = state.count("desiredNumberScheduled");
            state
                .short_of("updatedNumberScheduled", state.due_for_update(nodes), "updated")
                .or_else(|| state.short_of("numberAvailable", nodes, "available"))
        }
        BuiltIn::ReplicaSet | BuiltIn::ReplicationController => {
            state.short_of("readyReplicas", replicas, "ready")
        }
        BuiltIn::Job => match state.condition("Failed").filter(|it| it["status"] == "True") {
            Some(failure) => return Err(failed(format!("the Job failed{}", explanation(failure)))),
            None => state.unmet("Complete"),
        },
        BuiltIn::Pod => match status["phase"].as_str() {
            Some("Failed") => return Err(failed(format!("the pod failed{}", explanation(status)))),
            Some("Succeeded") => None,
            _ => state.unmet("Ready"),
        },
        BuiltIn::PersistentVolumeClaim => state.phase_outside(&["Bound"]),
        BuiltIn::PersistentVolume => state.phase_outside(&["Available", "Bound"]),
        BuiltIn::CustomResourceDefinition => {
            match state.condition("NamesAccepted").filter(|it| it["status"] == "False") {
                Some(clash) => {
                    return Err(failed(format!(
                        "its names are not accepted{}",
                        explanation(clash)
                    )));
                }
                None => state.unmet("Established"),
            }
        }
        BuiltIn::Service if spec["type"] == "LoadBalancer" => {
            tree::items(&status["loadBalancer"]["ingress"])
                .is_empty()
                .then(|| "its load balancer has no address".into())
        }
        BuiltIn::Node => state.unmet("Ready"),
        // A custom resource has no status at all until its controller has seen it.
        _ if is_custom(kind) || state.condition("Ready").is_some() => state.unmet("Ready"),
        _ => None,
    };
    Ok(obstacle.map_or(Progress::Done(()), Progress::Waiting))
}

fn is_custom(kind: &KindName) -> bool {
    kind.group.contains('.') && !kind.group.ends_with(".k8s.io")
}

struct State<'a> {
    object: &'a Value,
    status: &'a Value,
}

impl State<'_> {
    /// Whether a status or condition speaks of an earlier version of the object.
    fn is_outdated(&self, report: &Value) -> bool {
        let generations = report["observedGeneration"]
            .as_i64()
            .zip(self.object["metadata"]["generation"].as_i64());
        generations.is_some_and(|(observed, current)| observed < current)
    }

    fn count(&self, field: &str) -> i64 {
        self.status[field].as_i64().unwrap_or(0).max(0)
    }

    fn short_of(&self, field: &str, wanted: i64, adjective: &str) -> Option<String> {
        let count = self.count(field);
        (count < wanted).then(|| format!("{count} of {wanted} pods are {adjective}"))
    }

    /// Under OnDelete, no pod is updated until someone deletes it.
    fn due_for_update(&self, pods: i64) -> i64 {
        if self.object["spec"]["updateStrategy"]["type"] == "OnDelete" { 0 } else { pods }
    }

    fn condition(&self, name: &str) -> Option<&Value> {
        tree::items(&self.status["conditions"]).iter().find(|it| it["type"] == name)
    }

    fn unmet(&self, name: &str) -> Option<String> {
        match self.condition(name).filter(|condition| !self.is_outdated(condition)) {
            Some(condition) if condition["status"] == "True" => None,
            Some(condition) => Some(format!("it is not {name}{}", explanation(condition))),
            None => Some(format!("it has no {name} condition yet")),
        }
    }

    fn phase_outside(&self, phases: &[&str]) -> Option<String> {
        let phase = self.status["phase"].as_str().unwrap_or("Pending");
        (!phases.contains(&phase)).then(|| format!("it is {phase}"))
    }
}

fn explanation(report: &Value) -> String {
    ["reason", "message"]
        .iter()
        .filter_map(|key| report[key].as_str())
        .map(|it| format!(": {it}"))
        .collect()
}

fn failed(message: String) -> Error {
    Error::new(ErrorKind::Unverified, message).hint("`kubectl describe` shows its events")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn verdict(kind: &str, spec: Value, status: Value) -> String {
        let object = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
        match judge(&KindName::parse(kind), &object) {
            Ok(Progress::Done(())) => "ready".into(),
            Ok(Progress::Waiting(reason)) => reason,
            Err(error) => error.message,
        }
    }

    #[test]
    fn a_rollout_counts_only_the_pods_that_are_due() {
        let status = json!({"observedGeneration": 2, "updatedReplicas": 1, "readyReplicas": 3});
        let under = |strategy| {
            verdict(
                "StatefulSet",
                json!({"replicas": 3, "updateStrategy": strategy}),
                status.clone(),
            )
        };
        assert_eq!(under(json!({})), "1 of 3 pods are updated");
        assert_eq!(under(json!({"rollingUpdate": {"partition": 2}})), "ready");
        assert_eq!(under(json!({"type": "OnDelete"})), "ready");

        let status = json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2});
        assert_eq!(verdict("DaemonSet", json!({}), status), "0 of 2 pods are available");
    }

    #[test]
    fn a_condition_counts_only_for_the_current_generation() {
        let ready = |seen| json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": seen}]});
        assert_eq!(
            verdict("Widget.example.com", json!({}), ready(1)),
            "it has no Ready condition yet"
        );
        assert_eq!(verdict("Widget.example.com", json!({}), ready(2)), "ready");
        assert_eq!(verdict("ConfigMap", json!({}), Value::Null), "ready");
    }

    #[test]
    fn a_failure_ends_the_wait() {
        let stalled = json!({"type": "Progressing", "reason": "ProgressDeadlineExceeded"});
        let status = json!({"observedGeneration": 2, "conditions": [stalled]});
        assert!(verdict("Deployment", json!({}), status).starts_with("the rollout stalled"));
        assert_eq!(
            verdict("Pod", json!({}), json!({"phase": "Failed", "reason": "Evicted"})),
            "the pod failed: Evicted"
        );
    }
}
