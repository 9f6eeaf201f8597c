//! The record of a bundle, as the parent of an ApplySet (KEP-3659): a ConfigMap that lists the kinds
//! and namespaces in which to select the members by their label.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures::future::join_all;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::marks::{Marks, PART_OF};
use crate::backends::kubernetes::api::client;
use crate::backends::kubernetes::api::kinds::{KindName, group_of};
use crate::backends::kubernetes::api::object::CONFIG_MAPS;
use crate::backends::kubernetes::cluster::dependents::Propagation;
use crate::backends::kubernetes::cluster::discovery::{self, Served};
use crate::backends::kubernetes::{Context, Object, doctor};
use crate::model::{Error, ErrorKind, Key, Listing, Membership, Result, short_hash};

/// The namespace for records. It outlasts any that a bundle creates, and needs only the bundle's name to find.
const HOME: &str = "kube-system";
const ID: &str = "applyset.kubernetes.io/id";
const TOOLING: &str = "applyset.kubernetes.io/tooling";
const KINDS: &str = "applyset.kubernetes.io/contains-group-kinds";
const NAMESPACES: &str = "applyset.kubernetes.io/additional-namespaces";
/// The version is that of the record's format.
const TOOL: &str = "tautline/v1";
const ATTEMPTS: usize = 5;

/// Which bundle is meant.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub name: &'a str,
    /// Where its record goes if the credentials have no rights in kube-system.
    pub namespace: Option<&'a str>,
}

/// The kinds and namespaces in which a bundle may have members.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Reach {
    pub kinds: BTreeSet<String>,
    namespaces: BTreeSet<String>,
}

impl Reach {
    pub fn of<'a>(keys: impl IntoIterator<Item = &'a Key>) -> Self {
        let mut reach = Self::default();
        // A key with a lowercase kind names only part of an object, such as an inline volume.
        for key in keys.into_iter().filter(|key| key.kind.starts_with(char::is_uppercase)) {
            reach.kinds.insert(key.kind.clone());
            reach.namespaces.extend(key.path().split_once('/').map(|(it, _)| it.to_owned()));
        }
        reach
    }

    pub fn with(mut self, other: &Self) -> Self {
        self.kinds.extend(other.kinds.iter().cloned());
        self.namespaces.extend(other.namespaces.iter().cloned());
        self
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Data {
    name: String,
    owner: Option<String>,
    former: Option<String>,
    /// JSON: [`Membership::has_run`].
    jobs: Option<String>,
}

/// A bundle's record, which may not exist yet.
#[derive(Clone)]
pub struct Parent {
    namespace: String,
    object_name: String,
    object: Option<Object>,
    data: Data,
    pub reach: Reach,
}

impl Parent {
    pub async fn read(
        context: &Context<'_>,
        owner: Option<&str>,
        bundle: Name<'_>,
    ) -> Result<Self> {
        let object_name = object_name(owner, bundle.name);
        let get = |namespace| context.client.get(&CONFIG_MAPS, Some(namespace), &object_name);
        let (namespace, object) = match (get(HOME).await, bundle.namespace) {
            (Err(error), Some(own)) if error.kind == ErrorKind::Denied => (own, get(own).await?),
            (Err(error), None) if error.kind == ErrorKind::Denied => {
                return Err(
                    error.hint("Grant that right, or give the bundle a namespace to keep it in")
                );
            }
            (object, _) => (HOME, object?),
        };
        object.map(Self::parse).unwrap_or_else(|| {
            let data =
                Data { name: bundle.name.into(), owner: owner.map(Into::into), ..Data::default() };
            Ok(Self {
                namespace: namespace.into(),
                object_name,
                object: None,
                data,
                reach: Reach::default(),
            })
        })
    }

    /// The records of the bundles that have the context's owner.
    pub async fn all(context: &Context<'_>, namespace: Option<&str>) -> Result<Vec<Self>> {
        let listed = context.client.select(&CONFIG_MAPS, namespace.or(Some(HOME)), ID).await?;
        let ours = listed.into_iter().filter_map(|object| Self::parse(object).ok());
        Ok(ours.filter(|parent| parent.data.owner.as_deref() == context.owner).collect())
    }

    fn parse(object: Object) -> Result<Self> {
        let annotations = &object.metadata().annotations;
        if annotations.get(TOOLING).is_none_or(|tool| tool != TOOL) {
            let key = CONFIG_MAPS.key(object.namespace(), object.name());
            return Err(Error::refused(format!(
                "{key} is not a record that this Tautline can read"
            )));
        }
        let list = |key| {
            let items = annotations.get(key).into_iter().flat_map(|list| list.split(','));
            items.filter(|item| !item.is_empty()).map(String::from).collect()
        };
        Ok(Self {
            namespace: object.namespace().unwrap_or_default().into(),
            object_name: object.name().into(),
            data: Data::deserialize(&object.parse::<Value>()?["data"]).unwrap_or_default(),
            reach: Reach { kinds: list(KINDS), namespaces: list(NAMESPACES) },
            object: Some(object),
        })
    }

    pub fn exists(&self) -> bool {
        self.object.is_some()
    }

    pub fn name(&self) -> &str {
        &self.data.name
    }

    fn id(&self) -> String {
        let text = format!("{}.{}.ConfigMap.", self.object_name, self.namespace);
        format!("applyset-{}-v1", BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, text.as_bytes())))
    }

    pub fn membership(&self) -> Membership {
        let has_run = self.data.jobs.as_ref().and_then(|text| serde_json::from_str(text).ok());
        Membership {
            name: self.data.name.clone(),
            id: self.id(),
            former_id: self.data.former.clone(),
            has_run: has_run.unwrap_or_default(),
        }
    }

    /// When a bundle first gets an owner, lets its new record take over the members of its ownerless one.
    /// All of those must still be `declared`: otherwise the old record may belong to another catalog, whose
    /// bundle has the same name and some of the same members.
    pub async fn inherit(
        &mut self,
        context: &Context<'_>,
        bundle: Name<'_>,
        declared: &BTreeSet<&Key>,
    ) -> Result<()> {
        if self.exists() || self.data.owner.is_none() {
            return Ok(());
        }
        let former = Self::read(context, None, bundle).await?;
        let Listing { items, gaps } = former.members(context).await?;
        if !items.is_empty() && gaps.is_empty() && items.iter().all(|it| declared.contains(&it.key))
        {
            (self.data.former, self.reach) = (Some(former.id()), former.reach.clone());
        }
        self.data.jobs = former.data.jobs;
        Ok(())
    }

    /// The objects that carry this bundle's label.
    pub async fn members(&self, context: &Context<'_>) -> Result<Listing<Member>> {
        let mut members = Listing::default();
        if self.reach.kinds.is_empty() {
            return Ok(members);
        }
        let ids: Vec<String> = self.membership().ids().cloned().collect();
        let selector = format!("{PART_OF} in ({})", ids.join(","));
        let (mut kinds, unavailable) = discovery::all_but_unavailable(context).await?;
        kinds.retain(|it| self.reach.kinds.contains(&KindName::of(&it.collection).to_string()));
        let is_served = |kind: &&String| {
            kinds.iter().any(|it| KindName::of(&it.collection).to_string() == **kind)
        };
        for kind in self.reach.kinds.iter().filter(|kind| !is_served(kind)) {
            let down =
                unavailable.iter().find(|it| group_of(&it.version) == KindName::parse(kind).group);
            members.gaps.extend(down.map(ToString::to_string));
        }
        let lists = kinds.iter().map(|kind| self.select(context, kind, &selector));
        for (listed, Served { collection, .. }) in join_all(lists).await.into_iter().zip(&kinds) {
            match listed {
                Err(error) => members.gaps.push(error.message),
                Ok(objects) => members.items.extend(
                    objects.iter().filter(|it| Marks::of(collection, it).bundle().is_some()).map(
                        |it| Member {
                            key: collection.identity(it.namespace(), it.name()),
                            title: collection.title(it.namespace(), it.name()),
                        },
                    ),
                ),
            }
        }
        Ok(members)
    }

    /// One list for the cluster or, with narrower rights, one for each namespace.
    async fn select(
        &self,
        context: &Context<'_>,
        kind: &Served,
        selector: &str,
    ) -> Result<Vec<Object>> {
        let select =
            |namespace| context.client.select_metadata(&kind.collection, namespace, selector);
        match select(None).await {
            Err(error) if error.kind == ErrorKind::Denied && kind.namespaced => {
                let lists = join_all(self.reach.namespaces.iter().map(|it| select(Some(it)))).await;
                lists.into_iter().collect::<Result<Vec<_>>>().map(|lists| lists.concat())
            }
            listed => listed,
        }
    }

    fn body(&self, membership: &Membership, reach: &Reach) -> Value {
        let join = |items: &BTreeSet<String>| Vec::from_iter(items.iter().cloned()).join(",");
        let jobs: &BTreeMap<_, _> = &membership.has_run;
        json!({
            "metadata": {
                "name": self.object_name,
                "labels": { ID: self.id() },
                "annotations": { TOOLING: TOOL, KINDS: join(&reach.kinds), NAMESPACES: join(&reach.namespaces) },
            },
            "data": {
                "name": self.data.name,
                "owner": self.data.owner,
                "former": membership.former_id,
                "jobs": (!jobs.is_empty()).then(|| json!(jobs).to_string()),
            },
        })
    }

    async fn write(
        &self,
        context: &Context<'_>,
        membership: &Membership,
        reach: &Reach,
    ) -> Result<()> {
        let known = self.membership();
        let is_current = (reach, &membership.former_id, &membership.has_run)
            == (&self.reach, &known.former_id, &known.has_run);
        let body = self.body(membership, reach);
        let request = match &self.object {
            Some(_) if is_current => return Ok(()),
            Some(object) => client::merge_patch(&CONFIG_MAPS, object, body),
            None => {
                let mut new = Value::Null;
                json_patch::merge(&mut new, &body);
                client::create(&CONFIG_MAPS, Some(&self.namespace), &new)
            }
        };
        let request = if context.noop { client::dry_run(request) } else { request };
        context.client.write(&request, context.warnings).await.map(drop)
    }

    async fn remove(&self, context: &Context<'_>) -> Result<()> {
        let Some(object) = &self.object else { return Ok(()) };
        let deletion = if context.noop { client::dry_delete } else { client::delete };
        context
            .client
            .remove(&deletion(&CONFIG_MAPS, object, Propagation::Background), context.warnings)
            .await
            .map(drop)
    }

    /// The rights that are needed to maintain the record, and that the credentials lack.
    pub async fn missing_rights(&self, context: &Context<'_>) -> Result<Vec<String>> {
        let (verbs, purpose) = (["create", "patch", "delete"], "to keep a bundle's record");
        doctor::lacking(context, &verbs, &CONFIG_MAPS, Some(&self.namespace), purpose).await
    }
}

/// A live member.
pub struct Member {
    pub key: Key,
    /// Its title as a `kubernetes_object`.
    pub title: String,
}

/// Updates a bundle's record. `reach` maps the recorded kinds and namespaces to the new ones, or to `None`
/// to remove the record.
pub async fn update(
    context: &Context<'_>,
    bundle: Name<'_>,
    membership: &Membership,
    reach: impl Fn(Reach) -> Option<Reach>,
) -> Result<()> {
    let attempt = async || {
        let parent = Parent::read(context, context.owner, bundle).await?;
        let former = match parent.data.former.is_some() || membership.former_id.is_some() {
            true => Some(Parent::read(context, None, bundle).await?),
            false => None,
        };
        let inherited = former.as_ref().filter(|_| !parent.exists()).map(|it| it.reach.clone());
        let reach = reach(parent.reach.clone().with(&inherited.unwrap_or_default()));
        // The ownerless record is removed first, as nothing will refer to it after the next write.
        if let Some(former) = former.filter(|_| reach.is_none() || membership.former_id.is_none()) {
            former.remove(context).await?;
        }
        match reach {
            Some(reach) => parent.write(context, membership, &reach).await,
            None => parent.remove(context).await,
        }
    };
    // Each write is conditional, and the read before it shows whether a lost one has landed.
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if matches!(error.kind, ErrorKind::Conflict | ErrorKind::Uncertain) => {}
            outcome => return outcome,
        }
    }
    attempt().await
}

/// The name of a record's ConfigMap: a readable slug, and a hash that makes it unique.
fn object_name(owner: Option<&str>, name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let slug: String = words.map(|word| word.to_ascii_lowercase() + "-").collect();
    let hash = short_hash(&format!("{}/{name}", owner.unwrap_or_default()), 5);
    format!("tautline-bundle-{slug:.60}{hash}")
}
