//! The draft of a replacement or a refresh that was cut short. The declaration may have been reverted since.
//!
//! A note in the [index](crate::backends::ceph::index) stands for as long as such a draft may, so that a run with
//! nothing to do needn't look for one beside each image.

use super::spec::Wanted;
use super::trash;
use super::update::Difference;
use super::{Write, creation};
use crate::backends::ceph::client::Context;
use crate::backends::ceph::index::{self, Index};
use crate::backends::ceph::live::{self, Image};
use crate::backends::ceph::names::ImageName;
use crate::backends::ceph::trashed::{self, Trashed};
use crate::backends::ceph::view::Outline;
use crate::backends::ceph::{owners, pool};
use crate::model::{Change, NO_LOSS, Plan, Result, Verdict};
use crate::support::cache::Age;

/// It is stored on users' clusters, so it must never change. The image's bare name follows.
const REPLACING: &str = "replacing ";

pub async fn note(context: &Context<'_>, image: &ImageName) -> Result<()> {
    index::add_note(context, &image.place, &format!("{REPLACING}{}", image.name)).await
}

async fn is_noted(context: &Context<'_>, image: &ImageName) -> Result<bool> {
    Ok(Index::read(context, &image.place, Age::Any).await?.notes(REPLACING).contains(&image.name))
}

/// Discards the draft that a killed run may have left beside an image.
pub async fn discard(context: &Context<'_>, image: &ImageName) -> Result<()> {
    if pool::is_listed(context.client, &image.draft()).await? {
        owners::leave_draft(context, image).await?;
        creation::discard_draft(context.client, image).await?;
    }
    Ok(())
}

/// Ends the note, if there is one, along with its draft.
pub async fn clear(context: &Context<'_>, image: &ImageName) -> Result<()> {
    if !is_noted(context, image).await? {
        return Ok(());
    }
    discard(context, image).await?;
    index::remove_note(context, &image.place, &format!("{REPLACING}{}", image.name)).await
}

/// Adds the removal of a draft to what else a live image needs. As a clone, it would hold its snapshot for ever.
pub async fn plan_beside(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Image,
    verdict: Verdict<Difference>,
) -> Result<Verdict<Difference>> {
    let draft = live.name.draft();
    if !(is_noted(context, &live.name).await? && pool::is_listed(context.client, &draft).await?) {
        return Ok(verdict);
    }
    let mut plan = match verdict {
        Verdict::InSync => {
            let projection = wanted.outline(context.client, live).await?.projection();
            Plan { projection, ..Plan::new(Difference::default(), NO_LOSS) }
        }
        Verdict::Write(plan) => plan,
        other => return Ok(other),
    };
    plan.changes.push(Change::new("draft", draft.to_string(), ()));
    plan.steps.push(format!("delete the unfinished image {draft}"));
    Ok(plan.into())
}

/// Plans for a missing image, if a draft was about to take its place. `trashed` are its namesakes, the latest first.
pub async fn plan_in_place(
    context: &Context<'_>,
    wanted: &Wanted,
    trashed: &[Trashed],
) -> Result<Option<Plan<Write>>> {
    let client = context.client;
    let Some(draft) = live::find(client, &wanted.name.draft()).await? else { return Ok(None) };
    let record = draft.metadata(client).await?.record.clone();
    let old = trashed::latest(trashed).find(|it| record.replaces.as_ref() == Some(&it.id));
    let Some(old) = old else { return Ok(None) };
    let may_replace = context.replace && wanted.restore != Some(true);
    match Course::of(record.generation, wanted.clone_generation, may_replace) {
        Course::Undo => {
            Ok(Some(trash::plan_restore(context, wanted, old, &[]).await?.map(Write::Restore)))
        }
        Course::Finish => {
            let difference = Difference::between(context, wanted, &draft).await;
            if !difference.is_ok_and(|it| it.immutable().is_none()) {
                return Ok(None);
            }
            let outline = wanted.outline(client, &draft).await?;
            let projection = Outline { snapshots: Some(Vec::new()), ..outline }.projection();
            let steps = vec!["finish the replacement that an earlier run began".into()];
            Ok(Some(Plan { steps, projection, ..Plan::new(Write::Publish, NO_LOSS) }))
        }
        Course::LeaveToRestore => Ok(None),
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Course {
    Finish,
    /// Brings the old image back.
    Undo,
    /// The attribute `restore` decides.
    LeaveToRestore,
}

impl Course {
    /// By the generations of the draft and of the declaration. Only the draft of a refresh has one.
    fn of(drafted: Option<u32>, declared: Option<u32>, may_replace: bool) -> Self {
        match drafted {
            Some(_) if declared < drafted => Self::Undo,
            Some(_) => Self::Finish,
            None if may_replace => Self::Finish,
            None => Self::LeaveToRestore,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draft_takes_the_name_only_while_it_is_asked_for() {
        for (drafted, declared, may_replace, expected) in [
            (Some(2), Some(2), false, Course::Finish),
            (Some(2), Some(3), false, Course::Finish),
            (Some(2), Some(1), false, Course::Undo),
            (Some(2), Some(1), true, Course::Undo),
            (Some(2), None, true, Course::Undo),
            (None, None, true, Course::Finish),
            (None, None, false, Course::LeaveToRestore),
            (None, Some(2), false, Course::LeaveToRestore),
        ] {
            let course = Course::of(drafted, declared, may_replace);
            assert_eq!(course, expected, "{drafted:?} {declared:?} {may_replace}");
        }
    }
}
