//! What differs between an image and its declaration, and the calls that correct it in place.

use super::spec::Wanted;
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::{Client, Context};
use crate::backends::ceph::features::{Feature, Features};
use crate::backends::ceph::live::{Image, Layout};
use crate::backends::ceph::view;
use crate::model::{Change, Error, Loss, Plan, Result, Verdict};
use crate::support::quantity::Size;

#[derive(Default)]
pub struct Difference {
    changes: Vec<Change>,
    calls: Vec<Call>,
    adds_journaling: bool,
}

impl Difference {
    pub async fn between(context: &Context<'_>, wanted: &Wanted, live: &Image) -> Result<Self> {
        let (client, mut difference) = (context.client, Self::default());
        difference.size(wanted, live)?;
        if wanted.declares_layout() {
            difference.layout(wanted, live, &live.layout(client).await?);
        }
        if let Some(parent) = wanted.clone_of.as_ref().filter(|it| live.parent.as_ref() != Some(it))
            && live.metadata(client).await?.record.clone_of != Some(parent.to_string())
        {
            let from = live.parent.as_ref().map(ToString::to_string);
            difference.fixed(Change::new("clone_of", from, parent.to_string()));
        }
        if wanted.metadata.is_some() || (context.owner().is_some() && !live.is_claimed) {
            let mut metadata = live.metadata(client).await?.into_owned();
            // The catalog takes over an image that was made before it had an owner.
            let record = &mut metadata.record;
            if record.created && record.owner.is_none() && context.owner().is_some() {
                record.owner = context.owner().map(Into::into);
                difference.changes.push(Change::new("owner", (), &record.owner));
                difference.calls.push(record.write(&live.name));
            }
            if let Some(declared) = &wanted.metadata {
                let (changes, calls) = metadata.compare(&live.name, declared);
                difference.changes.extend(changes);
                difference.calls.extend(calls);
            }
        }
        Ok(difference)
    }

    /// The first change that only a new image can have.
    pub fn immutable(&self) -> Option<&Change> {
        self.changes.iter().find(|change| change.immutable)
    }

    /// Makes the changes, unless one of them is immutable.
    pub async fn apply(self, client: &Client) -> Result<()> {
        if let Some(change) = self.immutable() {
            return Err(Error::refused(format!("can't change {change} in place")));
        }
        for call in self.calls {
            client.write(call).await?;
        }
        Ok(())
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
        if let Some(features) = wanted.features.as_ref().filter(|it| **it != layout.features) {
            self.features(live, &layout.features, features);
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
        // An object map that is enabled after creation is invalid, and goes unused until it is rebuilt.
        if added.contains(&Feature::ObjectMap) {
            self.calls.push(Call::rbd("object-map rebuild").operand(&live.name));
        }
        self.adds_journaling = added.contains(&Feature::Journaling);
    }
}

pub async fn plan(
    context: &Context<'_>,
    wanted: &Wanted,
    live: &Image,
) -> Result<Verdict<Difference>> {
    let mut difference = Difference::between(context, wanted, live).await?;
    if live.is_claimed && !difference.changes.is_empty() {
        let unclaimed = Image { is_claimed: false, ..live.clone() };
        difference = Difference::between(context, wanted, &unclaimed).await?;
    }
    if difference.immutable().is_some() {
        return Ok(Verdict::NeedsReplacement(difference.changes));
    }
    let changes = difference.changes.clone();
    if changes.is_empty() {
        let mut flags = live.layout.iter().flat_map(|layout| &layout.flags);
        if wanted.features.is_some() && flags.any(|flag| flag == "object map invalid") {
            let problem =
                format!("the object map of {} is invalid, which slows it down", live.name);
            context.warnings.add(format!("{problem}; `rbd object-map rebuild` mends it"));
        }
        return Ok(Verdict::InSync);
    }
    let ownership = live.metadata(context.client).await?.record.ownership();
    let mut losses = ownership.overruled(context.owner());
    if difference.adds_journaling {
        for user in view::users(context, &live.name).await? {
            let clause = format!("the kernel can't map it with journaling, and {}", user.clause);
            losses.push(Loss { clause, ..user });
        }
    }
    let outline = wanted.outline(context.client, live).await?;
    let plan = Plan { projection: outline.projection(), ..Plan::new(difference, losses) };
    Ok(plan.changing(changes))
}

/// Updates an image that was just restored, or renamed from its draft, to match its declaration.
pub async fn catch_up(context: &Context<'_>, wanted: &Wanted) -> Result<()> {
    let image = Image::fetch(context.client, &wanted.name).await?;
    Difference::between(context, wanted, &image).await?.apply(context.client).await
}
