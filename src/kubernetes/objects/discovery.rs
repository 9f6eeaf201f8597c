//! Which kinds the server has, and where.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::Mutex;

use super::Context;
use super::identity::KindName;
use super::kinds::group_of;
use crate::http::Request;
use crate::kubernetes::Collection;
use crate::resource::{Ensure, Error, Result, did_you_mean};
use crate::wait::{self, Progress};

/// How long the server may take to serve what a CustomResourceDefinition of this run defines.
const PUBLICATION: Duration = Duration::from_secs(30);

/// A kind that the server has.
#[derive(Clone, Debug)]
pub struct Served {
    pub collection: Collection,
    pub namespaced: bool,
}

/// What was read so far. A kind that is missing here is looked up anew, as a run may define it.
#[derive(Default)]
struct Known {
    /// The API versions, each group's preferred one first.
    versions: Option<Arc<[String]>>,
    kinds: HashMap<String, Arc<[Served]>>,
}

#[derive(Deserialize)]
struct Groups {
    groups: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    versions: Vec<Version>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    group_version: String,
}

#[derive(Deserialize)]
struct Resources {
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
    verbs: Option<Vec<String>>,
}

impl Known {
    async fn versions(&mut self, context: &Context<'_>) -> Result<Arc<[String]>> {
        if let Some(versions) = &self.versions {
            return Ok(Arc::clone(versions));
        }
        let Groups { groups } = context.client.fetch(&Request::get("/apis")).await?;
        let named = groups.into_iter().flat_map(|group| group.versions).map(|it| it.group_version);
        Ok(Arc::clone(self.versions.insert(std::iter::once("v1".into()).chain(named).collect())))
    }

    async fn kinds(&mut self, context: &Context<'_>, version: &str) -> Result<Arc<[Served]>> {
        if let Some(kinds) = self.kinds.get(version) {
            return Ok(Arc::clone(kinds));
        }
        let request = Request::get(format!("/{}", version_path(version)));
        let Resources { resources } = context.client.fetch(&request).await?;
        let stored = resources.into_iter().filter(|resource| {
            !resource.name.contains('/') && resource.verbs.iter().flatten().any(|it| it == "list")
        });
        let kinds: Arc<[Served]> = stored
            .map(|Resource { name, kind, namespaced, .. }| {
                let api_version = version.to_owned().into();
                let collection = Collection { api_version, kind: kind.into(), plural: name.into() };
                Served { collection, namespaced }
            })
            .collect();
        self.kinds.insert(version.into(), Arc::clone(&kinds));
        Ok(kinds)
    }

    /// Every version of every kind in one group.
    async fn group(&mut self, context: &Context<'_>, group: &str) -> Result<Vec<Served>> {
        let mut kinds = Vec::new();
        for version in self.versions(context).await?.iter().filter(|it| group_of(it) == group) {
            kinds.extend_from_slice(&self.kinds(context, version).await?);
        }
        Ok(kinds)
    }
}

/// `api/v1`, or `apis/apps/v1`.
pub fn version_path(api_version: &str) -> String {
    format!("{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

/// Drops what was read, because a kind may have gone.
pub async fn forget(context: &Context<'_>) {
    *context.memo.get::<Mutex<Known>>().lock().await = Known::default();
}

/// Where a kind is served. `None` means that the server has no objects of it, in any version.
pub async fn find(context: &Context<'_>, name: &KindName) -> Result<Option<Served>> {
    let group = match look_up(context, name).await? {
        Ok(served) => return Ok(Some(served)),
        Err(group) => group,
    };
    let namesake = |served: &&Served| {
        [&served.collection.kind, &served.collection.plural]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(&name.kind))
    };
    match group.iter().find(namesake) {
        Some(_) if is_defined_by_run(context, name) && context.noop => Ok(None),
        Some(_) if is_defined_by_run(context, name) => require(context, name).await.map(Some),
        Some(Served { collection, .. }) => Err(not_served(name).hint(format!(
            "Write the kind {} and the apiVersion {}",
            collection.kind, collection.api_version
        ))),
        // A definition's group has a dot in it, so this is a mistake and not an absence.
        None if !name.group.contains('.') => require(context, name).await.map(Some),
        None => Ok(None),
    }
}

/// As [`find`], for a kind that has to be there. One that the run has just defined is waited for.
pub async fn require(context: &Context<'_>, name: &KindName) -> Result<Served> {
    if is_defined_by_run(context, name) {
        return wait::until(&format!("the kind {name}"), PUBLICATION, || async {
            let served = look_up(context, name).await?;
            Ok(served.map_or_else(|_| Progress::Waiting(not_served(name).message), Progress::Done))
        })
        .await;
    }
    look_up(context, name).await?.map_err(|group| {
        let hint = did_you_mean(&name.kind, group.iter().map(|it| &*it.collection.kind));
        not_served(name).hint(hint.unwrap_or_else(|| {
            "Check the kind and its group, or declare its CustomResourceDefinition".into()
        }))
    })
}

/// Where a kind is served right now, if that can be told.
pub async fn served(context: &Context<'_>, name: &KindName) -> Option<Served> {
    look_up(context, name).await.ok()?.ok()
}

pub fn is_defined_by_run(context: &Context<'_>, name: &KindName) -> bool {
    context.declared(&name.definition_key()) == Some(Ensure::Present)
}

/// The kind, or else all that its group has.
async fn look_up(
    context: &Context<'_>,
    name: &KindName,
) -> Result<std::result::Result<Served, Vec<Served>>> {
    if let Some(alias) = name.alias() {
        return Ok(Ok(Served {
            collection: alias.collection.clone(),
            namespaced: alias.namespaced,
        }));
    }
    let pick = |group: Vec<Served>| {
        let fits = |Served { collection, .. }: &&Served| {
            collection.kind == name.kind
                && name.api_version.as_ref().is_none_or(|it| *it == collection.api_version)
        };
        group.iter().find(fits).cloned().ok_or(group)
    };
    let known = context.memo.get::<Mutex<Known>>();
    let mut known = known.lock().await;
    if known.versions.is_some()
        && let Ok(Ok(served)) = known.group(context, &name.group).await.map(pick)
    {
        return Ok(Ok(served));
    }
    known.versions = None;
    known.kinds.retain(|version, _| group_of(version) != name.group);
    known.group(context, &name.group).await.map(pick)
}

/// Every kind, in its preferred version. A group whose own server is down gets a warning.
pub async fn all(context: &Context<'_>) -> Result<Vec<Served>> {
    let known = context.memo.get::<Mutex<Known>>();
    let mut known = known.lock().await;
    let mut all = indexmap::IndexMap::new();
    for version in known.versions(context).await?.iter() {
        match known.kinds(context, version).await {
            Ok(kinds) => kinds.iter().for_each(|served| {
                let name = KindName::of(&served.collection).to_string();
                all.entry(name).or_insert_with(|| served.clone());
            }),
            Err(error) => context.warnings.add(format!("{version} is left out: {}", error.message)),
        }
    }
    Ok(all.into_values().collect())
}

fn not_served(name: &KindName) -> Error {
    let place = name.api_version.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
    Error::invalid(format!("the server has no kind {name}{place}"))
}
