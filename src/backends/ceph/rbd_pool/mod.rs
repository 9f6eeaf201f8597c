//! `ceph_rbd_pool`.

mod contents;
mod copies;
mod creation;
mod crush;
mod objects;
mod quota;
mod removal;
mod settings;
mod spec;
mod update;

pub use self::copies::{Transfer, overflow};
use async_trait::async_trait;
use serde_json::Value;

use self::creation::Creation;
use self::crush::Crush;
use self::removal::Removal;
use self::spec::{Spec, Wanted};
use super::call::Call;
use super::client::{Client, Context};
use super::osd_map::{self, Pool};
use super::{DEFAULT_TIMEOUT, config, names};
use crate::model::{
    Capabilities, Change, Descriptor, Ensure, Error, ErrorKind, Export, Found, Listing, NO_LOSS,
    Need, Plan, Purpose, Relations, ResourceType, Result, Rights, Transition, Verdict,
    unless_denied,
};
use crate::support::rbd;

const EXAMPLE: &str = "
ceph_rbd_pool { 'kube':
  ensure    => present,
  size      => 3,
  max_bytes => '2Ti',
}";

/// The pool with a title. It has another name while a removal has it set aside.
#[derive(Clone)]
pub struct Live {
    title: String,
    pool: Pool,
    /// The name of its rule, if it is read to be shown.
    rule: Option<String>,
}

pub enum Write {
    Create(Creation),
    Update(Vec<Call>),
    Replace(Removal, Creation),
    Remove(Removal),
    /// The name under which an earlier removal has left the pool.
    StartOver(String),
}

pub struct RbdPool;

#[async_trait(?Send)]
impl ResourceType for RbdPool {
    type Client = Client;
    type Spec = Spec;
    type Wanted = Wanted;
    type Live = Live;
    type Write = Write;

    const CONDITIONAL_WRITES: bool = false;

    fn descriptor(&self) -> Descriptor {
        Descriptor::new::<Spec>("The pool's name.", DEFAULT_TIMEOUT)
            .immutable(&["erasure_code_profile"])
            .columns(&[
                "size",
                "min_size",
                "pg_num",
                "crush_rule",
                "erasure_code_profile",
                "max_bytes",
            ])
            .example(EXAMPLE)
    }

    fn resolve(&self, name: &str, _: Ensure, spec: Spec) -> Result<Wanted> {
        Wanted::resolve(name, spec)
    }

    fn relations(&self, wanted: &Wanted) -> Relations {
        // Its images go to its trash, so a pool often has to stay. That is no reason to keep them too.
        Relations { goes_alone: true, ..config::relations(rbd::pool_key(&wanted.name)) }
    }

    fn capabilities(&self) -> Capabilities<'_, Self> {
        Capabilities { rights: Some(self), ..Capabilities::NONE }
    }

    async fn read(&self, context: &Context<'_>, wanted: &Wanted) -> Result<Option<Live>> {
        let (pools, crush) = survey(context).await?;
        find(&pools, &crush, &wanted.name)
    }

    async fn read_many(&self, context: &Context<'_>, all: &[&Wanted]) -> Result<Vec<Found<Live>>> {
        let (pools, crush) = survey(context).await?;
        let found = all.iter().map(|wanted| find(&pools, &crush, &wanted.name));
        Ok(found.map(|it| it.map_or(Found::Unknown, Found::from)).collect())
    }

    async fn list(&self, context: &Context<'_>, _: Spec) -> Result<Listing<Live>> {
        let ((pools, crush), mut listing) = (survey(context).await?, Listing::default());
        for Pool { name, .. } in pools.iter().filter(|pool| pool.is_initialised()) {
            match names::check_pool("name", name) {
                Ok(()) => listing.items.extend(find(&pools, &crush, name)?),
                Err(_) => listing.gaps.push(format!("the pool {name:?} can't be a title")),
            }
        }
        Ok(listing)
    }

    fn export(&self, Live { title, pool, rule }: &Live) -> Result<Export> {
        Export::new(title, Spec::of(pool, rule.clone()))
    }

    async fn plan(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        transition: Transition<'_, Live>,
    ) -> Result<Verdict<Write>> {
        let name = &wanted.name;
        Ok(match transition {
            Transition::Create => {
                Creation::plan(context, wanted.clone()).await?.map(Write::Create).into()
            }
            Transition::Delete(Live { pool, .. }) if pool.name != *name => {
                let steps = vec![format!("rename {} back, and judge its removal anew", pool.name)];
                Plan { steps, ..Plan::new(Write::StartOver(pool.name.clone()), NO_LOSS) }.into()
            }
            Transition::Update(Live { pool, .. }) if pool.name != *name => {
                let calls = vec![removal::rename(&pool.name, name)];
                let change = Change::resumption("removal", "unfinished", "called off");
                let projection = Some(quota::projection(&wanted.spec, Some(pool)));
                Plan { projection, ..Plan::new(Write::Update(calls), NO_LOSS) }
                    .changing(vec![change])
            }
            Transition::Update(Live { pool, .. }) => {
                update::plan(context, wanted, pool).await?.map(Write::Update)
            }
            Transition::Replace(Live { pool, .. }) => {
                let removal = Removal::plan(context, pool, "replace").await?;
                let creation = Creation::plan(context, successor(wanted, pool)).await?;
                let steps = vec!["remove the empty pool, and create it anew".into()];
                let plan = creation.map(|it| Write::Replace(removal.write, it));
                Plan { steps, ..plan }.losing(removal.losses).into()
            }
            Transition::Delete(Live { pool, .. }) => {
                Removal::plan(context, pool, "remove").await?.map(Write::Remove).into()
            }
        })
    }

    async fn apply(
        &self,
        context: &Context<'_>,
        wanted: &Wanted,
        write: Write,
    ) -> Result<Found<Live>> {
        match write {
            Write::Create(creation) => creation.apply(context).await?,
            Write::Update(calls) => context.client.write_all(calls).await?,
            Write::Replace(removal, creation) => {
                removal.apply(context).await?;
                creation.apply(context).await?;
            }
            Write::Remove(removal) => removal.apply(context).await?,
            Write::StartOver(aside) => {
                context.client.write(removal::rename(&aside, &wanted.name)).await?;
                return Err(Error::new(ErrorKind::Conflict, "another removal was under way"));
            }
        }
        Ok(Found::Unknown)
    }
}

#[async_trait(?Send)]
impl Rights<Self> for RbdPool {
    async fn missing_rights(
        &self,
        context: &Context<'_>,
        _: &Wanted,
        _: Need,
    ) -> Result<Option<Vec<String>>> {
        // Ceph looks at the caps before it misses the pool, and keeps names that start with a dot for itself.
        let probe = context.client.find::<Value>(quota::call(".tautline", "max_bytes", 0)).await;
        let is_denied = unless_denied(probe)?.is_none();
        Ok(is_denied.then(|| vec!["mon 'allow rw', to manage pools".into()]))
    }
}

/// All pools and, if they are to be shown, their rules.
async fn survey(context: &Context<'_>) -> Result<(Vec<Pool>, Crush)> {
    let pools = osd_map::pools(context.client).await?;
    match context.purpose {
        Purpose::Show => Ok((pools, Crush::read(context.client).await?)),
        _ => Ok((pools, Crush::default())),
    }
}

/// The pool with that title, or an error that keeps anyone from taking over or removing another application's.
fn find(pools: &[Pool], crush: &Crush, title: &str) -> Result<Option<Live>> {
    let set_aside = || pools.iter().find(|pool| names::before_removal(&pool.name) == Some(title));
    let Some(pool) = pools.iter().find(|pool| pool.name == title).or_else(set_aside) else {
        return Ok(None);
    };
    if let Some(application) = pool.foreign_application() {
        let problem =
            format!("the pool '{title}' exists, but belongs to the application {application}");
        return Err(Error::refused(problem).hint("Tautline leaves it alone; choose another name"));
    }
    let rule = crush.name_of(pool.crush_rule).map(String::from);
    Ok(Some(Live { title: title.into(), pool: pool.clone(), rule }))
}

/// The declaration of a pool that replaces `old`, which keeps those settings that suit either type.
fn successor(wanted: &Wanted, old: &Pool) -> Wanted {
    let (mut new, had) = (wanted.clone(), Spec::of(old, None));
    new.spec.pg_num = new.spec.pg_num.or(had.pg_num);
    new.spec.pg_autoscale_mode = new.spec.pg_autoscale_mode.or(had.pg_autoscale_mode);
    new.spec.max_bytes = new.spec.max_bytes.or(had.max_bytes);
    new.spec.max_objects = new.spec.max_objects.or(had.max_objects);
    new
}
