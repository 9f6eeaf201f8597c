//! A graph of what depends on what: by owner reference, namespace, or CustomResourceDefinition. The API has
//! no query for that, so the metadata of every object in a namespace or the cluster is listed.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::cache::{Age, Cached};
use super::dependents::Propagation;
use super::discovery::{self, Served, Unavailable};
use super::kinds::{BuiltIn, KindName, group_of};
use super::marks::Marks;
use super::storage::CLAIMS;
use super::{Collection, Context, Object};
use crate::resource::{Effect, Error, ErrorKind, Intent, Key, Result, Stake, enumerate, lock};

/// Removals that follow one another share a survey for this long.
const SURVEY_AGE: Age = Age::UpTo(Duration::from_secs(10));
/// Limits how far owner references are followed, as they can form a cycle.
const MAX_DEPTH: usize = 32;

/// Kinds that only report on other objects, and so aren't listed.
const REPORTS: [&str; 4] = ["Event", "ComponentStatus", "NodeMetrics", "PodMetrics"];
/// What the cluster makes in a namespace by itself, and gives no owner.
const STANDARD_OBJECTS: [(BuiltIn, &str); 2] =
    [(BuiltIn::ServiceAccount, "default"), (BuiltIn::ConfigMap, "kube-root-ca.crt")];

/// What is kept of each listed object.
#[derive(Clone)]
pub struct Item {
    pub key: Key,
    collection: Arc<Collection>,
    pub built_in: BuiltIn,
    pub namespace: Option<String>,
    pub uid: String,
    pub owners: Vec<OwnerReference>,
    marks: Marks,
    is_terminating: bool,
}

impl Item {
    pub fn new(collection: &Arc<Collection>, object: &Object) -> Self {
        let metadata = object.metadata();
        Self {
            key: collection.identity(object.namespace(), object.name()),
            collection: Arc::clone(collection),
            built_in: collection.built_in(),
            namespace: metadata.namespace.clone(),
            uid: metadata.uid.clone(),
            owners: metadata.owner_references.clone(),
            marks: Marks::of(collection, object),
            is_terminating: metadata.deletion_timestamp.is_some(),
        }
    }

    pub fn is_foreign(&self, context: &Context<'_>) -> bool {
        // The run may have withdrawn from a shared object since the survey, whose marks would then be stale.
        let is_given_up = context.ledger.intent(&self.key) > Some(Intent::Keep)
            && context
                .ledger
                .step(&self.key)
                .is_some_and(|it| matches!(it.effect, Effect::Written(_)));
        let stake = self.marks.stake(context);
        let is_the_clusters = !self.owners.is_empty()
            || self.built_in == BuiltIn::Endpoints
            || STANDARD_OBJECTS.contains(&(self.built_in, &self.key.name));
        is_given_up
            || stake == Stake::Shared
            || self.marks.is_to_be_kept(context)
            || (stake == Stake::None && !is_the_clusters)
    }

    /// The keys under which this object's dependents are indexed: its uid, and also `in NAME` for a
    /// namespace or `a NAME` for a CustomResourceDefinition.
    pub fn anchors(&self) -> impl Iterator<Item = String> {
        let container = match self.built_in {
            BuiltIn::Namespace => Some(format!("in {}", self.key.name)),
            BuiltIn::CustomResourceDefinition => Some(format!("a {}", self.key.name)),
            _ => None,
        };
        std::iter::once(self.uid.clone()).chain(container)
    }

    fn hangs_on(&self) -> impl Iterator<Item = String> {
        let Collection { api_version, plural, .. } = &*self.collection;
        let owners = self.owners.iter().map(|owner| owner.uid.clone());
        let namespace = self.namespace.iter().map(|name| format!("in {name}"));
        owners.chain(namespace).chain([format!("a {plural}.{}", group_of(api_version))])
    }
}

/// The objects of one namespace, or of the whole cluster.
#[derive(Default)]
pub struct Survey {
    items: Vec<Item>,
    by_key: HashMap<Key, usize>,
    by_uid: HashMap<String, usize>,
    by_anchor: HashMap<String, Vec<usize>>,
    /// The kinds that were listed.
    seen: HashSet<String>,
    pub unseen: Vec<(Collection, Error)>,
    /// The API versions whose discovery failed.
    pub unavailable: Vec<Unavailable>,
}

type CachedSurvey = Cached<Arc<Survey>>;

/// The cached survey of each namespace, and under `None` that of the cluster.
#[derive(Default)]
struct Surveys(Mutex<HashMap<Option<String>, Arc<CachedSurvey>>>);

impl Survey {
    pub async fn of(context: &Context<'_>, namespace: Option<&str>) -> Result<Arc<Self>> {
        let surveys = context.memo.get::<Surveys>();
        let slot = Arc::clone(lock(&surveys.0).entry(namespace.map(Into::into)).or_default());
        let survey = slot.get(SURVEY_AGE, Self::read(context, namespace)).await?;
        Ok(survey.amended(context).map_or(survey, Arc::new))
    }

    /// A copy with the owner references that this run has changed since the listing. `None` if it changed none.
    fn amended(&self, context: &Context<'_>) -> Option<Self> {
        let (mut reowned, mut replaced) = (HashMap::new(), HashSet::new());
        for (key, projection) in context.ledger.projections() {
            let item = self.by_key.get(&key).and_then(|index| self.items.get(*index));
            let Some((item, written)) = item.zip(projection.downcast_ref::<Object>()) else {
                continue;
            };
            let metadata = written.metadata();
            if metadata.uid != item.uid && self.by_anchor.contains_key(&item.uid) {
                replaced.insert(&item.uid);
            }
            if metadata.owner_references != item.owners {
                reowned.insert(&item.uid, metadata.owner_references.clone());
            }
        }
        if reowned.is_empty() && replaced.is_empty() {
            return None;
        }
        let (seen, unseen) = (self.seen.clone(), self.unseen.clone());
        let mut survey =
            Self { seen, unseen, unavailable: self.unavailable.clone(), ..Self::default() };
        for item in &self.items {
            let mut owners = reowned.remove(&item.uid).unwrap_or_else(|| item.owners.clone());
            // A replacement orphans what the old object owned.
            owners.retain(|owner| !replaced.contains(&owner.uid));
            survey.push(Item { owners, ..item.clone() });
        }
        Some(survey)
    }

    async fn read(context: &Context<'_>, namespace: Option<&str>) -> Result<Arc<Self>> {
        let mut survey = Self::default();
        // Claims are listed first. Credentials that may not list them would most likely be denied the other
        // kinds too.
        match context.client.list_metadata(&CLAIMS, namespace).await {
            Err(error) if error.kind == ErrorKind::Denied => {
                survey.unseen.push((CLAIMS.clone(), error));
                return Ok(survey.into());
            }
            claims => survey.add(CLAIMS.clone(), &claims?),
        }
        let (mut kinds, unavailable) = discovery::all_but_unavailable(context).await?;
        kinds.retain(|Served { collection, namespaced }| {
            (*namespaced || namespace.is_none())
                && *collection != CLAIMS
                && !REPORTS.contains(&&*collection.kind)
        });
        let lists = kinds.iter().map(|it| context.client.list_metadata(&it.collection, namespace));
        for (list, Served { collection, .. }) in join_all(lists).await.into_iter().zip(&kinds) {
            match list {
                Ok(objects) => survey.add(collection.clone(), &objects),
                Err(_) if has_vanished(context, collection).await => {}
                Err(error) => survey.unseen.push((collection.clone(), error)),
            }
        }
        Ok(Self { unavailable, ..survey }.into())
    }

    fn add(&mut self, collection: Collection, objects: &[Object]) {
        self.seen.insert(KindName::of(&collection).to_string());
        let collection = Arc::new(collection);
        objects.iter().for_each(|object| self.push(Item::new(&collection, object)));
    }

    fn push(&mut self, item: Item) {
        let index = self.items.len();
        item.hangs_on().for_each(|anchor| self.by_anchor.entry(anchor).or_default().push(index));
        self.by_key.insert(item.key.clone(), index);
        self.by_uid.insert(item.uid.clone(), index);
        self.items.push(item);
    }

    pub fn find(&self, uid: &str) -> Option<&Item> {
        self.items.get(*self.by_uid.get(uid)?)
    }

    pub fn hanging_on(&self, anchor: &str) -> impl Iterator<Item = &Item> + use<'_> {
        self.by_anchor.get(anchor).into_iter().flatten().filter_map(|index| self.items.get(*index))
    }

    fn sees(&self, owner: &OwnerReference) -> bool {
        self.seen.contains(&KindName::new(&owner.api_version, &owner.kind).to_string())
    }

    /// The objects that are deleted along with `root`, nearest first.
    pub fn closure<'a>(
        &'a self,
        context: &Context<'_>,
        root: &'a Item,
        propagation: Propagation,
    ) -> Vec<&'a Item> {
        let (mut going, mut uids) = (vec![root], HashSet::from([root.uid.as_str()]));
        let mut next = 0;
        while let Some(parent) = going.get(next).copied() {
            for anchor in parent.anchors() {
                let is_ownership = anchor == parent.uid;
                if is_ownership && next == 0 && propagation == Propagation::Orphan {
                    continue;
                }
                for item in self.hanging_on(&anchor).filter(|it| !was_removed(context, &it.key)) {
                    // The garbage collector spares an object for as long as any owner remains.
                    let goes = !is_ownership || self.is_abandoned(context, item, &uids, 0);
                    if goes && uids.insert(&item.uid) {
                        going.push(item);
                    }
                }
            }
            next += 1;
        }
        going.split_off(1)
    }

    /// Whether all of an object's owners are being deleted. One that the run removes later counts too.
    /// Otherwise, when two owners are removed, each removal would assume that the other owner stays.
    fn is_abandoned(
        &self,
        context: &Context<'_>,
        item: &Item,
        going: &HashSet<&str>,
        depth: usize,
    ) -> bool {
        let goes = |owner: &OwnerReference| match self.find(&owner.uid) {
            _ if going.contains(owner.uid.as_str()) => true,
            Some(owner) => {
                owner.is_terminating
                    || was_removed(context, &owner.key)
                    || match context.ledger.intent(&owner.key) {
                        Some(Intent::Remove) => true,
                        Some(Intent::Purge) if owner.marks.stake(context) == Stake::Sole => true,
                        _ => {
                            depth < MAX_DEPTH && self.is_abandoned(context, owner, going, depth + 1)
                        }
                    }
            }
            None => {
                let key = KindName::new(&owner.api_version, &owner.kind).key(None, &owner.name);
                self.sees(owner) || context.ledger.intent(&key) > Some(Intent::Keep)
            }
        };
        !item.owners.is_empty() && item.owners.iter().all(goes)
    }

    /// Why the survey can't tell which claims a deletion would take along, if it can't.
    pub fn doubt(&self) -> Option<String> {
        let is_hidden = |owner: &OwnerReference| {
            let mut kinds = self.unseen.iter().map(|(collection, _)| KindName::of(collection));
            let mut versions = self.unavailable.iter();
            kinds.any(|kind| kind.kind == owner.kind)
                || versions.any(|it| it.version == owner.api_version)
        };
        if let Some((_, error)) = self.unseen.iter().find(|(collection, _)| *collection == CLAIMS) {
            return Some(error.message.clone());
        }
        for claim in self.items.iter().filter(|it| it.built_in == BuiltIn::PersistentVolumeClaim) {
            let mut owners: Vec<_> = claim.owners.iter().collect();
            for _ in 0..MAX_DEPTH {
                if let Some(owner) = owners.iter().find(|owner| is_hidden(owner)) {
                    let claim = claim.key.path();
                    return Some(format!(
                        "claim {claim} belongs to a {}, which can't be listed",
                        owner.kind
                    ));
                }
                owners = owners
                    .iter()
                    .filter_map(|it| self.find(&it.uid))
                    .flat_map(|it| &it.owners)
                    .collect();
            }
        }
        None
    }

    pub fn gaps(&self, context: &Context<'_>) -> Vec<String> {
        let kinds = self.unseen.iter().map(|(collection, _)| &*collection.kind);
        let unseen = enumerate("can't list the kind", kinds).zip(self.unseen.first());
        let unseen = unseen.map(|(kinds, (_, error))| format!("{kinds}: {}", error.message));
        let unavailable = self.unavailable.iter().filter(|it| !was_removed(context, &it.service()));
        unseen.into_iter().chain(unavailable.map(ToString::to_string)).collect()
    }
}

/// Whether a kind's definition was removed since it was discovered.
async fn has_vanished(context: &Context<'_>, collection: &Collection) -> bool {
    let kind = KindName::of(collection);
    if kind.known().is_some() {
        return false;
    }
    discovery::forget(context);
    was_removed(context, &kind.definition_key())
        || matches!(discovery::find(context, &kind).await, Ok(None))
}

fn was_removed(context: &Context<'_>, key: &Key) -> bool {
    context.ledger.step(key).is_some_and(|step| matches!(step.effect, Effect::Removed))
}
