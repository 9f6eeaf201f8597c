//! When a node uses Spot VMs, and when on-demand ones.

use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Extent, Name};
use crate::resource::{Error, Result};

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Strategy {
    #[schemars(extend("x-needed" = true, "x-wire" = "fallbackToOd"))]
    fallback_to_on_demand: Option<bool>,
    #[schemars(extend("x-wire" = "preferredLifecycle"))]
    preferred_life_cycle: Option<LifeCycle>,
    #[schemars(range(max = 100))]
    availability_vs_cost: Option<u64>,
    #[schemars(range(min = 1))]
    draining_timeout: Option<u64>,
    revert_to_spot: Option<RevertToSpot>,
    optimization_windows: Option<Vec<Name>>,
    od_windows: Option<Vec<Name>>,
    #[schemars(extend("x-wire" = "capacityReservation"))]
    capacity_reservations: Option<CapacityReservation>,
    #[schemars(extend("x-null" = "everyone"))]
    vm_admins: Option<Admins>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum LifeCycle {
    Spot,
    Od,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RevertToSpot {
    perform_at: PerformAt,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum PerformAt {
    Always,
    Never,
    TimeWindow,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CapacityReservation {
    #[schemars(extend("x-needed" = true))]
    should_utilize: Option<bool>,
    #[schemars(extend("x-needed" = true))]
    utilization_strategy: Option<Utilization>,
    capacity_reservation_groups: Option<Vec<ReservationGroup>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Utilization {
    UtilizeOverSpot,
    UtilizeOverOD,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReservationGroup {
    #[schemars(extend("x-wire" = "name"))]
    crg_name: Name,
    #[schemars(extend("x-wire" = "resourceGroupName"))]
    crg_resource_group_name: Name,
    #[schemars(extend("x-wire" = "shouldPrioritize"))]
    crg_should_prioritize: Option<bool>,
}

/// Spot's null needs a word here, because `undef` leaves an attribute unmanaged.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
enum Admins {
    Named(Vec<String>),
    Everyone(Everyone),
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Everyone {
    Everyone,
}

impl Strategy {
    pub(super) fn check(&self, extent: Extent) -> Result<()> {
        let optimization = "strategy.optimization_windows";
        for (path, windows) in
            [(optimization, &self.optimization_windows), ("strategy.od_windows", &self.od_windows)]
        {
            if let Some(text) = windows.iter().flatten().find(|text| !is_window(&text.0)) {
                return Err(Error::at(path, format!("'{text}' is not a time window"))
                    .hint("Write ddd:hh:mm-ddd:hh:mm, such as 'Mon:03:00-Mon:05:30'"));
            }
        }
        match (&self.revert_to_spot, extent.elements(&self.optimization_windows)) {
            (Some(RevertToSpot { perform_at: PerformAt::TimeWindow }), Some([])) => Err(Error::at(
                optimization,
                "needs a window when revert_to_spot.perform_at is timeWindow",
            )),
            _ => Ok(()),
        }
    }
}

fn is_window(text: &str) -> bool {
    static WINDOW: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let moment = "(mon|tue|wed|thu|fri|sat|sun):([01]?[0-9]|2[0-3]):[0-5][0-9]";
        Regex::new(&format!("(?i)^{moment}-{moment}$")).ok()
    });
    WINDOW.as_ref().is_some_and(|window| window.is_match(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_two_moments_of_the_week() {
        for good in ["Mon:00:00-Sun:23:59", "tue:3:05-TUE:19:46"] {
            assert!(is_window(good), "{good}");
        }
        for bad in
            ["Mon:24:00-Tue:01:00", "Mon:01:60-Tue:01:00", "Monday:01:00-Tue:01:00", "Mon:01:00"]
        {
            assert!(!is_window(bad), "{bad}");
        }
    }
}
