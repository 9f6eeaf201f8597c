//! Makes a clone anew under its name, when its `clone_generation` is raised.
//!
//! It is a replacement with a narrower consent. The volumes that name the image are meant to get the new data, so
//! they take no `force`. But only an image that Tautline made as a clone is given up, and never one that is open.

use std::cmp::Ordering;

use super::creation::Creation;
use super::origin::Origin;
use super::spec::Wanted;
use super::trash::Trashing;
use super::{Write, flatten, leftover};
use crate::backends::ceph::client::Context;
use crate::backends::ceph::live::Image;
use crate::backends::ceph::owners;
use crate::model::{Change, Changes, Error, ErrorKind, Plan, Result};
use crate::support::readable::shell_word;

pub struct Refresh {
    creation: Creation,
    /// In the trash, a clone would keep its snapshot from ever being removed.
    flattens_old: bool,
}

/// `None` unless a refresh is due.
pub async fn plan(
    context: &Context<'_>,
    wanted: &Wanted,
    old: &Image,
) -> Result<Option<Plan<Write>>> {
    let (Some(declared), Some(origin)) = (wanted.clone_generation, &wanted.clone_of) else {
        return Ok(None);
    };
    let (name, record) = (&old.name, &old.metadata(context.client).await?.record);
    let live = record.generation.unwrap_or(1);
    match declared.cmp(&live) {
        Ordering::Equal => return Ok(None),
        Ordering::Less => {
            context.warnings.add(format!(
                "{name} is of generation {live} already, so only a higher clone_generation refreshes it"
            ));
            return Ok(None);
        }
        Ordering::Greater => {}
    }
    let Some(former) = record.clone_of.as_ref().filter(|_| record.created) else {
        return Err(Error::refused("refusing to refresh it: Tautline didn't make it as a clone")
            .hint("Check that this is the image you mean, or give the clone another name"));
    };

    let trashing = Trashing::plan_for_successor(context, old, wanted.trash_days).await?;
    let parent = origin.find(context).await?;
    let whole = Wanted {
        size: wanted.size.or(Some(parent.size.max(old.size))),
        clone_of: Some(Origin::Snapshot(parent.name.clone())),
        ..wanted.clone()
    };
    let mut plan = Creation::plan_in_place_of(context, &whole, old, trashing).await?;
    let mut changes = Changes(vec![Change::new("clone_generation", live, declared)]);
    changes.compare("clone_of", Some(former), Some(&parent.name.to_string()));
    plan.changes = changes.0;
    plan.losses.extend(owners::of(context, old).await?.overruled(context.owner()));
    match &old.parent {
        Some(parent) if wanted.flatten => {
            plan.steps.insert(0, format!("flatten the old image, so that it lets go of {parent}"));
            plan.losses.extend(flatten::losses(context, old).await?);
        }
        Some(parent) => context.warnings.add(format!(
            "the old {name} isn't flattened, so {parent} has to stay until that is deleted: `rbd snap purge {by_id}`, and then `rbd trash rm --force {by_id}`",
            by_id = by_id(old),
        )),
        None => {}
    }
    let flattens_old = wanted.flatten && old.parent.is_some();
    Ok(Some(plan.map(|creation| Write::Refresh(Refresh { creation, flattens_old }.into()))))
}

/// The options by which `rbd` finds an image in the trash.
fn by_id(Image { name, id, .. }: &Image) -> String {
    let namespace = Some(&name.place.namespace).filter(|it| !it.is_empty());
    let namespace = namespace.map(|it| format!(" --namespace {}", shell_word(it)));
    format!(
        "--pool {}{} --image-id {id}",
        shell_word(&name.place.pool),
        namespace.unwrap_or_default()
    )
}

impl Refresh {
    pub async fn apply(self, context: &Context<'_>, Wanted { name, .. }: &Wanted) -> Result<()> {
        if self.flattens_old {
            flatten::apply(context, name).await?;
        }
        match self.creation.apply(context).await {
            // The image was opened meanwhile, and may stay so for long. The draft would hold its snapshot till then.
            Err(error) if error.kind == ErrorKind::Refused => {
                leftover::clear(context, name).await.and(Err(error))
            }
            outcome => outcome,
        }
    }
}
