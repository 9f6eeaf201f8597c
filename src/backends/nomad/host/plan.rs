//! Plans each transition of a host volume.

use super::creation::Creation;
use super::records;
use super::replacement::Replacement;
use super::spec::IMMUTABLE;
use super::volume::{Live, Volume};
use super::wanted::Wanted;
use super::write::{Removal, Update, Write};
use super::{guards, lookup, paths, placement};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::jobs;
use crate::backends::nomad::node::lookup as nodes;
use crate::backends::nomad::record::{Facts, Read};
use crate::backends::nomad::workflow::{Kind, Workflow, contradiction};
use crate::model::{Change, Error, Loss, NO_LOSS, Plan, Result, Verdict};

pub async fn create(context: &Context<'_>, wanted: &Wanted) -> Result<Plan<Write>> {
    let plugin_id = match wanted.workflow {
        Workflow::Create => guards::MKDIR,
        Workflow::Register if wanted.spec.host_path.is_some() => "",
        Workflow::Register => return Err(Error::needed_to_create("host_path")),
    };
    let blank = Volume {
        name: wanted.name.clone(),
        namespace: wanted.namespace(context.client).into(),
        node_id: destination(context, wanted).await?.unwrap_or_default(),
        plugin_id: plugin_id.into(),
        ..Volume::default()
    };
    let record = records::at(context, &blank, &blank.node_id, None, Read::Listed).await?;
    let journal = record.journal::<Volume>()?.filter(|_| wanted.workflow == Workflow::Create);
    let steps =
        Vec::from_iter(journal.is_some().then(|| "finish an interrupted replacement".into()));
    let new = match journal {
        Some(journal) => resumed(context, wanted, journal, blank.node_id).await?,
        None => wanted.over(blank)?,
    };
    let placement::Site { node_name, unmet, predecessor } = placement::check(context, &new).await?;
    if let Some(unmet) = unmet {
        let name = &new.name;
        context.warnings.add(format!("host volume '{name}': {unmet}. Newer Nomads refuse that"));
    }
    guards::check_host_path(context, &new).await?;
    let leases = Vec::from_iter(placement::name_lease(&new));
    let facts = Facts { node_name, ..record.of_new(context, wanted.workflow) };
    let is_sole = wanted.workflow == Workflow::Create && wanted.spec.node_id.is_none();
    let emptiness = predecessor.or_else(|| record.has_vanished().then(|| jobs::VANISHED.into()));
    let losses = match emptiness.filter(|_| wanted.workflow == Workflow::Create) {
        Some(how) => jobs::misled(context, Kind::Host, &new.namespace, &new.name, &how).await?,
        None => Vec::new(),
    };
    let creation = Creation { volume: new, is_sole, record, facts };
    Ok(Plan { leases, steps, ..Plan::new(Write::Create(creation.into()), losses) })
}

/// The volume that an interrupted replacement was to make, as it is declared now. It goes to the node on which
/// its trial worked, unless that no longer suits.
async fn resumed(
    context: &Context<'_>,
    wanted: &Wanted,
    journal: Volume,
    node_id: String,
) -> Result<Volume> {
    let new = wanted.over(journal.clone())?;
    let node = nodes::recent(context, &journal.node_id).await?;
    let suits = node.is_some_and(|node| node.is_reachable())
        && (&new.plugin_id, &new.node_pool, &new.constraints)
            == (&journal.plugin_id, &journal.node_pool, &journal.constraints);
    Ok(if suits && node_id.is_empty() { new } else { Volume { node_id, ..new } })
}

/// The ID of a new volume's node, unless Nomad is to choose it.
pub async fn destination(context: &Context<'_>, wanted: &Wanted) -> Result<Option<String>> {
    match (&wanted.spec.node_id, wanted.workflow) {
        (Some(node), _) => lookup::node_id(context, node)
            .await?
            .map(Some)
            .ok_or_else(|| guards::no_such_node(node)),
        (None, Workflow::Create) if wanted.is_placed() => Ok(None),
        (None, Workflow::Create) => nodes::local_id(context).await,
        (None, Workflow::Register) => {
            nodes::local_id(context).await?.map(Some).ok_or_else(lookup::no_local_node)
        }
    }
}

pub async fn update(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<Verdict<Write>> {
    let Live { volume, record, .. } = live;
    if is_elsewhere(context, wanted, volume).await? {
        context.warnings.add(format!(
            "host volume '{}' is on node {}, so none is made on this one. Declare node_id to choose",
            volume.name, volume.node_id
        ));
    }
    let mut changes = differences(context, wanted, volume).await?;
    if changes.iter().any(|change| IMMUTABLE.contains(&change.attribute())) {
        return Ok(Verdict::NeedsReplacement(changes));
    }
    guards::check_node(context, volume).await?;
    let is_moved = changes.iter().any(|change| change.path == "host_path");
    let is_gone = guards::is_gone(context, volume).await;
    if is_gone && !is_moved {
        return Err(Error::refused(format!(
            "its directory {} is missing, so it can't be mounted",
            volume.host_path
        ))
        .hint("Bring the directory back, or remove the volume"));
    }
    let (mut updated, mut losses) = (None, Vec::new());
    if !changes.is_empty() {
        wanted.range.refuse_shrinking(volume.range(), volume.capacity_bytes)?;
        let new =
            Volume { constraints: volume.constraints.clone(), ..wanted.over(volume.clone())? };
        if wanted.workflow == Workflow::Create {
            guards::check_mkdir(context, volume, &new).await?;
        }
        if wanted.spec.host_path.is_some() {
            guards::check_host_path(context, &new).await?;
        }
        losses = guards::claims(context.client, volume).await?;
        losses.extend(record.overruled(context));
        // A directory that a person has moved is followed to where its data is.
        let has_data =
            || std::fs::read_dir(&new.host_path).is_ok_and(|mut all| all.next().is_some());
        if is_moved && !(is_gone && has_data()) {
            let how = format!("it would no longer offer the data of {}", volume.host_path);
            losses.extend(
                jobs::misled(context, Kind::Host, &volume.namespace, &volume.name, &how).await?,
            );
        }
        guards::reachable_node(context, &volume.node_id).await?;
        updated = Some(new);
    }
    let (facts, noted) = record.declared(context);
    changes.extend(noted);
    let update = Update { live: volume.clone(), updated, record: record.clone(), facts };
    Ok(Plan::new(Write::Update(update.into()), losses).changing(changes))
}

/// Gives up this catalog's hold on a volume that stays.
pub fn release(context: &Context<'_>, Live { volume, record, .. }: &Live) -> Plan<Write> {
    let (facts, changes) = record.released(context);
    let update = Update { live: volume.clone(), updated: None, record: record.clone(), facts };
    Plan { changes, ..Plan::new(Write::Update(update.into()), NO_LOSS) }
}

pub async fn replace(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<Plan<Write>> {
    let (mut plan, old) = (removal(context, wanted, live).await?, &live.volume);
    let node_id = if wanted.is_placed() { String::new() } else { old.node_id.clone() };
    let new =
        wanted.over(Volume { id: String::new(), node_id, capacity_bytes: 0, ..old.clone() })?;
    let placement::Site { node_name, unmet, .. } = placement::check(context, &new).await?;
    let unmet = match unmet {
        None if wanted.is_placed() => placement::lack_of_node(context, &new).await?,
        unmet => unmet,
    };
    if let Some(unmet) = unmet {
        return Err(Error::refused(format!("refusing to replace it: {unmet}"))
            .hint("Correct constraints or node_id"));
    }
    plan.leases.extend(placement::name_lease(&new));
    plan.steps.push("try the new one out, under another name".into());
    plan.steps.push(format!("destroy volume {} and its data", old.id));
    plan.steps.push("create an empty one".into());
    let record =
        records::at(context, &new, &new.node_id, Some(&old.instance()), Read::Fresh).await?;
    let facts = Facts { node_name, ..live.record.of_new(context, Workflow::Create) };
    let new = Creation { volume: new, is_sole: wanted.is_placed(), record, facts };
    Ok(plan.map(|old| Write::Replace(Replacement { old, new }.into())))
}

pub async fn delete(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<Plan<Write>> {
    let mut plan = removal(context, wanted, live).await?;
    let mut changes = differences(context, wanted, &live.volume).await?;
    changes.retain(|change| IMMUTABLE.contains(&change.attribute()) || change.path == "host_path");
    if wanted.workflow == Workflow::Create {
        plan.steps.push(format!("destroy {} and its data", live.volume.host_path));
    }
    Ok(plan.map(|removal| Write::Remove(removal.into())).losing(changes.iter().map(contradiction)))
}

/// Constraints only choose a node, so other ones that the volume's node meets as well are no change.
async fn differences(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<Vec<Change>> {
    let mut changes = wanted.changes(live);
    if changes.iter().any(|change| change.path == "constraints")
        && let Some(node) = nodes::recent(context, &live.node_id).await?
        && wanted
            .spec
            .constraints
            .iter()
            .flatten()
            .all(|it| it.is_met_by(&node).unwrap_or(live.constraints.contains(it)))
    {
        changes.retain(|change| change.path != "constraints");
    }
    Ok(changes)
}

async fn removal(context: &Context<'_>, wanted: &Wanted, live: &Live) -> Result<Plan<Removal>> {
    let Live { volume, record, .. } = live;
    let Volume { namespace, name, node_id, plugin_id, .. } = volume;
    if is_elsewhere(context, wanted, volume).await? {
        return Err(Error::refused(format!("it is on node {node_id}, not on this one"))
            .hint("To destroy it there, declare node_id"));
    }
    let mut losses = guards::claims(context.client, volume).await?;
    losses.extend(jobs::losses(context, wanted.workflow, Kind::Host, namespace, name).await?);
    let node = nodes::recent(context, node_id).await?;
    let without_node = !node.is_some_and(|node| node.is_reachable());
    if without_node {
        let clause = format!(
            "node {node_id} is down, so it would keep the data, and the name if it returns"
        );
        losses.push(Loss::unseen(clause));
    }
    if !plugin_id.is_empty() {
        losses.extend(paths::losses(context, volume).await?);
        losses.extend(match wanted.workflow {
            Workflow::Create => record.destruction(),
            Workflow::Register => vec![Loss::unseen(format!(
                "it was registered with plugin '{plugin_id}', which Nomad would tell to destroy its data"
            )).hint("Check that its data is no longer needed")],
        });
    }
    Ok(Plan::new(Removal { volume: volume.clone(), record: record.clone(), without_node }, losses))
}

/// True if the declaration neither names nor constrains a node, and its volume was found on a node
/// other than the agent's.
async fn is_elsewhere(context: &Context<'_>, wanted: &Wanted, live: &Volume) -> Result<bool> {
    if wanted.spec.node_id.is_some() || wanted.is_placed() {
        return Ok(false);
    }
    Ok(nodes::local_id(context).await?.is_some_and(|local| local != live.node_id))
}
