//! The claim and the Secret that a volume has moved away from. Left alone, the one would be Lost for ever, and the
//! other keep a Ceph key where it is no longer wanted. The write that moves the volume lists them in an annotation,
//! so that the next run takes over from one that is killed.

use itertools::Itertools;
use serde_json::{Value, json};

use super::credentials::has_more_than_a_key;
use super::persistent::Write;
use super::spec::{Reference, Spec};
use super::volume::Volume;
use crate::backends::kubernetes::api::{CLAIMS, Context, Object, SECRETS, VOLUMES, split_title};
use crate::backends::kubernetes::cluster::{storage, users, view};
use crate::backends::kubernetes::lifecycle::removal::Removal;
use crate::backends::kubernetes::ownership::managers;
use crate::model::{
    Change, Intent, Key, Loss, LossKind, NO_LOSS, OnPurge, Plan, Result, Verdict, unless_denied,
};

/// Each as `Kind namespace/name`, with commas between. It is stored on users' servers, so it never changes.
const ANNOTATION: &str = "tautline/leftovers";

/// The merge patch that lists what a volume leaves behind by following its declaration.
pub fn note(live: &Volume, spec: &Spec) -> Value {
    let claim = spec.reservation().unwrap_or_else(|| live.claim());
    let secret = live.backing.source.with(spec).secret_ref.map(|it| it.beside(claim.as_ref()));
    let old_claim = live.claim().filter(|old| claim.as_ref().is_some_and(|new| new != old));
    let old_secret = live.secret().filter(|old| spec.key.is_some() && Some(old) != secret.as_ref());
    let keys = [old_claim.map(|it| it.key(&CLAIMS)), old_secret.map(|it| it.key(&SECRETS))];
    let earlier = live.object.annotation(ANNOTATION).map(String::from);
    match earlier.into_iter().chain(keys.iter().flatten().map(Key::to_string)).join(",") {
        list if list.is_empty() => json!({}),
        list => json!({ "metadata": { "annotations": { ANNOTATION: list } } }),
    }
}

pub fn are_noted(volume: &Object) -> bool {
    volume.annotation(ANNOTATION).is_some()
}

/// Adds to a verdict the removal of what the volume has left, or is about to.
pub async fn plan(
    context: &Context<'_>,
    live: Option<&Volume>,
    verdict: Verdict<Write>,
) -> Result<Verdict<Write>> {
    let mut plan = match (verdict, live) {
        (Verdict::Write(plan), _) => plan,
        (Verdict::InSync, Some(Volume { object, .. })) if are_noted(object) => {
            let write = Write::Send { old: Some(object.clone()), request: None, key: None };
            let changes = vec![Change::resumption("move", "begun", "finished")];
            Plan { changes, projection: object.projection(), ..Plan::new(write, NO_LOSS) }
        }
        (verdict, _) => return Ok(verdict),
    };
    if let Some(volume) = plan.projection.as_ref().and_then(|it| it.downcast_ref::<Object>()) {
        for key in removable(context, volume).await?.iter().map(Object::key) {
            plan.steps.push(format!("delete the former {key}"));
            plan.changes.push(Change::new(format!("former {key}"), "present", "absent"));
        }
    }
    Ok(plan.into())
}

/// Removes what a written volume has left, and returns the volume without the list.
pub async fn clear(context: &Context<'_>, volume: Object) -> Result<Object> {
    if !are_noted(&volume) {
        return Ok(volume);
    }
    for object in removable(context, &volume).await? {
        let key = object.key();
        let removal = Removal::plan(context, object.into()).await?;
        let own = [LossKind::OwnData, LossKind::SecretValue];
        let is_other =
            |it: &&Loss| !own.contains(&it.kind) && !it.cleared_by.contains(&volume.identity());
        if let Some(loss) = removal.losses.iter().find(is_other) {
            warn(context, &volume, &key, &told(loss));
        } else if let Some(dependent) = removal.cascade.first() {
            warn(context, &volume, &key, &format!("it would take along {dependent}"));
        } else if unless_denied(removal.write.apply(context).await)?.is_none() {
            warn(context, &volume, &key, "the credentials may not delete it");
        }
    }
    let (attempts, uid) = (10, volume.uid().to_owned());
    let patch = json!({ "metadata": { "annotations": { ANNOTATION: null } } });
    let send = async |it: Object| it.patch(patch.clone()).quiet().send(context).await;
    context.client.despite_conflicts(attempts, volume, |now| now.uid() == uid, send).await
}

/// Those of a volume's leftovers that can go without a loss. Warns of the others.
async fn removable(context: &Context<'_>, volume: &Object) -> Result<Vec<Object>> {
    let Some(list) = volume.annotation(ANNOTATION) else { return Ok(Vec::new()) };
    let (now, mut going) = (Volume::require(volume)?, Vec::new());
    for (kind, title) in list.split(',').unique().filter_map(|it| it.split_once(' ')) {
        let (kind, current) = match kind == CLAIMS.kind {
            true => (&CLAIMS, now.claim()),
            false => (&SECRETS, now.secret()),
        };
        let place @ (namespace, name) = split_title(title);
        let key = kind.identity(namespace, name);
        let is_named = context.ledger.intent(&key).is_some_and(|it| it != Intent::Purge);
        if is_named || current == Some(Reference::new(namespace, name)) {
            continue;
        }
        let Some(found) = unless_denied(view::get(context, kind, place).await)? else {
            warn(context, volume, &key, "the credentials may not read it");
            continue;
        };
        let Some(object) = found.filter(|it| !it.is_terminating()) else { continue };
        if object.is(&CLAIMS) && storage::volume_name(&object)?.as_deref() != Some(volume.name()) {
            continue;
        }
        let mut uses = users::losses(context, &object).await?;
        uses.retain(|it| !it.cleared_by.contains(&volume.identity()));
        // Of several volumes that move away from one Secret, the last takes it.
        let is_declared = |it: &Key| it.kind == VOLUMES.kind && context.ledger.intent(it).is_some();
        match obstacle(context, &object, &uses)? {
            None => going.push(object),
            Some(_) if uses.iter().any(|it| it.cleared_by.iter().any(is_declared)) => {}
            Some(why) => warn(context, volume, &key, &why),
        }
    }
    Ok(going)
}

/// Why a leftover has to stay, if it does.
pub fn obstacle(context: &Context<'_>, object: &Object, uses: &[Loss]) -> Result<Option<String>> {
    Ok(match managers::ownership(object)?.on_purge(context.declarant) {
        OnPurge::Leave => Some("nothing shows that this catalog created it".into()),
        OnPurge::Release(why) => Some(why.into()),
        OnPurge::Delete if has_more_than_a_key(object)? => Some("it has other entries too".into()),
        OnPurge::Delete => uses.first().map(told),
    })
}

fn told(Loss { clause, subject, .. }: &Loss) -> String {
    std::iter::once(clause).chain(subject).join(" ")
}

fn warn(context: &Context<'_>, volume: &Object, leftover: &Key, why: &str) {
    let state = if leftover.kind == CLAIMS.kind { "without a volume" } else { "with its key" };
    context.warnings.add(format!(
        "volume '{}' leaves {leftover} behind {state}, as {why}. To remove it, declare it absent",
        volume.name()
    ));
}
