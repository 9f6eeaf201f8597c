//! The documents in which the server lists its kinds.

use serde::Deserialize;

/// Asks for all kinds in one answer, from a server that can give that.
pub const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";

/// Null for a resource that has only subresources.
pub type Verbs = Option<Vec<String>>;

/// The answer at `/api` or `/apis`. Servers before 1.27 only name their versions.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Root {
    Aggregated { items: Vec<Group> },
    Groups { groups: Vec<PlainGroup> },
    Core { versions: Vec<String> },
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Group {
    pub metadata: GroupName,
    pub versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct GroupName {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Version {
    pub version: String,
    pub freshness: String,
    pub resources: Vec<Resource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resource {
    pub resource: String,
    pub response_kind: Option<ResponseKind>,
    pub scope: String,
    pub verbs: Verbs,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResponseKind {
    pub kind: String,
}

#[derive(Deserialize)]
pub struct PlainGroup {
    pub versions: Vec<PlainVersion>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlainVersion {
    pub group_version: String,
}

/// The answer at the path of one version.
#[derive(Deserialize)]
pub struct ResourceList {
    pub resources: Option<Vec<PlainResource>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PlainResource {
    pub name: String,
    pub kind: String,
    pub namespaced: bool,
    pub verbs: Verbs,
}
