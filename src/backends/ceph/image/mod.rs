//! `ceph_rbd_image`.

mod creation;
mod spec;
mod trash;
mod update;

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;

use self::creation::{Creation, Site};
use self::spec::{Outputs, Spec, Wanted};
use self::update::Difference;
use super::client::{Client, Context};
use super::live::{self, Image};
use super::metadata::Metadata;
use super::names::{ImageName, Place};
use super::pool::{self, Survey};
use super::view::Outline;
use super::{DEFAULT_TIMEOUT, config};
use crate::model::{
    Capabilities, Descriptor, Ensure, Export, Found, Listing, NO_LOSS, Owned, Ownership, Plan,
    Purpose, Relations, ResourceType, Result, Transition, Verdict,
};
use crate::support::rbd;

const EXAMPLE: &str = "
ceph_rbd_image { 'kube/db':
  ensure => present,
  size   => '10Gi',
}";

/// What Ceph has under an image's name.
#[derive(Clone)]
pub enum Live {
    Image(Box<Image>),
    /// No image, only the draft that a killed creation left. It is reported only for `ensure => absent`.
    Draft(ImageName),
}

pub enum Write {
    Create(Box<Creation>),
    /// Renames the draft of a replacement that was cut short.
    Publish,
    /// The ID of an image in the trash.
    Restore(String),
    Update(Difference),
    Trash,
    DiscardDraft,
}

pub struct RbdImage;

#[async_trait]
impl ResourceType for RbdImage {
    type Client = Client;
    type Spec = Spec;
    type Wanted = Wanted;
    type Live = Live;
    type Write = Write;

    const CONDITIONAL_WRITES: bool = false;

    fn descriptor(&self) -> Descriptor {
        let name = "`pool/image`, or `pool/namespace/image` in a RADOS namespace.";
        Descriptor::new::<Spec>(name, DEFAULT_TIMEOUT)
            .outputs::<Outputs>()
            .parameters(&["trash_days", "restore"])
            .immutable(&["object_size", "data_pool", "clone_of"])
            .owned()
            .columns(&["size", "clone_of", "data_pool", "features"])
            .never_secret(&["metadata"])
            .example(EXAMPLE)
    }

    fn resolve(&self, name: &str, ensure: Ensure, spec: Spec) -> Result<Wanted> {
        Wanted::resolve(name, ensure, spec)
    }

    fn relations(&self, Wanted { name, clone_of, .. }: &Wanted) -> Relations {
        let aliases = vec![rbd::image_alias(&name.place.pool, &name.name)];
        let follows = clone_of.iter().flat_map(|parent| [parent.key(), parent.image.key()]);
        Relations { aliases, follows: follows.collect(), ..config::relations(name.key()) }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Live>> {
        let (client, name) = (context.client, &wanted.name);
        let image = match live::find(client, name).await? {
            Some(image) if needs_whole(context, wanted) => image.with_metadata(client).await?,
            Some(image) => image,
            None => return Ok(leftover(wanted, &pool::confirm_absence(client, name).await?)),
        };
        Ok(Some(Live::Image(image.into())))
    }

    async fn read_many(&self, context: &Context<'_>, all: &[&Wanted]) -> Result<Vec<Found<Live>>> {
        let is_brief = |it: &Wanted| !needs_whole(context, it) && !it.declares_layout();
        let names = all.iter().map(|it| (&it.name, is_brief(it))).collect();
        let surveys = pool::survey(context.client, names).await;
        let claimed = claimed_places(context, all, &surveys).await;
        let find = |wanted: &Wanted| {
            let (name, survey) = (&wanted.name, surveys.get(&wanted.name.place)?);
            if !survey.names.contains(&name.name) {
                return Some(leftover(wanted, &survey.names).into());
            }
            let mut entries = survey.entries.get(&name.name).filter(|_| is_brief(wanted))?.iter();
            let entry = entries.find(|entry| entry.snapshot.is_none())?;
            let image = Image::listed(name.clone(), entry.clone(), claimed.contains(&name.place));
            Some(Found::Present(Live::Image(image.into())))
        };
        Ok(all.iter().map(|wanted| find(wanted).unwrap_or(Found::Unknown)).collect())
    }

    async fn list(&self, context: &Context<'_>, _: Spec) -> Result<Listing<Live>> {
        let read = |name| async move {
            Ok(live::read_whole(context.client, &name).await?.map(|it| Live::Image(it.into())))
        };
        pool::read_all(context.client, read).await
    }

    fn export(&self, live: &Live) -> Result<Export> {
        match live {
            Live::Image(image) => {
                let outputs = Outputs { id: Some(image.id.clone()) };
                Export::with_outputs(image.name.to_string(), Spec::from(&**image), outputs)
            }
            Live::Draft(name) => Export::new(name.to_string(), Spec::default()),
        }
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities { owned: Some(self), ..Capabilities::NONE }
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Live>,
    ) -> Result<Verdict<Write>> {
        Ok(match transition {
            Transition::Update(Live::Image(live)) => {
                update::plan(context, wanted, live).await?.map(Write::Update)
            }
            Transition::Replace(Live::Image(old)) => replace(context, wanted, old).await?.into(),
            Transition::Delete(Live::Image(live)) => {
                let plan = trash::plan_put(context, &live.name, wanted.trash_days).await?;
                plan.map(|()| Write::Trash).into()
            }
            Transition::Delete(Live::Draft(name)) => {
                let steps = vec![format!("delete the unfinished image {}", name.draft())];
                Plan { steps, ..Plan::new(Write::DiscardDraft, NO_LOSS) }.into()
            }
            Transition::Create
            | Transition::Update(Live::Draft(_))
            | Transition::Replace(Live::Draft(_)) => create(context, wanted).await?.into(),
        })
    }

    async fn apply(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        write: Write,
    ) -> Result<Found<Live>> {
        let (client, name) = (context.client, &wanted.name);
        match write {
            Write::Create(creation) => creation.apply(context).await?,
            Write::Publish => {
                creation::publish(client, name).await?;
                update::catch_up(context, wanted).await?;
            }
            Write::Restore(id) => {
                trash::restore(client, name, &id).await?;
                creation::discard_any_draft(client, name).await?;
                update::catch_up(context, wanted).await?;
            }
            Write::Update(difference) => difference.apply(client).await?,
            Write::Trash => {
                trash::put(client, name, wanted.trash_days).await?;
                creation::discard_any_draft(client, name).await?;
            }
            Write::DiscardDraft => creation::discard_draft(client, name).await?,
        }
        Ok(Found::Unknown)
    }
}

#[async_trait]
impl Owned<Self> for RbdImage {
    async fn ownership(&self, context: &Context<'_>, live: &Live) -> Result<Ownership> {
        match live {
            Live::Image(image) => Ok(image.metadata(context.client).await?.record.ownership()),
            Live::Draft(_) => Ok(Ownership::default()),
        }
    }
}

/// Whether a read must include the metadata: an export shows it, and purge goes by the record in it.
fn needs_whole(context: &Context<'_>, wanted: &Wanted) -> bool {
    context.purpose == Purpose::Show || wanted.ensure == Ensure::Absent
}

/// The pools and namespaces whose declared images already carry this catalog's owner. The owner is
/// in an image's record, and reading that costs one call per image. Images are taken over in the order of
/// their declarations, so only the last of each is read, which keeps a quiet run cheap.
async fn claimed_places(
    context: &Context<'_>,
    wanted: &[&Wanted],
    surveys: &BTreeMap<Place, Survey>,
) -> BTreeSet<Place> {
    let mut claimed = BTreeSet::new();
    for (place, survey) in surveys.iter().filter(|_| context.owner().is_some()) {
        let mut own = wanted.iter().rev().map(|it| &it.name).filter(|name| name.place == *place);
        let last = own.find_map(|name| Some((name, survey.entries.get(&name.name)?.first()?)));
        if let Some((name, entry)) = last
            && let Ok(metadata) = Metadata::read(context.client, name, &entry.id).await
            && metadata.record.owner.as_deref() == context.owner()
        {
            claimed.insert(place.clone());
        }
    }
    claimed
}

/// The leftover draft of a missing image that is declared absent. `names` lists the images in its pool
/// or namespace.
fn leftover(wanted: &Wanted, names: &BTreeSet<String>) -> Option<Live> {
    (wanted.ensure == Ensure::Absent && names.contains(&wanted.name.draft().name))
        .then(|| Live::Draft(wanted.name.clone()))
}

async fn create(context: &Context<'_>, wanted: &Wanted) -> Result<Plan<Write>> {
    let site = Site::inspect(context.client, &wanted.name).await?;
    if context.replace
        && wanted.restore != Some(true)
        && let Some(draft) = site.replacement(context, wanted).await?
    {
        let outline = wanted.outline(context.client, &draft).await?;
        let projection = Outline { snapshots: Some(Vec::new()), ..outline }.projection();
        let steps = vec!["finish the replacement that an earlier run began".into()];
        return Ok(Plan { steps, projection, ..Plan::new(Write::Publish, NO_LOSS) });
    }
    match (wanted.restore, site.trashed.split_first()) {
        (None, Some(_)) => return Err(trash::undecided(&site.trashed)),
        (Some(true), Some((latest, earlier))) => {
            let plan = trash::plan_restore(context, wanted, latest, earlier).await?;
            return Ok(plan.map(Write::Restore));
        }
        (Some(true), None) => {
            context.warnings.add(format!("the trash holds no {}, so it is made anew", wanted.name));
        }
        _ => {}
    }
    let plan = Creation::plan(context, wanted.clone(), site).await?;
    Ok(plan.map(|creation| Write::Create(creation.into())))
}

async fn replace(context: &Context<'_>, wanted: &Wanted, old: &Image) -> Result<Plan<Write>> {
    let Plan { losses, mut steps, cascade, .. } =
        trash::plan_put(context, &old.name, wanted.trash_days).await?;
    steps.push("put a new image in its place, WITHOUT ITS DATA".into());
    let plan = Creation::plan_in_place_of(context, wanted, old).await?;
    Ok(Plan { losses, steps, cascade, ..plan.map(|it| Write::Create(it.into())) })
}
