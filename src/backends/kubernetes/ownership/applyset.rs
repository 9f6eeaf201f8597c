//! A bundle's inventory: its record, and the objects that name it among their holders.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use backon::{ConstantBuilder, Retryable};

use super::footprint::{Footprint, Reach};
use super::members::{self, Search};
use super::record::{HOME, Parent};
use crate::backends::kubernetes::Client;
use crate::backends::kubernetes::api::{Context, DEFAULT_NAMESPACE, Identity, OBJECT_TYPE, Object};
use crate::engine::{Backend, Common, Declaration, Inventory, Record, Session, Survey, Update};
use crate::model::{
    Attributes, Error, ErrorKind, Export, Key, Listing, Loss, Membership, Relations, Result,
    enumerate, unless_denied,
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
        let connection = session.connect(&self.target).await?;
        let context = &connection.bookkeeping(self.owner.as_deref());
        let all = Parent::all(context, self.namespace.as_deref().unwrap_or(HOME)).await?;
        let own = all.iter().filter(|it| it.data.owner.as_deref() == context.owner());
        own.map(Parent::export).collect()
    }

    async fn read(
        &self,
        context: &Context<'_>,
        owner: Option<&str>,
        reach: &Reach,
    ) -> Result<Parent> {
        Parent::read(context, owner, &self.name, self.namespace.as_deref(), reach).await
    }

    async fn write(&self, context: &Context<'_>, update: &Update<'_>) -> Result<Vec<Key>> {
        let Update { change: record, membership, .. } = update;
        let reach = match record {
            Record::Widen { declared: keys, .. }
            | Record::Withdraw { declared: keys, .. }
            | Record::Narrow { kept: keys, .. } => Reach::of(keys.iter().copied()),
            Record::Remove => Reach::default(),
        };
        let parent = self.read(context, context.owner(), &reach).await?;
        let mut present = parent.clone();
        if parent.data.former.is_some() || membership.former_id.is_some() {
            let former = self.read(context, None, &reach).await?;
            present = if parent.exists() { present } else { former.clone() };
            // The ownerless record is removed first, as nothing will refer to it after the next write.
            if matches!(record, Record::Remove) || membership.former_id.is_none() {
                former.remove(context).await?;
            }
        }
        let mut gained = Vec::new();
        let (reach, footprint) = match record {
            Record::Widen { declared, written } => {
                let footprint = present.footprint.with(written.iter().copied());
                let new = members::writable(context, &footprint, declared.iter().copied()).await;
                gained.extend(new.into_iter().cloned());
                (reach.with(&present.reach), footprint.with(&gained))
            }
            Record::Withdraw { refused, .. } => (present.reach, present.footprint.without(refused)),
            Record::Narrow { kept, keeps_unseen } => {
                let earlier = present.footprint.earlier.filter(|_| *keeps_unseen);
                let footprint = Footprint::within(earlier).with(kept.iter().copied());
                (footprint.reach(), footprint)
            }
            Record::Remove => return parent.remove(context).await.map(|()| gained),
        };
        parent.write(context, membership, self.namespace.as_deref(), &reach, &footprint).await?;
        Ok(gained)
    }
}

#[async_trait(?Send)]
impl Inventory for ApplySet {
    async fn show(&self, session: &Session) -> Result<Option<Export>> {
        let connection = session.connect(&self.target).await?;
        let context = &connection.bookkeeping(self.owner.as_deref());
        let parent = self.read(context, context.owner(), &Reach::default()).await?;
        parent.exists().then(|| parent.export()).transpose()
    }

    async fn survey(
        &self,
        session: &Session,
        declared: &[&Relations],
        finds_former_members: bool,
    ) -> Result<Survey> {
        let connection = session.connect(&self.target).await?;
        let context = &connection.bookkeeping(self.owner.as_deref());

        let keys: BTreeSet<_> = declared.iter().flat_map(|relations| relations.keys()).collect();
        let identities = || declared.iter().map(|relations| &relations.identity);
        let needed = Reach::of(identities());
        let is_declared = |member: &Object| keys.contains(&member.identity());
        let mut parent = self.read(context, context.owner(), &needed).await?;
        // A bundle that has just got an owner takes over the members of its ownerless record. All of those must
        // still be declared: otherwise that may be another catalog's bundle, with the same name.
        if !parent.exists() && context.owner().is_some() {
            let former = self.read(context, None, &needed).await?;
            let Search { found, gaps, denials, .. } = members::find(context, &former).await;
            let is_whole = gaps.is_empty() && denials.is_empty();
            if !found.is_empty() && is_whole && found.iter().all(is_declared) {
                parent.data.former = Some(former.id());
                (parent.reach, parent.footprint) = (former.reach, former.footprint);
            }
        }
        let Search { found, gaps, denials, unseen } = match finds_former_members {
            true => members::find(context, &parent).await,
            false => Search::default(),
        };
        let titles = found.iter().filter(|it| !is_declared(it)).map(|it| Identity::of(it).title());
        let removal = |title| Declaration::new(OBJECT_TYPE, title, Attributes::new()).removal();
        let former_members = Listing { items: titles.map(removal).collect(), gaps };
        let mut membership = parent.membership();
        let has_learned = learn_of_runs(context, &parent, declared, &mut membership).await?;
        let namespace = self.namespace.as_deref();
        let is_current =
            needed.clone().with(&parent.reach) == parent.reach && !parent.is_for_another(namespace);
        let (was, had) = (parent.data.namespace.as_deref(), parent.footprint.reach());
        let places = had.namespaces.iter().map(String::as_str);
        let doubt = enumerate("a bundle of this name is installed in the namespace", places)
            .filter(|_| is_elsewhere(was, &had, namespace, &needed))
            .map(|it| Loss::unseen(it).hint("Use another name for each installation"));
        let (exists, doubts) = (parent.exists(), Vec::from_iter(doubt));
        let is_complete = exists
            && is_current
            && !has_learned
            && members::writable(context, &parent.footprint, identities()).await.is_empty();
        let is_too_wide = (finds_former_members && parent.footprint.exceeds(identities()))
            || (parent.footprint.earlier.is_some() && !denials.is_empty());
        Ok(Survey {
            membership,
            exists,
            is_complete,
            is_too_wide,
            doubts,
            former_members,
            denials,
            unseen,
        })
    }

    async fn record(&self, session: &Session, update: Update<'_>) -> Result<Vec<Key>> {
        let connection = session.connect::<Client>(&self.target).await?;
        let reading = connection.bookkeeping(self.owner.as_deref());
        let context = &Context { noop: update.noop, ..reading };
        context.client.check_writable()?;
        // Each write is conditional, and the read before it shows whether a lost one has landed.
        let at_once = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(4);
        (|| self.write(context, &update)).retry(at_once).when(Error::may_retry).await
    }

    async fn missing_rights(&self, session: &Session) -> Result<Vec<String>> {
        let connection = session.connect(&self.target).await?;
        let context = &connection.bookkeeping(self.owner.as_deref());
        match self.read(context, context.owner(), &Reach::default()).await {
            Err(error) if error.kind == ErrorKind::Denied => {
                Ok(vec![format!("to read a bundle's record: {}", error.message)])
            }
            parent => parent?.missing_rights(context).await,
        }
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
    let home = namespace.unwrap_or(DEFAULT_NAMESPACE);
    let is_other = match was {
        Some(was) => was != namespace.unwrap_or_default() && (has_left || has_entered),
        None => has_left && new.contains(home) && !old.contains(home),
    };
    let keeps_home = namespace.is_some_and(|it| old.contains(it) && new.contains(it));
    is_other || (has_left && has_entered && !keeps_home)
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
