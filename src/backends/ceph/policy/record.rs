//! A policy as the [index](crate::backends::ceph::index) holds it, so that one call reads all of a pool's, and
//! `tautline check` needs no manifest. Each owner that declares it has a record.

use std::collections::BTreeSet;

use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::retention::Keep;
use super::schedule::Period;
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::index::{self, Index};
use crate::backends::ceph::names::{ImageName, Place};
use crate::model::{Change, Changes, Holder, Loss, Ownership, Result};
use crate::support::cache::Age;

/// How its key starts. JSON follows.
const WORD: &str = "policy ";

/// Its JSON is stored on users' clusters, so its fields must never change.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Record {
    /// The image's bare name. So the policy outlasts a replacement, and a stay in the trash.
    pub image: String,
    pub owner: Option<String>,
    pub every: Period,
    pub keep: Option<Keep>,
    /// The second from which the periods are counted.
    pub start: i64,
    /// The second from which the snapshots are this owner's doing. Earlier ones were there before.
    pub since: i64,
}

impl Record {
    /// Those of a place, whether or not their images exist.
    pub async fn all(context: &Context<'_>, place: &Place, age: Age) -> Result<Vec<Self>> {
        let index = Index::read(context, place, age).await?;
        Ok(index.notes(WORD).iter().filter_map(|json| serde_json::from_str(json).ok()).collect())
    }

    pub fn start(&self) -> Timestamp {
        Timestamp::from_second(self.start).unwrap_or_default()
    }

    pub fn write(&self, place: &Place) -> Call {
        self.call("setomapval", place).operand("")
    }

    pub fn erase(&self, place: &Place) -> Call {
        self.call("rmomapkey", place)
    }

    fn call(&self, command: &'static str, place: &Place) -> Call {
        Call::rados(command, place, index::OBJECT).operand(self.note())
    }

    fn note(&self) -> String {
        format!("{WORD}{}", json!(self))
    }

    /// One without an owner may be this catalog's, from before it had a name.
    pub fn is_own(&self, owner: Option<&str>) -> bool {
        self.owner.is_none() || self.owner.as_deref() == owner
    }
}

/// Has an image's policy move with it. One that the new name has already stands.
pub async fn pass_on(context: &Context<'_>, from: &ImageName, to: &ImageName) -> Result<()> {
    let of = async |ImageName { place, name }: &ImageName| {
        Record::all(context, place, Age::Any)
            .await
            .map(|all| all.into_iter().filter(|it| it.image == *name).collect_vec())
    };
    let standing = of(to).await?;
    for old in of(from).await? {
        if standing.iter().all(|it| it.owner != old.owner) {
            index::add_note(
                context,
                &to.place,
                &Record { image: to.name.clone(), ..old.clone() }.note(),
            )
            .await?;
        }
        index::remove_note(context, &from.place, &old.note()).await?;
    }
    Ok(())
}

/// The record that tells a catalog what the policy is. They all agree, unless a run was cut short.
pub fn leading<'a>(records: &'a [Record], owner: Option<&str>) -> Option<&'a Record> {
    records.iter().find(|it| it.is_own(owner)).or(records.first())
}

/// Those of an image's owners who haven't agreed to what a policy removes, by declaring it or one with the same `keep`.
pub fn dissenters<'a>(
    owners: impl IntoIterator<Item = &'a str>,
    stored: &[Record],
    declared: &Record,
) -> Vec<&'a str> {
    let agreeing = stored.iter().chain([declared]).filter(|it| it.keep == declared.keep);
    let agreeing = BTreeSet::from_iter(agreeing.filter_map(|it| it.owner.as_deref()));
    owners.into_iter().filter(|owner| !agreeing.contains(owner)).collect()
}

pub fn ownership<'a>(records: impl IntoIterator<Item = &'a Record>) -> Ownership {
    let holders = records.into_iter().map(|it| Holder::plain(it.owner.as_deref()));
    Ownership { is_created: true, holders: BTreeSet::from_iter(holders), ..Ownership::default() }
}

/// What it takes to have a declaration recorded.
#[derive(Default)]
pub struct Revision {
    pub changes: Vec<Change>,
    /// Owners can share a policy, but not differ on it: the lower `keep` would remove what the other keeps.
    pub losses: Vec<Loss>,
    new: Option<Record>,
    outdated: Vec<Record>,
}

impl Revision {
    pub fn of(stored: &[Record], declared: &Record) -> Self {
        let owner = declared.owner.as_deref();
        let agrees = |it: &&Record| (it.every, it.keep) == (declared.every, declared.keep);
        let stays = |it: &&Record| agrees(it) && (it.owner.is_some() || owner.is_none());
        let outdated = Vec::from_iter(stored.iter().filter(|it| !stays(it)).cloned());
        let is_recorded = stored.iter().filter(stays).any(|it| owner.is_none() || it.is_own(owner));

        let mut changes = Changes::default();
        let former = stored.iter().find(|it| !agrees(it)).or(stored.first());
        changes.compare("every", former.map(|it| &it.every), Some(&declared.every));
        let former_keep = former.and_then(|it| it.keep);
        changes.0.extend(
            (former_keep != declared.keep).then(|| Change::new("keep", former_keep, declared.keep)),
        );
        let joins = stored.iter().all(|it| it.owner != declared.owner)
            || stored.iter().any(|it| it.owner.is_none());
        changes.0.extend(
            (joins && owner.is_some() && former.is_some()).then(|| Change::new("owner", (), owner)),
        );

        let hint = "Declare the same every and keep in both catalogs";
        let losses = ownership(&outdated).overruled(owner).into_iter().map(|it| it.hint(hint));
        let new = (!is_recorded).then(|| declared.clone());
        Self { changes: changes.0, losses: losses.collect(), new, outdated }
    }

    /// The new record comes first, so that a killed run leaves the image with a policy.
    pub fn calls(&self, ImageName { place, .. }: &ImageName) -> Vec<Call> {
        let written = self.new.iter().map(|it| it.write(place));
        written.chain(self.outdated.iter().map(|it| it.erase(place))).collect()
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    /// From `OWNER:KEEP`, either of which may be empty.
    fn record(text: &str) -> Record {
        let (owner, keep) = text.split_once(':').unwrap();
        let (owner, keep) = (Some(owner).filter(|it| !it.is_empty()), keep.parse::<u32>().ok());
        let json = json!({ "image": "db", "owner": owner, "every": "1d", "keep": keep, "start": 0, "since": 0 });
        serde_json::from_value(json).unwrap()
    }

    #[test]
    fn is_stored_as_it_always_was() {
        let stored =
            r#"{"image":"a b","owner":null,"every":"1d","keep":{"daily":7},"start":5,"since":6}"#;
        assert_eq!(json!(serde_json::from_str::<Record>(stored).unwrap()).to_string(), stored);
    }

    #[test]
    fn an_owner_of_the_image_agrees_by_declaring_the_same_keep() {
        for (owners, stored, declared, expected) in [
            ("", "", "b:1", ""),
            ("b", "", "b:1", ""),
            ("a", "", "b:1", "a"),
            ("a", ":1", ":1", "a"),
            ("a b", "b:1", "b:1", "a"),
            ("a b", "a:1", "b:1", ""),
            ("a b", "a:7", "b:1", "a"),
            ("a c", "a:1 b:1", "b:1", "c"),
        ] {
            let records = Vec::from_iter(stored.split_whitespace().map(record));
            let found = dissenters(owners.split_whitespace(), &records, &record(declared));
            assert_eq!(found.join(" "), expected, "{owners}, {stored} and {declared}");
        }
    }

    #[test]
    fn owners_share_a_policy_only_while_they_agree() {
        for (stored, declared, changes, overruled, after) in [
            ("", "a:7", "every keep", 0, "a:7"),
            ("", ":", "every", 0, ":"),
            (":7", ":7", "", 0, ":7"),
            (":7", ":3", "keep", 0, ":3"),
            (":7", "a:7", "owner", 0, "a:7"),
            ("a:7", "b:7", "owner", 0, "a:7 b:7"),
            ("a:7", ":7", "", 0, "a:7"),
            ("a:7", ":3", "keep", 1, ":3"),
            ("a:7", "b:3", "keep owner", 1, "b:3"),
            ("a:7", "a:", "keep", 0, "a:"),
            ("a:7", "b:", "keep owner", 1, "b:"),
            ("a:7 b:7", "b:9", "keep", 1, "b:9"),
            // What a killed run leaves.
            ("a:3 a:7", "a:3", "keep", 0, "a:3"),
            ("a:3 a:7", "a:7", "keep", 0, "a:7"),
            ("a: a:7", "a:", "keep", 0, "a:"),
            (":7 a:7", "a:7", "owner", 0, "a:7"),
        ] {
            let records = |text: &str| Vec::from_iter(text.split_whitespace().map(record));
            let (mut all, case) = (records(stored), format!("{stored} and {declared}"));
            let revision = Revision::of(&all, &record(declared));
            assert_eq!(revision.changes.iter().map(|it| &it.path).join(" "), changes, "{case}");
            assert_eq!(revision.losses.len(), overruled, "{case}");
            all.retain(|it| !revision.outdated.contains(it));
            all.extend(revision.new);
            assert_eq!(all, records(after), "{case}");
            assert!(Revision::of(&all, &record(declared)).changes.is_empty(), "{case}");
        }
    }
}
