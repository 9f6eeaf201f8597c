//! Removes an empty pool. Ceph has no precondition for that, and anyone may create an image at any time. So the
//! pool is first renamed, which shuts out all who come by its name, and then looked at once more. A run that is
//! killed in between leaves it under that name, and the next one begins by giving the name back.

use super::contents;
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::Context;
use crate::backends::ceph::exit::missing_pool;
use crate::backends::ceph::monitors::Monitors;
use crate::backends::ceph::osd_map::{self, Pool};
use crate::backends::ceph::{names, volumes};
use crate::model::{Error, ErrorKind, Inquiry, Plan, Result};
use crate::support::rbd::{self, Mount};

/// A run removes one pool at a time, as each removal looks into all the others by their names.
#[derive(Default)]
struct Turn(tokio::sync::Mutex<()>);

pub struct Removal {
    name: String,
    verb: &'static str,
}

impl Removal {
    /// `verb` says what the removal is part of.
    pub async fn plan(
        context: &Context<'_>,
        pool: &Pool,
        verb: &'static str,
    ) -> Result<Plan<Self>> {
        let turn = context.memo.get::<Turn>();
        let _turn = turn.0.lock().await;
        contents::check_empty(context, pool, verb).await?;
        check_allowed(context, pool).await?;
        let name = &pool.name;
        let inquiry = Inquiry { subject: Some(&rbd::pool_key(name)), is_for_destruction: true };
        let names_it = |mount: &Mount| mount.image.pool.as_ref().is_none_or(|it| it == name);
        let usages = volumes::find(context, inquiry, names_it).await?;
        let plan = Plan::new(Self { name: name.clone(), verb }, volumes::naming(&usages));
        Ok(plan.losing(volumes::unseen(context, &usages)))
    }

    pub async fn apply(self, context: &Context<'_>) -> Result<()> {
        let turn = context.memo.get::<Turn>();
        let _turn = turn.0.lock().await;
        let (client, aside) = (context.client, names::set_aside(&self.name));
        client.write(rename(&self.name, &aside)).await?;
        let deletion = async {
            let pool = osd_map::pool(client, &aside).await?.ok_or_else(|| missing_pool(&aside))?;
            contents::check_empty(context, &pool, self.verb).await?;
            let call = Call::on_pool("osd pool rm", &aside).option("pool2", &aside);
            client.write(call.flag("yes-i-really-really-mean-it")).await
        };
        let Err(error) = deletion.await else { return self.confirm(context).await };
        if osd_map::pool(client, &aside).await.is_ok_and(|pool| pool.is_none()) {
            // It has gone after all, or another run has given it its name back.
            return Err(error.with_kind(ErrorKind::Uncertain));
        }
        match client.write(rename(&aside, &self.name)).await {
            Ok(()) => Err(error),
            Err(_) => Err(error.hint(format!("It is named {aside} until the next run"))),
        }
    }

    /// Ceph reports success for a name that no pool has, as when another run has just renamed this one back.
    async fn confirm(&self, context: &Context<'_>) -> Result<()> {
        let pools = osd_map::pools(context.client).await?;
        match pools
            .iter()
            .any(|it| names::before_removal(&it.name).unwrap_or(&it.name) == self.name)
        {
            true => Err(Error::new(ErrorKind::Conflict, "another run has taken it back")),
            false => Ok(()),
        }
    }
}

pub fn rename(from: &str, to: &str) -> Call {
    Call::ceph("osd pool rename").option("srcpool", from).option("destpool", to)
}

/// Ceph's own safeguards are the operator's to lift.
async fn check_allowed(context: &Context<'_>, pool: &Pool) -> Result<()> {
    let (client, name) = (context.client, &pool.name);
    if pool.has_flag("nodelete") {
        return Err(Error::refused("its flag nodelete forbids removing it")
            .hint(format!("Lift that with `ceph osd pool set {name} nodelete false`")));
    }
    if Monitors::of(context).await?.setting(client, "mon_allow_pool_delete").await == Some(false) {
        return Err(Error::refused("the monitors allow no pool to be removed").hint(
            "Run `ceph config set mon mon_allow_pool_delete true`, unless their ceph.conf sets that, and set it back afterwards",
        ));
    }
    Ok(())
}
