//! Replacing a whole object, so that the new one keeps all that the old one had.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::plan::{self, Write};
use super::schema::{self, Schema};
use super::update::{self, Comparison};
use super::wanted::{TIME_TO_LIVE, Wanted};
use super::{compare, guards, legacy, live, merge, obstacles};
use crate::backends::kubernetes::api::{BuiltIn, CLAIMS, Context, Identity, Object, VOLUMES, tree};
use crate::backends::kubernetes::cluster::storage::{self, Binding};
use crate::backends::kubernetes::lifecycle::live::Live;
use crate::backends::kubernetes::lifecycle::losses::{self, DATA};
use crate::backends::kubernetes::lifecycle::replacement::{
    Journal, Planned, Record, Replacement, Saving, Strategy, abandoned, journal, policy_patch,
    trial,
};
use crate::backends::kubernetes::ownership::apply;
use crate::backends::kubernetes::ownership::fields::{Fields, NONE};
use crate::backends::kubernetes::ownership::managers::{self, Managers};
use crate::backends::kubernetes::rbd::embedded;
use crate::backends::kubernetes::rbd::race::{self, Holdings};
use crate::model::{Loss, Plan, Result, Verdict};

pub async fn plan(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<Plan<Write>> {
    let (old, before) = (&live.object, live.object.value()?);
    let (is_volume, document) = (old.is(&VOLUMES), schema::load(context, old.collection()).await?);
    let schema = document.of(old.collection());
    let (declared, full) = successor(context, wanted, live, schema).await?;
    // A redacted value, for one, can only be had from the old object.
    let needs_old = plan::respelled(context, wanted, schema, &json!({})).is_err();
    let is_unfinished = live.journal.is_some() || journal::is_marked(old);
    let is_saved = is_volume || is_unfinished || needs_old || has_more_than(&full, &declared);
    let mut new = Identity::of(old).object(if is_saved { &full } else { &declared });
    if is_volume {
        embedded::label(&mut new);
    }
    let after = Object::new(old.collection(), &new)?;

    let Plan { write: abandoned, mut losses, cascade, steps: orphaning, .. } =
        losses::of_replacement(context, old, &new).await?;
    let mut claim = None;
    if is_volume {
        claim = storage::bound_claim(context, old).await?;
        let released = Binding::of(old)?.filter(|_| claim.is_none());
        losses
            .extend(released.map(|it| Loss::own_data(format!("it holds the data of claim {it}"))));
    } else if old.is(&CLAIMS) && storage::is_bound(old)? {
        let volume = storage::volume_name(old)?.unwrap_or_default();
        losses.push(Loss::own_data(format!("a new claim won't get its volume {volume}")));
    }
    let lost = lost_fields(context, old, &before, &new).join(", ");
    if !lost.is_empty() {
        losses.push(Loss::foreign(format!("it would lose what others added: {lost}")));
    }

    let policy = is_volume.then(|| live.policy_before_replacement()).transpose()?;
    let mut record = Record::new(old, policy, new);
    record.abandoned = abandoned.iter().map(|it| it.uid().into()).collect();
    record.is_forced = !is_volume && !losses.is_empty();
    let writes_image = !Holdings::of(context, &after).await?.is_empty();
    let saving = match is_saved {
        true => Saving::Needed,
        false if writes_image || !abandoned.is_empty() => Saving::IfAllowed,
        false => Saving::No,
    };
    if saving != Saving::No {
        record.managed_fields = tree::items(&before["metadata"]["managedFields"]).into();
    }
    let plan = Planned::plan(context, live.clone(), record, saving).await?;

    let steps =
        [plan.write.steps(vec!["create it anew".into()], claim.as_ref()), orphaning].concat();
    let plan = Plan { steps, cascade, losses: [losses, plan.losses].concat(), ..plan };
    guards::check(context, Some(old), &after, Write::replacing(live, plan.map(Replacement::Begin)))
        .await
}

/// Returns the declared fields, and the fields of the new object: the declared ones plus all that anyone
/// wrote into the old object. Defaults are left to the server.
async fn successor(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Live,
    schema: Schema<'_>,
) -> Result<(Value, Value)> {
    let (old, kind, before) = (&live.object, live.object.built_in(), live.object.value()?);
    let mut declared = plan::respelled(context, wanted, schema, &before)?;
    legacy::add_selector(kind, &mut declared);
    let comparison = Comparison::new(context, wanted, old, schema)?;
    comparison.marking.put(&mut declared, |_| true);

    let managers = Managers::of(&before, context.owner());
    let layout = managers.all();
    let merged = comparison.adopted();
    let mut full = live::comparable(layout.extract(&merged));
    // Data that was applied as `stringData` has no owner, and is no default.
    for field in DATA {
        merged.get(field).into_iter().for_each(|data| tree::set(&mut full, &[field], data.clone()));
    }
    for path in live::made_for_instance(kind, &before) {
        tree::take(&mut full, &path);
    }
    if wanted.awaits_record(context) {
        tree::take(&mut declared, TIME_TO_LIVE);
        tree::take(&mut full, TIME_TO_LIVE);
    }
    // The fallback, should the server reject `full`: what is declared, and the attributes that are unmanaged.
    let mut least = declared.clone();
    let omitted = live::declarable(old)?;
    for (field, value) in tree::entries(&omitted).filter(|(field, _)| wanted.omits(field)) {
        tree::set(&mut least, &[field], value.clone());
        if full.get(field).is_none() {
            tree::set(&mut full, &[field], value.clone());
        }
    }
    merge::overlay(&mut full, &declared, Some(&managers.layout()));
    if kind == BuiltIn::Service {
        keep_node_ports(&mut full, &before);
    }
    if old.is(&VOLUMES) && declared["spec"]["persistentVolumeReclaimPolicy"].is_null() {
        json_patch::merge(&mut full, &policy_patch(&live.policy_before_replacement()?));
    }

    // A field carried over from the old object may clash with a declared one.
    let identity = Identity::of(old);
    let attempt = async |it: &Value| trial::creation(context, old, &identity.object(it)).await;
    if let Ok(Err(rejection)) = attempt(&full).await {
        obstacles::clear(&rejection, &mut full, &declared, &layout, &NONE);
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
    let protocol = |port: &Value| port["protocol"].as_str().unwrap_or("TCP").to_owned();
    let number = |port: &Value| (port["port"].as_u64(), protocol(port));
    let ports = tree::items_mut(new, "/spec/ports").iter_mut();
    for port in ports.filter(|it| it["nodePort"].is_null()) {
        let same = tree::items(&old["spec"]["ports"]).iter().find(|it| number(it) == number(port));
        let Some(node_port) = same.and_then(|it| it.get("nodePort")) else { continue };
        tree::set(port, &["nodePort"], node_port.clone());
    }
}

fn has_more_than(new: &Value, declared: &Value) -> bool {
    let differences = compare::differences(declared, new, &NONE);
    differences.iter().any(|change| !tree::is_empty(&change.to))
}

/// The paths of the fields that others added to `object`, and that `new` lacks.
fn lost_fields(context: &Context<'_>, old: &Object, object: &Value, new: &Value) -> Vec<String> {
    let managers = Managers::of(object, context.owner());
    let data = losses::data_among(old, managers.by_strangers());
    let others = Fields::union([&managers.added(), &data]);
    let mut theirs = live::comparable(others.part_of(object));
    live::SERVER_MADE.iter().for_each(|path| drop(tree::take(&mut theirs, path)));
    let differences = compare::differences(&theirs, new, &managers.all()).into_iter();
    let lost = differences.filter(|it| it.to.is_null() && !tree::is_empty(&it.from));
    lost.map(|it| it.path).collect()
}

/// The plan for a replacement whose old object is deleted.
pub async fn resume(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Live,
    journal: &Journal,
) -> Result<Plan<Write>> {
    let (Record { object: saved, old_uid, managed_fields, .. }, object) =
        (&*journal.record, &live.object);
    let finish = |new: &Value, changes| {
        let mut plan = Replacement::finish(live, journal, new.clone())?;
        plan.changes.extend::<Vec<_>>(changes);
        Ok(Write::replacing(live, plan))
    };
    if object.is_saved() && object.uid() != old_uid {
        // The new object stands. What the declaration asks of it is shown now, but judged and done afterwards.
        return match update::drift(context, wanted, object).await {
            Ok(Verdict::NeedsReplacement(changes)) => finish(saved, changes),
            Ok(Verdict::Write(plan)) => finish(saved, plan.changes),
            _ => finish(saved, Vec::new()),
        };
    }
    // The declaration may have changed since, and whoever can write the journal must not get to override it.
    let before = Object::new(object.collection(), saved)?;
    let as_it_was = before.patched(&json!({ "metadata": { "managedFields": managed_fields } }))?;
    let document = schema::load(context, object.collection()).await?;
    let declared = plan::respelled(context, wanted, document.of(object.collection()), saved)?;
    let mut fields = saved.clone();
    merge::overlay(&mut fields, &declared, Some(&Managers::of(&as_it_was.value()?, None).layout()));
    for path in [&["apiVersion"][..], &["kind"], &["metadata", "namespace"]] {
        tree::take(&mut fields, path);
    }
    let resumed = Identity::of(object).object(&fields);
    // A change to a volume, or to what others hold, has to be judged, which takes an object that stands.
    let takes_changes = !object.is(&VOLUMES)
        && managers::ownership(&as_it_was)?.overruled(context.owner()).is_empty()
        && !matches!(trial::creation(context, &before, &resumed).await, Ok(Err(_)));
    let new = if takes_changes { &resumed } else { saved };
    let mut plan =
        finish(new, plan::presented(wanted, saved, compare::differences(saved, new, &NONE)))?;
    plan.cascade = abandoned::left(context, object, journal).await?;
    guards::check(context, Some(&before), &Object::new(object.collection(), new)?, plan).await
}

/// The strategy for an object that is declared as a whole.
pub struct Whole<'a> {
    pub wanted: &'a Wanted,
    /// Whether an earlier run has deleted the old object.
    pub is_resumed: bool,
}

#[async_trait(?Send)]
impl Strategy for Whole<'_> {
    async fn confirm(&self, context: &Context<'_>, old: &Object, journal: &Journal) -> Result<()> {
        race::confirm_journal(context, old, journal).await
    }

    /// Gives each field back to whoever wrote it, so that a later run removes only what it declared.
    async fn settle(&self, context: &Context<'_>, record: &Record, new: Object) -> Result<Object> {
        let patch = json!({ "metadata": { "managedFields": record.managed_fields } });
        let has_managers = !tree::items(&record.managed_fields).is_empty();
        let new = if has_managers { new.amend(patch).send(context).await? } else { new };
        let document = schema::load(context, new.collection()).await?;
        let mut fields =
            Comparison::new(context, self.wanted, &new, document.of(new.collection()))?.fields;
        if new.is(&VOLUMES) {
            // The policy stays Retain until the volume's claim is seen bound again.
            tree::take(&mut fields, &["spec", "persistentVolumeReclaimPolicy"]);
        }
        let apply = apply::take_over(context, &new, &fields);
        let content = |it: &Object| it.value().map(live::comparable).ok();
        // A declaration that has changed since has to be judged first.
        if self.is_resumed
            && apply.dry_run().submit(context).await?.ok().and_then(|it| content(&it))
                != content(&new)
        {
            return Ok(new);
        }
        apply.send(context).await
    }
}
