//! Namespaces: in titles, by default, and in listings.

use serde::de::IgnoredAny;

use super::Client;
use crate::model::{Error, ErrorKind, Listing, Result};
use crate::transport::http::{Request, segment};

const DEFAULT: &str = "default";
/// Stands for every namespace in a list.
pub const ALL: &str = "*";

/// Splits `[NAMESPACE/]REST`, and reconciles it with the `namespace` attribute.
pub fn split(title: &str, attribute: Option<String>) -> Result<(Option<String>, &str)> {
    if let Some(name) = attribute.as_deref().filter(|name| !is_valid(name)) {
        return Err(Error::at("namespace", format!("'{name}' is not a namespace's name"))
            .hint("It may hold only letters, digits and '-'"));
    }
    let Some((prefix, rest)) = title.split_once('/') else { return Ok((attribute, title)) };
    if !is_valid(prefix) || attribute.is_some_and(|name| name != prefix) {
        let problem =
            format!("'/' may only follow the volume's namespace, which '{prefix}' is not");
        let error = Error::at("name", problem).hint("Write NAME or NAMESPACE/NAME");
        return Err(error.contradicting("namespace"));
    }
    Ok((Some(prefix.into()), rest))
}

fn is_valid(name: &str) -> bool {
    (1..=128).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

/// The declared namespace, or else the target's.
pub fn or_default<'a>(client: &'a Client, declared: Option<&'a str>) -> &'a str {
    declared.or(client.namespace.as_deref()).unwrap_or(DEFAULT)
}

/// The ways to declare a namespace. The target's own may be left out.
pub fn spellings<'a>(client: &Client, name: &'a str) -> Vec<Option<&'a str>> {
    [Some(name)].into_iter().chain((name == or_default(client, None)).then_some(None)).collect()
}

/// What a listing covers: the namespace asked for, or the target's, or else all.
pub fn to_list<'a>(client: &'a Client, asked: Option<&'a str>) -> &'a str {
    asked.or(client.namespace.as_deref()).unwrap_or(ALL)
}

/// The shortest title that means `name` in `namespace`.
pub fn title(client: &Client, namespace: &str, name: &str) -> String {
    let is_implied = namespace == or_default(client, None) && !name.contains('/');
    if is_implied { name.into() } else { format!("{namespace}/{name}") }
}

/// A capability in a namespace, as the hint for a token that lacks it.
pub fn right(capability: &str, namespace: &str) -> String {
    format!("{capability} in namespace \"{namespace}\"")
}

/// Fails unless the namespace exists. Nomad would provision a CSI volume's storage before it notices a
/// missing namespace, and leak that storage.
pub async fn require(client: &Client, name: &str) -> Result<()> {
    let request = Request::get(format!("/v1/namespace/{}", segment(name)));
    let found =
        client.get::<IgnoredAny>("namespace", request, &right("a capability", name)).await?;
    let hint = "Create it with `nomad namespace apply`. In a title, '/' follows the namespace; \
                a volume's own ID can't hold one";
    let missing = || Error::refused(format!("namespace '{name}' doesn't exist")).hint(hint);
    found.map(drop).ok_or_else(missing)
}

/// Collects the reads of listed volumes, each given with its namespace. A list of all namespaces may
/// name volumes that the token can't read, and those become gaps.
pub fn listing<T>(listed: &str, reads: Vec<(&str, Result<Option<T>>)>) -> Result<Listing<T>> {
    let mut listing = Listing::default();
    for (namespace, read) in reads {
        match read {
            Err(error) if error.kind == ErrorKind::Denied && listed == ALL => listing.gaps.push(format!(
                "the volumes in namespace '{namespace}' are left out: the token may not read them"
            )),
            read => listing.items.extend(read?),
        }
    }
    listing.gaps.dedup();
    Ok(listing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_and_the_attribute_must_agree() {
        let apps = || Some("apps".to_owned());
        assert_eq!(split("db", None).unwrap(), (None, "db"));
        assert_eq!(split("db", apps()).unwrap(), (apps(), "db"));
        assert_eq!(split("apps/a/b", apps()).unwrap(), (apps(), "a/b"));
        assert!(split("web/db", apps()).is_err());
        assert!(split("/db", None).is_err());
        assert!(split("db", Some(ALL.into())).is_err());
    }
}
