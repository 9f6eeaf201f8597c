//! Puppet's metaparameters, so that what Hiera holds also works without Puppet.

use serde_json::Value;

use crate::model::{Attributes, Error, Result};
use crate::support::input::parse_boolean;

/// The metaparameters whose values are references to other resources.
pub const LINK_NAMES: [&str; 4] = ["require", "before", "subscribe", "notify"];

/// The other metaparameters that [`Metaparameters::take`] removes.
pub const PLAIN_METAPARAMETERS: [&str; 4] = ["tag", "loglevel", "provider", "noop"];

/// An explicit relationship with another resource.
#[derive(Debug)]
pub struct Link {
    /// One of [`LINK_NAMES`].
    pub name: &'static str,
    pub type_name: String,
    pub title: String,
}

/// A declaration's metaparameters.
#[derive(Debug, Default)]
pub struct Metaparameters {
    pub links: Vec<Link>,
    pub noop: bool,
}

impl Metaparameters {
    /// Takes them out of `attributes`. Those that only mean something to Puppet are dropped.
    pub fn take(attributes: &mut Attributes) -> Result<Self> {
        let mut take = |name: &str| attributes.shift_remove(name).unwrap_or_default();
        let [_, _, provider, noop] = PLAIN_METAPARAMETERS.map(&mut take);
        if !provider.is_null() && provider != "swagger" {
            return Err(Error::at("provider", "the only provider is 'swagger'"));
        }
        let said = noop.as_bool().or(noop.as_str().and_then(parse_boolean));
        let noop = said.or(noop.is_null().then_some(false));
        let noop = noop.ok_or_else(|| Error::at("noop", "must be true or false"))?;
        let mut links = Vec::new();
        for name in LINK_NAMES {
            for (type_name, title) in references(name, &take(name))? {
                links.push(Link { name, type_name, title });
            }
        }
        Ok(Self { links, noop })
    }
}

/// The types and titles that a link's value refers to.
pub fn references(name: &str, value: &Value) -> Result<Vec<(String, String)>> {
    let parsed = listed(value).iter().map(|value| {
        value.as_str().and_then(parse_reference).map(|(kind, title)| (kind, title.into()))
    });
    parsed
        .collect::<Option<_>>()
        .ok_or_else(|| Error::at(name, "must hold references such as Kubernetes_secret[ceph]"))
}

/// A metaparameter takes one reference or a list.
pub fn listed(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(values) => values,
        one => std::slice::from_ref(one),
    }
}

/// The type and title in a reference such as `Kubernetes_secret[ceph]`.
fn parse_reference(reference: &str) -> Option<(String, &str)> {
    let (type_name, title) = reference.trim().strip_suffix(']')?.split_once('[')?;
    let unquoted =
        ['\'', '"'].iter().find_map(|quote| title.strip_prefix(*quote)?.strip_suffix(*quote));
    Some((type_name.to_lowercase(), unquoted.unwrap_or(title)))
}
