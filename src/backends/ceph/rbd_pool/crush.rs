//! The CRUSH map: how far apart a rule keeps a pool's copies, and how many it has room for.

use serde::Deserialize;

use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::Client;
use crate::backends::ceph::osd_map::ERASURE;
use crate::model::{Error, Result, did_you_mean};

/// No sound map is deeper than this.
const MOST_LEVELS: u8 = 32;

/// What `ceph osd crush dump` prints.
#[derive(Default, Deserialize)]
pub struct Crush {
    /// The levels of the hierarchy. A wider one has a higher ID, and an OSD has 0.
    types: Vec<Level>,
    buckets: Vec<Bucket>,
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
struct Level {
    type_id: u32,
    name: String,
}

#[derive(Deserialize)]
struct Bucket {
    id: i64,
    type_id: u32,
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    id: i64,
    weight: u64,
}

#[derive(Deserialize)]
struct Rule {
    rule_id: u32,
    rule_name: String,
    #[serde(rename = "type")]
    kind: u8,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    op: String,
    item: Option<i64>,
    num: Option<i64>,
    #[serde(rename = "type")]
    level: Option<String>,
}

/// Where a rule puts copies: each in another failure domain.
pub struct Spread<'a> {
    /// The kind of those domains, such as `host`.
    pub domain: &'a str,
    /// A wider kind has a higher rank.
    pub rank: u32,
    /// How many of them have a disk for this rule.
    pub count: usize,
}

impl Crush {
    pub async fn read(client: &Client) -> Result<Self> {
        client.fetch(Call::ceph("osd crush dump")).await
    }

    fn rule(&self, id: u32) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.rule_id == id)
    }

    pub fn name_of(&self, id: u32) -> Option<&str> {
        self.rule(id).map(|rule| rule.rule_name.as_str())
    }

    /// The ID of a rule that suits that type of pool.
    pub fn id_of(&self, name: &str, is_erasure_coded: bool) -> Result<u32> {
        let Some(rule) = self.rules.iter().find(|rule| rule.rule_name == name) else {
            let hint = did_you_mean(name, self.rules.iter().map(|rule| rule.rule_name.as_str()));
            return Err(Error::refused(format!("the CRUSH rule '{name}' doesn't exist"))
                .hint(hint.unwrap_or("`ceph osd crush rule ls` lists those that do".into())));
        };
        // Ceph numbers the multi-step forms of the two types 4 and 5.
        if matches!(rule.kind, ERASURE | 5) != is_erasure_coded {
            let kind = if is_erasure_coded { "an erasure-coded" } else { "a replicated" };
            return Err(Error::refused(format!("the CRUSH rule '{name}' is not for {kind} pool")));
        }
        Ok(rule.rule_id)
    }

    /// `None` for a rule that does anything else, such as putting two copies in each of two rooms.
    pub fn spread(&self, id: u32) -> Option<Spread<'_>> {
        let steps = self.rule(id)?.steps.iter().filter(|step| !step.op.starts_with("set_"));
        let steps = Vec::from_iter(steps);
        let [take, across, within @ .., emit] = steps.as_slice() else { return None };
        let chooses = |step: &Step, num| {
            let is_choice = step.op.starts_with("choose_") || step.op.starts_with("chooseleaf_");
            is_choice && step.num == Some(num)
        };
        if emit.op != "emit" || !chooses(across, 0) || !within.iter().all(|it| chooses(it, 1)) {
            return None;
        }
        let level = self.types.iter().find(|it| across.level.as_ref() == Some(&it.name))?;
        let count = self.count(take.item?, level.type_id, MOST_LEVELS);
        Some(Spread { domain: &level.name, rank: level.type_id, count })
    }

    /// How many domains of that rank lie in an item, and have any weight.
    fn count(&self, item: i64, rank: u32, levels: u8) -> usize {
        let Some(bucket) = self.buckets.iter().find(|it| it.id == item && levels > 0) else {
            return (rank == 0).into();
        };
        let mut weighted = bucket.items.iter().filter(|it| it.weight > 0);
        match bucket.type_id == rank {
            true => weighted.next().is_some().into(),
            false => weighted.map(|it| self.count(it.id, rank, levels - 1)).sum(),
        }
    }

    /// Why a pool with that rule and `min_size` can't serve even with every OSD up, if that is known.
    pub fn shortage(&self, id: u32, min_size: u8) -> Option<String> {
        let Spread { domain, count, .. } =
            self.spread(id).filter(|it| it.count < min_size.into())?;
        Some(format!(
            "its min_size is {min_size}, and the rule '{}' finds {count} of the failure domain {domain}",
            self.name_of(id)?
        ))
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    /// Three hosts with two disks each, in one rack. A fourth has no weight, and one has an SSD.
    pub fn crush() -> Crush {
        let bucket = |id: i64, type_id: u32, items: &[i64]| {
            let item = |id: &i64| json!({"id": id, "weight": u8::from(*id != 6)});
            json!({"id": id, "type_id": type_id, "items": Vec::from_iter(items.iter().map(item))})
        };
        let rule = |id: u32, name: &str, root: i64, choices: &[(i64, &str)]| {
            let mut steps =
                vec![json!({"op": "set_choose_tries"}), json!({"op": "take", "item": root})];
            let choice =
                |(num, it): &(i64, &str)| json!({"op": "choose_firstn", "num": num, "type": it});
            steps.extend(choices.iter().map(choice).chain([json!({"op": "emit"})]));
            json!({"rule_id": id, "rule_name": name, "type": if name == "coded" { 3 } else { 1 }, "steps": steps})
        };
        let levels = [(0, "osd"), (1, "host"), (3, "rack"), (11, "root")];
        serde_json::from_value(json!({
            "types": levels.map(|(id, name)| json!({"type_id": id, "name": name})),
            "buckets": [
                bucket(-1, 11, &[-2]), bucket(-2, 3, &[-3, -4, -5, -6]),
                bucket(-3, 1, &[0, 1]), bucket(-4, 1, &[2, 3]), bucket(-5, 1, &[4, 5]), bucket(-6, 1, &[6]),
                bucket(-7, 11, &[-8]), bucket(-8, 1, &[0]),
            ],
            "rules": [
                rule(0, "hosts", -1, &[(0, "host")]),
                rule(1, "disks", -1, &[(0, "osd")]),
                rule(2, "racks", -1, &[(0, "rack")]),
                rule(3, "ssd", -7, &[(0, "host")]),
                rule(4, "stepwise", -1, &[(0, "host"), (1, "osd")]),
                rule(5, "pairs", -1, &[(2, "host"), (2, "osd")]),
                rule(6, "coded", -1, &[(0, "host")]),
            ],
        }))
        .unwrap()
    }

    #[test]
    fn counts_the_domains_that_have_weight() {
        let crush = crush();
        let spreads =
            [0, 1, 2, 3, 4, 5, 99].map(|id| crush.spread(id).map(|it| (it.domain, it.count)));
        let known = [("host", 3), ("osd", 6), ("rack", 1), ("host", 1), ("host", 3)].map(Some);
        assert_eq!(spreads[..], [&known[..], &[None, None]].concat());
    }
}
