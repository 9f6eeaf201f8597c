//! Who took a node out of service. A drain carries Tautline's mark itself. Ineligibility can't, so a key of
//! the node's metadata notes the moment before it, and the node's events tell what has happened since.

use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::backends::nomad::wire::{Map, or_empty};

/// The key of that note. Nomad's scheduler leaves `unique.` keys out when it sorts nodes into classes.
pub const NOTE: &str = "unique.tautline.withdrawn_after";

/// The key in a drain's metadata, and its values.
const MARK: &str = "tautline";
const WITHDREW: &str = "made the node ineligible";
const FOUND_WITHDRAWN: &str = "found the node ineligible";
/// A drain carries the reason too, since a node that is down takes no note.
const REASON: &str = "tautline_reason";

/// The message of the drain that an agent with `drain_on_shutdown` starts.
const SHUTDOWN: &str = "shutting down";

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct History {
    #[serde(default)]
    modify_index: u64,
    drain_strategy: Option<IgnoredAny>,
    last_drain: Option<LastDrain>,
    /// The latest ten, oldest first.
    #[serde(default, deserialize_with = "or_empty")]
    events: Vec<Event>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LastDrain {
    status: String,
    #[serde(default)]
    started_at: String,
    #[serde(default, deserialize_with = "or_empty")]
    meta: Map,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    subsystem: String,
    message: String,
    #[serde(default)]
    create_index: u64,
}

impl Event {
    fn is_drain(&self) -> bool {
        self.subsystem == "Drain"
    }

    fn is_eligibility(&self) -> bool {
        self.message.contains("eligible")
    }
}

/// What Tautline did itself, and so may undo.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Own {
    pub drain: bool,
    pub ineligibility: bool,
}

/// The metadata of a drain, which also says whether the node is ineligible by Tautline's doing.
pub fn drain_mark(owns_ineligibility: bool, reason: Option<&str>) -> Map {
    let mark = if owns_ineligibility { WITHDREW } else { FOUND_WITHDRAWN };
    let entries = [(MARK, mark)].into_iter().chain(reason.map(|it| (REASON, it)));
    entries.map(|(key, value)| (key.into(), value.into())).collect()
}

impl History {
    pub fn is_draining(&self) -> bool {
        self.drain_strategy.is_some()
    }

    /// Whether a drain has completed. A node that was eligible since may run jobs that the token can't see.
    pub fn ends_in_drain(&self) -> bool {
        let mut since = self.events.iter().rev().take_while(|event| !event.is_drain());
        self.last_drain.as_ref().is_some_and(|drain| drain.status == "complete")
            && !since.any(Event::is_eligibility)
    }

    /// The value of the [`NOTE`] for this moment: the node's index, when its last drain began, and any reason.
    /// One that only changes the reason keeps the index of the `former`.
    pub fn note(&self, former: Option<&str>, reason: Option<&str>) -> String {
        let index = former.and_then(|it| it.split(' ').next()?.parse().ok());
        let reason = reason.map(|it| format!(" {it}")).unwrap_or_default();
        format!("{} {}{reason}", index.unwrap_or(self.modify_index), self.drain_began())
    }

    /// Why Tautline holds an ineligible node out of service, by the later of its [`NOTE`] and its drain.
    pub fn reason<'a>(&'a self, note: Option<&'a str>) -> Option<&'a str> {
        let mut fields = note.unwrap_or_default().splitn(3, ' ').skip(1);
        let is_drain_later = fields.next() != Some(self.drain_began());
        let reason = match is_drain_later && self.drain_meta(MARK).is_some() {
            true => self.drain_meta(REASON),
            false => fields.next(),
        };
        reason.filter(|_| self.own(note).ineligibility)
    }

    /// For a node that is ineligible, and has that [`NOTE`].
    pub fn own(&self, note: Option<&str>) -> Own {
        let note = note.and_then(|note| note.split(' ').next_tuple());
        let note = note.and_then(|(index, began)| Some((index.parse::<u64>().ok()?, began)));
        let moves = || self.events.iter().filter(|it| it.is_drain() || it.is_eligibility());
        let since_note = || moves().filter(|it| note.is_some_and(|(at, _)| it.create_index > at));
        let meta = |key| self.drain_meta(key);
        // A reboot in the course of Tautline's maintenance doesn't make the node someone else's.
        let is_reboot = meta("message") == Some(SHUTDOWN)
            && note.is_some()
            && !since_note().skip(1).any(Event::is_eligibility);
        let by_drain = meta(MARK) == Some(WITHDREW) || is_reboot;
        let ineligibility = match moves().next_back() {
            _ if self.is_draining() => by_drain,
            Some(latest) if latest.is_drain() => by_drain,
            Some(_) => since_note().count() == 1,
            // Later events have displaced the one that would tell.
            None => note.is_some_and(|(_, began)| by_drain || began == self.drain_began()),
        };
        Own { drain: meta(MARK).is_some() || is_reboot, ineligibility }
    }

    fn drain_meta(&self, key: &str) -> Option<&str> {
        self.last_drain.as_ref()?.meta.get(key).map(String::as_str)
    }

    fn drain_began(&self) -> &str {
        self.last_drain.as_ref().map_or("never", |drain| &drain.started_at)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// `events` has a letter for each, from index 1: a drain, eligible, ineligible, or another.
    fn history(events: &str, meta: Value) -> History {
        let events = events.chars().zip(1..).map(|(letter, index)| {
            let (subsystem, message) = match letter {
                'd' => ("Drain", "Node drain complete"),
                'e' => ("Cluster", "Node marked as eligible for scheduling"),
                'i' => ("Cluster", "Node marked as ineligible for scheduling"),
                _ => ("Driver", "Healthy"),
            };
            json!({ "Subsystem": subsystem, "Message": message, "CreateIndex": index })
        });
        let drain = json!({ "Status": "complete", "StartedAt": "noon", "Meta": meta });
        serde_json::from_value(json!({ "LastDrain": drain, "Events": Value::from_iter(events) }))
            .unwrap()
    }

    #[test]
    fn only_what_tautline_did_last_is_its_own() {
        let (ours, theirs) = (|| json!(drain_mark(true, None)), || Value::Null);
        let reboot = || json!({ "message": SHUTDOWN });
        for (events, meta, note, expected) in [
            ("i", theirs(), None, false),
            ("ix", theirs(), Some("0 noon"), true),
            ("iei", theirs(), Some("0 noon"), false),
            ("iei", theirs(), Some("2 noon"), true),
            ("i", theirs(), Some("1 noon"), false),
            ("i", theirs(), Some("junk"), false),
            ("id", ours(), None, true),
            ("id", theirs(), Some("0 dawn"), false),
            ("id", json!(drain_mark(false, None)), None, false),
            ("idei", ours(), Some("0 dawn"), false),
            ("idd", reboot(), Some("0 dawn"), true),
            ("idedd", reboot(), Some("0 dawn"), false),
            ("dd", reboot(), None, false),
            ("xx", ours(), Some("0 dawn"), true),
            ("xx", ours(), None, false),
            ("xx", theirs(), Some("0 noon"), true),
            ("xx", theirs(), Some("0 dawn"), false),
        ] {
            let history = history(events, meta.clone());
            assert_eq!(history.own(note).ineligibility, expected, "{events} {meta} {note:?}");
        }
    }

    #[test]
    fn the_reason_is_the_latest_that_tautline_gave() {
        let ours = |reason| json!(drain_mark(true, reason));
        for (events, meta, note, expected) in [
            ("i", Value::Null, Some("0 noon bad disk"), Some("bad disk")),
            ("i", Value::Null, Some("0 noon"), None),
            ("iei", Value::Null, Some("0 noon bad disk"), None),
            ("id", ours(Some("kernel")), None, Some("kernel")),
            ("id", ours(Some("kernel")), Some("0 dawn stale"), Some("kernel")),
            ("id", ours(None), Some("0 dawn stale"), None),
            ("id", ours(Some("kernel")), Some("0 noon bad disk"), Some("bad disk")),
            ("id", ours(Some("kernel")), Some("0 noon"), None),
            ("idei", ours(Some("kernel")), None, None),
            ("idd", json!({ "message": SHUTDOWN }), Some("0 dawn kernel"), Some("kernel")),
        ] {
            assert_eq!(history(events, meta).reason(note), expected, "{events} {note:?}");
        }
    }
}
