//! `ceph_rbd_image`.

mod creation;
mod flatten;
mod followers;
mod leftover;
mod migration;
mod missing;
mod moved;
mod moving;
mod origin;
mod refresh;
mod spec;
mod trash;
mod undo;
mod update;

use async_trait::async_trait;

use self::creation::Creation;
use self::migration::Step;
use self::origin::Origin;
use self::refresh::Refresh;
use self::spec::{Outputs, Spec, Wanted};
use self::trash::Trashing;
use self::undo::Stranded;
use self::update::Difference;
use super::client::{Client, Context};
use super::live::{self, Image};
use super::moves::Stage;
use super::names::ImageName;
use super::pool::{self, Entry};
use super::{DEFAULT_TIMEOUT, config, lock, owners, view};
use crate::model::{
    Capabilities, Change, Descriptor, Ensure, Error, Exclusive, Export, Found, Listing, Lock,
    NO_LOSS, Owned, Ownership, Plan, Purpose, Relations, Release, ResourceType, Result, Transition,
    Verdict,
};
use crate::support::rbd;

/// A listing reads the features and metadata of up to this many images in a place. That takes two calls for each.
const MOST_LISTED_WHOLE: usize = 100;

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
    /// No image under the first name, but one that is to be moved there.
    Elsewhere(ImageName, Box<Image>),
    /// No image to work on, because of an unfinished move. It is reported only for `ensure => present`.
    Stranded(Box<Stranded>),
    /// An image that the index has as this owner's. Only a purge's listing has these.
    Held(ImageName),
}

pub enum Write {
    Create(Box<Creation>),
    Refresh(Box<Refresh>),
    /// Renames the draft of a replacement that was cut short.
    Publish,
    /// The ID of an image in the trash.
    Restore(String),
    Update(Difference),
    Move(Step),
    Trash(Trashing),
    DiscardDraft,
    LetGo(Box<Image>),
}

pub struct RbdImage;

#[async_trait(?Send)]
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
            .parameters(&["trash_days", "restore", "moved_from", "flatten", "clone_generation"])
            .immutable(&["object_size", "data_pool", "clone_of"])
            .owned()
            .columns(&["size", "clone_of", "data_pool", "features"])
            .never_secret(&["metadata"])
            .example(EXAMPLE)
    }

    fn resolve(&self, name: &str, ensure: Ensure, spec: Spec) -> Result<Wanted> {
        Wanted::resolve(name, ensure, spec)
    }

    fn relations(
        &self,
        Wanted { name, clone_of, data_pool, moved_from, .. }: &Wanted,
    ) -> Relations {
        // So no removal takes the image under its old name first.
        let uses = moved_from.iter().map(ImageName::key);
        let follows = clone_of.iter().flat_map(Origin::keys);
        Relations {
            aliases: vec![rbd::image_alias(&name.place.pool, &name.name)],
            within: vec![name.place.pool_key()],
            uses: uses.chain(data_pool.as_deref().map(rbd::pool_key)).collect(),
            follows: follows.collect(),
            ..config::relations(name.key())
        }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Live>> {
        let name = &wanted.name;
        if wanted.ensure == Ensure::Absent && view::is_moved_away(context, name) {
            return Ok(None);
        }
        // This goes first, as `rbd` hangs on a copy that is half prepared.
        let mut stranded = None;
        if let Some(order) =
            view::in_pool(context, &name.place, moved::unfinished(context, wanted)).await?
        {
            let stage = order.stage(context).await?;
            stranded = Some(Stranded { name: name.clone(), order, stage });
        }
        if stranded.as_ref().is_none_or(|it| it.stage != Stage::Broken) {
            if let found @ Some(_) =
                view::in_pool(context, &name.place, read(context, wanted)).await?
            {
                return Ok(found);
            }
            stranded = stranded.filter(|it| it.stage == Stage::Underway && it.order.from == *name);
        }
        let is_to_be_planned = wanted.ensure == Ensure::Present && context.purpose != Purpose::Show;
        Ok(match stranded {
            Some(stranded) => is_to_be_planned.then(|| Live::Stranded(stranded.into())),
            None => moving::source(context, wanted)
                .await?
                .map(|it| Live::Elsewhere(name.clone(), it.into())),
        })
    }

    async fn read_many(&self, context: &Context<'_>, all: &[&Wanted]) -> Result<Vec<Found<Live>>> {
        let is_brief = |it: &Wanted| !needs_whole(context, it) && !it.declares_layout();
        let names = all.iter().map(|it| (&it.name, is_brief(it))).collect();
        let surveys = pool::survey(context, names).await;
        let find = |wanted: &Wanted| {
            let (name, survey) = (&wanted.name, surveys.get(&wanted.name.place)?);
            if !survey.names.contains(&name.name) {
                if wanted.moved_from.is_some() {
                    return None;
                }
                let has_draft =
                    wanted.ensure == Ensure::Absent && survey.names.contains(&name.draft().name);
                return Some(has_draft.then(|| Live::Draft(name.clone())).into());
            }
            let mut entries = survey.entries.get(&name.name).filter(|_| is_brief(wanted))?.iter();
            let entry = entries.find(|entry| entry.snapshot.is_none())?;
            Some(Found::Present(Live::Image(Image::listed(name.clone(), entry.clone()).into())))
        };
        let mut found = Vec::new();
        for wanted in all {
            found.push(match find(wanted) {
                Some(it) if let Ok(None) = moved::unfinished(context, wanted).await => it,
                _ => Found::Unknown,
            });
        }
        Ok(found)
    }

    async fn list(&self, context: &Context<'_>, _: Spec) -> Result<Listing<Live>> {
        if context.purpose == Purpose::Purge {
            return Ok(owners::held(context).await?.map(Live::Held));
        }
        let listed = |name: ImageName, entry: Entry| {
            entry.snapshot.is_none().then(|| Live::Image(Image::listed(name, entry).into()))
        };
        let read = |name| async move {
            Ok(live::read_whole(context, &name).await?.map(|it| Live::Image(it.into())))
        };
        let listing = pool::read_all(context.client, MOST_LISTED_WHOLE, listed, read).await?;
        if listing.items.iter().any(|live| matches!(live, Live::Image(it) if it.layout.is_none())) {
            context.warnings.add(format!(
                "of a pool or namespace with over {MOST_LISTED_WHOLE} images, only sizes and parents are listed. Name an image to see the rest"
            ));
        }
        Ok(listing)
    }

    fn export(&self, live: &Live) -> Result<Export> {
        match live {
            Live::Image(image) => {
                let outputs = Outputs { id: Some(image.id.clone()) };
                Export::with_outputs(image.name.to_string(), Spec::from(&**image), outputs)
            }
            Live::Elsewhere(name, image) => Export::new(name.to_string(), Spec::from(&**image)),
            Live::Stranded(it) => Export::new(it.name.to_string(), Spec::default()),
            Live::Draft(name) | Live::Held(name) => Export::new(name.to_string(), Spec::default()),
        }
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities { owned: Some(self), exclusive: Some(self), ..Capabilities::NONE }
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Live>,
    ) -> Result<Verdict<Write>> {
        Ok(match transition {
            Transition::Update(Live::Image(live)) => {
                if let Some(plan) = undo::plan_called_off(context, live).await? {
                    return Ok(plan.map(Write::Move).into());
                }
                if let Some(plan) = moved::plan_finish(context, wanted, live).await? {
                    return Ok(plan.map(Write::Move).into());
                }
                if let Some(plan) = refresh::plan(context, wanted, live).await? {
                    return Ok(plan.into());
                }
                let verdict = update::plan(context, wanted, live).await?;
                let verdict = flatten::plan(context, wanted, live, verdict).await?;
                leftover::plan_beside(context, wanted, live, verdict).await?.map(Write::Update)
            }
            Transition::Update(Live::Elsewhere(_, old)) => {
                moving::plan(context, wanted, old).await?.map(Write::Move).into()
            }
            Transition::Update(Live::Stranded(stranded)) => {
                stranded.plan(context, wanted).await?.map(Write::Move).into()
            }
            Transition::Delete(Live::Elsewhere(..) | Live::Stranded(_)) => Verdict::InSync,
            Transition::Replace(Live::Image(old)) => {
                let trashing = Trashing::plan(context, old, wanted.trash_days).await?;
                let plan = Creation::plan_in_place_of(context, wanted, old, trashing).await?;
                plan.map(|creation| Write::Create(creation.into())).into()
            }
            Transition::Delete(Live::Image(live)) => {
                Trashing::plan(context, live, wanted.trash_days).await?.map(Write::Trash).into()
            }
            Transition::Delete(Live::Draft(name) | Live::Held(name)) => {
                let steps = vec![format!("delete the unfinished image {}", name.draft())];
                Plan { steps, ..Plan::new(Write::DiscardDraft, NO_LOSS) }.into()
            }
            Transition::Create | Transition::Update(_) | Transition::Replace(_) => {
                missing::plan(context, wanted).await?.into()
            }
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
            Write::Refresh(refresh) => refresh.apply(context, wanted).await?,
            Write::Publish => {
                creation::publish(client, name).await?;
                update::catch_up(context, wanted).await?;
            }
            Write::Restore(id) => {
                trash::restore(context, name, &id).await?;
                leftover::discard(context, name).await?;
                owners::enter_new(context, name, &id).await?;
                update::catch_up(context, wanted).await?;
            }
            Write::Update(difference) => difference.apply(context).await?,
            Write::Move(step @ Step::Begin(_)) => {
                step.apply(context).await?;
                update::catch_up(context, wanted).await?;
            }
            // What else the declaration asks for has yet to be judged.
            Write::Move(step) => return step.apply(context).await.map(|()| Found::Unknown),
            Write::LetGo(image) => owners::let_go(context, &image).await?,
            Write::Trash(trashing) => {
                trashing.apply(context).await?;
                leftover::discard(context, name).await?;
            }
            Write::DiscardDraft => creation::discard_draft(client, name).await?,
        }
        leftover::clear(context, name).await?;
        if wanted.flatten {
            flatten::apply(context, name).await?;
        }
        Ok(Found::Unknown)
    }
}

#[async_trait(?Send)]
impl Owned<Self> for RbdImage {
    async fn ownership(&self, context: &Context<'_>, live: &Live) -> Result<Ownership> {
        match live {
            Live::Image(image) | Live::Elsewhere(_, image) => owners::of(context, image).await,
            Live::Draft(_) | Live::Stranded(_) => Ok(Ownership::default()),
            Live::Held(_) => Ok(Ownership::created_by(context.owner())),
        }
    }

    async fn index(&self, context: &Context<'_>, live: &Live) -> Result<()> {
        let Live::Image(image) = live else { return Ok(()) };
        owners::enter(context, &image.name, &image.id).await
    }

    async fn plan_release(
        &self,
        context: &Context<'_>,
        live: &Live,
        release: Release,
    ) -> Result<Plan<Write>> {
        let (Live::Image(image), Release::LetGo) = (live, release) else {
            return Err(Error::refused("it isn't this catalog's alone to remove"));
        };
        let changes = vec![Change::new("owner", context.owner(), ())];
        Ok(Plan { changes, ..Plan::new(Write::LetGo(image.clone()), NO_LOSS) })
    }
}

#[async_trait(?Send)]
impl Exclusive<Self> for RbdImage {
    async fn lock(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Box<dyn Lock>>> {
        let source = moved::taken_source(context, wanted).await?;
        lock::take_with(context, &wanted.name, source).await.map(Some)
    }
}

async fn read(context: &Context<'_>, wanted: &Wanted) -> Result<Option<Live>> {
    let (client, name) = (context.client, &wanted.name);
    let found = match wanted.ensure {
        Ensure::Present => live::read(context, name).await?,
        Ensure::Absent => live::read_even_barred(client, name).await?,
    };
    Ok(match found {
        Some(image) if needs_whole(context, wanted) => {
            Some(Live::Image(image.with_metadata(client).await?.into()))
        }
        Some(image) => Some(Live::Image(image.into())),
        None if wanted.ensure == Ensure::Present => None,
        None => pool::is_listed(client, &name.draft()).await?.then(|| Live::Draft(name.clone())),
    })
}

/// Whether a read must include the metadata: an export shows it, and purge and a refresh go by the record in it.
fn needs_whole(context: &Context<'_>, wanted: &Wanted) -> bool {
    context.purpose == Purpose::Show
        || wanted.ensure == Ensure::Absent
        || wanted.clone_generation.is_some()
}
