//! The attributes of `nomad_node_state`, and their checks.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::SignedDuration;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::history::NOTE;
use crate::model::{Error, Result};

/// Stands for the node of the agent that Tautline talks to.
pub const LOCAL: &str = "local";

/// The reason that the maintenance plan gives. It returns such a node to service, so this one yields to any other.
const MAINTENANCE: &str = "tautline::nomad_maintenance";

/// As for `nomad node drain`.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(3600);
const LONGEST_DEADLINE: Duration = Duration::from_secs(365 * 86_400);

/// Values by key. `None` stands for a key that must not be set.
pub type Meta = BTreeMap<String, Option<String>>;

/// Whether a Nomad client node takes work, and its dynamic metadata.
///
/// With `drain => true`, the resources that depend on it run only once the node is empty.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Spec {
    /// The node's ID or name, or `local`. The default is the title.
    #[schemars(length(min = 1))]
    node_id: Option<String>,
    /// Whether new allocations may be placed on the node. A drain makes it ineligible, and it stays
    /// so until this is `true`. Undoing what someone else did takes `force => true`, as does making the
    /// last eligible node of a pool ineligible.
    eligible: Option<bool>,
    /// `true` moves every allocation off the node, and waits for that. `false` cancels a running drain.
    /// Draining the last eligible node of a pool, or cancelling someone else's drain, takes `force => true`.
    drain: Option<bool>,
    /// When a new drain stops the allocations that are left: seconds, a time such as `1h30m`, or
    /// `none`. The default is `1h`. A running drain keeps its deadline.
    drain_deadline: Option<Deadline>,
    /// Whether a new drain leaves system jobs running. By default it does on a node with a CSI plugin, which
    /// other allocations need in order to unmount. Only with `false` is a node drained again to stop them.
    ignore_system_jobs: Option<bool>,
    /// Why Tautline holds the node out of service. It counts beside `eligible => false` or `drain => true`, and not
    /// on a node that someone else took out. Either of those also ends the hold of a failed `tautline::nomad_maintenance`.
    #[schemars(length(min = 1))]
    reason: Option<String>,
    /// Keys of the node's metadata. Others stay as they are, and `undef` removes one.
    #[serde(default)]
    #[schemars(schema_with = "meta_schema")]
    meta: Option<Meta>,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
enum Deadline {
    Text(String),
    Seconds(u64),
}

fn meta_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "additionalProperties": { "type": ["string", "null"], "x-nullable": true },
    })
}

/// A checked declaration.
pub struct Wanted {
    pub title: String,
    /// An ID, a name or [`LOCAL`].
    pub node: String,
    pub eligible: Option<bool>,
    pub drain: Option<bool>,
    /// `None` lets a drain take as long as it needs.
    pub deadline: Option<Duration>,
    pub ignore_system_jobs: Option<bool>,
    pub reason: Option<String>,
    pub meta: Meta,
}

impl Wanted {
    pub fn withdraws(&self) -> bool {
        self.eligible == Some(false) || self.drain == Some(true)
    }

    /// The reason for a node that Tautline already holds out of service for `current`.
    pub fn reason_over<'a>(&'a self, current: Option<&'a str>) -> Option<&'a str> {
        match self.reason.as_deref() {
            Some(MAINTENANCE) => current,
            declared => declared.or(current.filter(|it| *it != MAINTENANCE)),
        }
    }
}

impl Spec {
    pub fn resolve(self, title: &str) -> Result<Wanted> {
        let Self { node_id, eligible, drain, drain_deadline, ignore_system_jobs, reason, meta } =
            self;
        if (drain, eligible) == (Some(true), Some(true)) {
            return Err(Error::at("eligible", "can't be true beside drain => true")
                .hint("A drain makes the node ineligible"));
        }
        let meta = meta.unwrap_or_default();
        if let Some(key) = meta.keys().find(|key| !key.split('.').all(is_identifier)) {
            return Err(Error::at("meta", format!("'{key}' is not a key that Nomad takes")).hint(
                "Use letters, digits, '-' and '_', starting with a letter or '_'. Dots may join such names",
            ));
        }
        if meta.contains_key(NOTE) {
            return Err(Error::at("meta", format!("{NOTE} is Tautline's own")).hint("Leave it out"));
        }
        Ok(Wanted {
            title: title.into(),
            node: node_id.unwrap_or_else(|| title.into()),
            eligible,
            drain,
            deadline: drain_deadline.map_or(Ok(Some(DEFAULT_DEADLINE)), Deadline::parse)?,
            ignore_system_jobs,
            reason,
            meta,
        })
    }
}

impl Deadline {
    fn parse(self) -> Result<Option<Duration>> {
        let duration = match &self {
            Self::Text(text) if text == "none" => return Ok(None),
            Self::Text(text) => text.parse().map(Duration::from_secs).ok().or_else(|| {
                text.parse::<SignedDuration>().ok().and_then(|signed| signed.try_into().ok())
            }),
            Self::Seconds(seconds) => Some(Duration::from_secs(*seconds)),
        };
        duration.filter(|duration| *duration <= LONGEST_DEADLINE).map(Some).ok_or_else(|| {
            let problem = format!("{} is not a time of up to a year", serde_json::json!(self));
            Error::at("drain_deadline", problem)
                .hint("Write seconds, a time such as '90s' or '1h30m', or 'none'")
        })
    }
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_deadline_as_nomads_cli_does() {
        let seconds = |text: &str| {
            Deadline::Text(text.into()).parse().ok().map(|found| found.map(|it| it.as_secs()))
        };
        assert_eq!(seconds("1h30m"), Some(Some(5400)));
        assert_eq!(seconds("600"), Some(Some(600)));
        assert_eq!(seconds("0s"), Some(Some(0)));
        assert_eq!(seconds("none"), Some(None));
        for text in ["", "-1s", "soon", "1d", "9000h", "18446744073709551615"] {
            assert_eq!(seconds(text), None, "{text}");
        }
    }
}
