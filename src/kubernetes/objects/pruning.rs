//! What purge and prune may do with an object.

use serde_json::{Value, json};

use super::Context;
use super::live::Live;
use super::managers::{Manager, Managers};
use super::update::DATA;
use super::write::{self, Write};
use crate::kubernetes::kinds::BuiltIn;
use crate::kubernetes::marks::Marks;
use crate::kubernetes::{client, rejection, storage, tree};
use crate::resource::{Plan, Result, Stake, enumerate};

/// With the value `keep`, a chart asks that an object outlive it.
const HELM_POLICY: &str = "helm.sh/resource-policy";

fn is_to_be_kept(context: &Context<'_>, live: &Live) -> bool {
    let policy = live.object.metadata().annotations.get(HELM_POLICY);
    context.bundle.is_some() && policy.is_some_and(|policy| policy == "keep")
}

pub fn stake(context: &Context<'_>, live: &Live) -> Result<Stake> {
    let stake = Marks::of(&live.collection, &live.object).stake(context);
    if stake != Stake::Sole {
        return Ok(stake);
    }
    let managers = Managers::of(&live.object.parse()?, context.owner);
    // A member that isn't ours yet is from before the catalog had an owner.
    let is_taken_over = !managers.only(&[Manager::Us]).is_leaf();
    let is_shared = is_taken_over && !managers.unowned().is_leaf();
    Ok(if is_shared || is_to_be_kept(context, live) { Stake::Shared } else { Stake::Sole })
}

/// Gives up the marks, and the declared fields too where the object can do without them.
pub async fn withdrawal(context: &Context<'_>, live: &Live) -> Result<Plan<Write>> {
    let stamp = Marks::of(&live.collection, &live.object).withdrawal(context);
    let mut changes = stamp.changes(context, &live.object);
    let mut patch = json!({});
    stamp.add_to_patch(&mut patch);
    let mut requests = vec![client::amend(&live.collection, &live.object, patch)];

    let is_storage =
        matches!(live.built_in(), BuiltIn::PersistentVolume | BuiltIn::PersistentVolumeClaim);
    // Without its fields, a workload or a definition could lose claims or objects.
    let holds_data = is_storage
        || matches!(
            live.built_in(),
            BuiltIn::StatefulSet | BuiltIn::CustomResourceDefinition | BuiltIn::Other
        );
    let release = write::apply_to(context, live, &json!({}));
    if !holds_data
        && !is_to_be_kept(context, live)
        && let Ok(after) = rejection::submit(context, &client::dry_run(release.clone())).await?
    {
        changes.extend(super::plan::plain_differences(live, &after)?);
        requests.insert(0, release);
    }
    let steps = vec!["withdraw from it, and leave it to the others who need it".into()];
    Ok(Plan { changes, steps, ..Plan::new(Write::Withdraw(live.clone(), requests)) })
}

/// Why a prune needs `force`, beyond what any removal would: nobody has named this object for removal.
pub fn hazards(context: &Context<'_>, live: &Live) -> Result<Vec<String>> {
    if !context.is_purge || context.bundle.is_none() {
        return Ok(Vec::new());
    }
    let Live { collection, object, .. } = live;
    let hazard = match live.built_in() {
        BuiltIn::PersistentVolumeClaim => {
            storage::is_bound(object)?.then(|| "it is a bound claim, which holds data".into())
        }
        BuiltIn::ConfigMap | BuiltIn::Secret if !Marks::of(collection, object).is_created() => {
            let whole: Value = object.parse()?;
            let ours = Managers::of(&whole, context.owner).only(&[Manager::Us, Manager::Unowned]);
            let entries = DATA.iter().flat_map(|field| {
                tree::entries(&whole[field]).filter(|(key, _)| ours.at(&[field, key]).is_none())
            });
            enumerate(
                "it was there before the bundle, and holds someone else's key",
                entries.map(|it| it.0.as_str()),
            )
        }
        BuiltIn::Other => {
            let finalizers = object.metadata().finalizers.iter().map(String::as_str);
            let theirs =
                finalizers.filter(|it| !it.contains("kubernetes") && it.contains(['.', '/']));
            enumerate("its operator may destroy what it manages, by the finalizer", theirs)
        }
        BuiltIn::Node => Some("it is a node".into()),
        _ => None,
    };
    Ok(Vec::from_iter(hazard))
}
