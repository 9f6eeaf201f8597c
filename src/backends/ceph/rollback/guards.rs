//! What stands in the way of a rollback, besides an image that is open.

use super::course::Course;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::live::Image;
use crate::backends::ceph::names::ImageName;
use crate::backends::ceph::{owners, volumes};
use crate::model::{Case, Error, Inquiry, Loss, Reason, Result, Usage, Usages};
use crate::support::rbd::Mount;

/// Who asks for a rollback.
#[derive(Clone, Copy)]
pub struct Consent<'a> {
    pub force: bool,
    /// How a refusal tells the caller to give `force`.
    pub how_to_force: &'a str,
    /// The claim that the caller restores, as `namespace/name`.
    pub claim: Option<&'a str>,
    /// Whether that claim's pods are yet to be stopped, and so don't count.
    pub will_stop_pods: bool,
}

impl Consent<'_> {
    /// Has the judge rule on what a rollback would lose.
    pub fn check(self, image: &ImageName, losses: Vec<Loss>) -> Result<()> {
        let (reference, force) = (image.to_string(), self.force);
        let case = Case { reference, reason: Reason::Updated, force, losses, dropped_for: None };
        case.check(self.how_to_force)
    }
}

/// Refuses, or returns the largest capacity among the image's volumes.
pub async fn check(
    context: &Context<'_>,
    image: &Image,
    usages: &Usages,
    course: &Course,
    consent: Consent<'_>,
) -> Result<u64> {
    let (name, layout) = (&image.name, image.layout(context.client).await?);
    layout.check_primary(name)?;
    if image.is_migrating() {
        return Err(Error::refused("the image is being migrated")
            .hint("Finish its move first, or abort that"));
    }
    if layout.mirroring().is_some() {
        context.warnings.add(format!("{name} is mirrored, so its peer's copy goes back too"));
    }
    let mut losses = owners::of(context, image).await?.overruled(context.owner());
    losses = losses.into_iter().map(|it| it.hint("Act as its owner")).collect();
    losses.extend(usages.items.iter().flat_map(|it| users(it, consent)));
    losses.extend(volumes::unseen(context, usages));
    losses.extend(course.is_source_partial.then(|| {
        Loss::held(format!(
            "the snapshot {} was taken while it was half written",
            course.record.source.name
        ))
        .hint("Choose another snapshot")
    }));
    consent.check(name, losses)?;
    // No image is ever shrunk again, so it doesn't grow for a volume that may be a namesake's.
    let mounts = usages.items.iter().filter_map(volumes::mount);
    let sure = mounts.filter(|it| it.image.pool.is_some() && it.image.namespace.is_some());
    Ok(sure.filter_map(|it| it.capacity).max().unwrap_or(0))
}

/// Only a question about everything is answered with the pods. A snapshot's own volume isn't affected.
pub async fn volumes_of(context: &Context<'_>, image: &ImageName) -> Result<Usages> {
    let has_it = |it: &Mount| volumes::names(it, image) && !it.image.name.contains('@');
    volumes::find(context, Inquiry::default(), has_it).await
}

/// A pod that is starting has no watcher yet, and one that maps the image read-only never has one.
fn users(usage: &Usage, consent: Consent<'_>) -> Vec<Loss> {
    let Some(Mount { profile, .. }) = volumes::mount(usage) else { return Vec::new() };
    if consent.will_stop_pods && profile.claim.as_deref() == consent.claim {
        return Vec::new();
    }
    let hint = match consent.claim {
        None if profile.claim.is_some() => {
            "Stop that first, as the plan tautline::restore_volume does"
        }
        _ => "Stop that first",
    };
    let clause = format!("its volume {usage} is used by the workload");
    profile.workloads.iter().map(|name| Loss::in_use(&clause).of(name).hint(hint)).collect()
}
