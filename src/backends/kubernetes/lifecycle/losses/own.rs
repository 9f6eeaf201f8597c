//! What an object has to lose in itself.

use serde_json::{Value, json};

use crate::backends::kubernetes::api::{
    BuiltIn, Context, KindName, Metadata, Object, SECRETS, tree,
};
use crate::backends::kubernetes::cluster::storage;
use crate::backends::kubernetes::ownership::fields::Fields;
use crate::backends::kubernetes::ownership::managers::Managers;
use crate::model::{ErrorKind, Loss, LossKind, Result};

/// The fields that hold a Secret's or a ConfigMap's entries.
pub const DATA: [&str; 2] = ["data", "binaryData"];

/// The label and the annotation by which a ConfigMap asks OpenShift to inject certificates.
const INJECTIONS: [&str; 2] =
    ["config.openshift.io/inject-trusted-cabundle", "service.beta.openshift.io/inject-cabundle"];

/// The type of a Secret that the cluster fills, and can fill again.
pub const TOKEN: &str = "kubernetes.io/service-account-token";

/// The finalizers of the garbage collector. Any other is some controller's.
const COLLECTORS: [&str; 2] = ["foregroundDeletion", "orphan"];

/// What is lost even if the object is made again as it was.
pub async fn beyond_content(context: &Context<'_>, object: &Object) -> Result<Vec<Loss>> {
    let operated = Loss::own_data("its operator may destroy what it manages, by the finalizer");
    let losses = match object.built_in() {
        BuiltIn::PersistentVolume => storage::of_volume_removal(context, object).await,
        BuiltIn::PersistentVolumeClaim => storage::of_claim_removal(context, object).await,
        _ if is_snapshot(object) => Ok(vec![Loss::own_data("it is a snapshot, which holds data")]),
        BuiltIn::Other => Ok(finalizers(object).map(|name| operated.clone().of(name)).collect()),
        _ => Ok(Vec::new()),
    };
    let unseen = |cause| Loss::unseen(format!("what depends on it can't be seen: {cause}"));
    match losses {
        Err(error) if error.kind == ErrorKind::Denied => Ok(vec![unseen(error.message)]),
        losses => losses,
    }
}

pub fn is_snapshot(object: &Object) -> bool {
    let KindName { group, kind, .. } = object.kind();
    group.ends_with("snapshot.storage.k8s.io") && !kind.ends_with("Class")
}

/// Those of some controller or operator.
pub fn finalizers(object: &Object) -> impl Iterator<Item = &String> {
    object.metadata().finalizers.iter().filter(|it| !COLLECTORS.contains(&it.as_str()))
}

/// What no declaration could write again, of all that the object itself says.
pub fn content(object: &Object) -> Result<Vec<Loss>> {
    let whole = object.value()?;
    let managers = Managers::of(&whole, None);
    let loss = match object.built_in() {
        BuiltIn::Secret if whole["type"] == TOKEN => None,
        BuiltIn::Secret | BuiltIn::ConfigMap => return Ok(entries(object, &whole, &managers)),
        BuiltIn::StatefulSet => {
            let spec = &whole["spec"];
            let has_claims = !tree::items(&spec["volumeClaimTemplates"]).is_empty();
            (has_claims && spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete")
                .then(|| Loss::foreign("its claims would be deleted with it"))
        }
        BuiltIn::Node => Some(Loss::own_data("it is a node")),
        _ => says_something(&data_among(object, managers.by_strangers()).part_of(&whole))
            .then(|| Loss::own_data("someone else has written a part of its spec")),
    };
    Ok(Vec::from_iter(loss))
}

fn entries(object: &Object, whole: &Value, managers: &Managers) -> Vec<Loss> {
    let (Metadata { labels, annotations, .. }, ours) = (object.metadata(), managers.by_tautline());
    let is_injected =
        labels.keys().chain(annotations.keys()).any(|key| INJECTIONS.contains(&&**key));
    let paths = |field: &'static str| {
        tree::entries(&whole[field]).map(move |(key, _)| [field, key.as_str()])
    };
    let all = Vec::from_iter(DATA.into_iter().flat_map(paths));
    let theirs =
        all.iter().filter(|it| ours.at(*it).is_none() && !(is_injected && it[1].ends_with(".crt")));
    let values = Loss::new(LossKind::SecretValue, "it may have the only copy of its values");
    let theirs = theirs.map(|[_, key]| Loss::own_data("it holds someone else's key").of(key));
    theirs.chain(Some(values).filter(|_| object.is(&SECRETS) && !all.is_empty())).collect()
}

/// Those of an object's fields that count as the data of whoever wrote them.
pub fn data_among(object: &Object, mut fields: Fields) -> Fields {
    fields.keys.retain(|field, _| match object.built_in() {
        BuiltIn::Secret | BuiltIn::ConfigMap => DATA.contains(&field.as_str()),
        _ => object.kind().is_custom() && field != "metadata" && field != "status",
    });
    fields
}

/// An operator that saves an object fills in the zero values of its own types, which say nothing.
fn says_something(value: &Value) -> bool {
    match value {
        Value::Object(entries) => entries.values().any(says_something),
        Value::Array(items) => !items.is_empty(),
        _ => ![json!(null), json!(false), json!(0), json!("")].contains(value),
    }
}
