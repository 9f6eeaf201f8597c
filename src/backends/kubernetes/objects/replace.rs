//! Replacing a whole object, so that the new one keeps all that the old one had.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::live::{self, Live};
use super::update::{self, Comparison};
use super::wanted::{TIME_TO_LIVE, Wanted};
use super::write::{self, Destination};
use super::{compare, guards, legacy, merge, obstacles, plan, schema};
use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::kinds::BuiltIn;
use crate::backends::kubernetes::api::object::{Object, VOLUMES};
use crate::backends::kubernetes::api::{rejection, requests, tree};
use crate::backends::kubernetes::cluster::storage::{self, Binding};
use crate::backends::kubernetes::lifecycle::losses::{self, DATA, Impact};
use crate::backends::kubernetes::lifecycle::replacement::{
    self, Committed, Journal, Planned, Record, Replacement, Strategy, trial,
};
use crate::backends::kubernetes::ownership::fields::NONE;
use crate::backends::kubernetes::ownership::managers::{self, Manager, Managers};
use crate::model::{Loss, NO_LOSS, Plan, Result, Verdict, enumerate};
use crate::transport::http::Request;

pub async fn plan(context: &Context<'_>, wanted: &Wanted, old: &Live) -> Result<Plan<Replacement>> {
    let (collection, kind) = (&old.collection, old.built_in());
    let before: Value = old.object.parse()?;
    let (declared, new) = successor(context, wanted, old).await?;
    let is_volume = kind == BuiltIn::PersistentVolume;
    let document = schema::load(context, collection).await?;
    // A redacted value, for one, can only be had from the old object.
    let needs_old = plan::respelled(context, wanted, document.of(collection), &json!({})).is_err();
    let is_saved = is_volume || old.is_unfinished() || needs_old || has_more_than(&new, &declared);
    let new = Destination::of(old).object(if is_saved { &new } else { &declared });
    let after = Object::new(&new)?;

    let Impact { mut losses, cascade, orphans, .. } =
        losses::of_replacement(context, collection, &old.object).await?;
    let mut claim = None;
    if is_volume {
        claim = storage::bound_claim(context, &old.object).await?;
        let released = Binding::of(&old.object)?.filter(|_| claim.is_none());
        losses.extend(
            released.map(|claim| Loss::own_data(format!("it holds the data of claim {claim}"))),
        );
    } else if kind == BuiltIn::PersistentVolumeClaim && storage::is_bound(&old.object)? {
        let volume = storage::volume_name(&old.object)?.unwrap_or_default();
        losses.push(Loss::own_data(format!("a new claim won't get its volume {volume}")));
    }
    let lost = lost_fields(context, &before, &new);
    losses.extend(
        (!lost.is_empty()).then(|| {
            Loss::foreign(format!("it would lose what others added: {}", lost.join(", ")))
        }),
    );

    let policy = is_volume.then(|| old.policy_before_replacement()).transpose()?;
    let mut record = Record::new(&old.object, policy, new);
    record.is_forced = !is_volume && !losses.is_empty();
    if is_saved {
        record.managed_fields = tree::items(&before["metadata"]["managedFields"]).into();
    }
    let replacement =
        Planned::plan(context, collection, &old.object, record, is_saved, old.journal.as_ref())
            .await?;
    losses.extend(replacement.loss.clone());

    let mut steps = replacement.steps(vec!["create it anew".into()], claim.as_ref());
    let orphans = Vec::from_iter(orphans.iter().map(ToString::to_string));
    steps.extend(enumerate("leave without an owner the object", orphans.iter().map(|it| &**it)));
    let mut plan = Plan { steps, cascade, ..Plan::new(Replacement::Begin(replacement), losses) };
    guards::check(context, collection, Some(&old.object), &after, &mut plan).await?;
    Ok(plan)
}

/// Returns the declared fields, and the fields of the new object: the declared ones plus all that anyone
/// wrote into the old object. Defaults are left to the server.
async fn successor(context: &Context<'_>, wanted: &Wanted, old: &Live) -> Result<(Value, Value)> {
    let (kind, before) = (old.built_in(), old.object.parse::<Value>()?);
    let document = schema::load(context, &old.collection).await?;
    let schema = document.of(&old.collection);
    let mut declared = plan::respelled(context, wanted, schema, &before)?;
    let is_unrecorded = wanted.awaits_record(context.declarant.membership);
    legacy::add_selector(kind, &mut declared);
    let comparison = Comparison::new(context, wanted, old, schema)?;
    comparison.marking.put(&mut declared, |_| true);

    let managers = Managers::of(&before, context.owner());
    let layout = managers.except(&[]);
    let merged = comparison.adopted();
    let mut full = live::comparable(layout.extract(&merged));
    // Data that was applied as `stringData` has no owner, and is no default.
    for field in DATA {
        merged.get(field).into_iter().for_each(|data| tree::set(&mut full, &[field], data.clone()));
    }
    for path in live::made_for_instance(kind, &before) {
        tree::take(&mut full, &path);
    }
    if is_unrecorded {
        [&mut declared, &mut full]
            .into_iter()
            .for_each(|fields| drop(tree::take(fields, TIME_TO_LIVE)));
    }
    // The fallback, should the server reject `full`: what is declared, and the attributes that are unmanaged.
    let mut least = declared.clone();
    let omitted = old.declarable()?;
    for (field, value) in tree::entries(&omitted).filter(|(field, _)| wanted.omits(field)) {
        tree::set(&mut least, &[field], value.clone());
        if full.get(field).is_none() {
            tree::set(&mut full, &[field], value.clone());
        }
    }
    merge::overlay(&mut full, &declared, Some(&Comparison::layout_of(&managers)));
    if kind == BuiltIn::Service {
        keep_node_ports(&mut full, &before);
    }
    if kind == BuiltIn::PersistentVolume
        && declared.pointer("/spec/persistentVolumeReclaimPolicy").is_none()
    {
        json_patch::merge(&mut full, &replacement::policy_patch(&old.policy_before_replacement()?));
    }

    // A field carried over from the old object may clash with a declared one.
    let destination = Destination::of(old);
    let attempt = async |fields: &Value| {
        trial::creation(context, &old.collection, &old.object, &destination.object(fields)).await
    };
    if let Ok(Err(rejection)) = attempt(&full).await {
        obstacles::clear(&rejection, &mut full, &declared, &layout, &managers.only(&[]));
        if let Ok(Err(_)) = attempt(&full).await {
            full = least;
        }
    }
    Ok((declared, full))
}

/// Keeps a Service's node ports. The server chose them, but firewalls and clients may rely on them.
fn keep_node_ports(new: &mut Value, old: &Value) {
    if !["NodePort", "LoadBalancer"].iter().any(|it| new["spec"]["type"] == *it) {
        return;
    }
    let number = |port: &Value| {
        (port["port"].as_u64(), port["protocol"].as_str().unwrap_or("TCP").to_owned())
    };
    for port in tree::items_mut(new, "/spec/ports").iter_mut().filter(|it| it["nodePort"].is_null())
    {
        let same = tree::items(&old["spec"]["ports"]).iter().find(|it| number(it) == number(port));
        if let Some(node_port) = same.and_then(|it| it.get("nodePort")) {
            tree::set(port, &["nodePort"], node_port.clone());
        }
    }
}

fn has_more_than(new: &Value, declared: &Value) -> bool {
    let differences = compare::differences(declared, new, &NONE);
    differences.iter().any(|change| !tree::is_empty(&change.to))
}

/// The paths of the fields that others added to `object`, and that `new` lacks.
fn lost_fields(context: &Context<'_>, object: &Value, new: &Value) -> Vec<String> {
    let managers = Managers::of(object, context.owner());
    let others =
        managers.only(&[Manager::Applier, Manager::Editor, Manager::Peer, Manager::Volume]);
    if others.is_leaf() {
        return Vec::new();
    }
    let mut theirs = live::comparable(others.extract(object));
    live::SERVER_MADE.iter().for_each(|path| drop(tree::take(&mut theirs, path)));
    let differences = compare::differences(&theirs, new, &managers.except(&[])).into_iter();
    differences
        .filter(|it| it.to.is_null() && !tree::is_empty(&it.from))
        .map(|it| it.path)
        .collect()
}

/// The plan for a replacement whose old object is deleted.
pub async fn resume(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Live,
    journal: &Journal,
) -> Result<Plan<Replacement>> {
    let (saved, mut committed) =
        (&journal.record.object, Committed::resume(&live.collection, journal));
    let mut changes = vec![Journal::change("finished")];
    if live.object.is_saved() && live.object.metadata().uid != journal.record.old_uid {
        // The new object stands. What the declaration asks of it is shown now, but judged and done afterwards.
        let new = Live::new(live.collection.clone(), live.object.clone());
        changes.extend(match update::drift(context, wanted, &new).await {
            Ok(Verdict::NeedsReplacement(changes) | Verdict::Write(Plan { changes, .. })) => {
                changes
            }
            _ => Vec::new(),
        });
        return Ok(Plan { changes, ..Plan::new(Replacement::Finish(committed), NO_LOSS) });
    }
    let (before, resumed) =
        (Object::new(saved)?, resumed(context, wanted, live, &journal.record).await?);
    let mut as_it_was = saved.clone();
    tree::set(
        &mut as_it_was,
        &["metadata", "managedFields"],
        journal.record.managed_fields.clone(),
    );
    let ownership = managers::ownership(&live.collection, &Object::new(&as_it_was)?)?;
    // A change to a volume, or to what others hold, has to be judged, which takes an object that stands.
    if live.collection != VOLUMES
        && ownership.overruled(context.owner()).is_empty()
        && !matches!(
            trial::creation(context, &live.collection, &before, &resumed).await,
            Ok(Err(_))
        )
    {
        committed.record.object = resumed;
    }
    let after = Object::new(&committed.record.object)?;
    changes.extend(plan::presented(
        wanted,
        compare::differences(saved, &committed.record.object, &NONE),
    ));
    let mut plan = Plan { changes, ..Plan::new(Replacement::Finish(committed), NO_LOSS) };
    guards::check(context, &live.collection, Some(&before), &after, &mut plan).await?;
    Ok(plan)
}

/// The object that a resumed replacement ends with. The declaration may have changed since, and
/// whoever can write the journal must not get to override it.
async fn resumed(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Live,
    record: &Record,
) -> Result<Value> {
    let saved = &record.object;
    let document = schema::load(context, &live.collection).await?;
    let declared = plan::respelled(context, wanted, document.of(&live.collection), saved)?;
    let managers = Managers::of(
        &json!({ "metadata": { "managedFields": record.managed_fields } }),
        context.owner(),
    );
    let mut fields = saved.clone();
    merge::overlay(&mut fields, &declared, Some(&Comparison::layout_of(&managers)));
    ["apiVersion", "kind"].iter().for_each(|key| drop(tree::take(&mut fields, &[key])));
    tree::take(&mut fields, &["metadata", "namespace"]);
    Ok(Destination::of(live).object(&fields))
}

/// The strategy for an object that is declared as a whole.
pub struct Whole<'a> {
    pub wanted: &'a Wanted,
    pub old: &'a Live,
}

#[async_trait]
impl Strategy for Whole<'_> {
    fn direct_creation(&self, context: &Context<'_>, record: &Record) -> Option<Request> {
        (record.managed_fields.is_null() && self.old.journal.is_none())
            .then(|| Destination::of(self.old).create(context, &record.object))
    }

    /// Gives each field back to whoever wrote it, so that a later run removes only what it declared.
    async fn settle(
        &self,
        context: &Context<'_>,
        record: &Record,
        mut object: Object,
    ) -> Result<Object> {
        let collection = &self.old.collection;
        if !tree::items(&record.managed_fields).is_empty() {
            let patch = json!({ "metadata": { "managedFields": record.managed_fields } });
            object = rejection::send(context, &requests::amend(collection, &object, patch)).await?;
        }
        let new = Live::new(collection.clone(), object);
        let document = schema::load(context, collection).await?;
        let mut fields =
            Comparison::new(context, self.wanted, &new, document.of(collection))?.fields;
        if new.built_in() == BuiltIn::PersistentVolume {
            // The policy stays Retain until the volume's claim is seen bound again.
            tree::take(&mut fields, &["spec", "persistentVolumeReclaimPolicy"]);
        }
        let request = write::take_over(context, &new, &fields);
        if self.old.journal.as_ref().is_some_and(|it| it.is_committed(&self.old.object)) {
            let tried = rejection::submit(context, &requests::dry_run(request.clone())).await?;
            let content = |it: &Object| it.parse().map(live::comparable).ok();
            // A declaration that has changed since has to be judged first.
            if tried.ok().and_then(|after| content(&after)) != content(&new.object) {
                return Ok(new.object);
            }
        }
        rejection::send(context, &request).await
    }
}
