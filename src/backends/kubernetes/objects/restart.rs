//! Rolls a workload's pods when it is notified, as `kubectl rollout restart` does.

use jiff::Timestamp;
use serde_json::json;

use super::live;
use super::plan::Write;
use crate::backends::kubernetes::api::{BuiltIn, Context, Mutation, Object, tree};
use crate::model::{Change, NO_LOSS, Plan, Result, Verdict};

const MANAGER: &str = "tautline-refresh";

pub fn can_restart(kind: BuiltIn) -> bool {
    matches!(kind, BuiltIn::Deployment | BuiltIn::StatefulSet | BuiltIn::DaemonSet)
}

/// Adds a restart to an update's verdict, unless the update rolls the pods anyway.
pub fn plan(context: &Context<'_>, live: &Object, drift: Verdict<Write>) -> Result<Verdict<Write>> {
    if !context.refresh || !can_restart(live.built_in()) {
        return Ok(drift);
    }
    let mut plan = match drift {
        Verdict::InSync => Plan::new(None, NO_LOSS),
        Verdict::Write(plan) if !plan.covers_refresh => plan.map(|write| Some(Box::new(write))),
        drift => return Ok(drift),
    };
    let spec = &live.value()?["spec"];
    if spec["paused"] == true || spec["updateStrategy"]["type"] == "OnDelete" {
        let key = live.identity();
        context
            .warnings
            .add(format!("{key} is paused, or updates OnDelete, so its pods don't restart yet"));
    }
    plan.changes.push(Change { is_invisible: true, ..Change::new("pods", "running", "restarted") });
    plan.covers_refresh = true;
    Ok(plan.map(|update| Write::Restart(live.clone(), update)).into())
}

pub fn request(live: &Object) -> Mutation {
    let mut patch = json!({});
    tree::set(&mut patch, live::RESTART, Timestamp::now().to_string().into());
    live.amend(patch).by(MANAGER)
}
