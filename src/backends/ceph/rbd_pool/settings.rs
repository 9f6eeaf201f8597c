//! Compares a pool's settings with the declared ones, and says what a change costs in redundancy. No I/O.

use std::fmt::Display;

use super::crush::Crush;
use super::quota;
use super::spec::Spec;
use crate::backends::ceph::call::Call;
use crate::backends::ceph::osd_map::{AutoscaleMode, Pool};
use crate::model::{Changes, Error, Loss, Result};
use crate::support::quantity::Size;

const KEEP: &str = "Declare the live value";

/// The way from a pool as it is to the declared one.
pub struct Difference<'a> {
    pub old: &'a Pool,
    pub new: Pool,
    crush: &'a Crush,
}

impl<'a> Difference<'a> {
    /// `crush` may be empty if no rule is declared.
    pub fn between(old: &'a Pool, spec: &Spec, crush: &'a Crush) -> Result<Self> {
        let mut new = old.clone();
        new.size = spec.size.unwrap_or(old.size);
        new.min_size = spec.min_size.unwrap_or(implied_min_size(old, new.size));
        new.pg_autoscale_mode = spec.pg_autoscale_mode.unwrap_or(old.pg_autoscale_mode);
        if new.pg_autoscale_mode != AutoscaleMode::On {
            new.pg_num_target = spec.pg_num.unwrap_or(old.pg_num_target);
        }
        if let Some(name) = &spec.crush_rule {
            new.crush_rule = crush.id_of(name, old.is_erasure_coded())?;
        }
        [new.quota_max_bytes, new.quota_max_objects] = quota::declared(spec, Some(old));
        let difference = Self { old, new, crush };
        difference.check().map(|()| difference)
    }

    fn check(&self) -> Result<()> {
        let Self { old, new, .. } = self;
        if old.is_erasure_coded() && new.size != old.size {
            let problem = format!("its erasure code sets its size, to {}", old.size);
            return Err(Error::refused(problem).hint("Leave size out"));
        }
        check_min_size(new.min_size, new.size)?;
        for (flag, is_changed) in [
            ("nosizechange", (new.size, new.min_size) != (old.size, old.min_size)),
            ("nopgchange", new.pg_num_target != old.pg_num_target),
        ] {
            if is_changed && old.has_flag(flag) {
                return Err(Error::refused(format!("its flag {flag} forbids that change")).hint(
                    format!("{KEEP}, or run `ceph osd pool set {} {flag} false`", old.name),
                ));
            }
        }
        Ok(())
    }

    pub fn changes(&self) -> Changes {
        let (Self { old, new, crush }, mut changes) = (self, Changes::default());
        changes.compare("size", Some(&old.size), Some(&new.size));
        changes.compare("min_size", Some(&old.min_size), Some(&new.min_size));
        changes.compare("pg_num", Some(&old.pg_num_target), Some(&new.pg_num_target));
        let [from, to] = [*old, new].map(|it| it.pg_autoscale_mode);
        changes.compare("pg_autoscale_mode", Some(&from), Some(&to));
        let [from, to] = [*old, new].map(|it| crush.name_of(it.crush_rule));
        changes.compare("crush_rule", from.as_ref(), to.as_ref());
        let [from, to] = [*old, new].map(|it| Size::of(it.quota_max_bytes));
        changes.compare("max_bytes", Some(&from), Some(&to));
        changes.compare("max_objects", Some(&old.quota_max_objects), Some(&new.quota_max_objects));
        changes
    }

    /// The writes, but for the quotas.
    pub fn calls(&self) -> Vec<Call> {
        let (Self { old, new, crush }, mut calls) = (self, Vec::new());
        // First, or the autoscaler could undo the new `pg_num`.
        if new.pg_autoscale_mode != old.pg_autoscale_mode {
            calls.push(set(old, "pg_autoscale_mode", new.pg_autoscale_mode));
        }
        let rule = crush.name_of(new.crush_rule).filter(|_| new.crush_rule != old.crush_rule);
        calls.extend(rule.map(|name| set(old, "crush_rule", name)));
        if new.size != old.size {
            calls.push(set(old, "size", new.size).flag("yes-i-really-mean-it"));
        }
        // A new size resets it.
        if (new.size, new.min_size) != (old.size, old.min_size) {
            calls.push(set(old, "min_size", new.min_size));
        }
        if new.pg_num_target != old.pg_num_target {
            calls.push(set(old, "pg_num", new.pg_num_target));
        }
        calls
    }

    pub fn lost_redundancy(&self) -> Vec<Loss> {
        let Self { old, new, .. } = self;
        let copies = (new.size < old.size)
            .then(|| format!("its copies would go from {} down to {}", old.size, new.size));
        let quorum = (new.min_size < old.min_size).then(|| {
            let (from, to) = (old.min_size, new.min_size);
            format!("it would take writes with only {to} of its copies up, in place of {from}")
        });
        let lowered = copies.into_iter().chain(quorum).map(Loss::own_data);
        lowered.chain(self.lost_spread()).map(|loss| loss.hint(KEEP)).collect()
    }

    fn lost_spread(&self) -> Option<Loss> {
        let Self { old, new, crush } = self;
        let name = crush.name_of(new.crush_rule).filter(|_| new.crush_rule != old.crush_rule)?;
        let (Some(from), Some(to)) = (crush.spread(old.crush_rule), crush.spread(new.crush_rule))
        else {
            return Some(Loss::unseen(format!(
                "it can't be told whether the rule '{name}' keeps its copies as far apart"
            )));
        };
        if to.rank < from.rank {
            return Some(Loss::own_data(format!(
                "the rule '{name}' narrows its failure domain from {} to {}",
                from.domain, to.domain
            )));
        }
        (to.count < from.count.min(old.size.min(new.size).into())).then(|| {
            Loss::own_data(format!(
                "the rule '{name}' has room for only {} of its copies, one for each {}",
                to.count, to.domain
            ))
        })
    }
}

pub fn set(pool: &Pool, name: &str, value: impl Display) -> Call {
    Call::on_pool("osd pool set", &pool.name).option("var", name).option("val", value)
}

pub fn check_min_size(min_size: u8, size: u8) -> Result<()> {
    if min_size > size {
        let problem = format!("a min_size of {min_size} is more than the pool's size of {size}");
        return Err(Error::refused(problem).hint("Declare a lower one, or a larger size"));
    }
    Ok(())
}

/// Ceph resets `min_size` with each new size, so more copies could otherwise mean less safety.
fn implied_min_size(old: &Pool, size: u8) -> u8 {
    match size.cmp(&old.size) {
        std::cmp::Ordering::Less => old.min_size.min(size.div_ceil(2)),
        std::cmp::Ordering::Equal => old.min_size,
        std::cmp::Ordering::Greater => old.min_size.max(size.div_ceil(2)),
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use serde_json::{Value, json};

    use super::*;
    use crate::backends::ceph::rbd_pool::crush::tests::crush;

    /// The changes and the losses, or the error.
    fn outcome(fields: Value, spec: Value) -> String {
        let mut pool = json!({
            "pool_name": "p", "type": 1, "size": 3, "min_size": 2, "pg_num": 20, "pg_num_target": 32,
            "pg_autoscale_mode": "off", "crush_rule": 0, "erasure_code_profile": "", "quota_max_bytes": 1024,
            "quota_max_objects": 0, "flags_names": "hashpspool", "application_metadata": {}, "pool_snaps": [],
        });
        json_patch::merge(&mut pool, &fields);
        let (pool, spec) = (serde_json::from_value(pool), serde_json::from_value(spec));
        match Difference::between(&pool.unwrap(), &spec.unwrap(), &crush()) {
            Ok(it) => {
                let losses =
                    it.lost_redundancy().into_iter().map(|it| format!("LOSS {}", it.clause));
                it.changes().0.iter().map(ToString::to_string).chain(losses).join("; ")
            }
            Err(error) => error.message,
        }
    }

    #[test]
    fn changes_what_is_declared_and_never_fights_the_autoscaler() {
        let scaled = json!({"pg_autoscale_mode": "on"});
        for (fields, spec, expected) in [
            (json!({}), json!({"pg_num": 32, "max_bytes": "1Ki", "crush_rule": "hosts"}), ""),
            (json!({}), json!({"pg_num": 20}), "pg_num from 32 to 20"),
            (json!({}), json!({"max_bytes": 0}), r#"max_bytes from "1Ki" to 0"#),
            (scaled.clone(), json!({"pg_num": 8}), ""),
            (
                scaled,
                json!({"pg_num": 8, "pg_autoscale_mode": "warn"}),
                r#"pg_num from 32 to 8; pg_autoscale_mode from "on" to "warn""#,
            ),
            (json!({}), json!({"size": 5}), "size from 3 to 5; min_size from 2 to 3"),
            (json!({"min_size": 3}), json!({"size": 4}), "size from 3 to 4"),
            (
                json!({}),
                json!({"crush_rule": "stepwise"}),
                r#"crush_rule from "hosts" to "stepwise""#,
            ),
            (
                json!({"crush_rule": 1}),
                json!({"crush_rule": "hosts"}),
                r#"crush_rule from "disks" to "hosts""#,
            ),
        ] {
            assert_eq!(outcome(fields, spec), expected);
        }
    }

    #[test]
    fn names_each_loss_of_redundancy_and_what_ceph_would_refuse() {
        for (fields, spec, expected) in [
            (
                json!({}),
                json!({"size": 2, "min_size": 2}),
                "LOSS its copies would go from 3 down to 2",
            ),
            (json!({}), json!({"size": 2}), "min_size from 2 to 1"),
            (json!({}), json!({"size": 4, "min_size": 1}), "LOSS it would take writes with only 1"),
            (json!({}), json!({"crush_rule": "disks"}), "LOSS the rule 'disks' narrows"),
            (
                json!({}),
                json!({"crush_rule": "racks"}),
                "LOSS the rule 'racks' has room for only 1",
            ),
            (json!({}), json!({"crush_rule": "ssd"}), "LOSS the rule 'ssd' has room for only 1"),
            (json!({}), json!({"crush_rule": "pairs"}), "LOSS it can't be told"),
            (json!({"crush_rule": 5}), json!({"crush_rule": "hosts"}), "LOSS it can't be told"),
            (json!({}), json!({"crush_rule": "host"}), "'host' doesn't exist"),
            (json!({}), json!({"crush_rule": "coded"}), "not for a replicated pool"),
            (json!({}), json!({"min_size": 4}), "more than the pool's size of 3"),
            (json!({"type": 3}), json!({"size": 4}), "its erasure code sets its size"),
            (
                json!({"flags_names": "a,nosizechange"}),
                json!({"min_size": 3}),
                "nosizechange forbids",
            ),
            (json!({"flags_names": "nopgchange"}), json!({"pg_num": 64}), "nopgchange forbids"),
        ] {
            let outcome = outcome(fields, spec);
            assert!(outcome.contains(expected), "{outcome}");
        }
    }
}
