//! Asks every configured target what depends on a back end.

use futures::future::join_all;
use itertools::Itertools;

use super::{AnyBackend, Session};
use crate::model::{Inquiry, Ledger, Listing, Result, Usage, Usages, Warnings};

/// The run on whose behalf the question is asked. `()` stands for none.
pub trait Asker {
    /// The targets in which the run declares something on that back end.
    fn targets(&self, _backend: &str) -> Vec<String> {
        Vec::new()
    }

    /// What the run declares and has done in a target.
    fn ledger<'a>(&'a self, _target: &'a str) -> Box<dyn Ledger + 'a> {
        Box::new(())
    }

    fn is_noop(&self) -> bool {
        true
    }
}

impl Asker for () {}

/// What depends on `backend` in the target `own`.
pub async fn ask(
    session: &Session,
    backend: &str,
    own: &str,
    asker: &dyn Asker,
    inquiry: Inquiry<'_>,
) -> Usages {
    let (mut all, warnings) = (Usages::default(), Warnings::default());
    let configured = session.targets_using(own).unwrap_or_else(|error| {
        all.unasked.push(format!("the targets can't be read: {}", error.message));
        Vec::new()
    });
    for dependent in session.registry.dependents_of(backend) {
        let declared = asker.targets(dependent.name());
        let is_due = |it: &&String| declared.contains(it) || dependent.is_configured(session, it);
        // The resource's own target is the first, so that its name stands for the others of its server.
        let targets = configured.iter().filter(is_due).sorted_by_key(|it| *it != own);
        for twins in by_server(session, dependent, targets.map(String::as_str).collect()).await {
            let mut answers = Vec::new();
            for target in &twins {
                answers.push(dependent.usages(session, target, asker, inquiry, &warnings).await);
            }
            all.servers += 1;
            merge(&mut all, dependent.name(), own, asker, &twins, answers);
        }
    }
    Usages { warnings: warnings.take(), ..all }
}

/// The targets, in groups that each lead to one server.
pub async fn by_server<'a>(
    session: &Session,
    backend: &dyn AnyBackend,
    targets: Vec<&'a str>,
) -> Vec<Vec<&'a str>> {
    if targets.len() == 1 {
        return vec![targets];
    }
    let mut groups: Vec<(Option<_>, Vec<_>)> = Vec::new();
    let ids = join_all(targets.iter().map(|target| backend.identify(session, target))).await;
    for (target, id) in targets.into_iter().zip(ids) {
        let is_same =
            |other: &Option<_>| id.iter().zip(other).any(|(ours, theirs)| ours.is(theirs));
        match groups.iter_mut().find(|(other, _)| is_same(other)) {
            Some((_, twins)) => twins.push(target),
            None => groups.push((id, vec![target])),
        }
    }
    groups.into_iter().map(|(_, twins)| twins).collect()
}

/// Adds what one server has answered through each of its targets, whose credentials may differ.
fn merge(
    all: &mut Usages,
    backend: &str,
    own: &str,
    asker: &dyn Asker,
    twins: &[&str],
    answers: Vec<Result<Listing<Usage>>>,
) {
    let ledgers = Vec::from_iter(twins.iter().map(|target| asker.ledger(target)));
    let is_whole =
        |answer: &Result<Listing<Usage>>| answer.as_ref().is_ok_and(|it| it.gaps.is_empty());
    let complete = ledgers.iter().zip(&answers).filter(|(_, answer)| is_whole(answer));
    let complete = Vec::from_iter(complete.map(|(ledger, _)| &**ledger));
    let is_answered = answers.iter().any(Result::is_ok);
    let mut found = Vec::new();
    for ((target, answer), ledger) in twins.iter().zip(answers).zip(&ledgers) {
        let clause = |why: &str| format!("{backend} on target '{target}' can't be asked: {why}");
        let Listing { items, gaps } = answer.unwrap_or_else(|error| {
            all.unasked.extend((!is_answered).then(|| clause(&error.message)));
            Listing::default()
        });
        all.gaps.extend(gaps.iter().filter(|_| complete.is_empty()).map(|gap| clause(gap)));
        // Only the target through which the run manages a thing knows what becomes of it.
        for usage in items {
            let has_step = |it: &dyn Ledger| usage.keys.iter().any(|key| it.step(key).is_some());
            if has_step(&**ledger) || !complete.iter().any(|other| has_step(*other)) {
                found.push((!usage.keys.iter().any(|key| ledger.intent(key).is_some()), usage));
            }
        }
    }
    found.sort_by_key(|(is_unmanaged, _)| *is_unmanaged);
    let elsewhere = twins.first().filter(|first| **first != own).map(|it| String::from(*it));
    let found = found.into_iter().map(|(_, usage)| usage).unique_by(|it| it.keys.clone());
    all.items.extend(found.map(|mut usage| {
        // Another server may have a thing with the same key, whose removal ends nothing here.
        usage.keys.retain(|key| ledgers.iter().any(|it| it.intent(key).is_some()));
        Usage { elsewhere: elsewhere.clone(), ..usage }
    }));
}
