//! Whether a volume would get at its image, as far as that can be told before it is written.

use std::sync::Arc;

use serde_json::Value;

use super::key::KeyType;
use super::{CEPH, Image, Mount, MountKey, check_user, image_alias, misunderstood, user_key};
use crate::model::{Attributes, Context, Error, Loss, Projection, Result};
use crate::support::quantity::Size;

/// What one Ceph cluster answers when it is asked about a [`Mount`].
#[derive(Clone)]
pub enum Admission {
    /// The volume is another cluster's.
    Elsewhere,
    Granted {
        /// The image's, in bytes, if it exists already.
        size: Option<u64>,
        /// Whether noop has left out the try with the volume's key.
        is_untried: bool,
    },
    Refused(Error, Certainty),
    /// It can't be asked, but its settings were only found lying about, and may not be meant for Tautline.
    Unasked(Error),
}

/// How certain it is that the cluster which refuses a volume is that volume's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// Nothing says that it isn't.
    Possible,
    /// It has the volume's image or knows its key, or the run declares the image or the user there.
    Likely,
    /// The volume names its monitors or its fsid.
    Sure,
}

/// Refuses a volume that can't mount. Returns the doubts about the targets that don't answer.
pub async fn prove<Client>(context: &Context<'_, Client>, mount: Mount) -> Result<Vec<Loss>> {
    check_form(&mount)?;
    try_at_ceph(context, mount, None).await
}

/// Refuses credentials that no Ceph would take.
pub fn check_form(mount: &Mount) -> Result<()> {
    mount.user.iter().try_for_each(|user| check_user("user", user))?;
    if matches!(&mount.key, MountKey::Known(key) if KeyType::of(key.expose()).is_none()) {
        return Err(Error::refused("it couldn't mount, as its key is not a Ceph key").hint(
            "Give it what `ceph auth get-key` prints, not encoded again, or declare key_from",
        ));
    }
    Ok(())
}

/// `former` is the volume that this one succeeds.
pub async fn try_at_ceph<Client>(
    context: &Context<'_, Client>,
    mount: Mount,
    former: Option<Mount>,
) -> Result<Vec<Loss>> {
    let question = Arc::new(mount);
    let answers = ask(context, &question.image, question.clone()).await?;
    let size = answers.iter().filter_map(|(_, answer)| match answer {
        Ok(Admission::Granted { size, .. }) => *size,
        _ => None,
    });
    if let Some((size, capacity)) = size.max().zip(question.capacity).filter(|(size, it)| size < it)
    {
        let (Mount { profile, image, .. }, [size, capacity]) =
            (&*question, [size, capacity].map(Size::of));
        context.warnings.add(format!(
            "the {profile} offers {capacity}, but its image {image} has only {size}. To grow that, declare it, as manage_image does"
        ));
    }
    let strayed = match former.filter(|it| it.image.monitors != question.image.monitors) {
        Some(former) => strayed(context, &question, former, &answers).await?,
        None => None,
    };
    let (mut losses, warnings) = weigh(answers)?;
    losses.extend(strayed);
    warnings.into_iter().for_each(|warning| context.warnings.add(warning));
    Ok(losses)
}

/// By target.
type Answers<Answer = Admission> = Vec<(String, Result<Answer>)>;

fn is_granted(answers: &Answers) -> bool {
    answers.iter().any(|(_, it)| matches!(it, Ok(Admission::Granted { .. })))
}

/// Asks a Ceph for those of its monitors that would pass for another cluster's beside these.
pub struct OtherMonitors(pub Vec<String>);

/// The image with the other monitors of its cluster, if that is a target's. Two volumes may each name only some.
pub async fn with_all_monitors<Client>(
    context: &Context<'_, Client>,
    image: &Image,
) -> Result<Image> {
    let answers =
        ask::<_, Vec<String>>(context, image, Arc::new(OtherMonitors(image.monitors.clone())))
            .await?;
    // That a target doesn't answer shows when the volume is tried there.
    let others = answers.into_iter().flat_map(|(_, answer)| answer.unwrap_or_default());
    Ok(Image { monitors: image.monitors.iter().cloned().chain(others).collect(), ..image.clone() })
}

/// Only configured targets are asked, never the monitors that the volume names.
async fn ask<Client, Answer: Clone + 'static>(
    context: &Context<'_, Client>,
    image: &Image,
    question: Projection,
) -> Result<Answers<Answer>> {
    let subject = image_alias(image.pool.as_deref().unwrap_or_default(), &image.name);
    let mut answers = Vec::new();
    for supplier in context.ledger.suppliers(&subject)? {
        let answer = context.ledger.consult(CEPH, &supplier.target, question.clone()).await;
        let answer = answer.and_then(|it| it.downcast_ref().cloned().ok_or_else(misunderstood));
        answers.push((supplier.target, answer));
    }
    Ok(answers)
}

/// The doubt about new monitors that lead to no target's Ceph, for a volume that one of those has had.
async fn strayed<Client>(
    context: &Context<'_, Client>,
    new: &Mount,
    former: Mount,
    answers: &Answers,
) -> Result<Option<Loss>> {
    let is_known = |answers: &Answers| {
        answers
            .iter()
            .any(|it| matches!(it.1, Ok(Admission::Granted { .. } | Admission::Refused(..))))
    };
    if is_granted(answers)
        || !is_known(&ask(context, &former.image.clone(), Arc::new(former)).await?)
    {
        return Ok(None);
    }
    let monitors = new.image.monitors.join(" ");
    let clause = format!("no target's Ceph has the monitors {monitors}, so it may lose its image");
    Ok(Some(Loss::unseen(clause).hint("Check their addresses")))
}

/// The losses and warnings that follow from each target's answer. A cluster that lets the volume in settles the
/// matter, unless the volume names one that doesn't: a mirror has the same images, and may have the same keys.
fn weigh(answers: Answers) -> Result<(Vec<Loss>, Vec<String>)> {
    let is_granted = is_granted(&answers);
    let enough = if is_granted { Certainty::Sure } else { Certainty::Likely };
    let (mut losses, mut warnings) = (Vec::new(), Vec::new());
    for (target, answer) in answers {
        let ceph = format!("the Ceph of target '{target}'");
        match answer {
            Ok(Admission::Refused(error, certainty)) if certainty >= enough => {
                return Err(error.during("it couldn't mount"));
            }
            Ok(Admission::Granted { is_untried: true, .. }) => warnings
                .push(format!("noop tries no key of a user that {ceph} doesn't let Tautline read")),
            Ok(Admission::Elsewhere | Admission::Granted { .. }) => {}
            _ if is_granted => {}
            Ok(Admission::Refused(error, _)) => {
                warnings.push(format!("a volume can't mount if its cluster is {ceph}: {error}"));
            }
            Ok(Admission::Unasked(error)) => warnings
                .push(format!("volumes aren't tried on {ceph}, which can't be asked: {error}")),
            Err(error) => losses.push(
                Loss::unseen(format!("it may not mount, and {ceph} can't be asked: {}", error.message))
                    .hint("Repair that target, or say with uses_ceph in the settings that this one doesn't use it"),
            ),
        }
    }
    Ok((losses, warnings))
}

/// Compares a volume's key with that of its user, if the run declares one. It asks no server, so a quiet run does it too.
/// Several Ceph clusters may have a user of that name, so one that agrees is enough. The volume fails if the run has
/// just changed its user, and otherwise warns.
pub fn check_key<Client>(context: &Context<'_, Client>, user: &str, key: &str) -> Result<()> {
    let declared = context.ledger.candidates(&user_key(user));
    let agrees = |it: &Attributes| {
        it.get("key").and_then(Value::as_str).is_none_or(|it| it.trim() == key.trim())
    };
    if declared.is_empty() || declared.iter().any(agrees) {
        return Ok(());
    }
    if context.ledger.step(&user_key(user)).is_some() {
        return Err(Error::refused(
            "it couldn't mount, as the run gives its Ceph user another key",
        )
        .hint("Give both the same key"));
    }
    context.warnings.add(format!(
        "a volume has another key than its Ceph user '{user}' is declared with, and so can't mount"
    ));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_volumes_own_cluster_refuses_it() {
        let answer = |word| match word {
            "elsewhere" => Ok(Admission::Elsewhere),
            "granted" => Ok(Admission::Granted { size: None, is_untried: false }),
            "sure" => Ok(Admission::Refused(Error::refused(""), Certainty::Sure)),
            "likely" => Ok(Admission::Refused(Error::refused(""), Certainty::Likely)),
            "possible" => Ok(Admission::Refused(Error::refused(""), Certainty::Possible)),
            "unasked" => Ok(Admission::Unasked(Error::refused(""))),
            _ => Err(Error::refused("")),
        };
        for (answers, losses_and_warnings) in [
            ("", Some((0, 0))),
            ("elsewhere", Some((0, 0))),
            ("sure", None),
            ("granted sure", None),
            ("likely down", None),
            ("likely possible down unasked granted", Some((0, 0))),
            ("possible", Some((0, 1))),
            ("unasked", Some((0, 1))),
            ("elsewhere down", Some((1, 0))),
        ] {
            let all = answers.split_whitespace().map(|word| (String::new(), answer(word)));
            let counts = weigh(all.collect()).ok().map(|(losses, said)| (losses.len(), said.len()));
            assert_eq!(counts, losses_and_warnings, "{answers}");
        }
    }
}
