//! Compares a user's caps by meaning, since Ceph stores the text exactly as it was given.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backends::ceph::names::Place;
use crate::model::{Error, Result, did_you_mean};

/// The profiles of Ceph 16 to 20. Ceph takes any name, and then grants nothing.
const PROFILES: &str = "rbd rbd-read-only rbd-mirror rbd-mirror-peer read-only read-write \
    role-definer simple-rados-client simple-rados-client-with-blocklist fs-client crash \
    cephfs-mirror ceph-exporter osd mds mgr mon bootstrap-osd bootstrap-mds bootstrap-mgr \
    bootstrap-rgw bootstrap-rbd bootstrap-rbd-mirror";

/// The text of each daemon's caps.
pub type Caps = BTreeMap<String, String>;

/// The caps that a manifest declares.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Declared {
    /// What the user may ask of the monitors.
    mon: Option<String>,
    /// What it may read and write.
    osd: Option<String>,
    /// What it may ask of the manager.
    mgr: Option<String>,
    /// What it may do in CephFS.
    mds: Option<String>,
}

impl Declared {
    /// By daemon. An empty text takes that daemon's caps away.
    pub fn check(self) -> Result<Caps> {
        let all = [("mon", self.mon), ("osd", self.osd), ("mgr", self.mgr), ("mds", self.mds)];
        let declared = all.into_iter().filter_map(|(daemon, text)| Some((daemon, text?)));
        declared.map(|(daemon, text)| Ok((daemon.into(), check(daemon, &text)?))).collect()
    }
}

/// Checks one daemon's caps, and joins their lines, since Ceph's parser is strict about line breaks.
fn check(daemon: &str, text: &str) -> Result<String> {
    let text = text.lines().map(str::trim).collect::<Vec<_>>().join(" ").trim().to_owned();
    let is_grant = |words: &Vec<String>| matches!(&words[..], [verb, _, ..] if verb == "allow" || verb == "profile");
    let is_valid = (text.starts_with("allow") || text.starts_with("profile"))
        && !text.contains(|c: char| c.is_control() && c != '\t')
        && split(&text).iter().all(is_grant);
    if text.is_empty() || is_valid {
        return Ok(text);
    }
    Err(Error::at(&format!("caps.{daemon}"), format!("{text:?} is not a list of grants"))
        .hint("Each starts with allow or profile, such as 'profile rbd pool=kube'"))
}

/// The words of each grant. Quotes keep a word together, and `=` is as good as a space.
fn split(text: &str) -> Vec<Vec<String>> {
    let (mut grants, mut words, mut word) = (Vec::new(), Vec::new(), None::<String>);
    let mut quote = None;
    for c in text.chars().chain([',']) {
        match (quote, c) {
            (None, '"' | '\'') => (quote, word) = (Some(c), word.or(Some(String::new()))),
            (Some(open), _) if c == open => quote = None,
            (None, ',' | ';') => {
                words.extend(word.take());
                grants.push(std::mem::take(&mut words));
            }
            (None, ' ' | '\t' | '\n' | '=') => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    // An unclosed quote adds an empty grant, so that the text fails validation.
    grants.extend(quote.map(|_| Vec::new()));
    grants
}

/// The grants, normalized, as a set: their order means nothing.
fn grants(text: &str) -> BTreeSet<Vec<String>> {
    let respell = |mut words: Vec<String>| {
        match &mut words[..] {
            [_, profile, ..] if profile == "profile" => drop(words.remove(0)),
            [verb, all, ..] if verb == "allow" && all == "all" => *all = "*".into(),
            [verb, rights, ..] if verb == "allow" && rights.chars().all(|c| "rwx".contains(c)) => {
                *rights = "rwx".chars().filter(|c| rights.contains(*c)).collect();
            }
            _ => {}
        }
        words
    };
    split(text).into_iter().filter(|words| !words.is_empty()).map(respell).collect()
}

pub fn mean_the_same(these: &str, those: &str) -> bool {
    grants(these) == grants(those)
}

/// Whether `new` surely allows all that `old` does.
pub fn covers(new: &str, old: &str) -> bool {
    let new = grants(new);
    new.iter().any(|grant| grant == &["allow", "*"]) || new.is_superset(&grants(old))
}

/// Whether caps for mon surely let a client use RBD.
pub fn admit_to_rbd(mon: &str) -> bool {
    grants(mon).iter().any(|grant| grant == &["allow", "*"] || grant == &["profile", "rbd"])
}

/// Whether caps for osd surely let a client read all of a place, and write to it if that is asked.
pub fn reach(osd: &str, place: &Place, writes: bool) -> bool {
    grants(osd).iter().any(|grant| {
        let words = Vec::from_iter(grant.iter().map(String::as_str));
        let Some((right, scope)) = words.split_first_chunk() else { return false };
        let is_enough = match right {
            ["allow", "*" | "rwx"] | ["profile", "rbd"] => true,
            ["allow", "rx"] | ["profile", "rbd-read-only"] => !writes,
            _ => false,
        };
        let is_in_scope = match *scope {
            [] => true,
            ["pool", pool] => pool == place.pool,
            ["pool", pool, "namespace", namespace] => {
                pool == place.pool && namespace == place.namespace
            }
            _ => false,
        };
        is_enough && is_in_scope
    })
}

/// Whether caps for osd may give any right in a pool, or in one that isn't known.
pub fn may_reach(osd: &str, pool: Option<&str>) -> bool {
    grants(osd).iter().any(|grant| {
        let named = grant.iter().skip_while(|word| *word != "pool").nth(1);
        let is_for_files = grant.windows(2).any(|pair| pair == ["tag", "cephfs"]);
        !is_for_files && named.zip(pool).is_none_or(|(named, pool)| named == pool)
    })
}

/// Whether caps for osd may let a client write in a place. Only a grant that is understood can rule that out.
pub fn may_write(osd: &str, place: &Place) -> bool {
    may_use(osd, place, true)
}

/// The same, or only for reading.
pub fn may_use(osd: &str, place: &Place, writes: bool) -> bool {
    grants(osd).iter().any(|grant| {
        let after = |name| grant.iter().skip_while(|word| *word != name).nth(1);
        let is_enough = match &grant[..] {
            [_, _, ..] if !writes => true,
            [verb, profile, ..] if verb == "profile" => profile == "rbd",
            [_, rights @ ..] => {
                let is_letters = |word: &str| word.chars().all(|c| "rwx".contains(c));
                rights.iter().any(|it| it == "*" || (is_letters(it) && it.contains('w')))
            }
            [] => false,
        };
        let is_ours = |namespace: &String| match namespace.strip_suffix('*') {
            Some(start) => place.namespace.starts_with(start),
            None => *namespace == place.namespace,
        };
        is_enough
            && after("pool").is_none_or(|pool| *pool == place.pool)
            && after("namespace").is_none_or(is_ours)
    })
}

/// Whether caps are of a sort that only Ceph's own daemons and tools have.
pub fn are_cephs_own(mon: &str) -> bool {
    let is_own = |name: &str| {
        name.starts_with("bootstrap-")
            || name.contains("mirror")
            || ["crash", "ceph-exporter"].contains(&name)
    };
    grants(mon)
        .iter()
        .any(|grant| matches!(&grant[..], [verb, name, ..] if verb == "profile" && is_own(name)))
}

/// A warning for each profile that Ceph isn't known to have.
pub fn doubts(text: &str) -> Vec<String> {
    let known = || PROFILES.split_whitespace();
    let unknown = grants(text).into_iter().filter_map(|words| match &words[..] {
        [verb, name, ..] if verb == "profile" && !known().any(|it| it == name) => {
            let hint = did_you_mean(name, known()).map(|it| format!(". {it}")).unwrap_or_default();
            let doubt = format!("Ceph isn't known to have the profile '{name}'");
            Some(format!("{doubt}, which would grant nothing{hint}"))
        }
        _ => None,
    });
    unknown.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_is_ruled_out_by_the_namespace_too() {
        let osd = "profile rbd pool=p namespace=own, profile rbd-read-only pool=p namespace=base";
        let may_read = |namespace| may_use(osd, &Place::new("p", namespace), false);
        assert_eq!(["own", "base", "base2", ""].map(may_read), [true, true, false, false]);
    }

    #[test]
    fn spelling_and_order_are_no_difference() {
        let two_pools = "profile rbd pool=a, profile rbd pool=b";
        for (a, b) in [
            (two_pools, "profile  rbd pool b;profile rbd pool=\"a\""),
            ("allow profile rbd", "profile rbd"),
            ("allow all", "allow *"),
            ("allow xwr pool='a'", "allow rwx pool=a"),
        ] {
            assert!(mean_the_same(a, b), "{a} and {b}");
        }
        for (a, b) in [
            ("profile rbd pool=a", "profile rbd pool=A"),
            ("allow r pool=\"a b\"", "allow r pool=\"a  b\""),
            ("allow r pool=a, allow w", "allow r, allow w pool=a"),
            ("allow r", ""),
        ] {
            assert!(!mean_the_same(a, b), "{a} and {b}");
        }
    }

    #[test]
    fn only_more_grants_cover() {
        assert!(covers("allow r, allow w", "allow w") && covers("allow *", "profile rbd"));
        assert!(!covers("allow * pool=a", "allow r") && !covers("", "allow r"));
    }

    #[test]
    fn a_place_is_reached_only_by_a_grant_for_all_of_it() {
        let place = Place::new("a", "n");
        for (osd, reads, writes) in [
            ("profile rbd", true, true),
            ("allow r, profile rbd pool=a", true, true),
            ("allow all pool a namespace n", true, true),
            ("profile rbd-read-only pool=a", true, false),
            ("profile rbd pool=b", false, false),
            ("profile rbd pool=a namespace=m", false, false),
            ("allow rwx pool=a object_prefix rbd_data", false, false),
            ("profile rbd pool=a network 10.0.0.0/8", false, false),
            ("allow rw pool=a", false, false),
            ("", false, false),
        ] {
            assert_eq!([false, true].map(|it| reach(osd, &place, it)), [reads, writes], "{osd}");
        }
    }

    #[test]
    fn a_pool_is_out_of_reach_only_if_each_grant_is_for_something_else() {
        for osd in ["allow r", "profile rbd pool=b, allow pool a rw", "profile rbd namespace=n"] {
            assert!(may_reach(osd, Some("a")), "{osd}");
        }
        for osd in ["", "profile rbd pool=b", "allow rw tag cephfs data=a"] {
            assert!(!may_reach(osd, Some("a")), "{osd}");
        }
    }

    #[test]
    fn refuses_what_is_no_grant() {
        let broken = ["allow", "allow r,", "allow r pool=\"a", "allow \0", "'allow' r"];
        for text in ["-v", "--id=x", "rbd"].into_iter().chain(broken) {
            assert!(check("osd", text).is_err(), "{text}");
        }
        assert_eq!(check("osd", " allow r,\n  allow w\n").unwrap(), "allow r, allow w");
    }

    #[test]
    fn rules_out_writing_only_by_grants_that_it_understands() {
        for (osd, expected) in [
            ("profile rbd", true),
            ("profile rbd pool=other, allow rwx pool=p", true),
            ("profile rbd pool=p namespace=a", true),
            ("allow * namespace=a*", true),
            ("allow rwx pool p object_prefix rbd_", true),
            ("allow class-read object_prefix rbd_children, allow all", true),
            ("", false),
            ("profile rdb", false),
            ("profile rbd-read-only pool=p", false),
            ("allow rx pool=p, profile rbd pool=q", false),
            ("profile rbd pool=p namespace=b", false),
        ] {
            assert_eq!(may_write(osd, &Place::new("p", "a")), expected, "{osd}");
        }
    }
}
