//! When a node uses Spot VMs, and when on-demand ones.

use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Extent, Name};
use crate::model::{Error, Result};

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
    interruption_toleration: Option<Toleration>,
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
struct Toleration {
    is_enabled: Option<bool>,
    #[schemars(range(min = 3))]
    threshold: Option<u64>,
    #[schemars(range(min = 30, max = 1440))]
    evaluation_period: Option<u64>,
    #[schemars(range(min = 120, max = 10_080))]
    cooldown: Option<u64>,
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
        let mut checks =
            Vec::from_iter(self.interruption_toleration.iter().map(|it| it.check(extent)));
        let on_demand = ("strategy.od_windows", &self.od_windows);
        for (path, windows) in [(optimization, &self.optimization_windows), on_demand] {
            for text in windows.iter().flatten().filter(|text| !is_window(&text.0)) {
                let hint = "Write ddd:hh:mm-ddd:hh:mm, such as 'Mon:03:00-Mon:05:30'";
                let problem = format!("'{text}' is not a time window");
                checks.push(Err(Error::at(path, problem).hint(hint)));
            }
        }
        if let (Some(RevertToSpot { perform_at: PerformAt::TimeWindow }), Some([])) =
            (&self.revert_to_spot, extent.elements(&self.optimization_windows))
        {
            let problem = "needs a window when revert_to_spot.perform_at is timeWindow";
            checks.push(Err(Error::at(optimization, problem)));
        }
        Error::all(checks)
    }
}

impl Toleration {
    fn check(&self, extent: Extent) -> Result<()> {
        let numbers = [&self.threshold, &self.evaluation_period, &self.cooldown];
        if self.is_enabled == Some(true) && numbers.into_iter().any(|it| extent.lacks(it)) {
            let problem = "needs threshold, evaluation_period and cooldown when it is enabled";
            return Err(Error::at("strategy.interruption_toleration", problem));
        }
        Ok(())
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
