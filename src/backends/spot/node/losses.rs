//! What a change to a node's configuration, or the end of its VM, would lose. Nodes are in their wire form.

use serde_json::Value;

use super::blocks::NODE;
use super::shape::same_word;
use crate::model::Loss;

/// A disk that stays this long after its deletion was asked for can still be saved, so it isn't lost.
pub const SAFE_HOURS: u64 = 24;

const OS_DISK: Part = Part { switch: "should_persist_os_disk", name: "OS disk" };
const DATA_DISKS: Part = Part { switch: "should_persist_data_disks", name: "data disks" };
const NETWORK: Part = Part { switch: "should_persist_network", name: "addresses" };
pub const PARTS: [Part; 3] = [OS_DISK, DATA_DISKS, NETWORK];

/// What a node can keep from one VM to the next.
#[derive(Clone, Copy)]
pub struct Part {
    pub switch: &'static str,
    pub name: &'static str,
}

impl Part {
    pub fn persists(self, node: &Value) -> bool {
        same_word(NODE.get(self.switch, node), &true.into())
    }

    fn is_off(self, node: &Value) -> bool {
        same_word(NODE.get(self.switch, node), &false.into())
    }
}

/// Whether it takes a look at the node's disks to tell what the end of its VM loses.
pub fn depends_on_disks(node: &Value) -> bool {
    !DATA_DISKS.persists(node) && NODE.list("data_disks", node).is_empty()
}

/// The disks that go with a VM of `node`, which `cause` would end.
pub fn with_vm(cause: &str, node: &Value, may_have_attached: bool) -> Vec<Loss> {
    let has_data_disks = may_have_attached || !depends_on_disks(node);
    let parts = [OS_DISK].into_iter().chain(has_data_disks.then_some(DATA_DISKS));
    let loss = |Part { switch, name }| {
        Loss::own_data(format!("{cause} would lose its {name}, which it doesn't persist"))
            .hint(format!("Declare {switch} => true"))
    };
    parts.filter(|part| !part.persists(node)).map(loss).collect()
}

/// The persistence that a change gives up.
pub fn of_persistence(before: &Value, after: &Value) -> impl Iterator<Item = Loss> {
    let given_up = PARTS.into_iter().filter(|part| part.is_off(after) && !part.is_off(before));
    given_up.map(|Part { switch, name }| {
        Loss::own_data(format!("without {switch}, it would lose its {name} with its VM"))
            .hint(format!("Declare {switch} => true"))
    })
}

/// The disks that the next VM would lack. Azure can't shrink a disk, so a smaller one is a new one.
pub fn of_disks(before: &Value, after: &Value) -> Vec<Loss> {
    let shrinks = |old: &Value, new: &Value| {
        let size = |disk: &Value| disk["sizeGB"].to_string().trim_matches('"').parse::<u64>().ok();
        size(old).zip(size(new)).is_some_and(|(old, new)| new < old)
    };
    let mut clauses = Vec::new();
    if OS_DISK.persists(after) && shrinks(NODE.get("os_disk", before), NODE.get("os_disk", after)) {
        clauses.push("its OS disk can't shrink and keep its data".into());
    }
    for old in NODE.list("data_disks", before) {
        let lun = &old["lun"];
        match NODE.list("data_disks", after).iter().find(|new| same_word(&new["lun"], lun)) {
            None => clauses.push(format!("its next VM would lack the data disk at lun {lun}")),
            Some(new) if DATA_DISKS.persists(after) && shrinks(old, new) => {
                clauses.push(format!("the data disk at lun {lun} can't shrink and keep its data"));
            }
            Some(_) => {}
        }
    }
    let loss = |clause: String| Loss::own_data(clause).hint("Declare the disks as they are");
    clauses.into_iter().map(loss).collect()
}

/// The settings that a change turns on, with which Spot ends a VM by itself.
pub fn new_triggers(before: &Value, after: &Value) -> Vec<&'static str> {
    let new = triggers(before).into_iter().zip(triggers(after));
    new.filter(|((_, was), (_, is))| *is && !was).map(|((cause, _), _)| cause).collect()
}

fn triggers(node: &Value) -> [(&'static str, bool); 6] {
    let is = |value: &Value, word: &str| same_word(value, &word.into());
    let schedules = |action| {
        let mut tasks = NODE.list("scheduling_tasks", node).iter();
        tasks.any(|task| is(&task["type"], action) && is(&task["isEnabled"], "true"))
    };
    let strategy = NODE.get("strategy", node);
    let on_spot = !is(&strategy["preferredLifecycle"], "od");
    let has_windows = strategy["odWindows"].as_array().is_some_and(|it| !it.is_empty());
    // By default, Spot prefers Spot VMs and always reverts to them.
    [
        ("a scheduled pause", schedules("pause")),
        ("a scheduled recycle", schedules("recycle")),
        ("auto_healing", is(&NODE.get("health", node)["autoHealing"], "true")),
        ("moving to Spot VMs", on_spot),
        ("revert_to_spot", on_spot && !is(&strategy["revertToSpot"]["performAt"], "never")),
        ("each of od_windows", on_spot && has_windows),
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The clauses of all that a change loses, for a node that persists everything unless it says otherwise.
    fn lost(live: Value, declared: Value) -> String {
        let all = PARTS.map(|part| (part.switch.to_owned(), Value::from(true)));
        let before = NODE.overlay(&live, &NODE.overlay(&Value::from_iter(all), &Value::Null));
        let after = NODE.overlay(&declared, &before);
        let causes = new_triggers(&before, &after).into_iter();
        let losses = of_persistence(&before, &after)
            .chain(of_disks(&before, &after))
            .chain(causes.flat_map(|cause| with_vm(cause, &after, false)));
        Vec::from_iter(losses.map(|loss| loss.clause)).join("; ")
    }

    fn check(cases: impl IntoIterator<Item = (Value, Value, &'static str)>) {
        for (live, declared, expected) in cases {
            let found = lost(live.clone(), declared.clone());
            let fits = found.contains(expected) && found.is_empty() == expected.is_empty();
            assert!(fits, "{live} to {declared}: {found}");
        }
    }

    #[test]
    fn giving_up_persistence_is_a_loss() {
        for Part { switch, name } in PARTS {
            let [on, off] = [true, false].map(|value| json!({ switch: value }));
            check([
                (on.clone(), off.clone(), name),
                (off.clone(), on, ""),
                (off.clone(), off.clone(), ""),
            ]);
            let unseen = of_persistence(&Value::Null, &NODE.overlay(&off, &Value::Null)).count();
            assert_eq!(unseen, 1);
        }
    }

    #[test]
    fn a_disk_may_grow_but_not_shrink_or_go() {
        let disks = |disks: &[(u8, u8)]| {
            let disks = disks.iter().map(|(lun, size)| json!({ "lun": lun, "size_gb": size }));
            json!({ "data_disks": Value::from_iter(disks) })
        };
        let os = |size: u8, persists: bool| json!({ "os_disk": { "size_gb": size }, "should_persist_os_disk": persists });
        check([
            (disks(&[(0, 8)]), disks(&[]), "lack the data disk at lun 0"),
            (disks(&[(0, 8), (1, 8)]), disks(&[(0, 8), (2, 8)]), "lack the data disk at lun 1"),
            (disks(&[(0, 8)]), disks(&[(0, 7)]), "lun 0 can't shrink"),
            (disks(&[(0, 8)]), disks(&[(1, 4), (0, 9)]), ""),
            (disks(&[(0, 8)]), json!({}), ""),
            (os(64, true), os(32, true), "OS disk can't shrink"),
            (os(32, true), os(64, true), ""),
            (os(64, false), os(32, false), ""),
        ]);
    }

    #[test]
    fn letting_spot_end_the_vm_loses_what_does_not_persist() {
        let task = |action: &str, is_enabled: bool| json!({ "scheduling_tasks": [{ "type": action, "is_enabled": is_enabled }] });
        let healing = |is_on: bool| json!({ "health": { "auto_healing": is_on } });
        let strategy = |key: &str, value: Value| json!({ "strategy": { key: value } });
        let life = |kind: &str| strategy("preferred_life_cycle", kind.into());
        let revert = |at: &str| strategy("revert_to_spot", json!({ "perform_at": at }));
        for (off, on, cause) in [
            (task("pause", false), task("pause", true), "scheduled pause"),
            (task("resume", true), task("recycle", true), "scheduled recycle"),
            (healing(false), healing(true), "auto_healing"),
            (life("od"), life("spot"), "Spot VMs"),
            (revert("never"), revert("always"), "revert_to_spot"),
            (strategy("od_windows", json!([])), strategy("od_windows", json!(["w"])), "od_windows"),
        ] {
            let with = |live: &Value, more: Value| {
                let mut live = live.clone();
                json_patch::merge(&mut live, &more);
                live
            };
            let fleeting = |live| with(live, json!({ "should_persist_os_disk": false }));
            let diskless = with(&off, json!({ "should_persist_data_disks": false }));
            check([
                (fleeting(&off), on.clone(), cause),
                (fleeting(&on), on.clone(), ""),
                (fleeting(&on), off.clone(), ""),
                (
                    with(&diskless, json!({ "data_disks": [{ "lun": 0 }] })),
                    on.clone(),
                    "data disks",
                ),
                (diskless, on.clone(), ""),
                (off.clone(), on, ""),
            ]);
        }
    }
}
