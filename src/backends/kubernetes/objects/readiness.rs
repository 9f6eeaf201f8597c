//! When an object is fit for use, going by its status. The rules are those of kstatus, in
//! kubernetes-sigs/cli-utils, and each kind's own where that has none.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use crate::backends::kubernetes::api::{BuiltIn, Context, KindName, Object, tree};
use crate::model::{Error, ErrorKind, Result};
use crate::support::input::parse_boolean;
use crate::support::wait::{self, Progress};

/// How long to wait for a custom resource's first status. It may have no controller, and never get one.
const FIRST_REPORT: Duration = Duration::from_secs(10);

const GATEWAY_API: &str = "gateway.networking.k8s.io";

/// The value of the attribute `wait`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    No,
    /// A custom resource has to report a Ready condition.
    Ready,
    /// A custom resource is judged by what it reports, if anything.
    Auto,
    Condition(String),
}

impl Wait {
    pub fn of(value: &Value) -> Self {
        match (value.as_bool().or(value.as_str().and_then(parse_boolean)), value.as_str()) {
            (Some(true), _) => Self::Ready,
            (None, Some("auto")) => Self::Auto,
            (None, Some(condition)) => Self::Condition(condition.into()),
            _ => Self::No,
        }
    }
}

pub async fn wait(context: &Context<'_>, wait: &Wait, object: &Object) -> Result<()> {
    if *wait == Wait::No {
        return Ok(());
    }
    let (kind, key, first) = (object.kind(), object.identity(), object.value()?);
    let is_written = context.ledger.step(&key).is_some();
    let reports_by = Instant::now() + FIRST_REPORT.min(context.timeout / 2);
    let look = |object: &Value| {
        let is_silent = *wait == Wait::Auto && kind.is_custom() && object.get("status").is_none();
        match is_silent && is_written && Instant::now() < reports_by {
            true => Ok(Progress::Waiting("no controller has reported on it yet".into())),
            false => judge(&kind, wait, object),
        }
    };
    if let Ok(Progress::Done(())) = look(&first) {
        return Ok(());
    }
    wait::until("it to be ready", context.timeout, || async {
        match context.client.reread(object).await? {
            Some(now) => look(&now.parse()?),
            None if first["spec"].get("ttlSecondsAfterFinished").is_some() => {
                let warning = format!("{key} finished and was deleted before its result was seen");
                context.warnings.add(warning);
                Ok(Progress::Done(()))
            }
            None => Err(failed("it was deleted before it was seen ready", &Value::Null)),
        }
    })
    .await
}

/// Fails if a Job has failed.
pub fn check_job(object: &Value) -> Result<()> {
    of_built_in(BuiltIn::Job, &State { object, status: &object["status"] }).map(drop)
}

/// An object's status, for a table. It is empty for one that reports nothing.
pub fn summary(kind: &KindName, object: &Value) -> String {
    let is_silent = tree::entries(&object["status"]).next().is_none();
    match judge(kind, &Wait::Auto, object) {
        Ok(Progress::Done(())) if is_silent => String::new(),
        Ok(Progress::Done(())) => object["status"]["phase"].as_str().unwrap_or("ready").into(),
        Ok(Progress::Waiting(reason)) => reason,
        Err(error) => error.message,
    }
}

/// An error means that waiting is pointless.
fn judge(kind: &KindName, wait: &Wait, object: &Value) -> Result<Progress<()>> {
    let status = &object["status"];
    let state = State { object, status };
    let is_unseen = kind.rules().is_observed && status.get("observedGeneration").is_none();
    let is_terminating = object["metadata"].get("deletionTimestamp").is_some();
    let is_behind = state.is_outdated(status) || is_unseen;
    let [stalled, reconciling] = ["Stalled", "Reconciling"].map(|name| state.true_condition(name));
    let obstacle = match (wait, stalled, reconciling) {
        _ if is_terminating => Some("it is being deleted".into()),
        _ if is_behind => Some("its controller hasn't seen the latest change".into()),
        (Wait::Condition(name), ..) => state.unmet(name),
        (_, Some(stalled), _) => return Err(failed("it is stalled", stalled)),
        (.., Some(report)) => Some(format!("it is being reconciled{}", explanation(report))),
        _ if kind.built_in() == BuiltIn::Other => of_other_kind(kind, wait, &state),
        _ => of_built_in(kind.built_in(), &state)?,
    };
    Ok(Progress::unless(obstacle))
}

fn of_built_in(kind: BuiltIn, state: &State<'_>) -> Result<Option<String>> {
    let (spec, status) = (&state.object["spec"], state.status);
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let surplus = state.count("replicas") - replicas;
    let surplus = (surplus > 0).then(|| format!("{surplus} pods are still to be stopped"));
    let unavailable = state.short_of("availableReplicas", replicas, "available").or(surplus);
    let unready = state.short_of("readyReplicas", replicas, "ready");
    Ok(match kind {
        BuiltIn::Deployment => {
            let is_overdue = |it: &&Value| it["reason"] == "ProgressDeadlineExceeded";
            if let Some(stalled) = state.condition("Progressing").filter(is_overdue) {
                return Err(failed("the rollout stalled", stalled));
            }
            let old = state.count("replicas") - state.count("updatedReplicas");
            let old = (old > 0).then(|| format!("{old} old pods are still running"));
            let outdated = state.short_of("updatedReplicas", replicas, "updated").or(old);
            outdated.or(unavailable).or(state.condition("Available").and(state.unmet("Available")))
        }
        BuiltIn::StatefulSet => {
            let held_back = spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64();
            let due = state.due_for_update(replicas.saturating_sub(held_back.unwrap_or(0)));
            state.short_of("updatedReplicas", due, "updated").or(unready).or(unavailable)
        }
        BuiltIn::DaemonSet => {
            let nodes = state.count("desiredNumberScheduled");
            state
                .short_of("updatedNumberScheduled", state.due_for_update(nodes), "updated")
                .or_else(|| state.short_of("numberAvailable", nodes, "available"))
        }
        BuiltIn::ReplicaSet | BuiltIn::ReplicationController => {
            let failure = state.true_condition("ReplicaFailure");
            let failure = failure.map(|it| format!("its pods can't be made{}", explanation(it)));
            failure.or(unready).or(unavailable)
        }
        BuiltIn::Job => match state.true_condition("Failed") {
            Some(failure) => return Err(failed("the Job failed", failure)),
            None => state.unmet("Complete"),
        },
        BuiltIn::Pod => match status["phase"].as_str() {
            Some("Failed") => return Err(failed("the pod failed", status)),
            Some("Succeeded") => None,
            _ => state.unmet("Ready"),
        },
        BuiltIn::PersistentVolumeClaim => state.phase_outside(&["Bound"]),
        BuiltIn::PersistentVolume => state.phase_outside(&["Available", "Bound"]),
        BuiltIn::CustomResourceDefinition => match state.condition("NamesAccepted") {
            Some(it) if it["status"] == "False" => {
                return Err(failed("its names are not accepted", it));
            }
            _ => state.unmet("Established"),
        },
        BuiltIn::Service if spec["type"] != "LoadBalancer" => None,
        BuiltIn::Service | BuiltIn::Ingress => tree::items(&status["loadBalancer"]["ingress"])
            .is_empty()
            .then(|| "its load balancer has no address".into()),
        BuiltIn::Node => state.unmet("Ready"),
        _ => None,
    })
}

fn of_other_kind(kind: &KindName, wait: &Wait, state: &State<'_>) -> Option<String> {
    let status = state.status;
    match (kind.kind.as_str(), kind.group.as_str()) {
        ("APIService", "apiregistration.k8s.io") => state.unmet("Available"),
        ("PodDisruptionBudget", "policy") => (status.get("observedGeneration").is_none())
            .then(|| "its controller hasn't seen it".into()),
        ("VolumeSnapshot" | "VolumeSnapshotContent", "snapshot.storage.k8s.io") => {
            (status["readyToUse"] != true)
                .then(|| format!("it is not ready to use{}", explanation(&status["error"])))
        }
        ("Gateway", GATEWAY_API) => state.unmet("Programmed"),
        ("GatewayClass", GATEWAY_API) => state.unmet("Accepted"),
        (route, GATEWAY_API) if route.ends_with("Route") => match tree::items(&status["parents"]) {
            [] => Some("no gateway has accepted it".into()),
            all => all.iter().find_map(|status| State { status, ..*state }.unmet("Accepted")),
        },
        // A custom resource has no status at all until its controller has seen it.
        _ if state.condition("Ready").is_some() || (kind.is_custom() && *wait == Wait::Ready) => {
            state.unmet("Ready")
        }
        _ => state.condition("Available").and_then(|_| state.unmet("Available")),
    }
}

struct State<'a> {
    object: &'a Value,
    status: &'a Value,
}

impl State<'_> {
    /// Whether a status or condition speaks of an earlier version of the object.
    fn is_outdated(&self, report: &Value) -> bool {
        let current = self.object["metadata"]["generation"].as_i64();
        report["observedGeneration"].as_i64().is_some_and(|observed| Some(observed) < current)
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
        let mut conditions = tree::items(&self.status["conditions"]).iter();
        conditions.find(|it| it["type"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(name)))
    }

    fn true_condition(&self, name: &str) -> Option<&Value> {
        self.condition(name).filter(|it| it["status"] == "True" && !self.is_outdated(it))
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
    let parts = ["reason", "message"].into_iter().filter_map(|key| report[key].as_str());
    parts.map(|it| format!(": {it}")).collect()
}

fn failed(problem: &str, report: &Value) -> Error {
    let message = format!("{problem}{}", explanation(report));
    Error::new(ErrorKind::Unverified, message).hint("`kubectl describe` shows its events")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn verdict(kind: &str, spec: Value, status: Value) -> String {
        let object = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
        match judge(&KindName::parse(kind), &Wait::Ready, &object) {
            Ok(Progress::Done(())) => "ready".into(),
            Ok(Progress::Waiting(reason)) => reason,
            Err(error) => error.message,
        }
    }

    #[test]
    fn a_rollout_counts_only_the_pods_that_are_due() {
        let status = json!({"observedGeneration": 2, "updatedReplicas": 1, "readyReplicas": 3, "availableReplicas": 3});
        let under = |strategy| {
            let spec = json!({"replicas": 3, "updateStrategy": strategy});
            verdict("StatefulSet", spec, status.clone())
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
        let widget = |status| verdict("Widget.example.com", json!({}), status);
        assert_eq!(widget(ready(1)), "it has no Ready condition yet");
        assert_eq!(widget(ready(2)), "ready");
        assert_eq!(verdict("ConfigMap", json!({}), Value::Null), "ready");
    }

    #[test]
    fn each_kind_is_ready_by_its_own_signs() {
        let condition = |name| json!({"conditions": [{"type": name, "status": "True"}]});
        let pods = |available| json!({"observedGeneration": 2, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": available});
        let route = |parent: Value| json!({"parents": [parent]});
        let snapshot = |is_ready: bool| json!({"readyToUse": is_ready});
        let balancer = |status: Value| json!({"loadBalancer": status});
        for (kind, before, after) in [
            ("Gateway.gateway.networking.k8s.io", condition("Accepted"), condition("Programmed")),
            ("HTTPRoute.gateway.networking.k8s.io", route(json!({})), route(condition("Accepted"))),
            ("VolumeSnapshot.snapshot.storage.k8s.io", snapshot(false), snapshot(true)),
            ("APIService.apiregistration.k8s.io", Value::Null, condition("Available")),
            ("Ingress", balancer(json!({})), balancer(json!({"ingress": [{"ip": "192.0.2.1"}]}))),
            ("StatefulSet", pods(0), pods(1)),
            ("Widget.example.com", condition("Reconciling"), condition("Ready")),
        ] {
            assert_ne!(verdict(kind, json!({}), before), "ready", "{kind}");
            assert_eq!(verdict(kind, json!({}), after), "ready", "{kind}");
        }
        assert_eq!(verdict("Widget.example.com", json!({}), condition("Stalled")), "it is stalled");
    }

    #[test]
    fn a_failure_ends_the_wait() {
        let stalled = json!({"type": "Progressing", "reason": "ProgressDeadlineExceeded"});
        let status = json!({"observedGeneration": 2, "conditions": [stalled]});
        assert!(verdict("Deployment", json!({}), status).starts_with("the rollout stalled"));
        let status = json!({"phase": "Failed", "reason": "Evicted"});
        assert_eq!(verdict("Pod", json!({}), status), "the pod failed: Evicted");
    }
}
