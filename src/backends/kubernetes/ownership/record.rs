//! The record of a bundle, as the parent of an ApplySet (KEP-3659): a ConfigMap that lists the kinds
//! and namespaces in which to select the members by their label.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use futures::future::try_join_all;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};

use super::footprint::{Footprint, Reach};
use crate::backends::kubernetes::api::{
    CONFIG_MAPS, Context, Filter, Object, Propagation, rights, tree,
};
use crate::model::{
    BundleName, Error, ErrorKind, Export, Membership, Result, short_hash, unless_denied,
};

/// The namespace for records. It outlasts any that a bundle creates, and needs only the bundle's name to find.
pub const HOME: &str = "kube-system";
const ID: &str = "applyset.kubernetes.io/id";
const TOOLING: &str = "applyset.kubernetes.io/tooling";
const KINDS: &str = "applyset.kubernetes.io/contains-group-kinds";
const NAMESPACES: &str = "applyset.kubernetes.io/additional-namespaces";
/// The version is that of the record's format.
const TOOL: &str = "tautline/v1";

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Data {
    pub name: String,
    pub owner: Option<String>,
    /// The bundle's `namespace`, empty if it has none. A record from before this was stored lacks it.
    pub namespace: Option<String>,
    pub former: Option<String>,
    /// JSON: [`Membership::has_run`].
    pub jobs: Option<String>,
    /// JSON: a [`Footprint`]. A record from before this was stored lacks it.
    footprint: Option<String>,
}

/// A bundle's record, which may not exist yet.
#[derive(Clone)]
pub struct Parent {
    pub namespace: String,
    object_name: String,
    object: Option<Object>,
    pub data: Data,
    pub reach: Reach,
    pub footprint: Footprint,
}

impl Parent {
    /// Reads a bundle's record. It is in [`HOME`] if the credentials may read there. Otherwise it is in the
    /// bundle's `namespace`, and stays there if the rights or the namespace change: `reach` is where else to look.
    pub async fn read(
        context: &Context<'_>,
        owner: Option<&str>,
        name: &str,
        namespace: Option<&str>,
        reach: &Reach,
    ) -> Result<Self> {
        let (client, object_name) = (context.client, object_name(owner, name));
        let get = |namespace| client.get(&CONFIG_MAPS, (Some(namespace), &object_name));
        let (home, mut found) = match (get(HOME).await, namespace) {
            (Err(error), Some(own)) if error.kind == ErrorKind::Denied => (own, get(own).await?),
            (Err(error), None) if error.kind == ErrorKind::Denied => {
                let hint = "Grant that right, or give the bundle a namespace to keep it in";
                return Err(error.hint(hint));
            }
            (found, _) => (HOME, found?),
        };
        if found.is_none() {
            let listed = client.list(CONFIG_MAPS.select(None, Filter::Named(&object_name))).await;
            let mut all = match unless_denied(listed)? {
                Some(all) => all,
                None => {
                    let near = reach.namespaces.iter().map(String::as_str).chain(namespace);
                    let near = BTreeSet::from_iter(near.filter(|it| *it != home));
                    let gets = near.into_iter().map(async |it| unless_denied(get(it).await));
                    try_join_all(gets).await?.into_iter().flatten().flatten().collect()
                }
            };
            all.sort_by_key(|it| it.namespace() == namespace);
            found = all.pop();
            if !all.is_empty() && found.as_ref().is_some_and(|it| it.namespace() != namespace) {
                return Err(Error::refused(format!("several namespaces have a bundle '{name}'"))
                    .hint("Give the namespace of the one that you mean, or use another name"));
            }
        }
        let data = Data { name: name.into(), owner: owner.map(Into::into), ..Data::default() };
        let (namespace, (reach, footprint)) = (home.into(), Default::default());
        let unwritten = Self { namespace, object_name, object: None, data, reach, footprint };
        found.map_or(Ok(unwritten), Self::parse)
    }

    /// The records in one namespace, of any owner.
    pub async fn all(context: &Context<'_>, namespace: &str) -> Result<Vec<Self>> {
        let listed =
            context.client.list(CONFIG_MAPS.select(Some(namespace), Filter::Labels(ID))).await?;
        Ok(listed.into_iter().filter_map(|object| Self::parse(object).ok()).collect())
    }

    fn parse(object: Object) -> Result<Self> {
        if object.annotation(TOOLING) != Some(TOOL) {
            let problem = format!("{} is not a record that this Tautline can read", object.key());
            return Err(Error::refused(problem));
        }
        let list = |key| {
            let items = object.annotation(key).unwrap_or_default().split(',');
            items.filter(|item| !item.is_empty()).map(String::from).collect()
        };
        let data = Data::deserialize(&object.value()?["data"]).unwrap_or_default();
        let reach = Reach { kinds: list(KINDS), namespaces: list(NAMESPACES) };
        let footprint = data.footprint.as_ref().and_then(|text| serde_json::from_str(text).ok());
        Ok(Self {
            namespace: object.namespace().unwrap_or_default().into(),
            object_name: object.name().into(),
            footprint: footprint.unwrap_or_else(|| Footprint::within(Some(reach.clone()))),
            data,
            reach,
            object: Some(object),
        })
    }

    pub fn exists(&self) -> bool {
        self.object.is_some()
    }

    pub fn id(&self) -> String {
        let text = format!("{}.{}.ConfigMap.", self.object_name, self.namespace);
        format!("applyset-{}-v1", BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, text.as_bytes())))
    }

    pub fn membership(&self) -> Membership {
        let Data { name, former, jobs, .. } = self.data.clone();
        let has_run = jobs.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        Membership { bundle: BundleName { name, id: self.id() }, former_id: former, has_run }
    }

    pub fn export(&self) -> Result<Export> {
        let kinds = Vec::from_iter(self.reach.kinds.iter().filter_map(|it| it.split('.').next()));
        let export = Export::new(&self.data.name, json!({ "kinds": self.reach.kinds }))?;
        Ok(Export { columns: vec![("kinds", kinds.join(","))], ..export })
    }

    /// Whether the record has another `namespace` for the bundle.
    pub fn is_for_another(&self, namespace: Option<&str>) -> bool {
        self.data.namespace.as_deref().is_some_and(|own| own != namespace.unwrap_or_default())
    }

    fn body(
        &self,
        membership: &Membership,
        namespace: Option<&str>,
        reach: &Reach,
        footprint: &Footprint,
    ) -> Value {
        let join = |items: &BTreeSet<String>| Vec::from_iter(items.iter().cloned()).join(",");
        let jobs = &membership.has_run;
        json!({
            "metadata": {
                "name": self.object_name,
                "namespace": self.namespace,
                "labels": { ID: self.id() },
                "annotations": { TOOLING: TOOL, KINDS: join(&reach.kinds), NAMESPACES: join(&reach.namespaces) },
            },
            "data": {
                "name": self.data.name,
                "owner": self.data.owner,
                "namespace": namespace.unwrap_or_default(),
                "former": membership.former_id,
                "jobs": (!jobs.is_empty()).then(|| json!(jobs).to_string()),
                "footprint": json!(footprint).to_string(),
            },
        })
    }

    pub async fn write(
        &self,
        context: &Context<'_>,
        membership: &Membership,
        namespace: Option<&str>,
        reach: &Reach,
        footprint: &Footprint,
    ) -> Result<()> {
        let known = self.membership();
        let is_current = (reach, footprint, &membership.former_id, &membership.has_run)
            == (&self.reach, &self.footprint, &known.former_id, &known.has_run);
        let body = self.body(membership, namespace, reach, footprint);
        let write = match &self.object {
            Some(_) if is_current && !self.is_for_another(namespace) => return Ok(()),
            Some(object) => object.patch(body),
            None => Object::new(&CONFIG_MAPS, &tree::without_nulls(body))?.creation(),
        };
        if context.noop { write.check(context).await } else { write.send(context).await.map(drop) }
    }

    pub async fn remove(&self, context: &Context<'_>) -> Result<()> {
        let Some(object) = &self.object else { return Ok(()) };
        match context.noop {
            true => object.check_deletion(context, Propagation::Background).await,
            false => object.delete(context, Propagation::Background).await.map(drop),
        }
    }

    /// The rights that are needed to maintain the record, and that the credentials lack.
    pub async fn missing_rights(&self, context: &Context<'_>) -> Result<Vec<String>> {
        let (verbs, purpose) = (["create", "patch", "delete"], "to keep a bundle's record");
        rights::lacking(context, &verbs, &CONFIG_MAPS, Some(&self.namespace), purpose).await
    }
}

/// The name of a record's ConfigMap: a readable slug, and a hash that makes it unique.
fn object_name(owner: Option<&str>, name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let slug: String = words.map(|word| word.to_ascii_lowercase() + "-").collect();
    let hash = short_hash(&format!("{}/{name}", owner.unwrap_or_default()), 5);
    format!("tautline-bundle-{slug:.60}{hash}")
}
