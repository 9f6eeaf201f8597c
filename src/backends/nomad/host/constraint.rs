//! Constraints: their syntax, and whether a node meets one.

use std::cmp::Ordering;

use derive_more::Display;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::backends::nomad::node::lookup::Node;

/// A condition on a node.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema, Display,
)]
#[display("'{}'", format!("{attribute} {operator} {value}").trim_end())]
#[schemars(deny_unknown_fields)]
pub struct Constraint {
    #[serde(alias = "LTarget")]
    #[schemars(length(min = 1))]
    attribute: String,
    #[serde(alias = "Operand", default = "equals")]
    #[schemars(extend("enum" = OPERATORS))]
    operator: String,
    #[serde(alias = "RTarget", default, skip_serializing_if = "String::is_empty")]
    value: String,
}

#[rustfmt::skip]
const OPERATORS: [&str; 17] = [
    "=", "==", "is", "!=", "not", "<", "<=", ">", ">=", "regexp", "version", "semver",
    "set_contains", "set_contains_all", "set_contains_any", "is_set", "is_not_set",
];

fn equals() -> String {
    "=".into()
}

impl Constraint {
    /// Why Nomad would reject the constraint. A replacement must know that before it destroys the old volume.
    pub fn problem(&self) -> Option<String> {
        let takes_value = !matches!(self.operator.as_str(), "is_set" | "is_not_set");
        let verb = if takes_value { "needs a" } else { "takes no" };
        let Self { operator, value, .. } = self;
        if takes_value == value.is_empty() {
            return Some(format!("operator '{operator}' {verb} value"));
        }
        let is_version = matches!(operator.as_str(), "version" | "semver");
        (is_version && !is_version_range(value, operator == "semver")).then(|| {
            format!("operator '{operator}' needs a range such as '>= 1.2.0, < 2.0.0', which '{value}' is not")
        })
    }

    /// The regular expression that it matches by, if any.
    pub fn pattern(&self) -> Option<&str> {
        (self.operator == "regexp").then_some(&self.value)
    }

    pub fn body(&self) -> Value {
        json!({ "LTarget": self.attribute, "Operand": self.operator, "RTarget": self.value })
    }

    /// `None` if only Nomad can tell, as for a prerelease or an expression in Go's own syntax.
    pub fn is_met_by(&self, node: &Node) -> Option<bool> {
        let (left, right) = (resolve(&self.attribute, node), resolve(&self.value, node));
        let (left, right) = match (self.operator.as_str(), left, right) {
            ("is_set", ..) => return Some(left.is_some()),
            ("is_not_set", ..) => return Some(left.is_none()),
            ("!=" | "not", ..) => return Some(left.unwrap_or("") != right.unwrap_or("")),
            (_, Some(left), Some(right)) => (left, right),
            _ => return Some(false),
        };
        let contains = |item: &str| left.split(',').any(|own| own.trim() == item.trim());
        match self.operator.as_str() {
            "=" | "==" | "is" => Some(left == right),
            "regexp" => Some(Regex::new(right).ok()?.is_match(left)),
            "set_contains" | "set_contains_all" => Some(right.split(',').all(contains)),
            "set_contains_any" => Some(right.split(',').any(contains)),
            "version" | "semver" => {
                right.split(',').try_fold(true, |all, bound| Some(is_within(left, bound)? && all))
            }
            operator => satisfies(operator, order(left, right)?),
        }
    }
}

/// The node's value for `${...}`. Any other text stands for itself.
fn resolve<'a>(target: &'a str, node: &'a Node) -> Option<&'a str> {
    let Some(name) = target.strip_prefix("${") else { return Some(target) };
    let value = match name.strip_suffix('}').unwrap_or(name).split_once('.')? {
        ("node", "unique.id") => &node.id,
        ("node", "unique.name") => &node.name,
        ("node", "datacenter") => &node.datacenter,
        ("node", "class") => &node.node_class,
        ("node", "pool") => &node.node_pool,
        ("attr", key) => node.attributes.get(key)?,
        ("meta", key) => node.meta.get(key)?,
        _ => return None,
    };
    Some(value)
}

/// Numbers compare as such, and anything else as text.
fn order(left: &str, right: &str) -> Option<Ordering> {
    match (left.parse::<f64>(), right.parse::<f64>()) {
        (Ok(left), Ok(right)) => left.partial_cmp(&right),
        _ => Some(left.cmp(right)),
    }
}

fn satisfies(operator: &str, order: Ordering) -> Option<bool> {
    match operator {
        "" | "=" => Some(order.is_eq()),
        "!=" => Some(order.is_ne()),
        "<" => Some(order.is_lt()),
        "<=" => Some(order.is_le()),
        ">" => Some(order.is_gt()),
        ">=" => Some(order.is_ge()),
        _ => None,
    }
}

/// Whether a version of plain numbers is within a bound such as `>= 1.2`.
fn is_within(version: &str, bound: &str) -> Option<bool> {
    let numbers = |text: &str| -> Option<Vec<u64>> {
        text.trim().trim_start_matches('v').split('.').map(|part| part.parse().ok()).collect()
    };
    let bound = bound.trim();
    let (operator, limit) = bound.split_at_checked(bound.find(char::is_alphanumeric)?)?;
    let (mut version, mut limit) = (numbers(version)?, numbers(limit)?);
    let (fixed, length) = (limit.len() - 1, version.len().max(limit.len()));
    version.resize(length, 0);
    limit.resize(length, 0);
    match operator.trim() {
        "~>" => Some(version >= limit && version.get(..fixed) == limit.get(..fixed)),
        operator => satisfies(operator, version.cmp(&limit)),
    }
}

/// Whether it is a list such as `>= 1.2, < 2`. `semver` has no `~>`, and needs the `-` in `1.0-beta`.
fn is_version_range(text: &str, semver: bool) -> bool {
    let (pessimistic, bare) = if semver { ("", "") } else { ("|~>", "|[A-Za-z~]") };
    let (number, word) = ("[0-9]{1,18}", "[0-9A-Za-z~-]");
    let version = format!(
        r"v?{number}(\.{number})*((-{word}{bare}){word}*(\.{word}+)*)?(\+{word}+(\.{word}+)*)?"
    );
    Regex::new(&format!(r"^[ \t\r\n]*(!?=|[<>]=?{pessimistic})?[ \t\r\n]*{version}[ \t\r\n]*$"))
        .is_ok_and(|bound| text.split(',').all(|each| bound.is_match(each)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn judges_a_node_as_nomads_scheduler_does() {
        let node: Node = serde_json::from_value(json!({
            "ID": "1", "Name": "n1", "Status": "ready", "NodePool": "default", "Datacenter": "dc1",
            "Attributes": { "nomad.version": "1.11.3", "cpu.numcores": "8", "kernel.version": "6.1.0-x" },
            "Meta": { "disks": "ssd, nvme" },
        }))
        .unwrap();
        for (attribute, operator, value, expected) in [
            ("${node.unique.name}", "=", "n1", Some(true)),
            ("${node.datacenter}", "is", "dc2", Some(false)),
            ("${meta.rack}", "=", "r1", Some(false)),
            ("${meta.rack}", "!=", "r1", Some(true)),
            ("${meta.rack}", "is_not_set", "", Some(true)),
            ("${node.typo}", "is_set", "", Some(false)),
            ("${attr.cpu.numcores}", "<", "16", Some(true)),
            ("${node.pool}", ">", "gpu", Some(false)),
            ("${node.unique.name}", "regexp", "^n[0-9]$", Some(true)),
            ("${node.unique.name}", "regexp", r"\Qn1\E", None),
            ("${meta.disks}", "set_contains", "nvme,ssd", Some(true)),
            ("${meta.disks}", "set_contains_all", "nvme,hdd", Some(false)),
            ("${meta.disks}", "set_contains_any", "nvme,hdd", Some(true)),
            ("${attr.nomad.version}", "version", ">= 1.9, < 2", Some(true)),
            ("${attr.nomad.version}", "version", "~> 1.9", Some(true)),
            ("${attr.nomad.version}", "version", "~> 1.9.0", Some(false)),
            ("${attr.nomad.version}", "semver", "v1.11.3", Some(true)),
            ("${attr.kernel.version}", "version", ">= 5", None),
        ] {
            let (attribute, operator, value) = (attribute.into(), operator.into(), value.into());
            let constraint = Constraint { attribute, operator, value };
            assert_eq!(constraint.is_met_by(&node), expected, "{constraint}");
        }
    }
}
