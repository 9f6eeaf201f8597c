//! Nomad's Variables, the only things in Nomad that have compare-and-set. Records and locks are kept in them.

use std::collections::HashSet;

use http::Method;
use serde::Deserialize;
use serde_json::json;

use super::errors::error_of;
use super::wire::{Map, or_empty};
use super::{Client, namespace};
use crate::model::{Error, ErrorKind, Result, short_hash};
use crate::transport::http::{Reply, Request};

/// As much of a name as leaves room for a folder and a hash, in a path of at most 128 characters.
const READABLE: usize = 60;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Variable {
    #[serde(default)]
    pub namespace: String,
    pub path: String,
    /// Empty in a list.
    #[serde(default, deserialize_with = "or_empty")]
    pub items: Map,
    pub modify_index: u64,
    /// In nanoseconds, by the servers' clock.
    pub modify_time: i64,
}

/// The path for any text. A path takes few characters, so the text is there for people and a hash tells it apart.
pub fn path(folder: &str, text: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let readable: String = text.chars().take(READABLE).map(plain).collect();
    format!("tautline/{folder}/{readable}~{}", short_hash(text, 10))
}

/// What the token needs, in the words of an ACL policy.
pub fn right(namespace: &str) -> String {
    format!("variables \"tautline/*\" with read, write and destroy in namespace \"{namespace}\"")
}

/// As [`right`], for a call that only reads.
fn right_to_read(namespace: &str) -> String {
    format!(
        "variables \"tautline/*\" with read (for changes, also write and destroy) in namespace \"{namespace}\""
    )
}

pub fn request(method: Method, namespace: &str, path: &str) -> Request {
    Request::new(method, format!("/v1/var/{path}")).query("namespace", namespace)
}

pub async fn get(client: &Client, namespace: &str, path: &str) -> Result<Option<Variable>> {
    client.get("variable", request(Method::GET, namespace, path), &right_to_read(namespace)).await
}

/// The paths in a folder.
pub async fn paths(client: &Client, namespace: &str, folder: &str) -> Result<HashSet<String>> {
    Ok(list(client, namespace, folder).await?.into_iter().map(|it| it.path).collect())
}

/// The variables in a folder, without their items. `namespace` may stand for [all](namespace::ALL).
pub async fn list(client: &Client, namespace: &str, folder: &str) -> Result<Vec<Variable>> {
    let prefix = format!("tautline/{folder}/");
    let list = Request::get("/v1/vars").query("namespace", namespace).query("prefix", &prefix);
    let listed: Vec<Variable> = client.list(list, &right_to_read(namespace)).await?;
    if listed.is_empty() {
        // The list is also empty for a token that may not see it. A read fails with the reason.
        let namespace =
            namespace::or_default(client, Some(namespace).filter(|it| *it != namespace::ALL));
        get(client, namespace, &(prefix + "-")).await?;
    }
    Ok(listed)
}

/// Writes a variable that is still at `index`, which is 0 for one that doesn't exist.
pub async fn put(
    client: &Client,
    namespace: &str,
    path: &str,
    index: u64,
    items: Map,
) -> Result<Variable> {
    let write = request(Method::PUT, namespace, path).json(&json!({ "Items": items }));
    let stored = match send_at(client, namespace, &write, index).await {
        Err(lost) if lost.kind == ErrorKind::Uncertain => {
            match get(client, namespace, path).await.map_err(|_| lost)? {
                Some(stored) if stored.modify_index != index => stored,
                // The condition makes it safe to repeat.
                _ => send_at(client, namespace, &write, index).await?.json()?,
            }
        }
        reply => reply?.json()?,
    };
    // A conflict shows what is there.
    if stored.items == items { Ok(stored) } else { Err(conflict()) }
}

/// Removes a variable that is still at `index`. One that has changed since is someone else's, and stays.
pub async fn delete(client: &Client, namespace: &str, path: &str, index: u64) -> Result<()> {
    let removal = request(Method::DELETE, namespace, path);
    match send_at(client, namespace, &removal, index).await {
        Err(lost) if lost.kind == ErrorKind::Uncertain => match get(client, namespace, path).await?
        {
            Some(_) => send_at(client, namespace, &removal, index).await.map(drop),
            None => Ok(()),
        },
        reply => reply.map(drop),
    }
}

pub fn conflict() -> Error {
    Error::new(ErrorKind::Conflict, "another run has changed the volume's record")
}

/// Answers with a success or a conflict.
async fn send_at(client: &Client, namespace: &str, write: &Request, index: u64) -> Result<Reply> {
    match client.send(write.clone().query("cas", index.to_string())).await? {
        reply if reply.status.is_success() || reply.status == 409 => Ok(reply),
        reply => Err(error_of(&reply, &right(namespace))),
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn every_name_has_a_valid_path_of_its_own() {
        let long = "é".repeat(300);
        let names = ["db[0]", "db_0_", "db(0)", "../x", "", &long, &format!("{long}x")];
        let paths = names.map(|name| path("volumes/host", name));
        let valid = regex::Regex::new("^tautline/volumes/host/[a-zA-Z0-9_~-]{1,106}$").unwrap();
        assert!(paths.iter().all(|path| valid.is_match(path)), "{paths:?}");
        assert!(paths.iter().all_unique());
    }
}
