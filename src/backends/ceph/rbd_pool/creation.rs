//! Makes a pool. Ceph takes only some settings at creation, so the rest is an update of the new pool, which
//! any later run can make too.

use std::collections::BTreeMap;

use super::crush::Crush;
use super::spec::Wanted;
use super::{quota, settings, update};
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::{Client, Context};
use crate::backends::ceph::monitors::Monitors;
use crate::backends::ceph::osd_map::{self, AutoscaleMode, DRAFT_MARK};
use crate::model::{Error, ErrorKind, NO_LOSS, Plan, Result, Verdict};

pub struct Creation(Wanted);

impl Creation {
    pub async fn plan(context: &Context<'_>, wanted: Wanted) -> Result<Plan<Self>> {
        let (client, spec) = (context.client, &wanted.spec);
        if let Some(rule) = &spec.crush_rule {
            Crush::read(client).await?.id_of(rule, spec.profile().is_some())?;
        }
        if let Some(profile) = spec.profile() {
            check_chunks(client, profile, spec.min_size).await?;
        } else if let (Some(min_size @ 2..), None) = (spec.min_size, spec.size)
            && let Some(size) =
                Monitors::of(context).await?.setting(client, "osd_pool_default_size").await
        {
            settings::check_min_size(min_size, size)?;
        }
        let projection = Some(quota::projection(spec, None));
        Ok(Plan { projection, ..Plan::new(Self(wanted), NO_LOSS) })
    }

    pub async fn apply(self, context: &Context<'_>) -> Result<()> {
        let (client, Self(wanted @ Wanted { name, .. })) = (context.client, &self);
        client.write(self.call()).await?;
        // Ceph reports success for a pool that exists, so this may be someone else's.
        let overtaken = || Error::new(ErrorKind::Conflict, "someone else has made it meanwhile");
        let pool = osd_map::pool(client, name).await?;
        let pool = pool.filter(|it| it.foreign_application().is_none()).ok_or_else(overtaken)?;
        match update::plan(context, wanted, &pool).await? {
            Verdict::InSync => Ok(()),
            Verdict::Write(plan) if plan.losses.is_empty() => client.write_all(plan.write).await,
            _ => Err(overtaken()),
        }
    }

    fn call(&self) -> Call {
        let Wanted { name, spec } = &self.0;
        // The autoscaler would soon move a declared number.
        let mode = spec.pg_autoscale_mode.or(spec.pg_num.map(|_| AutoscaleMode::Off));
        Call::on_pool("osd pool create", name)
            .option("pool_type", spec.profile().map_or("replicated", |_| "erasure"))
            .options("erasure_code_profile", spec.profile())
            .options("rule", &spec.crush_rule)
            .options("size", spec.size)
            .options("pg_num", spec.pg_num)
            .options("autoscale_mode", mode)
            .option(DRAFT_MARK.0, DRAFT_MARK.1)
    }
}

/// Refuses a profile that is missing, or whose chunks don't allow that `min_size`.
pub async fn check_chunks(client: &Client, profile: &str, min_size: Option<u8>) -> Result<()> {
    let names: Vec<String> = client.fetch(Call::ceph("osd erasure-code-profile ls")).await?;
    if !names.iter().any(|name| name == profile) {
        return Err(Error::refused(format!("the erasure code profile '{profile}' doesn't exist"))
            .hint("Check its name, or make it with `ceph osd erasure-code-profile set`"));
    }
    let Some(min_size) = min_size else { return Ok(()) };
    // `ceph` would take the option `--name` for the user's.
    let call = Call::ceph("osd erasure-code-profile get").operand(profile);
    let fields: BTreeMap<String, String> = client.fetch(call).await?;
    let number = |key: &str| fields.get(key)?.parse::<u8>().ok();
    let least = number("k").unwrap_or(1);
    // A code with local groups, `l`, has further chunks.
    let most =
        number("m").filter(|_| number("l").is_none()).map_or(u8::MAX, |m| least.saturating_add(m));
    if (least..=most).contains(&min_size) {
        return Ok(());
    }
    Err(Error::refused(format!(
        "the erasure code profile '{profile}' needs a min_size from {least} to {most}, not {min_size}"
    )))
}
