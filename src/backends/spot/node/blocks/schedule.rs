//! What Spot does to a node by the clock.

use croner::parser::{CronParser, Seconds};
use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backends::spot::status::State;
use crate::model::{Error, Result};

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-key" = ["type"]))]
pub struct Task {
    r#type: Action,
    pub cron_expression: String,
    is_enabled: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Action {
    Pause,
    Resume,
    Recycle,
}

impl Action {
    /// The state that this action moves a node to. A recycle ends where it began.
    pub fn goal(self) -> Option<State> {
        match self {
            Self::Pause => Some(State::Paused),
            Self::Resume => Some(State::Running),
            Self::Recycle => None,
        }
    }
}

impl Task {
    /// Whether the task is enabled and would move the node out of `state`.
    pub fn fights(&self, state: State) -> bool {
        self.is_enabled && self.r#type.goal().is_some_and(|goal| goal != state)
    }

    pub(super) fn check(&self) -> Result<()> {
        let parser = CronParser::builder().seconds(Seconds::Disallowed).sloppy_ranges(true).build();
        parser.parse(&self.cron_expression).map(drop).map_err(|cause| {
            let problem =
                format!("the cron_expression '{}' is not valid: {cause}", self.cron_expression);
            Error::at("scheduling_tasks", problem)
                .hint("Write the minute, hour, day, month and weekday, such as '30 2 * * 1-5'")
        })
    }
}
