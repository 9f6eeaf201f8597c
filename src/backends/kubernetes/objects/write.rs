//! The writes, and their dry runs.

use super::plan::Write;
use super::replace::Whole;
use super::wanted::Wanted;
use super::{references, restart};
use crate::backends::kubernetes::api::{Context, Mutation, Object};
use crate::backends::kubernetes::cluster::discovery;
use crate::backends::kubernetes::lifecycle::live::Live;
use crate::backends::kubernetes::ownership::apply;
use crate::backends::kubernetes::ownership::marks::Marks;
use crate::backends::kubernetes::rbd::race::{self, Unconfirmed};
use crate::model::{Effect, Error, ErrorKind, Found, Key, Result};

impl Write {
    /// Sends the dry runs that planning hasn't sent already.
    pub async fn dry_run(&self, context: &Context<'_>, wanted: &Wanted) -> Result<()> {
        match self {
            Self::Create(new) => match apply::creation(context, new)?.check(context).await {
                Err(error) if misses_what_run_makes(context, &error, wanted) => Ok(()),
                outcome => outcome,
            },
            Self::Remove(removal) => removal.dry_run(context).await,
            Self::Restart(live, _) => restart::request(live).check(context).await,
            Self::Release(request) => request.check(context).await,
            Self::Update { .. } | Self::Replace { .. } => Ok(()),
        }
    }

    pub fn unconfirmed(&self) -> Option<Unconfirmed> {
        match self {
            Self::Create(_) => Some(Unconfirmed(None)),
            Self::Update { live, .. } => Some(Unconfirmed(Some(live.clone()))),
            Self::Restart(_, update) => update.as_ref()?.unconfirmed(),
            Self::Replace { .. } | Self::Remove(_) | Self::Release(_) => None,
        }
    }

    /// Writes, and returns the object as the server then has it.
    pub async fn apply(self, context: &Context<'_>, wanted: &Wanted) -> Result<Found<Live>> {
        let object = match self {
            Self::Create(new) => {
                let (kind, creation) = (&wanted.identity.kind, apply::creation(context, &new)?);
                let send = || creation.send(context);
                let sent = discovery::retry_after_definition_change(context, kind, send).await;
                race::confirm(context, None, sent?).await?
            }
            Self::Update { live, rewrite, fields, unmarking } => {
                let apply = |object: &Object| apply::update(context, object, &fields);
                let send = async {
                    let new = match rewrite {
                        None => apply(&live).send(context).await?,
                        Some(first) => {
                            follow_up(context, first.send(context).await?, apply).await?
                        }
                    };
                    let Some(patch) = unmarking else { return Ok(new) };
                    follow_up(context, new, |it| it.patch(patch.clone())).await
                };
                race::confirm(context, Some(&live), send.await?).await?
            }
            Self::Replace { replacement, is_resumed } => {
                replacement.apply(context, &Whole { wanted, is_resumed }).await?
            }
            Self::Restart(live, update) => {
                if let Some(update) = update {
                    Box::pin(update.apply(context, wanted)).await?;
                }
                restart::request(&live).send(context).await?
            }
            Self::Release(request) => request.send(context).await?,
            Self::Remove(removal) => return removal.apply(context).await.map(|()| Found::Absent),
        };
        Ok(Found::Present(object.into()))
    }
}

/// Sends the second write of an update. A controller may come between the two, but not another holder, whose
/// marks it would undo.
async fn follow_up(
    context: &Context<'_>,
    object: Object,
    write: impl Fn(&Object) -> Mutation,
) -> Result<Object> {
    let standing = |it: &Object| (it.uid().to_owned(), Marks::of(it).ownership);
    let (attempts, before) = (10, standing(&object));
    let send = async |it| write(&it).send(context).await;
    context.client.despite_conflicts(attempts, object, |now| standing(now) == before, send).await
}

/// Whether a dry run failed for want of something, such as a namespace, that a real run makes first.
fn misses_what_run_makes(context: &Context<'_>, error: &Error, wanted: &Wanted) -> bool {
    let is_pending = |key: &Key| matches!(context.ledger.simulated(key), Some(Effect::Written(_)));
    let is_missed = |Key { name, .. }: &Key| {
        let complaints = [format!("\"{name}\" not found"), format!("with name {name} was found")];
        complaints.iter().any(|complaint| error.message.contains(complaint))
    };
    (error.kind == ErrorKind::Rejected && is_pending(&wanted.identity.kind.definition_key()))
        || references::relations(wanted).needs().any(|key| is_pending(key) && is_missed(key))
}
