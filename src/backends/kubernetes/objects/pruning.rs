//! What purge and prune may do with an object.

use serde_json::{Value, json};

use super::Context;
use super::live::Live;
use super::update::DATA;
use super::write::{self, Write};
use crate::backends::kubernetes::api::kinds::BuiltIn;
use crate::backends::kubernetes::api::{client, rejection, tree};
use crate::backends::kubernetes::cluster::storage;
use crate::backends::kubernetes::lifecycle::removal;
use crate::backends::kubernetes::ownership::managers::{Manager, Managers};
use crate::backends::kubernetes::ownership::marks::{self, Marks};
use crate::model::{Intent, Plan, Result, Stake, enumerate};

/// The finalizers of the garbage collector. Any other is some controller's.
const COLLECTORS: [&str; 2] = ["foregroundDeletion", "orphan"];
/// The cluster fills such a Secret, and can do so again.
const TOKEN: &str = "kubernetes.io/service-account-token";

pub fn stake(context: &Context<'_>, live: &Live) -> Result<Stake> {
    let stake = Marks::of(&live.collection, &live.object).stake(context);
    if stake != Stake::Sole {
        return Ok(stake);
    }
    let managers = Managers::of(&live.object.parse()?, context.owner);
    // If this owner has applied no field yet, the ownerless fields are its own, from before it had a name.
    let is_taken_over = !managers.only(&[Manager::Us]).is_leaf();
    let is_shared = (is_taken_over && !managers.unowned().is_leaf())
        // Another owner may have declared the object before the bundle did, and then left no label on it.
        || (context.bundle.is_some() && !managers.only(&[Manager::Peer]).is_leaf());
    Ok(if is_shared { Stake::Shared } else { Stake::Sole })
}

/// Gives up the marks, and the declared fields too where the object can do without them.
pub async fn withdrawal(context: &Context<'_>, live: &Live) -> Result<Plan<Write>> {
    let Live { collection, object, .. } = live;
    let marks = Marks::of(collection, object);
    let (stamp, is_kept) = (marks.withdrawal(context), marks.is_to_be_kept(context));
    let (mut changes, mut patch) = (stamp.changes(context, object), json!({}));
    stamp.add_to_patch(&mut patch);

    // Without its fields, a workload or a definition could lose claims or objects.
    let holds_data = matches!(
        live.built_in(),
        BuiltIn::PersistentVolume
            | BuiltIn::PersistentVolumeClaim
            | BuiltIn::StatefulSet
            | BuiltIn::CustomResourceDefinition
            | BuiltIn::Other
    );
    let release = write::apply_to(context, live, &json!({}));
    let requests = if !holds_data
        && !is_kept
        && let Ok(after) = rejection::submit(context, &client::dry_run(release.clone())).await?
    {
        changes.extend(super::plan::plain_differences(live, &after)?);
        vec![release, client::amend(collection, object, patch)]
    } else {
        // The values stay, but our managedFields entry goes. Otherwise the remaining owners couldn't change them.
        let managers = other_managers(&object.parse()?, context.owner);
        tree::set(&mut patch, &["metadata", "managedFields"], managers);
        vec![client::merge_patch(collection, object, patch)]
    };
    let step = match is_kept {
        true => "let go of it, as its resource-policy is keep",
        false => "withdraw from it, and leave it to the others who need it",
    };
    let write = Write::Withdraw(live.clone(), requests);
    Ok(Plan { changes, steps: vec![step.into()], ..Plan::new(write) })
}

/// An object's `managedFields` without that owner's entry. Ownerless catalogs share one entry, so that one stays.
fn other_managers(object: &Value, owner: Option<&str>) -> Value {
    let ours = owner.map(|_| marks::field_manager(owner));
    let mut entries = tree::items(&object["metadata"]["managedFields"]).to_vec();
    entries.retain(|entry| entry["manager"].as_str() != ours.as_deref());
    // The server takes an empty list for "no change".
    if entries.is_empty() { json!([{}]) } else { entries.into() }
}

/// Why a prune needs `force`, whatever else is pruned first.
pub async fn hazards(context: &Context<'_>, live: &Live) -> Result<Vec<String>> {
    let mut hazards = removal::lasting_hazards(context, &live.collection, &live.object).await?;
    hazards.extend(hazard_of_unnamed_removal(context, live)?);
    Ok(hazards)
}

/// A prune is held to more than other removals, as nobody has named the object for it.
fn hazard_of_unnamed_removal(context: &Context<'_>, live: &Live) -> Result<Option<String>> {
    let object = &live.object;
    Ok(match live.built_in() {
        BuiltIn::PersistentVolumeClaim => {
            storage::is_bound(object)?.then(|| "it is a bound claim, which holds data".into())
        }
        BuiltIn::PersistentVolume => {
            let stays = |claim: &storage::Binding| {
                context
                    .ledger
                    .intent(&storage::CLAIMS.identity(Some(&claim.namespace), &claim.name))
                    <= Some(Intent::Keep)
            };
            let is_bound = !storage::is_released(object)?;
            let claim = storage::Binding::of(object)?.filter(|claim| is_bound && stays(claim));
            claim.map(|claim| format!("it is bound to claim {claim}"))
        }
        BuiltIn::ConfigMap | BuiltIn::Secret => {
            let whole: Value = object.parse()?;
            let ours = Managers::of(&whole, context.owner).only(&[Manager::Us, Manager::Unowned]);
            let entries = DATA.iter().flat_map(|field| {
                tree::entries(&whole[field]).filter(|(key, _)| ours.at(&[field, key]).is_none())
            });
            let keys = entries.map(|(key, _)| key.as_str()).filter(|_| whole["type"] != TOKEN);
            enumerate("it holds someone else's key", keys)
        }
        BuiltIn::Other => {
            let finalizers = object.metadata().finalizers.iter().map(String::as_str);
            let theirs = finalizers.filter(|it| !COLLECTORS.contains(it));
            enumerate("its operator may destroy what it manages, by the finalizer", theirs)
        }
        BuiltIn::Node => Some("it is a node".into()),
        _ => None,
    })
}
