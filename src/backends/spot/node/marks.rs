//! The tags with which Tautline marks a node that it creates. They are taken out of a node as it is read,
//! so that nothing compares or exports them.

use serde_json::{Value, json};

use super::blocks::NODE;
use crate::model::{Error, Ownership, Result, short_hash};

// Azure allows no `/` in a tag's key.
const CREATED: &str = "tautline-created";
const OWNER: &str = "tautline-owner";
const REPLACES: &str = "tautline-replaces";

/// Spot's limit, for a node's own tags and the marks together.
const MOST_TAGS: usize = 44;

/// Whether a tag's key is one of Tautline's. Azure ignores its case.
pub fn is_reserved(key: &str) -> bool {
    [CREATED, OWNER, REPLACES].iter().any(|it| it.eq_ignore_ascii_case(key))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// `NODE-HOST-RANDOM`: which node was made, where the run was, and which of its attempts this is.
    pub token: Option<String>,
    pub owner: Option<String>,
    /// The ID by which the node's predecessor was declared.
    pub replaces: Option<String>,
}

impl Marks {
    /// For a node that is about to be created.
    pub fn new(node: &Value, owner: Option<&str>, replaces: Option<&str>) -> Self {
        let token = format!("{}{:016x}", origin(node), fastrand::u64(..));
        let (owner, replaces) = (owner.map(Into::into), replaces.map(Into::into));
        Self { token: Some(token), owner, replaces }
    }

    /// Takes the marks out of a node's tags. Those that were copied from another node count for nothing.
    pub fn take(node: &mut Value) -> Self {
        let is_mark = |tag: &Value| tag["tagKey"].as_str().is_some_and(is_reserved);
        let (marks, others): (Vec<_>, Vec<_>) = tags(node).iter().cloned().partition(is_mark);
        if !marks.is_empty() {
            set_tags(node, others);
        }
        let value = |key: &str| {
            let is_it = |tag: &&Value| {
                tag["tagKey"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(key))
            };
            marks.iter().find(is_it)?["tagValue"].as_str().map(String::from)
        };
        match value(CREATED).filter(|token| token.starts_with(&fingerprint(node))) {
            None => Self::default(),
            token => Self { token, owner: value(OWNER), replaces: value(REPLACES) },
        }
    }

    /// Writes a node's `own` tags, followed by the marks, into a request.
    pub fn write(&self, own: &[Value], request: &mut Value) -> Result<()> {
        let marks = [(CREATED, &self.token), (OWNER, &self.owner), (REPLACES, &self.replaces)];
        let marks = marks.into_iter().filter(|(_, value)| value.is_some());
        let marks = marks.map(|(key, value)| json!({ "tagKey": key, "tagValue": value }));
        let all = Vec::from_iter(own.iter().cloned().chain(marks));
        match all.len() - own.len() {
            0 => {}
            needed if all.len() > MOST_TAGS => {
                let problem =
                    format!("Spot takes {MOST_TAGS}, and Tautline needs {needed} of them");
                return Err(Error::at("tags", problem).hint("Declare fewer"));
            }
            _ => set_tags(request, all),
        }
        Ok(())
    }

    pub fn is_created(&self) -> bool {
        self.token.is_some()
    }

    /// Whether a run on this host created the node.
    pub fn is_from_here(&self, node: &Value) -> bool {
        self.token.as_ref().is_some_and(|token| token.starts_with(&origin(node)))
    }

    pub fn ownership(&self) -> Ownership {
        match self.is_created() {
            true => Ownership::created_by(self.owner.as_deref()),
            false => Ownership::default(),
        }
    }
}

pub fn tags(node: &Value) -> &[Value] {
    NODE.list("tags", node)
}

fn set_tags(node: &mut Value, tags: Vec<Value>) {
    NODE.named(&["tags"]).for_each(|field| match tags.is_empty() {
        true => field.remove(node),
        false => field.set(node, tags.clone().into()),
    });
}

/// The start of a token that was made for this node.
fn fingerprint(node: &Value) -> String {
    let parts = ["name", "region", "resourceGroupName"].map(|key| node[key].to_string());
    format!("{}-", short_hash(&parts.concat().to_lowercase(), 4))
}

/// The start of a token that was made for this node, on this host.
fn origin(node: &Value) -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    format!("{}{}-", fingerprint(node), short_hash(host.trim(), 4))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &str, region: &str) -> Value {
        json!({ "name": name, "region": region, "resourceGroupName": "rg" })
    }

    #[test]
    fn marks_count_only_on_the_node_that_they_were_made_for() {
        let marks = Marks::new(&node("db", "eastus"), Some("us"), Some("ssn-1"));
        let own = [json!({ "tagKey": "team" })];
        for (name, region, counts) in
            [("db", "EastUS", true), ("copy", "eastus", false), ("db", "westus", false)]
        {
            let mut live = node(name, region);
            marks.write(&own, &mut live).unwrap();
            assert_eq!(tags(&live).len(), 4);
            let expected = if counts { marks.clone() } else { Marks::default() };
            assert_eq!(Marks::take(&mut live), expected, "{name} {region}");
            assert_eq!(tags(&live), own);
        }
    }

    #[test]
    fn marks_need_room() {
        let mut request = node("db", "eastus");
        let (marks, own) = (Marks::new(&request, Some("us"), None), vec![json!({}); MOST_TAGS]);
        assert!(marks.write(&own[2..], &mut request).is_ok());
        assert!(marks.write(&own[1..], &mut request).is_err());
        assert!(Marks::default().write(&own, &mut request).is_ok());
    }
}
