//! How Spot learns that a VM is ready, and that it is well.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Health {
    health_check_types: Option<Vec<Check>>,
    auto_healing: Option<bool>,
    grace_period: Option<u64>,
    #[schemars(range(min = 120))]
    unhealthy_duration: Option<u64>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Check {
    VmState,
    ApplicationGateway,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    r#type: SignalType,
    #[schemars(range(min = 1), extend("default" = 1800))]
    timeout: Option<u64>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum SignalType {
    VmReady,
    VmReadyToShutdown,
}
