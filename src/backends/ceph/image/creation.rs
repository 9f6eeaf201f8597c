//! Makes a new image. Ceph can't create one together with its metadata, so it is built as a draft
//! under another name, and renamed once it is whole. A run that is killed leaves at most a blank
//! draft, which the next one discards under the image's lock.

use super::origin::Origin;
use super::spec::Wanted;
use super::trash::Trashing;
use super::update::Difference;
use super::{flatten, leftover};
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::{Client, Context};
use crate::backends::ceph::live::{self, Image, Info, Snapshot};
use crate::backends::ceph::metadata::{self, Entries, Metadata, Record};
use crate::backends::ceph::names::{ImageName, Place};
use crate::backends::ceph::owners;
use crate::backends::ceph::view::{self, Outline};
use crate::model::{Error, ErrorKind, Plan, Result, unless};
use crate::support::quantity::Size;

pub struct Creation {
    wanted: Wanted,
    parent: Option<Snapshot>,
    needs_namespace: bool,
    /// What becomes of the image that the new one replaces.
    replaces: Option<Trashing>,
    /// The replaced image's metadata that the new one keeps.
    inherited: Entries,
}

impl Creation {
    pub async fn plan(
        context: &Context<'_>,
        wanted: Wanted,
        needs_namespace: bool,
    ) -> Result<Plan<Self>> {
        let parent = match &wanted.clone_of {
            Some(origin) => Some(origin.find(context).await?),
            None => None,
        };
        let least = parent.as_ref().map(|parent| parent.size);
        let size = wanted.size.or(least).ok_or_else(|| Error::needed_to_create("size"))?;
        if let Some(least) = least.filter(|least| size < *least) {
            let (size, least) = (Size::of(size), Size::of(least));
            let problem = format!("a size of {size} would cut off its parent's {least}");
            return Err(Error::refused(problem).hint("Declare that or more, or leave the size out"));
        }
        let mut declared = wanted.metadata.iter().flatten().filter(|(_, value)| !value.is_empty());
        if let Some((key, _)) =
            declared.find(|(key, _)| parent.is_none() && metadata::describes_data(key))
        {
            return Err(Error::at(
                "metadata",
                format!("{key} tells of data that a blank image doesn't have"),
            )
            .hint("Leave that key out"));
        }
        if size < 1 << 20 {
            context.warnings.add(format!("{} gets a size of only {size} bytes", wanted.name));
        }
        if let Some(pool) = &wanted.data_pool {
            view::check_data_pool(context, pool).await?;
        }
        let (mut steps, mut overflow) = (Vec::new(), None);
        if let Some(parent) = parent.as_ref().filter(|_| wanted.flatten) {
            steps.push(flatten::step(&parent.name));
            overflow = flatten::losses_of_new(context, &wanted, parent).await?;
        }
        let outline = Outline {
            name: wanted.name.clone(),
            id: None,
            size,
            has_layering: wanted.has_layering(),
            writable: Ok(()),
            parent: parent.as_ref().filter(|_| !wanted.flatten).map(|it| it.name.clone()),
            snapshots: Some(Vec::new()),
            moved_from: None,
        };
        let creation =
            Self { wanted, parent, needs_namespace, replaces: None, inherited: Entries::new() };
        Ok(Plan { steps, projection: outline.projection(), ..Plan::new(creation, overflow) })
    }

    /// Plans a new image to replace `old`. Attributes that aren't declared keep the values of `old`.
    pub async fn plan_in_place_of(
        context: &Context<'_>,
        wanted: &Wanted,
        old: &Image,
        trashing: Plan<Trashing>,
    ) -> Result<Plan<Self>> {
        let client = context.client;
        let Plan { losses, mut steps, cascade, write, .. } = trashing;
        steps.push("put a new image in its place, WITHOUT ITS DATA".into());
        let (layout, metadata) = (old.layout(client).await?, old.metadata(client).await?);
        let mut inherited = metadata.declarable();
        let declared = wanted.metadata.as_ref();
        inherited.retain(|key, _| declared.is_none() || !metadata.is_ours(key));
        let former = old.parent.clone().map(Origin::Snapshot);
        if wanted.clone_of.is_some() || former.is_some() {
            // The new clone gets these from its parent, as they are now.
            inherited.retain(|key, _| !metadata.is_parents(key));
        }
        let is_reparented = wanted.clone_of.is_some() && wanted.clone_of != former;
        let whole = Wanted {
            size: wanted.size.or((!is_reparented).then_some(old.size)),
            features: wanted.features.clone().or(Some(layout.features)),
            object_size: wanted.object_size.or(Some(layout.object_size)),
            data_pool: wanted.data_pool.clone().or(layout.data_pool),
            clone_of: wanted.clone_of.clone().or(former),
            ..wanted.clone()
        };
        let mut plan = Self::plan(context, whole, false).await?;
        (plan.write.replaces, plan.write.inherited) = (Some(write), inherited);
        steps.append(&mut plan.steps);
        Ok(Plan { steps, cascade, ..plan }.losing(losses))
    }

    pub async fn apply(self, context: &Context<'_>) -> Result<()> {
        let (client, name, draft) = (context.client, &self.wanted.name, self.wanted.name.draft());
        if self.needs_namespace {
            create_namespace(client, &name.place).await?;
        }
        if self.replaces.is_some() {
            leftover::note(context, name).await?;
        }
        if unless(ErrorKind::Conflict, client.write(self.call(&draft)).await)?.is_none() {
            discard_draft(client, name).await?;
            client.write(self.call(&draft)).await?;
        }
        match self.complete(context, &draft).await {
            // A retry would be rejected too, so the draft is of no use.
            Err(error) if error.kind == ErrorKind::Rejected => {
                return discard_draft(client, name).await.and(Err(error));
            }
            outcome => outcome?,
        }
        if let Some(old) = self.replaces {
            // The lock keeps out neither a person nor an earlier release, and the draft has taken a while.
            if live::find(client, name).await?.is_none_or(|current| current.id != old.id) {
                discard_draft(client, name).await?;
                return Err(Error::new(
                    ErrorKind::Conflict,
                    "it has been moved or replaced meanwhile",
                ));
            }
            old.apply(context).await?;
        }
        publish(client, name).await
    }

    fn call(&self, draft: &ImageName) -> Call {
        let Wanted { size, features, object_size, data_pool, .. } = &self.wanted;
        let call = match &self.parent {
            Some(Snapshot { name, is_protected, .. }) => {
                // The older format needs a protected snapshot in the same namespace.
                let fits_older =
                    *is_protected && name.image.place.namespace == draft.place.namespace;
                let format = (!fits_older).then_some(2);
                Call::rbd("clone").options("rbd-default-clone-format", format).operand(name)
            }
            None => Call::rbd("create").bytes("size", *size),
        };
        let features = features.as_ref().map(|features| features.list());
        call.options("rbd-default-features", features.iter().filter(|it| it.is_empty()).map(|_| 0))
            .options("image-feature", features.iter().flatten())
            .bytes("object-size", *object_size)
            .options("data-pool", data_pool)
            .operand(draft)
    }

    /// Gives the draft its record, its metadata and, if it is a clone, its size.
    async fn complete(&self, context: &Context<'_>, draft: &ImageName) -> Result<()> {
        let client = context.client;
        let image = client.fetch::<Info>(Call::rbd("info").operand(draft)).await?.of(draft);
        let mut entries = match self.parent {
            Some(_) => image.metadata(client).await?.entries.clone(),
            None => Entries::new(),
        };
        let mut parents_keys = Record::keys_of(&entries);
        parents_keys.retain(|key, _| !self.inherited.contains_key(key));
        for (key, value) in &self.inherited {
            client.write(metadata::set(draft, key, value)).await?;
            entries.insert(key.clone(), value.clone());
        }
        let record = Record {
            id: image.id.clone(),
            created: true,
            owner: context.owner().map(Into::into),
            clone_of: self.parent.as_ref().map(|parent| parent.name.to_string()),
            generation: self.wanted.clone_generation,
            moved_from: None,
            rollback: None,
            replaces: self.replaces.as_ref().map(|old| old.id.clone()),
            keys: self.wanted.metadata.as_ref().map(Record::keys_of).unwrap_or_default(),
            parents_keys,
        };
        let image = Image { metadata: Some(Metadata { entries, record: record.clone() }), ..image };
        Difference::between(context, &self.wanted, &image).await?.apply(context).await?;
        owners::enter_new(context, &self.wanted.name, &image.id).await?;
        // The record is written last, so a draft that has one is complete.
        client.write(record.write(draft)).await
    }
}

/// Another image of this run may have just created it.
pub async fn create_namespace(client: &Client, place: &Place) -> Result<()> {
    write_unless_done(client, Call::rbd("namespace create").within(place)).await
}

/// Makes a write that is not needed if what it creates exists, or if what it removes is missing.
async fn write_unless_done(client: &Client, call: Call) -> Result<()> {
    unless(ErrorKind::Conflict, client.write(call).await).map(drop)
}

/// Gives the draft its image's name. Ceph turns that down if the name was taken meanwhile.
pub async fn publish(client: &Client, image: &ImageName) -> Result<()> {
    let renamed = client.write(Call::rbd("rename").operand(image.draft()).operand(image)).await;
    if renamed.as_ref().is_err_and(|error| error.kind == ErrorKind::Conflict) {
        discard_draft(client, image).await?;
    }
    renamed
}

/// No volume has ever seen a draft, so it needn't go to the trash.
pub async fn discard_draft(client: &Client, image: &ImageName) -> Result<()> {
    write_unless_done(client, Call::rbd("rm").operand(image.draft())).await
}
