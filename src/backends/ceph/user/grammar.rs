//! The forms of caps that Ceph's daemons parse. Ceph has no dry run, so noop needs these to refuse what a real
//! run would fail on.

use regex::Regex;

use crate::model::{Error, Result};

const WORD: &str = r#"(?:"[[:ascii:]--"]+"|'[[:ascii:]--']+'|[a-zA-Z0-9_./-]+)"#;
const RIGHTS: &str = r"(?:\*|all|rw?x?|wx?|x)";
const NETWORK: &str = r"(?:\s+network\s+[/.:a-fA-F0-9\[\]]+)?";

/// The pattern of one grant.
fn grant(daemon: &str) -> String {
    let is = r"(?:=|\s+)";
    let conditions = |equals| format!(r"(?:\s+{WORD}(?:{equals}|\s+prefix\s+|\s+regex\s+){WORD})+");
    let profile = format!(r"(?:allow\s+)?profile{is}{WORD}");
    let service = format!(r"allow\s+service{is}{WORD}\s+{RIGHTS}");
    let forms = match daemon {
        "mon" => {
            let command = format!(r"allow\s+command{is}{WORD}(?:\s+with{})?", conditions("="));
            format!(r"allow\s+{RIGHTS}|{profile}|{service}|{command}")
        }
        "mgr" => {
            let with = format!(r"(?:\s+with{})?", conditions(r"\s*=\s*"));
            let scope =
                format!(r"(?:\s+(?:pool|namespace)(?:\s*=\s*|\s+prefix\s+|\s+regex\s+){WORD})*");
            let named = format!(
                r"allow\s+command{is}{WORD}{with}|allow\s+module{is}{WORD}{with}\s+{RIGHTS}"
            );
            let known = r#"["']?(?:read-only|read-write|crash|osd|mds)["']?"#;
            let profiles = format!(
                r#"(?:allow\s+)?profile{is}(?:{known}(?:{})?|["']?rbd(?:-read-only)?["']?{scope})"#,
                conditions(r"\s*=\s*")
            );
            format!(r"allow\s+{RIGHTS}|{profiles}|{service}|{named}")
        }
        "osd" => {
            let pool = format!(r"(?:\s+pool{is}{WORD})?");
            let namespace = format!(r#"(?:\s+namespace{is}(?:{WORD}|""|'')\*?)?"#);
            let tag = format!(r"\s+tag\s+{WORD}\s+(?:\*|{WORD})\s*=\s*(?:\*|{WORD})");
            let scope =
                format!(r"(?:{namespace}{tag}|{pool}{namespace}(?:\s+object_prefix\s+{WORD})?)");
            let classes = r"(?:\s+class-read(?:\s+class-write)?|\s+class-write)";
            let rights = format!(
                r"(?:\s+(?:\*|all)|\s+(?:rw?x?|wx?|x){classes}?|{classes}|\s+class\s+{WORD}(?:\s+{WORD})?)"
            );
            format!(r"allow{rights}{scope}|allow{scope}{rights}|profile{is}{WORD}{pool}{namespace}")
        }
        _ => {
            let path = format!(r#"(?:\s+path=(?:{WORD}|""|''))?"#);
            let user = r"(?:\s+uid=\d+)?(?:\s+gids=\d+(?:,\d+)*)?";
            format!(
                r"allow\s+(?:\*|all|r|rwf?p?s?)(?:\s+fsname={WORD})?{path}(?:\s+root_squash)?{user}"
            )
        }
    };
    let filesystem = match daemon {
        "mon" => format!(r"|allow\s+{RIGHTS}{NETWORK}\s+fsname{is}{WORD}"),
        _ => String::new(),
    };
    format!(r"\s*(?:(?:{forms}){NETWORK}{filesystem})\s*")
}

/// Refuses caps that Ceph would fail to parse.
pub fn check(daemon: &str, text: &str) -> Result<()> {
    let grant = grant(daemon);
    // Should the pattern not compile, Ceph itself still checks.
    if Regex::new(&format!("^{grant}(?:[,;]{grant})*$")).is_ok_and(|it| !it.is_match(text)) {
        let example = match daemon {
            "mon" => "profile rbd",
            "mds" => "allow rw path=/shop",
            _ => "profile rbd pool=kube",
        };
        return Err(Error::at(&format!("caps.{daemon}"), format!("Ceph can't parse {text:?}"))
            .hint(format!(
                "Write a list of grants such as '{example}', with commas between them"
            )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The acceptance specs ask a real Ceph about the same table.
    #[test]
    fn takes_what_ceph_takes() {
        for line in include_str!("../../../../spec/fixtures/ceph_caps.tsv").lines() {
            let [verdict, daemon, text] = line.splitn(3, '\t').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            assert_eq!(check(daemon, text).is_ok(), verdict == "taken", "{line}");
        }
    }
}
