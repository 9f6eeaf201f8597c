//! What a purge or prune writes to an object that it doesn't delete.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::backends::kubernetes::api::client::Context;
use crate::backends::kubernetes::api::kinds::BuiltIn;
use crate::backends::kubernetes::api::object::{Collection, Metadata, Object, SECRETS};
use crate::backends::kubernetes::api::{rejection, requests, tree};
use crate::backends::kubernetes::cluster::view;
use crate::backends::kubernetes::ownership::managers::{self, Manager, Managers};
use crate::backends::kubernetes::ownership::marks::{self, Marks};
use crate::model::{Change, NO_LOSS, Ownership, Plan, Release, Result};
use crate::transport::http::Request;

/// The field manager of the marks that a catalog leaves behind for others.
const CARETAKER: &str = "tautline-marks";

pub async fn plan(
    context: &Context<'_>,
    collection: &Collection,
    object: &Object,
    release: Release,
) -> Result<Plan<Request>> {
    let (marks, current) = (Marks::of(collection, object), object.parse::<Value>()?);
    let left = match release {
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
    if release == Release::LetGo && (!has_sibling || *collection == SECRETS) {
        let manager = managers::field_manager(context.owner());
        if left.is_created && !left.is_kept && !left.is_other_tools && !holds_data(collection) {
            new = without_fields_of(context, &manager, collection, object).await?.unwrap_or(new);
            let mut gone =
                Managers::of(&current, context.owner()).only(&[Manager::Us]).missing_from(&new);
            gone.retain_metadata(|key| !marks::is_mark(key));
            changes.extend(gone.paths().into_iter().map(|path| Change::new(path, "declared", ())));
        }
        tree::take(
            &mut new,
            &["metadata", "annotations", &marks::labels_annotation(context.owner())],
        );
        // While our entry stands, the remaining owners can't change the values that it has. Those that it alone
        // has pass to the caretaker, or they would look like a stranger's.
        let (ours, mut entries): (Vec<_>, Vec<_>) =
            tree::items(&current["metadata"]["managedFields"]).iter().cloned().partition(|it| {
                it["manager"] == CARETAKER
                    || (it["manager"] == manager && it["operation"] == "Apply")
            });
        let mut left_behind = json!({});
        ours.iter().for_each(|entry| json_patch::merge(&mut left_behind, &entry["fieldsV1"]));
        entries.iter().for_each(|entry| subtract(&mut left_behind, &entry["fieldsV1"]));
        json_patch::merge(&mut left_behind, &marking.field_set());
        entries.extend(left.is_tracked().then(|| {
            json!({
                "manager": CARETAKER,
                "operation": "Update",
                "apiVersion": collection.api_version,
                "fieldsType": "FieldsV1",
                "fieldsV1": left_behind,
            })
        }));
        // The server takes an empty list for "no change".
        let entries = if entries.is_empty() { json!([{}]) } else { entries.into() };
        tree::set(&mut new, &["metadata", "managedFields"], entries);
    }
    json_patch::merge(&mut new, &marking.patch());
    marking.put(&mut new, |_| true);
    changes.extend(changes.is_empty().then(|| Change::new("owner", context.owner(), ())));
    let request = requests::rewrite(CARETAKER, collection, object, &current, &new);
    Ok(Plan {
        changes,
        projection: view::projection(&Object::new(&new)?),
        ..Plan::new(request, NO_LOSS)
    })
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
fn holds_data(collection: &Collection) -> bool {
    use BuiltIn::{
        CustomResourceDefinition, Other, PersistentVolume, PersistentVolumeClaim, Secret,
        StatefulSet,
    };
    matches!(
        collection.built_in(),
        Secret
            | PersistentVolume
            | PersistentVolumeClaim
            | StatefulSet
            | CustomResourceDefinition
            | Other
    )
}

/// The object without what that manager alone has applied, if it can do without.
async fn without_fields_of(
    context: &Context<'_>,
    manager: &str,
    collection: &Collection,
    object: &Object,
) -> Result<Option<Value>> {
    let Metadata { name, namespace, uid, resource_version, .. } = object.metadata();
    let mut nothing = json!({
        "apiVersion": collection.api_version,
        "kind": collection.kind,
        "metadata": { "name": name, "namespace": namespace, "uid": uid, "resourceVersion": resource_version },
    });
    tree::drop_nulls(&mut nothing);
    let tried = rejection::submit(
        context,
        &requests::dry_run(requests::apply(manager, collection, &nothing)),
    )
    .await?;
    tried.ok().map(|after| after.parse()).transpose()
}
