//! Plans each transition of a host volume.

use super::spec::IMMUTABLE;
use super::volume::Volume;
use super::wanted::Wanted;
use super::write::{Removal, Write};
use super::{guards, lookup};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::node::lookup as nodes;
use crate::backends::nomad::workflow::{DESTRUCTION, Workflow, contradiction};
use crate::model::{Error, Loss, NO_LOSS, Plan, Result, Verdict};

pub async fn create(context: &Context<'_>, wanted: &Wanted) -> Result<Plan<Write>> {
    let plugin_id = match wanted.workflow {
        Workflow::Create => guards::MKDIR,
        Workflow::Register if wanted.spec.host_path.is_some() => "",
        Workflow::Register => return Err(Error::needed_to_create("host_path")),
    };
    let new = wanted.over(Volume {
        name: wanted.name.clone(),
        namespace: wanted.namespace(context.client).into(),
        node_id: destination(context, wanted).await?.unwrap_or_default(),
        plugin_id: plugin_id.into(),
        ..Volume::default()
    })?;
    if let Some(unmet) = guards::check_destination(context, &new).await? {
        let name = &new.name;
        context.warnings.add(format!("host volume '{name}': {unmet}. Newer Nomads refuse that"));
    }
    guards::check_host_path(context.client, &new).await?;
    let leases = Vec::from_iter(guards::name_lease(&new));
    Ok(Plan { leases, ..Plan::new(Write::Put(new), NO_LOSS) })
}

/// The ID of a new volume's node, unless Nomad is to choose it.
pub async fn destination(context: &Context<'_>, wanted: &Wanted) -> Result<Option<String>> {
    match (&wanted.spec.node_id, wanted.workflow) {
        (Some(node), _) => {
            nodes::id_of(context, node).await?.map(Some).ok_or_else(|| guards::no_such_node(node))
        }
        (None, Workflow::Create) if wanted.is_placed() => Ok(None),
        (None, Workflow::Create) => nodes::local_id(context).await,
        (None, Workflow::Register) => {
            nodes::local_id(context).await?.map(Some).ok_or_else(lookup::no_local_node)
        }
    }
}

pub async fn update(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Volume,
) -> Result<Verdict<Write>> {
    if is_elsewhere(context, wanted, live).await? {
        context.warnings.add(format!(
            "host volume '{}' is on node {}, so none is made on this one. Declare node_id to choose",
            live.name, live.node_id
        ));
    }
    let changes = wanted.changes(live);
    if changes.is_empty() {
        return Ok(Verdict::InSync);
    }
    if changes.iter().any(|change| IMMUTABLE.contains(&change.attribute())) {
        return Ok(Verdict::NeedsReplacement(changes));
    }
    wanted.range.refuse_shrinking(live.range(), live.capacity_bytes)?;
    let updated = wanted.over(live.clone())?;
    guards::check_mkdir(context.client, live, &updated).await?;
    if wanted.spec.host_path.is_some() {
        guards::check_host_path(context.client, &updated).await?;
    }
    let losses = guards::claims(context.client, live).await?;
    guards::reachable_node(context, &live.node_id).await?;
    Ok(Plan::new(Write::Put(updated), losses).changing(changes))
}

pub async fn replace(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<Plan<Write>> {
    let mut plan = removal(context, wanted, live).await?;
    let node_id = if wanted.is_placed() { String::new() } else { live.node_id.clone() };
    let kept = Volume { id: String::new(), node_id, capacity_bytes: 0, ..live.clone() };
    let new = wanted.over(kept)?;
    if let Some(unmet) = guards::check_destination(context, &new).await? {
        return Err(Error::refused(format!("refusing to replace it: {unmet}"))
            .hint("Correct constraints or node_id"));
    }
    plan.leases.extend(guards::name_lease(&new));
    plan.steps.push(format!("destroy volume {} and its data", live.id));
    plan.steps.push("create an empty one".into());
    Ok(plan.map(|removal| Write::Replace(Box::new(removal), new)))
}

pub async fn delete(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<Plan<Write>> {
    let mut plan = removal(context, wanted, live).await?;
    let mut changes = wanted.changes(live);
    changes.retain(|change| IMMUTABLE.contains(&change.attribute()) || change.path == "host_path");
    if wanted.workflow == Workflow::Create {
        plan.steps.push(format!("destroy {} and its data", live.host_path));
    }
    Ok(plan.map(Write::Remove).losing(changes.iter().map(contradiction)))
}

async fn removal(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<Plan<Removal>> {
    if is_elsewhere(context, wanted, live).await? {
        return Err(Error::refused(format!("it is on node {}, not on this one", live.node_id))
            .hint("To destroy it there, declare node_id"));
    }
    let mut losses = guards::claims(context.client, live).await?;
    let node = nodes::recent(context, &live.node_id).await?;
    let without_node = !node.is_some_and(|node| node.is_reachable());
    if without_node {
        losses.push(Loss::unseen(format!(
            "node {} is down, so it would keep the data, and the name if it returns",
            live.node_id
        )));
    }
    losses.extend((wanted.workflow == Workflow::Create).then(|| Loss::own_data(DESTRUCTION)));
    Ok(Plan::new(Removal { volume: live.clone(), without_node }, losses))
}

/// True if the declaration neither names nor constrains a node, and its volume was found on a node
/// other than the agent's.
async fn is_elsewhere(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<bool> {
    if wanted.spec.node_id.is_some() || wanted.is_placed() {
        return Ok(false);
    }
    Ok(nodes::local_id(context).await?.is_some_and(|local| local != live.node_id))
}
