//! What the translation of a state leaves out, with one line for each reason, so that none is buried.

use indexmap::IndexMap;
use itertools::Itertools;

use super::stored::{PROVIDERS, provider_of};
use crate::model::Error;

pub const NO_SUCH_TYPE: &str = "Tautline has no such type";
pub const DATA_SOURCE: &str = "it is a data source";

/// Of more resources than this, those that nobody expects to be converted are only counted.
const MOST_NAMED: usize = 3;

#[derive(Default)]
pub struct Omissions {
    /// For each reason, the addresses and types of the resources.
    left_out: IndexMap<String, Vec<(String, String)>>,
    /// For each note, the addresses of the resources.
    notes: IndexMap<String, Vec<String>>,
}

impl Omissions {
    pub fn leave_out(&mut self, address: String, type_name: String, reason: &Error) {
        self.left_out.entry(reason.to_string()).or_default().push((address, type_name));
    }

    pub fn note(&mut self, address: &str, note: String) {
        self.notes.entry(note).or_default().push(address.into());
    }

    /// What matters most comes last.
    pub fn into_lines(self) -> Vec<String> {
        let is_routine = |reason: &str| [NO_SUCH_TYPE, DATA_SOURCE].contains(&reason);
        let left_out = self.left_out.iter().sorted_by_key(|(reason, _)| !is_routine(reason));
        let left_out = left_out.map(|(reason, resources)| {
            let which = match is_routine(reason) && resources.len() > MOST_NAMED {
                true => {
                    counted(resources.iter().map(|(_, type_name)| type_name.as_str()).collect())
                }
                false => resources.iter().map(|(address, _)| address).join(", "),
            };
            format!("left out {which}: {reason}")
        });
        let notes =
            self.notes.iter().map(|(note, addresses)| format!("{}: {note}", addresses.join(", ")));
        left_out.chain(notes).collect()
    }
}

/// Counts by type, or by provider if Tautline has none of its types.
fn counted(types: Vec<&str>) -> String {
    let groups = types.iter().map(|type_name| match provider_of(type_name) {
        provider if PROVIDERS.contains(&provider) => type_name,
        provider => provider,
    });
    let mut counts = groups.sorted().dedup_with_count().map(|(count, it)| format!("{count} {it}"));
    format!("{} resources ({})", types.len(), counts.join(", "))
}
