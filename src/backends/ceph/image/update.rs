//! What differs between an image and its declaration, and the calls that correct it in place.

use serde_json::Value;

use super::origin::Origin;
use super::spec::Wanted;
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::features::{Feature, Features};
use crate::backends::ceph::live::{Image, Layout};
use crate::backends::ceph::metadata::Record;
use crate::backends::ceph::names::{ImageName, SnapshotName};
use crate::backends::ceph::owners;
use crate::backends::ceph::unfinished::Unfinished;
use crate::backends::ceph::view::Status;
use crate::model::{Change, Error, Loss, Plan, Result, Verdict};
use crate::support::cache::Age;
use crate::support::quantity::Size;

const OWNER: &str = "owner";

#[derive(Default)]
pub struct Difference {
    changes: Vec<Change>,
    calls: Vec<Call>,
    /// The image and its ID, if the catalog has yet to be entered as its holder.
    joins: Option<(ImageName, String)>,
    added: Vec<Feature>,
    dropped: Vec<Feature>,
}

impl Difference {
    pub async fn between(context: &Context<'_>, wanted: &Wanted, live: &Image) -> Result<Self> {
        let (client, mut difference) = (context.client, Self::default());
        difference.size(wanted, live)?;
        if wanted.declares_layout() {
            difference.layout(wanted, live, &live.layout(client).await?);
        }
        if let Some(parent) = &wanted.clone_of
            && !live.parent.as_ref().is_some_and(|it| parent.admits(it))
        {
            difference.origin(context, parent, live).await?;
        }
        let is_entered = owners::is_entered(context, live).await?;
        if wanted.metadata.is_some() || !is_entered {
            let mut metadata = live.metadata(client).await?.into_owned();
            if !is_entered && metadata.record.owner.as_deref() != context.owner() {
                difference.join(context, live, &mut metadata.record);
            }
            if let Some(declared) = &wanted.metadata {
                let (changes, calls) = metadata.compare(&live.name, declared);
                difference.changes.extend(changes);
                difference.calls.extend(calls);
            }
        }
        Ok(difference)
    }

    /// Compares a declared parent that the image doesn't have now. Ceph forgets the parent of a flattened
    /// clone, so without a parent only the record of Tautline's own creation can contradict it.
    async fn origin(&mut self, context: &Context<'_>, parent: &Origin, live: &Image) -> Result<()> {
        let record = &live.metadata(context.client).await?.record;
        let recorded = record.clone_of.as_ref().and_then(|it| SnapshotName::parse("", it).ok());
        if live.parent.is_none() && !record.created && record.clone_of.is_none() {
            context.warnings.add(format!(
                "{} has no parent, and passes for a flattened clone of {parent}. If it is one, leave out clone_of",
                live.name
            ));
            return Ok(());
        }
        for actual in recorded.iter().chain(&live.parent) {
            if parent.admits_moved(context, actual).await? {
                return Ok(());
            }
        }
        let from = live.parent.as_ref().map(ToString::to_string).or(record.clone_of.clone());
        self.fixed(Change::new("clone_of", from, parent.to_string()));
        Ok(())
    }

    fn join(&mut self, context: &Context<'_>, live: &Image, record: &mut Record) {
        self.changes.push(Change::new(OWNER, (), context.owner()));
        self.joins = Some((live.name.clone(), live.id.clone()));
        // The catalog takes over an image that was made before it had an owner.
        if record.created && record.owner.is_none() {
            record.owner = context.owner().map(Into::into);
            self.calls.push(record.write(&live.name));
        }
    }

    /// The first change that only a new image can have.
    pub fn immutable(&self) -> Option<&Change> {
        self.changes.iter().find(|change| change.immutable)
    }

    /// Whether it does more than add a holder.
    pub fn changes_image(&self) -> bool {
        self.changes.iter().any(|change| change.path != OWNER)
    }

    /// Makes the changes, unless one of them is immutable.
    pub async fn apply(self, context: &Context<'_>) -> Result<()> {
        if let Some(change) = self.immutable() {
            return Err(Error::refused(format!("can't change {change} in place")));
        }
        for call in self.calls {
            context.client.write(call).await?;
        }
        let Some((name, id)) = self.joins else { return Ok(()) };
        owners::enter(context, &name, &id).await
    }

    fn fixed(&mut self, change: Change) {
        self.changes.push(Change { immutable: true, ..change });
    }

    fn size(&mut self, wanted: &Wanted, live: &Image) -> Result<()> {
        let Some(size) = wanted.size.filter(|size| *size != live.size) else { return Ok(()) };
        let (from, to) = (Size::of(live.size), Size::of(size));
        if size < live.size {
            let problem =
                format!("refusing to shrink it from {from} to {to}, which would destroy data");
            return Err(Error::refused(problem).hint(format!("Declare a size of {from} or more")));
        }
        self.changes.push(Change::new("size", from, to));
        self.calls.push(Call::rbd("resize").bytes("size", Some(size)).operand(&live.name));
        Ok(())
    }

    fn layout(&mut self, wanted: &Wanted, live: &Image, layout: &Layout) {
        if let Some(size) = wanted.object_size.filter(|size| *size != layout.object_size) {
            self.fixed(Change::new("object_size", Size::of(layout.object_size), Size::of(size)));
        }
        let data_pool = layout.data_pool.as_ref().unwrap_or(&live.name.place.pool);
        if let Some(pool) = wanted.data_pool.as_ref().filter(|pool| *pool != data_pool) {
            self.fixed(Change::new("data_pool", &layout.data_pool, pool));
        }
        let Some(features) = &wanted.features else { return };
        if *features != layout.features {
            self.features(live, &layout.features, features);
        }
        // An object map that is enabled after creation is invalid, and goes unused until it is rebuilt. A run may
        // have been killed between the two.
        let is_invalid = features.contains(Feature::ObjectMap)
            && layout.flags.iter().any(|it| it.ends_with(" invalid"));
        if is_invalid {
            self.changes.push(Change::new("features.object-map", "invalid", "rebuilt"));
        }
        if is_invalid || self.added.contains(&Feature::ObjectMap) {
            let rebuild = Call::rbd("object-map rebuild").operand(&live.name);
            self.calls.push(rebuild.long("rebuilding its object map", None));
        }
    }

    fn features(&mut self, live: &Image, old: &Features, new: &Features) {
        let change = Change::new("features", old, new);
        self.changes.push(Change { immutable: !new.can_follow(old), ..change });
        let (dropped, added) = (old.beyond(new), new.beyond(old));
        for (command, features) in [("feature disable", &dropped), ("feature enable", &added)] {
            let call = features.iter().fold(Call::rbd(command).operand(&live.name), Call::operand);
            self.calls.extend((!features.is_empty()).then_some(call));
        }
        (self.added, self.dropped) = (added, dropped);
    }

    /// What the changes to the image itself would lose.
    async fn losses(&self, context: &Context<'_>, live: &Image) -> Result<Vec<Loss>> {
        let (name, layout) = (&live.name, live.layout(context.client).await?);
        layout.check_primary(name)?;
        let mut losses = owners::maker_overruled(context, live).await?;
        let because = |harm: &str, user: Loss| Loss {
            clause: format!("{harm}, and {}", user.clause),
            ..user
        };
        if self.added.contains(&Feature::Journaling) {
            let users = Status::read(context, name).await?.users(context, name, false).await?;
            losses.extend(
                users.into_iter().map(|it| because("the kernel can't map it with journaling", it)),
            );
        }
        if self.dropped.contains(&Feature::ExclusiveLock) {
            let status = Status::read(context, name).await?;
            losses
                .extend(status.watched().map(|it| because("it would lose its exclusive lock", it)));
        }
        if self.dropped.contains(&Feature::Journaling)
            && layout.mirroring().is_some_and(|it| it.mode.as_deref() != Some("snapshot"))
        {
            let pool: Value =
                context.client.fetch(Call::rbd("mirror pool info").within(&name.place)).await?;
            if pool["mode"] != "pool" {
                return Err(Error::refused(
                    "Ceph doesn't let journaling go while the image is mirrored by it",
                )
                .hint("Keep that feature, or end the mirroring with `rbd mirror image disable`"));
            }
            losses.push(
                Loss::foreign(
                    "without journaling its mirroring ends, and the peer deletes its copy",
                )
                .hint("Keep that feature"),
            );
        }
        Ok(losses)
    }
}

pub async fn plan(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Image,
) -> Result<Verdict<Difference>> {
    Unfinished::refuse(context, &live.name, Age::Any).await?;
    let difference = Difference::between(context, wanted, live).await?;
    if let (Some(change), Some(_)) = (difference.immutable(), wanted.clone_generation) {
        return Err(Error::refused(format!("can't change {change} in place"))
            .hint("Declare the live value, or raise clone_generation to make the clone anew"));
    }
    if let (Some(change), Some(whole)) = (difference.immutable(), context.ledger.whole()) {
        let problem =
            format!("can't change {change} in place, and {whole} never replaces its image");
        return Err(Error::refused(problem).hint(
            "Declare the live value. For a new image, without this one's data, give image another name, and set \
             restore => false, replace => true and force => true. This image then stays",
        ));
    }
    if difference.immutable().is_some() {
        return Ok(Verdict::NeedsReplacement(difference.changes));
    }
    let changes = difference.changes.clone();
    if changes.is_empty() {
        return Ok(Verdict::InSync);
    }
    let losses = if difference.changes_image() {
        difference.losses(context, live).await?
    } else {
        Vec::new()
    };
    let outline = wanted.outline(context.client, live).await?;
    let plan = Plan { projection: outline.projection(), ..Plan::new(difference, losses) };
    Ok(plan.changing(changes))
}

/// Updates an image that was just restored, or renamed from its draft, to match its declaration.
pub async fn catch_up(context: &Context<'_>, wanted: &Wanted) -> Result<()> {
    let image = Image::fetch(context.client, &wanted.name).await?;
    Difference::between(context, wanted, &image).await?.apply(context).await
}
