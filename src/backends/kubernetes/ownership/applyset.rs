//! A bundle's inventory: its record, and the objects that name it among their holders.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use futures::future::{join_all, try_join_all};

use super::marks::{Marks, PART_OF};
use super::record::{HOME, Parent, Reach};
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::kinds::{DEFAULT_NAMESPACE, KindName, OBJECT_TYPE};
use crate::backends::kubernetes::cluster::discovery::{self, Served};
use crate::backends::kubernetes::cluster::view::{self, Filter, Index};
use crate::engine::{Backend, Common, Declaration, Inventory, Record, Session, Survey};
use crate::model::{
    Attributes, Error, ErrorKind, Export, Key, Listing, Loss, Membership, Relations, Result,
    Warnings, enumerate, unless_denied,
};
use crate::support::cache::Age;

const ATTEMPTS: usize = 5;

/// By the ID of each bundle that holds an object.
static BUNDLES: Index = Index {
    name: "bundles",
    terms: |collection, object| {
        let holders = Marks::of(collection, object).ownership.holders.into_iter();
        holders.filter_map(|holder| Some(holder.bundle?.id)).collect()
    },
};

/// Which bundle is meant.
pub struct ApplySet {
    name: String,
    namespace: Option<String>,
    target: String,
    owner: Option<String>,
}

impl ApplySet {
    pub fn new(Common { name, target, owner, .. }: &Common, namespace: Option<String>) -> Self {
        Self { name: name.clone(), namespace, target: target.clone(), owner: owner.clone() }
    }

    /// The bundles that have this one's owner.
    pub async fn all(&self, session: &Session) -> Result<Vec<Export>> {
        self.with(session, async |context| {
            let all = Parent::all(context, self.namespace.as_deref().unwrap_or(HOME)).await?;
            all.iter()
                .filter(|it| it.data.owner.as_deref() == context.owner())
                .map(Parent::export)
                .collect()
        })
        .await
    }

    async fn with<T>(
        &self,
        session: &Session,
        action: impl AsyncFnOnce(&Context<'_>) -> Result<T>,
    ) -> Result<T> {
        let (connection, warnings) = (session.connect(&self.target).await?, Warnings::default());
        action(&connection.reading(self.owner.as_deref(), &warnings)).await
    }

    async fn read(
        &self,
        context: &Context<'_>,
        owner: Option<&str>,
        reach: &Reach,
    ) -> Result<Parent> {
        Parent::read(context, owner, &self.name, self.namespace.as_deref(), reach).await
    }

    async fn surveyed(
        &self,
        context: &Context<'_>,
        declared: &[&Relations],
        finds_former_members: bool,
    ) -> Result<Survey> {
        let keys: BTreeSet<_> = declared.iter().flat_map(|relations| relations.keys()).collect();
        let needed = Reach::of(declared.iter().map(|relations| &relations.identity));
        let mut parent = self.read(context, context.owner(), &needed).await?;
        // A bundle that has just got an owner takes over the members of its ownerless record. All of those must
        // still be declared: otherwise that may be another catalog's bundle, with the same name.
        if !parent.exists() && context.owner().is_some() {
            let former = self.read(context, None, &needed).await?;
            let Listing { items, gaps } = members(context, &former).await?;
            if !items.is_empty()
                && gaps.is_empty()
                && items.iter().all(|(key, _)| keys.contains(key))
            {
                (parent.data.former, parent.reach) = (Some(former.id()), former.reach);
            }
        }
        let mut former_members = Listing::default();
        if finds_former_members {
            let Listing { items, gaps } = members(context, &parent).await?;
            let removal = |title| Declaration::new(OBJECT_TYPE, title, Attributes::new()).removal();
            let undeclared = items.into_iter().filter(|(key, _)| !keys.contains(key));
            former_members =
                Listing { items: undeclared.map(|(_, title)| removal(title)).collect(), gaps };
        }
        let mut membership = parent.membership();
        let has_learned = learn_of_runs(context, &parent, declared, &mut membership).await?;
        let namespace = self.namespace.as_deref();
        let is_current =
            needed.clone().with(&parent.reach) == parent.reach && !parent.is_for_another(namespace);
        let is_elsewhere =
            is_elsewhere(parent.data.namespace.as_deref(), &parent.reach, namespace, &needed);
        let places = Vec::from_iter(parent.reach.namespaces.iter().map(String::as_str));
        let doubt = enumerate("a bundle of this name is installed in the namespace", places)
            .filter(|_| is_elsewhere);
        Ok(Survey {
            membership,
            exists: parent.exists(),
            is_complete: parent.exists() && is_current && !has_learned,
            doubts: Vec::from_iter(
                doubt.map(|it| Loss::unseen(it).hint("Use another name for each installation")),
            ),
            former_members,
        })
    }

    async fn write(
        &self,
        context: &Context<'_>,
        membership: &Membership,
        record: &Record<'_>,
    ) -> Result<()> {
        let reach = match record {
            Record::Widen(keys) | Record::Narrow(keys) => Reach::of(keys.iter().copied()),
            Record::Remove => Reach::default(),
        };
        let parent = self.read(context, context.owner(), &reach).await?;
        let mut present = parent.reach.clone();
        if parent.data.former.is_some() || membership.former_id.is_some() {
            let former = self.read(context, None, &reach).await?;
            present = if parent.exists() { present } else { former.reach.clone() };
            // The ownerless record is removed first, as nothing will refer to it after the next write.
            if matches!(record, Record::Remove) || membership.former_id.is_none() {
                former.remove(context).await?;
            }
        }
        let namespace = self.namespace.as_deref();
        match record {
            Record::Widen(_) => {
                parent.write(context, membership, namespace, &reach.with(&present)).await
            }
            Record::Narrow(_) => parent.write(context, membership, namespace, &reach).await,
            Record::Remove => parent.remove(context).await,
        }
    }
}

#[async_trait]
impl Inventory for ApplySet {
    async fn show(&self, session: &Session) -> Result<Option<Export>> {
        let read = async |context: &Context<'_>| {
            self.read(context, context.owner(), &Reach::default()).await
        };
        Some(self.with(session, read).await?)
            .filter(Parent::exists)
            .as_ref()
            .map(Parent::export)
            .transpose()
    }

    async fn survey(
        &self,
        session: &Session,
        declared: &[&Relations],
        finds_former_members: bool,
    ) -> Result<Survey> {
        self.with(session, async |context| {
            self.surveyed(context, declared, finds_former_members).await
        })
        .await
    }

    async fn record(
        &self,
        session: &Session,
        membership: &Membership,
        record: Record<'_>,
        noop: bool,
    ) -> Result<()> {
        self.with(session, async |context| {
            let context = &Context { noop, ..*context };
            context.client.check_writable()?;
            // Each write is conditional, and the read before it shows whether a lost one has landed.
            for _ in 1..ATTEMPTS {
                match self.write(context, membership, &record).await {
                    Err(error)
                        if matches!(error.kind, ErrorKind::Conflict | ErrorKind::Uncertain) => {}
                    outcome => return outcome,
                }
            }
            self.write(context, membership, &record).await
        })
        .await
    }

    async fn missing_rights(&self, session: &Session) -> Result<Vec<String>> {
        self.with(session, async |context| {
            match self.read(context, context.owner(), &Reach::default()).await {
                Err(error) if error.kind == ErrorKind::Denied => {
                    Ok(vec![format!("to read a bundle's record: {}", error.message)])
                }
                parent => parent?.missing_rights(context).await,
            }
        })
        .await
    }
}

/// Whether a declaration looks like another installation than the recorded one: it is for another `namespace`,
/// or leaves a namespace for a new one. `needed` is empty for a removal.
fn is_elsewhere(was: Option<&str>, had: &Reach, namespace: Option<&str>, needed: &Reach) -> bool {
    let (old, new) = (&had.namespaces, &needed.namespaces);
    if needed.kinds.is_empty() {
        return namespace.is_some_and(|name| was != namespace && !old.contains(name));
    }
    let (has_left, has_entered) = (!old.is_subset(new), !new.is_subset(old));
    let is_other = match was {
        Some(was) => was != namespace.unwrap_or_default() && (has_left || has_entered),
        None => {
            has_left && new.difference(old).any(|it| it == namespace.unwrap_or(DEFAULT_NAMESPACE))
        }
    };
    is_other
        || (has_left
            && has_entered
            && !namespace.is_some_and(|it| old.contains(it) && new.contains(it)))
}

/// A bundle that was renamed must not run its Jobs again, so it takes over what other records know of them.
async fn learn_of_runs(
    context: &Context<'_>,
    parent: &Parent,
    declared: &[&Relations],
    membership: &mut Membership,
) -> Result<bool> {
    let jobs =
        declared.iter().filter_map(|it| Some((it.identity.to_string(), it.runs_once.clone()?)));
    let mut unknown: BTreeMap<_, _> =
        jobs.filter(|(key, _)| !membership.has_run.contains_key(key)).collect();
    if !unknown.is_empty() {
        let others =
            unless_denied(Parent::all(context, &parent.namespace).await)?.unwrap_or_default();
        let runs = BTreeSet::from_iter(others.iter().flat_map(|other| other.membership().has_run));
        unknown.retain(|key, fingerprint| runs.contains(&(key.clone(), fingerprint.clone())));
    }
    let has_learned = !unknown.is_empty();
    membership.has_run.extend(unknown);
    Ok(has_learned)
}

/// The live members of a bundle, each with its title as a `kubernetes_object`.
async fn members(context: &Context<'_>, parent: &Parent) -> Result<Listing<(Key, String)>> {
    let (Reach { kinds, namespaces }, mut members) = (&parent.reach, Listing::default());
    let Membership { bundle, former_id, .. } = parent.membership();
    let lists = kinds.iter().map(async |kind| {
        let Some(Served { collection, namespaced }) =
            discovery::known(context, &KindName::parse(kind)).await?
        else {
            return Ok(Vec::new());
        };
        // A survey is outside the run's log, so an earlier list would lack the run's writes.
        let select = |namespace| {
            view::list(context, &collection, namespace, Filter::Label(PART_OF), Age::Now)
        };
        let tables = match select(None).await {
            Err(error) if error.kind == ErrorKind::Denied && namespaced => {
                try_join_all(namespaces.iter().map(|it| select(Some(it)))).await?
            }
            table => vec![table?],
        };
        let ids = || former_id.iter().chain([&bundle.id]);
        let found = tables.iter().flat_map(|table| ids().flat_map(|id| table.find(&BUNDLES, id)));
        Ok(found
            .map(|it| (collection.identity_of(&it), collection.title(it.namespace(), it.name())))
            .collect())
    });
    for listed in join_all(lists).await {
        listed.map_or_else(
            |error: Error| members.gaps.push(error.message),
            |it| members.items.extend(it),
        );
    }
    Ok(members)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_installation_is_told_from_an_upgrade() {
        let reach = |text: &str| Reach {
            kinds: text.split_whitespace().take(1).map(|_| "Secret".into()).collect(),
            namespaces: text.split_whitespace().map(String::from).collect(),
        };
        for (was, had, namespace, needed, expected) in [
            (Some("prod"), "prod", Some("prod"), "prod more", false),
            (Some("prod"), "prod other", Some("prod"), "prod more", false),
            (Some("prod"), "prod", Some("staging"), "staging", true),
            (Some("prod"), "prod shared", Some("staging"), "staging shared", true),
            (Some("prod"), "prod", None, "default", true),
            (Some(""), "prod", Some("prod"), "prod", false),
            (Some(""), "prod kube-system", None, "staging kube-system", true),
            (Some(""), "prod shared", None, "staging shared", true),
            (None, "prod shared", Some("staging"), "staging shared", true),
            (None, "shared", Some("prod"), "prod shared", false),
            (Some("prod"), "prod", Some("staging"), "", true),
            (Some("prod"), "prod", None, "", false),
        ] {
            let found = is_elsewhere(was, &reach(had), namespace, &reach(needed));
            assert_eq!(found, expected, "{was:?} {had} to {namespace:?} {needed}");
        }
    }
}
