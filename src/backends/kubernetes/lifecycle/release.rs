//! What a purge or prune writes to an object that it doesn't delete.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::backends::kubernetes::api::{
    BuiltIn, CLAIMS, Context, Mutation, Object, SECRETS, VOLUMES, tree,
};
use crate::backends::kubernetes::ownership::apply;
use crate::backends::kubernetes::ownership::managers::{self, Managers};
use crate::backends::kubernetes::ownership::marks::{self, CARETAKER, Marking, Marks};
use crate::model::{Change, NO_LOSS, Ownership, Plan, Release, Result};

pub async fn plan(context: &Context<'_>, object: &Object, how: Release) -> Result<Plan<Mutation>> {
    let (marks, current) = (Marks::of(object), object.value()?);
    let left = match how {
        Release::LetGo => marks.ownership.released(context.declarant),
        Release::MarkDropped => {
            let dropped_at = Timestamp::from_second(Timestamp::now().as_second()).ok();
            Ownership { dropped_at, ..marks.ownership.clone() }
        }
    };
    let (marking, mut new) = (marks.changed_to(left.clone()), current.clone());
    let mut changes = marking.changes.clone();
    let has_sibling = left.holders.iter().any(|holder| holder.owner.as_deref() == context.owner());
    // Another holder of our owner shares our field manager, and drops our fields once it is alone. A Secret's
    // values have to outlast that.
    if how == Release::LetGo && (!has_sibling || object.is(&SECRETS)) {
        if left.is_created && !left.is_kept && !left.is_other_tools && !holds_data(object) {
            new = without_our_fields(context, object).await?.unwrap_or(new);
            let ours = Managers::of(&current, context.owner()).ours();
            let gone = ours.missing_from(&new).without_marks().paths();
            changes.extend(gone.into_iter().map(|path| Change::new(path, "declared", ())));
        }
        let labels = marks::labels_annotation(context.owner());
        tree::take(&mut new, &["metadata", "annotations", &labels]);
        let entries = handed_over(context, object, &current, &marking);
        tree::set(&mut new, &["metadata", "managedFields"], entries);
    }
    json_patch::merge(&mut new, &marking.patch());
    marking.put(&mut new, |_| true);
    changes.extend(changes.is_empty().then(|| Change::new("owner", context.owner(), ())));
    let projection = Object::new(object.collection(), &new)?.projection();
    Ok(Plan { changes, projection, ..Plan::new(object.rewrite(&new)?.by(CARETAKER), NO_LOSS) })
}

/// The managed fields without our entry. While that stands, the remaining owners can't change the values that it
/// has. Those that it alone has pass to the caretaker, or they would look like a stranger's.
fn handed_over(context: &Context<'_>, object: &Object, whole: &Value, marking: &Marking) -> Value {
    let manager = managers::field_manager(context.owner());
    let is_ours = |it: &Value| it["manager"] == manager && it["operation"] == "Apply";
    let all = tree::items(&whole["metadata"]["managedFields"]).iter().cloned();
    let (ours, mut entries): (Vec<_>, Vec<_>) =
        all.partition(|it| is_ours(it) || it["manager"] == CARETAKER);
    let mut fields = json!({});
    ours.iter().for_each(|entry| json_patch::merge(&mut fields, &entry["fieldsV1"]));
    entries.iter().for_each(|entry| subtract(&mut fields, &entry["fieldsV1"]));
    json_patch::merge(&mut fields, &marking.field_set());
    if marking.ownership.is_tracked() {
        entries.push(json!({
            "manager": CARETAKER, "operation": "Update", "apiVersion": object.collection().api_version,
            "fieldsType": "FieldsV1", "fieldsV1": fields,
        }));
    }
    // The server takes an empty list for "no change".
    if entries.is_empty() { json!([{}]) } else { entries.into() }
}

/// Takes one set of fields from another, in the format of `managedFields`.
fn subtract(set: &mut Value, other: &Value) {
    let Value::Object(entries) = set else { return };
    entries.retain(|key, inner| {
        other.get(key).is_none_or(|theirs| {
            subtract(inner, theirs);
            !tree::is_empty(inner)
        })
    });
}

/// Whether an object could lose values, claims or other objects along with some of its fields.
fn holds_data(object: &Object) -> bool {
    use BuiltIn::{CustomResourceDefinition, Other, StatefulSet};
    [&SECRETS, &VOLUMES, &CLAIMS].contains(&object.collection())
        || matches!(object.built_in(), StatefulSet | CustomResourceDefinition | Other)
}

/// The object without what our manager alone has applied, if it can do without.
async fn without_our_fields(context: &Context<'_>, object: &Object) -> Result<Option<Value>> {
    let tried = apply::update(context, object, &json!({})).dry_run().submit(context).await?;
    tried.ok().map(|after| after.value()).transpose()
}
