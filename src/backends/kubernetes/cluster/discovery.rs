//! Which kinds the server has, and where.

use std::sync::Arc;
use std::time::{Duration, Instant};

use derive_more::Display;
use futures::future::join_all;
use http::HeaderValue;
use http::header::ACCEPT;
use itertools::Itertools;
use serde_json::Value;

use crate::backends::kubernetes::api::discovery::{AGGREGATED, Group, ResourceList, Root, Verbs};
use crate::backends::kubernetes::api::{
    Collection, Context, KindName, group_of, tree, version_path,
};
use crate::model::{Effect, Error, ErrorKind, Key, Result, did_you_mean};
use crate::support::cache::{Age, Cached};
use crate::support::wait::{self, Progress};
use crate::transport::http::Request;

/// How long the server may take to serve what a CustomResourceDefinition of this run defines.
const PUBLICATION: Duration = Duration::from_secs(30);

/// How long the server may go on checking objects against a definition that has just changed.
const PROPAGATION: Duration = Duration::from_secs(5);

impl Collection {
    /// Where a CustomResourceDefinition with this `spec` will serve its objects.
    pub fn by_definition(spec: &Value, kind: &KindName) -> Self {
        Self {
            api_version: kind.api_version.clone().unwrap_or_default().into(),
            kind: kind.kind.clone().into(),
            plural: spec["names"]["plural"].as_str().unwrap_or_default().to_owned().into(),
            namespaced: spec["scope"] != "Cluster",
        }
    }

    /// Where a live definition serves its objects, in the stored version if it can.
    pub fn by_live_definition(definition: &Value) -> Option<Self> {
        let (spec, names) = (&definition["spec"], &definition["status"]["acceptedNames"]);
        let kind = names["kind"].as_str().filter(|kind| !kind.is_empty())?;
        let served = tree::items(&spec["versions"]).iter().filter(|it| it["served"] == true);
        let version = served.max_by_key(|it| it["storage"] == true)?["name"].as_str()?;
        let api_version = format!("{}/{version}", spec["group"].as_str()?);
        Some(Self::by_definition(spec, &KindName::new(&api_version, kind)))
    }
}

/// What the server offers.
#[derive(Default)]
struct Discovered {
    /// Each group's preferred version comes first.
    kinds: Vec<Collection>,
    unavailable: Vec<Unavailable>,
}

/// An API version whose aggregated API server is down.
#[derive(Clone, Display)]
#[display("{version} is left out: {cause}")]
pub struct Unavailable {
    pub version: String,
    cause: String,
}

impl Unavailable {
    /// The key of the APIService that registers it.
    pub fn service(&self) -> Key {
        let (group, version) = self.version.split_once('/').unwrap_or_default();
        KindName::parse("APIService.apiregistration.k8s.io")
            .key(None, &format!("{version}.{group}"))
    }
}

type Cache = Cached<Arc<Discovered>>;

impl Discovered {
    async fn read(context: &Context<'_>) -> Result<Arc<Self>> {
        let root = async |path| {
            let accept = HeaderValue::from_static(AGGREGATED);
            context.client.fetch::<Root>(&Request::get(path).header(ACCEPT, accept)).await
        };
        let mut discovered = Self::default();
        for root in <[Root; 2]>::from(tokio::try_join!(root("/api"), root("/apis"))?) {
            match root {
                Root::Aggregated { items } => {
                    items.into_iter().for_each(|it| discovered.add_group(it))
                }
                Root::Core { versions } => discovered.add_versions(context, versions).await,
                Root::Groups { groups } => {
                    let versions = groups.into_iter().flat_map(|group| group.versions);
                    let names = versions.map(|it| it.group_version).collect();
                    discovered.add_versions(context, names).await;
                }
            }
        }
        Ok(discovered.into())
    }

    fn add_group(&mut self, group: Group) {
        let name = group.metadata.name;
        for version in group.versions {
            let api_version = format!("{name}/{}", version.version);
            let api_version = api_version.trim_start_matches('/');
            if version.freshness == "Stale" {
                let cause = "its server doesn't answer".into();
                self.unavailable.push(Unavailable { version: api_version.into(), cause });
                continue;
            }
            for resource in version.resources {
                let names = (resource.response_kind.unwrap_or_default().kind, resource.resource);
                self.add(api_version, names, resource.scope == "Namespaced", resource.verbs);
            }
        }
    }

    async fn add_versions(&mut self, context: &Context<'_>, versions: Vec<String>) {
        let lists = versions.iter().map(async |version| {
            let request = Request::get(format!("/{}", version_path(version)));
            context.client.fetch::<ResourceList>(&request).await
        });
        for (list, version) in join_all(lists).await.into_iter().zip(versions) {
            match list {
                Err(error) => self.unavailable.push(Unavailable { version, cause: error.message }),
                Ok(list) => list.resources.into_iter().flatten().for_each(|it| {
                    self.add(&version, (it.kind, it.name), it.namespaced, it.verbs);
                }),
            }
        }
    }

    /// Leaves out subresources and reviews, which store nothing.
    fn add(&mut self, version: &str, names: (String, String), namespaced: bool, verbs: Verbs) {
        let (api_version, kind, plural) = (version.to_owned().into(), names.0.into(), names.1);
        if !plural.contains('/') && verbs.iter().flatten().any(|verb| verb == "list") {
            self.kinds.push(Collection { api_version, kind, plural: plural.into(), namespaced });
        }
    }

    fn in_group(&self, group: &str) -> impl Iterator<Item = &Collection> {
        self.kinds.iter().filter(move |served| served.group() == group)
    }

    fn find(&self, name: &KindName) -> Option<Collection> {
        let fits = |it: &&Collection| name.api_version.iter().all(|own| *own == it.api_version);
        self.in_group(&name.group).filter(|it| it.kind == name.kind).find(fits).cloned()
    }
}

async fn discover(context: &Context<'_>, age: Age) -> Result<Arc<Discovered>> {
    context.memo.get::<Cache>().get(age, Discovered::read(context)).await
}

/// Drops what was read, because a kind may have gone.
pub fn forget(context: &Context<'_>) {
    context.memo.forget::<Cache>();
}

/// Where a kind is served. `None` means that the server has no objects of it, in any version.
pub async fn find(context: &Context<'_>, name: &KindName) -> Result<Option<Collection>> {
    let group = match look_up(context, name, Age::Since(Instant::now())).await? {
        Ok(served) => return Ok(Some(served)),
        Err(group) => group,
    };
    let namesake = |served: &&Collection| {
        [&served.kind, &served.plural].iter().any(|word| word.eq_ignore_ascii_case(&name.kind))
    };
    let step = context.ledger.step(&name.definition_key());
    match (group.iter().find(namesake), step) {
        (Some(_), Some(step)) if step.is_simulated => Ok(None),
        (Some(_), _) if is_newly_defined(context, name) => require(context, name).await.map(Some),
        (Some(Collection { kind, api_version, .. }), _) => Err(not_served(name)
            .hint(format!("Write the kind {kind} and the apiVersion {api_version}"))),
        // A custom kind's group always has a dot, so this is a typo and not a definition that is yet to be
        // installed.
        (None, _) if !name.group.contains('.') => require(context, name).await.map(Some),
        (None, _) => Ok(None),
    }
}

/// As [`find`], for a kind that has to be there. One that the run has just defined is waited for.
pub async fn require(context: &Context<'_>, name: &KindName) -> Result<Collection> {
    if is_newly_defined(context, name) {
        return wait::until(&format!("the kind {name}"), PUBLICATION, || async {
            let served = look_up(context, name, Age::Since(Instant::now())).await?;
            Ok(served.map_or_else(|_| Progress::Waiting(not_served(name).message), Progress::Done))
        })
        .await;
    }
    look_up(context, name, Age::Since(Instant::now())).await?.map_err(|group| {
        let hint = did_you_mean(&name.kind, group.iter().map(|it| &*it.kind));
        let otherwise = "Check the kind and its group, or declare its CustomResourceDefinition";
        not_served(name).hint(hint.unwrap_or(otherwise.into()))
    })
}

/// Where a kind is served, if it is. An error means that its server is down.
pub async fn known(context: &Context<'_>, name: &KindName, age: Age) -> Result<Option<Collection>> {
    look_up(context, name, age).await.map(Lookup::ok)
}

/// Where a kind is served right now, if that can be told.
pub async fn served(context: &Context<'_>, name: &KindName) -> Option<Collection> {
    look_up(context, name, Age::Since(Instant::now())).await.ok()?.ok()
}

/// Whether this run has really written the kind's definition.
pub fn is_newly_defined(context: &Context<'_>, name: &KindName) -> bool {
    let step = context.ledger.step(&name.definition_key());
    step.is_some_and(|step| !step.is_simulated && matches!(step.effect, Effect::Written(_)))
}

/// The kind or, if it isn't served, all the kinds in its group.
type Lookup = std::result::Result<Collection, Vec<Collection>>;

/// A miss asks for an answer of that `age`, as the run may have defined the kind since.
async fn look_up(context: &Context<'_>, name: &KindName, age: Age) -> Result<Lookup> {
    if let Some(alias) = name.alias() {
        return Ok(Ok(alias.collection.clone()));
    }
    if !matches!(age, Age::Now)
        && let Some(served) = discover(context, Age::Any).await?.find(name)
    {
        return Ok(Ok(served));
    }
    let discovered = discover(context, age).await?;
    let may_have_it = |Unavailable { version, .. }: &&Unavailable| {
        name.api_version.as_ref().map_or(group_of(version) == name.group, |it| it == version)
    };
    match (discovered.find(name), discovered.unavailable.iter().find(may_have_it)) {
        (Some(served), _) => Ok(Ok(served)),
        (None, Some(Unavailable { version, cause })) => {
            Err(Error::new(ErrorKind::Unreachable, format!("{version} is unavailable: {cause}")))
        }
        (None, None) => Ok(Err(discovered.in_group(&name.group).cloned().collect())),
    }
}

/// Every kind that stores objects, in its preferred version, and the API versions that can't be asked.
pub async fn all(context: &Context<'_>, age: Age) -> Result<(Vec<Collection>, Vec<Unavailable>)> {
    let discovered = discover(context, age).await?;
    // These only report on other objects.
    let stores = |version: &str| !group_of(version).ends_with("metrics.k8s.io");
    let kinds = discovered.kinds.iter().unique_by(|it| (it.group(), &it.kind));
    let kinds = kinds.filter(|it| stores(&it.api_version)).cloned();
    let unavailable = discovered.unavailable.iter().filter(|it| stores(&it.version)).cloned();
    Ok((kinds.collect(), unavailable.collect()))
}

fn not_served(name: &KindName) -> Error {
    let place = name.api_version.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
    Error::invalid(format!("the server has no kind {name}{place}"))
}

/// Repeats a request that the server rejects for a moment after this run changed the kind's definition.
pub async fn retry_after_definition_change<T, Send: Future<Output = Result<T>>>(
    context: &Context<'_>,
    kind: &KindName,
    send: impl Fn() -> Send,
) -> Result<T> {
    if !is_newly_defined(context, kind) {
        return send().await;
    }
    let settled = wait::until("its definition", PROPAGATION, || async {
        Ok(match send().await {
            Err(error) if error.kind == ErrorKind::Rejected => Progress::Waiting(error.message),
            outcome => Progress::Done(outcome),
        })
    });
    let Ok(outcome) = settled.await else { return send().await };
    outcome
}
