//! Finding drift. The server decides what a write would change, so that its defaults and spellings
//! never look like differences; it is asked only when the answer isn't plain.

use serde_json::Value;

use super::fields::Fields;
use super::live::{self, CREATED_MARK, Live};
use super::owners::{Owner, Owners};
use super::rejection::{self, Rejection, Verdict};
use super::schema::Schema;
use super::wanted::Wanted;
use super::write::{self, Action};
use super::{Context, compare, hazards, legacy, merge, plan, schema, tree};
use crate::http::Request;
use crate::kubernetes::{Object, client};
use crate::resource::{Change, Error, ErrorKind, Plan, Result};

/// How often an object that changes while it is being compared is read anew.
const REREADS: usize = 5;

pub async fn plan(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Live,
) -> Result<Option<Plan<Action>>> {
    let mut live = live.clone();
    for _ in 0..REREADS {
        match plan_once(context, wanted, &live).await {
            Err(error) if error.kind == ErrorKind::Conflict => {
                let now = context.client.get(
                    &live.collection,
                    live.object.namespace(),
                    live.object.name(),
                );
                live.object = now.await?.ok_or(error)?;
            }
            planned => return planned,
        }
    }
    plan_once(context, wanted, &live).await
}

async fn plan_once(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Live,
) -> Result<Option<Plan<Action>>> {
    let metadata = live.object.metadata();
    if metadata.deletion_timestamp.is_some() {
        let holders =
            metadata.finalizers.iter().map(|name| format!(", held by the finalizer {name}"));
        return Err(Error::refused(format!("it is being deleted{}", holders.collect::<String>()))
            .hint("It is created anew once it is gone"));
    }
    let current: Value = live.object.parse()?;
    let owners = Owners::of(&current);
    let mut update = Update { context, wanted, live, current, owners, fields: Value::Null };
    // Most declarations are spelled as the server would, and need no schema.
    if update.declare(Schema::default())? {
        return Ok(None);
    }
    if update.declare(schema::load(context, &live.collection).await?.of(&live.collection))? {
        return Ok(None);
    }
    update.ask_server().await
}

/// One comparison of a declaration with a live object.
struct Update<'a> {
    context: &'a Context<'a>,
    wanted: &'a Wanted,
    live: &'a Live,
    current: Value,
    owners: Owners,
    /// What to apply: the declared fields, and those of ours that are to stay as they are.
    fields: Value,
}

impl Update<'_> {
    /// Works out `fields`, and says whether the object plainly has them already.
    fn declare(&mut self, schema: Schema<'_>) -> Result<bool> {
        let mut fields = plan::respelled(self.wanted, schema, &self.current)?;
        let removable = self.owners.removable(&fields);
        let kind = self.live.built_in();
        if legacy::derived_selector(kind, &fields).is_some()
            && removable.at(legacy::SELECTOR).is_some()
            && !self.selects_template(&fields)
        {
            legacy::add_selector(kind, &mut fields);
        }
        let omitted = removable.keys.keys().filter(|field| self.wanted.omits(field));
        let omitted: Vec<[&str; 1]> = omitted.map(|field| [field.as_str()]).collect();
        for path in omitted.iter().map(|path| &path[..]).chain(self.never_dropped()) {
            if let (None, Some(ours), Some(value)) =
                (tree::get(&fields, path), removable.at(path), tree::get(&self.current, path))
            {
                tree::set(&mut fields, path, ours.extract(value));
            }
        }
        tree::drop_if_empty(&mut fields, &["metadata"]);
        let ours = self.owners.only(&[Owner::Us]);
        let settled = match ours.is_leaf() {
            true => tree::is_empty(&fields),
            false => compare::is_settled(&fields, &self.current, &ours, schema),
        };
        self.fields = fields;
        Ok(settled)
    }

    /// The fields that keep their live value when a declaration drops them. Removing them would
    /// scale a workload to one pod, orphan its pods, or free a bound volume for any claim.
    fn never_dropped(&self) -> Vec<tree::Path<'static>> {
        let own: &[tree::Path<'static>] = match self.live.built_in() {
            "Deployment" | "ReplicaSet" | "ReplicationController" | "StatefulSet" => {
                &[&["spec", "replicas"], legacy::SELECTOR]
            }
            "DaemonSet" | "Job" => &[legacy::SELECTOR],
            "PersistentVolumeClaim" => &[&["spec", "volumeName"]],
            "PersistentVolume" if self.current.pointer("/spec/claimRef/uid").is_some() => &[
                &["spec", "claimRef"],
                &["spec", "claimRef", "uid"],
                &["spec", "claimRef", "resourceVersion"],
            ],
            _ => &[],
        };
        [own, &[CREATED_MARK]].concat()
    }

    /// Whether the live selector still matches the declared template.
    fn selects_template(&self, fields: &Value) -> bool {
        let labels = &fields["spec"]["template"]["metadata"]["labels"];
        tree::entries(&self.current["spec"]["selector"]["matchLabels"])
            .all(|(key, value)| labels[key] == *value)
    }

    async fn ask_server(&self) -> Result<Option<Plan<Action>>> {
        let Self { owners, fields, .. } = self;
        let ours = owners.only(&[Owner::Us]);
        let applied = self.merged(&ours, &owners.except(&[Owner::Us]));
        let adopted = self
            .merged(&owners.removable(fields), &owners.except(&[Owner::Us, Owner::Predecessor]));
        // An apply can't remove a predecessor's fields, and turns what it empties in a custom resource
        // into null. If the object can't do without those fields, the declaration is a partial one.
        if (adopted != applied || ours.is_emptied_by(fields))
            && let Ok(after) = self.try_rewrite(&adopted).await?
        {
            return self.conclude(&after, Some(adopted)).await;
        }
        let request = client::dry_run(write::apply_to(self.live, fields));
        let rejection = match rejection::submit(self.context, &request).await? {
            Ok(after) => return self.conclude(&after, None).await,
            Err(rejection) => rejection,
        };
        if rejection.is_about_immutable_fields() {
            return Ok(Some(self.immutable(&rejection, applied)));
        }
        if let Err(verdict) = self.try_rewrite(&applied).await? {
            let mut cleared = applied.clone();
            let protected = owners.only(&[Owner::Applier, Owner::Volume]);
            verdict.clear_obstacles(&mut cleared, fields, &self.layout(), &protected);
            if cleared != applied
                && let Ok(after) = self.try_rewrite(&cleared).await?
            {
                return self.conclude(&after, Some(cleared)).await;
            }
        }
        Err(rejection.error)
    }

    fn layout(&self) -> Fields {
        self.owners.except(&[])
    }

    /// The live object with the declared values, and without the removable fields that were dropped.
    fn merged(&self, removable: &Fields, protected: &Fields) -> Value {
        let mut object = self.current.clone();
        // `metadata` itself is never dropped.
        let declared = write::Destination::of(self.live).object(&self.fields);
        merge::prune(&mut object, &declared, removable, protected);
        let mut layout = self.layout();
        layout.keys.entry("metadata".into()).or_default().keys.entry("name".into()).or_default();
        merge::overlay(&mut object, &self.fields, Some(&layout));
        object
    }

    async fn try_rewrite(&self, object: &Value) -> Result<Verdict> {
        let request = client::dry_run(write::rewrite(self.live, &self.current, object));
        rejection::submit(self.context, &request).await
    }

    fn differences(&self, after: Value) -> Vec<Change> {
        let layout = Fields::union([&self.layout(), &Owners::of(&after).except(&[])]);
        compare::differences(
            &live::comparable(self.current.clone()),
            &live::comparable(after),
            &layout,
        )
    }

    async fn conclude(
        &self,
        after: &Object,
        rewritten: Option<Value>,
    ) -> Result<Option<Plan<Action>>> {
        let after: Value = after.parse()?;
        let hazards =
            hazards::of_update(self.context, self.live.built_in(), &self.current, &after).await?;
        let changes = plan::presented(self.wanted, self.differences(after));
        let rewrite = rewritten.map(|object| write::rewrite(self.live, &self.current, &object));
        Ok(Plan::update(changes, self.action(rewrite)).map(|plan| plan.hazards(hazards)))
    }

    /// A plan that the engine refuses, or turns into a replacement.
    fn immutable(&self, rejection: &Rejection, merged: Value) -> Plan<Action> {
        let mut changes = self.differences(merged);
        for cause in &rejection.causes {
            let mut inside = changes.iter_mut().filter(|it| cause.forbids(&it.path)).peekable();
            match inside.peek() {
                Some(_) => inside.for_each(|change| change.immutable = true),
                None => changes.push(Change {
                    immutable: true,
                    ..Change::new(&cause.field, "its live value", "the declared one")
                }),
            }
        }
        Plan { changes: plan::presented(self.wanted, changes), ..Plan::new(self.action(None)) }
    }

    fn action(&self, rewrite: Option<Request>) -> Action {
        Action::Update { live: self.live.clone(), rewrite, fields: self.fields.clone() }
    }
}
