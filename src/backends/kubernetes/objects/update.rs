//! Finding drift. A dry run shows what a write would change, so that the server's defaults and spellings
//! never look like differences. It is skipped when our managed fields already match the declaration.

use serde_json::{Value, json};

use super::places::Places;
use super::plan::{self, Write};
use super::schema::{self, Schema};
use super::wanted::{Spelling, Wanted};
use super::{
    claim, compare, guards, immutable, legacy, live, merge, mismatch, obstacles, placeholders,
    replace, restart,
};
use crate::backends::kubernetes::api::{
    BuiltIn, Context, Identity, Object, Rejection, SELECTOR, Validated, tree,
};
use crate::backends::kubernetes::cluster::discovery;
use crate::backends::kubernetes::lifecycle::live::Live;
use crate::backends::kubernetes::lifecycle::losses::{DATA, data_among};
use crate::backends::kubernetes::lifecycle::removal;
use crate::backends::kubernetes::lifecycle::replacement::{Journal, Replacement};
use crate::backends::kubernetes::ownership::apply;
use crate::backends::kubernetes::ownership::fields::Fields;
use crate::backends::kubernetes::ownership::managers::{Manager, Managers, Takeover};
use crate::backends::kubernetes::ownership::marks::{self, Marking, Marks};
use crate::model::{
    Change, DeclarationFacts, ErrorKind, Holder, Loss, OTHER_TOOL, Plan, Result, Verdict, enumerate,
};

pub async fn plan(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<Verdict<Write>> {
    if let Some(journal) = live.committed() {
        return Ok(replace::resume(context, wanted, live, journal).await?.into());
    }
    if live.object.is_terminating() {
        return Ok(removal::under_way(&live.object));
    }
    if let Some(volume) = &wanted.volume {
        claim::check(context, volume, &live.object).await?;
    }
    Ok(match (drift(context, wanted, &live.object).await?, Replacement::call_off(live)) {
        (verdict, None) => restart::plan(context, &live.object, verdict)?,
        (Verdict::NeedsReplacement(changes), _) => {
            Verdict::NeedsReplacement([changes, vec![Journal::change("begun anew")]].concat())
        }
        (_, Some(plan)) => Write::replacing(live, plan).into(),
    })
}

pub async fn drift(context: &Context<'_>, wanted: &Wanted, old: &Object) -> Result<Verdict<Write>> {
    let (attempts, look) = (6, |it| compare(context, wanted, it));
    context.client.despite_conflicts(attempts, old.clone(), |_| true, look).await
}

async fn compare(context: &Context<'_>, wanted: &Wanted, live: Object) -> Result<Verdict<Write>> {
    // Most declarations are spelled as the server would, and need no schema.
    if Comparison::new(context, wanted, &live, Schema::default())?.is_settled {
        return Ok(Verdict::InSync);
    }
    let document = schema::load(context, live.collection()).await?;
    let schema = document.of(live.collection());
    let comparison = Comparison::new(context, wanted, &live, schema)?;
    if comparison.is_settled {
        return Ok(Verdict::InSync);
    }
    // The warnings of a dry run that finds nothing to do would be repeated on every run.
    let earlier = context.warnings.take();
    let (kind, ask) = (&wanted.identity.kind, || comparison.ask_server(schema));
    let is_pending = || plan::pending_definition(context, kind).is_some();
    let verdict = match discovery::retry_after_definition_change(context, kind, ask).await {
        Err(error) if mismatch::is_repeat(&error) => {
            let is_met = mismatch::holds(&comparison.current, &comparison.fields, schema);
            if is_met { Ok(Verdict::InSync) } else { Err(error) }
        }
        Err(error) if error.kind == ErrorKind::Rejected && is_pending() => {
            plan::check_against_definition(wanted, schema, &comparison.fields)?;
            comparison.conclude(&Object::new(live.collection(), &comparison.adopted())?, None).await
        }
        verdict => verdict,
    };
    let new = Some(context.warnings.take()).filter(|_| !matches!(verdict, Ok(Verdict::InSync)));
    earlier.into_iter().chain(new.into_iter().flatten()).for_each(|it| context.warnings.add(it));
    verdict
}

/// One comparison of a declaration with a live object.
pub struct Comparison<'a> {
    context: &'a Context<'a>,
    wanted: &'a Wanted,
    live: &'a Object,
    current: Value,
    managers: Managers,
    marks: Marks,
    /// What to apply: the declared fields, and those of ours that are to stay as they are.
    pub fields: Value,
    /// The marks that `fields` includes.
    pub marking: Marking,
    /// True if the object is known to match `fields`, without a dry run.
    is_settled: bool,
}

impl<'a> Comparison<'a> {
    pub fn new(
        context: &'a Context<'a>,
        wanted: &'a Wanted,
        live: &'a Object,
        schema: Schema<'_>,
    ) -> Result<Self> {
        let (current, marks) = (live.value()?, Marks::of(live));
        let managers = Managers::of(&current, context.owner());
        let (fields, marking, is_settled) = Default::default();
        let mut new =
            Self { context, wanted, live, current, managers, marks, fields, marking, is_settled };
        new.is_settled = new.declare(schema)?;
        Ok(new)
    }

    /// Works out `fields` and `marking`, and returns the value for `is_settled`.
    fn declare(&mut self, schema: Schema<'_>) -> Result<bool> {
        let mut fields = plan::respelled(self.context, self.wanted, schema, &self.current)?;
        let removable = self.removable(&fields, &[Manager::Predecessor, Manager::Creator]);
        let kind = self.live.built_in();
        if legacy::derived_selector(kind, &fields).is_some()
            && removable.at(SELECTOR).is_some()
            && !self.selects_template(&fields)
        {
            legacy::add_selector(kind, &mut fields);
        }
        let omitted = removable.keys.keys().filter(|field| self.wanted.omits(field));
        let omitted: Vec<&str> = omitted.map(String::as_str).collect();
        for path in omitted.iter().map(std::slice::from_ref).chain(self.never_dropped().to_vec()) {
            let live = removable.at(path).zip(tree::get(&self.current, path));
            if let Some((ours, value)) = live.filter(|_| tree::get(&fields, path).is_none()) {
                tree::set(&mut fields, path, ours.extract(value));
            }
        }
        if let Some(volume) = &self.wanted.volume {
            tree::overlay(&mut fields, &self.claim_fields(volume));
        }
        marks::strip(&mut fields);
        let ours = self.managers.ours();
        let facts = DeclarationFacts {
            is_new: false,
            is_whole: self.wanted.spelling == Spelling::Content,
            covers_ownerless: self.managers.unowned().is_within(&fields),
            drops_values: kind == BuiltIn::Secret
                && ours.key("data").is_some_and(|keys| !keys.is_within(&fields["data"])),
        };
        self.marking = self.marks.declared(self.context, facts);
        if let Value::Object(kept) = self.siblings_keys(&ours).part_of(&self.current) {
            let declared = std::mem::replace(&mut fields, kept.into());
            self.overlay(&mut fields, &declared);
        }
        self.marking.put(&mut fields, |path| ours.at(path).is_some());
        tree::drop_if_empty(&mut fields, &["metadata"]);
        let settled = match ours.is_leaf() {
            true => tree::is_empty(&fields),
            false => compare::is_settled(&fields, &self.current, &ours, schema),
        };
        self.fields = fields;
        self.record_sensitive();
        Ok(settled && self.marking.changes.is_empty())
    }

    /// Adds new places of Sensitive values to the object's record. For an object without one, that alone is no
    /// change.
    fn record_sensitive(&mut self) {
        let (recorded, declared) = (Places::of(self.live), &self.wanted.sensitive);
        if recorded.covers(declared) {
            return;
        }
        let (old, new) = (recorded.annotation(), recorded.with(declared).annotation());
        if self.live.metadata().annotations.contains_key(marks::SENSITIVE) {
            let change = Change::new("sensitive", old, &new);
            self.marking.changes.push(Change { is_consequence: true, ..change });
        }
        self.marking.set_sensitive(new);
        self.marking.put(&mut self.fields, |_| false);
    }

    /// What a claim's `volume` stands for: the spec as any catalog has declared it, so that one with a new owner takes
    /// it over, and the volume's name if the claim has none.
    fn claim_fields(&self, volume: &str) -> Value {
        let mut declared = self.managers.only(&[Manager::Us, Manager::Unowned, Manager::Peer]);
        declared.keys.retain(|field, _| field == "spec");
        let mut fields =
            if declared.is_leaf() { json!({}) } else { declared.extract(&self.current) };
        if self.current["spec"]["volumeName"] != volume {
            tree::set(&mut fields, &["spec", "volumeName"], volume.into());
        }
        fields
    }

    /// Those of our keys that another holder may have declared, as all holders of one owner share a field manager.
    fn siblings_keys(&self, ours: &Fields) -> Fields {
        let declarant = self.context.declarant;
        let holders = self.marking.ownership.holders.iter();
        let mut siblings =
            holders.filter(|it| it.owner.as_deref() == declarant.owner && !declarant.is(it));
        let has_sibling = match self.live.built_in() {
            BuiltIn::Secret => siblings.next().is_some(),
            // An ownerless catalog's hold never ends, so it protects only what can't be written again.
            BuiltIn::ConfigMap => siblings.any(|it| *it != Holder::default()),
            _ => false,
        };
        let mut fields = ours.clone();
        fields.keys.retain(|field, _| has_sibling && DATA.contains(&field.as_str()));
        fields
    }

    /// The fields that go if `declared` lacks them: ours, and at first also what `formers` wrote, unless that is
    /// data, or belongs to a tool that is still in charge.
    fn removable(&self, declared: &Value, formers: &[Manager]) -> Fields {
        let (ours, is_ours_to_take) = (self.managers.ours(), !self.marks.ownership.is_other_tools);
        let inherited = self.managers.inherited(declared, formers).filter(|_| is_ours_to_take);
        let Some(mut inherited) = inherited else { return ours };
        let made = live::SERVER_MADE.iter().chain(&live::BOOKKEEPING);
        made.for_each(|path| inherited.remove(path));
        Fields::union([&ours, &inherited.without(&data_among(self.live, inherited.clone()))])
    }

    /// The fields that keep their live value when a declaration drops them. Without its `claimRef`,
    /// a bound volume would be free for any claim.
    fn never_dropped(&self) -> &'static [tree::Path<'static>] {
        let is_bound = self.live.built_in() == BuiltIn::PersistentVolume
            && self.current.pointer("/spec/claimRef/uid").is_some();
        match is_bound {
            true => &[
                &["spec", "claimRef"],
                &["spec", "claimRef", "uid"],
                &["spec", "claimRef", "resourceVersion"],
            ],
            false => self.wanted.identity.kind.rules().never_dropped,
        }
    }

    /// Whether the live selector still matches the declared template.
    fn selects_template(&self, fields: &Value) -> bool {
        let labels = &fields["spec"]["template"]["metadata"]["labels"];
        tree::entries(&self.current["spec"]["selector"]["matchLabels"])
            .all(|(key, value)| labels[key] == *value)
    }

    async fn ask_server(&self, schema: Schema<'_>) -> Result<Verdict<Write>> {
        let Self { managers, fields, .. } = self;
        let ours = managers.ours();
        let (applied, adopted) =
            (self.merged(&ours, &managers.except(&[Manager::Us])), self.adopted());
        // The apply is tried even if a rewrite is needed, because it follows the rewrite and must not fail then.
        let apply = apply::update(self.context, self.live, fields).dry_run();
        let tried = match apply.submit(self.context).await {
            Err(error) if mismatch::is_mismatch(&error) => return Err(error),
            tried => tried,
        };
        // A rewrite is needed in two cases: an apply can't remove a predecessor's fields, and in a custom
        // resource it turns an emptied hash or list into null. If the server rejects the rewrite, the
        // declaration is taken to be partial, and those fields stay.
        if (adopted != applied || ours.is_emptied_by(fields))
            && let Ok(after) = self.try_rewrite(&adopted).await?
        {
            return self.conclude(&after, Some(adopted)).await;
        }
        let rejection = match tried? {
            Ok(after) => return self.conclude(&after, None).await,
            Err(rejection) => rejection,
        };
        if immutable::is_the_only_fault(&rejection, schema) {
            return Ok(Verdict::NeedsReplacement(self.immutable(&rejection, applied)));
        }
        if let Err(verdict) = self.try_rewrite(&applied).await? {
            let mut cleared = applied.clone();
            let protected = managers.only(&[Manager::Applier, Manager::Peer, Manager::Volume]);
            obstacles::clear(&verdict, &mut cleared, fields, &managers.all(), &protected);
            // The second candidate drops the undeclared fields that the object's creator wrote, such as a
            // Service's old port.
            let replaceable = self.removable(fields, &[Manager::Predecessor, Manager::Creator]);
            for candidate in [cleared, self.merged(&replaceable, &self.protected())] {
                if candidate != applied
                    && let Ok(after) = self.try_rewrite(&candidate).await?
                {
                    return self.conclude(&after, Some(candidate)).await;
                }
            }
        }
        Err(rejection.error)
    }

    /// The fields that stay even if a declaration drops them.
    fn protected(&self) -> Fields {
        let marks = Fields::parse(&self.marking.field_set());
        let others = Fields::union([&self.managers.added(), &self.managers.unowned(), &marks]);
        placeholders::without_injected(&self.wanted.identity.kind, others)
    }

    /// The object as it should be: with the declared values, and without the undeclared fields that we or a
    /// predecessor such as `kubectl apply` once applied.
    pub fn adopted(&self) -> Value {
        self.merged(&self.removable(&self.fields, &[Manager::Predecessor]), &self.protected())
    }

    /// The live object with the declared values, and without the removable fields that were dropped.
    fn merged(&self, removable: &Fields, protected: &Fields) -> Value {
        let mut object = self.current.clone();
        // `metadata` itself is never dropped.
        let declared = Identity::of(self.live).object(&self.fields);
        merge::prune(&mut object, &declared, removable, protected);
        self.overlay(&mut object, &self.fields);
        object
    }

    fn overlay(&self, fields: &mut Value, others: &Value) {
        merge::overlay(fields, others, Some(&self.managers.layout()));
    }

    async fn try_rewrite(&self, object: &Value) -> Result<Validated> {
        self.live.rewrite(object)?.dry_run().submit(self.context).await
    }

    fn differences(&self, after: Value) -> Vec<Change> {
        let layout = Fields::union([&self.managers.all(), &Managers::of(&after, None).all()]);
        let [from, to] = [self.current.clone(), after].map(live::comparable);
        compare::differences(&from, &to, &layout)
    }

    async fn conclude(&self, after: &Object, rewritten: Option<Value>) -> Result<Verdict<Write>> {
        let Self { context, live, .. } = self;
        let result: Value = after.parse()?;
        let managers = Managers::of(&result, context.owner());
        let changes = self.differences(result.clone());
        let rolls_pods = changes.iter().any(|change| change.path.starts_with("spec.template"));
        let mut changes = plan::presented(self.wanted, &self.current, changes);
        let alters = !changes.is_empty();
        changes.extend(self.marking.changes.clone());
        if changes.is_empty() {
            let newcomer = context.owner().filter(|_| self.managers.is_newly_shared(&managers));
            let Some(owner) = newcomer else { return Ok(Verdict::InSync) };
            changes.push(Change::new("owner", (), owner));
        }
        let rewrite = rewritten.map(|object| live.rewrite(&object)).transpose()?;
        // Where another owner has the same value, the live spelling is applied, so that the field is shared
        // and not taken.
        let shared = self.managers.respelled(&managers, &self.current, &result);
        let (mut fields, unmarking) = (self.fields.clone(), self.marking.removals());
        if !shared.is_leaf() {
            self.overlay(&mut fields, &shared.extract(&self.current));
        }
        let write = Write::Update { live: Object::clone(live), rewrite, fields, unmarking };
        let losses = if alters { self.losses(&managers, &result) } else { Vec::new() };
        let plan = Plan { covers_refresh: rolls_pods, ..Plan::new(write, losses) };
        Ok(guards::check(context, Some(live), after, plan).await?.changing(changes))
    }

    /// What others lose. Taking a field from a tool that can write it again is only a warning.
    fn losses(&self, managers: &Managers, after: &Value) -> Vec<Loss> {
        let theirs = data_among(self.live, self.managers.by_strangers());
        let dropped = theirs.missing_from(after).without(&theirs.missing_from(&self.current));
        let loss = |path| Loss::foreign("it would drop someone else's value in the field").of(path);
        let mut losses = Vec::from_iter(dropped.paths().into_iter().map(loss));
        losses.extend(self.marks.ownership.is_other_tools.then(|| Loss::held(OTHER_TOOL)));
        let takeovers = self.managers.takeovers(managers, &self.current, after);
        for Takeover { owner, manager, paths } in takeovers {
            let fields = enumerate("field", paths.iter().map(String::as_str)).unwrap_or_default();
            match owner {
                Some(owner) => losses.push(Loss::held(format!("the owner '{owner}' wants another value in the {fields}"))),
                None => self.context.warnings.add(format!(
                    "{}: the field manager {manager} has declared the {fields}, and may change it back",
                    self.wanted.identity.key()
                )),
            }
        }
        losses
    }

    /// Every difference. Those that the server refuses to make in place are marked immutable.
    fn immutable(&self, rejection: &Rejection, merged: Value) -> Vec<Change> {
        let mut changes = self.differences(merged);
        for cause in &rejection.causes {
            let covers = |change: &Change| immutable::forbids(cause, &change.path);
            changes.iter_mut().for_each(|change| change.immutable |= covers(change));
            if !changes.iter().any(covers) {
                let change = Change::new(&cause.field, "its live value", "the declared one");
                changes.push(Change { immutable: true, ..change });
            }
        }
        plan::presented(self.wanted, &self.current, changes)
    }
}
