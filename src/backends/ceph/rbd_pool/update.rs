//! Plans what a pool can change in place, and the end of its creation.

use super::crush::Crush;
use super::objects::{self, Object};
use super::settings::{self, Difference};
use super::spec::{Spec, Wanted};
use super::{creation, quota};
use crate::backends::ceph::call::Call;
use crate::backends::ceph::client::{Client, Context};
use crate::backends::ceph::names::Place;
use crate::backends::ceph::osd_map::{AutoscaleMode, DRAFT_MARK, Pool, RBD};
use crate::model::{Change, Error, Loss, Plan, Result, Verdict, enumerate};

const OVERWRITES: &str = "allow_ec_overwrites";

pub async fn plan(
    context: &Context<'_>,
    Wanted { name, spec }: &Wanted,
    old: &Pool,
) -> Result<Verdict<Vec<Call>>> {
    if let Some(profile) = spec.erasure_code_profile.as_ref().filter(|it| *it != old.profile()) {
        let change = Change::new("erasure_code_profile", old.profile(), profile);
        return Ok(Verdict::NeedsReplacement(vec![change]));
    }
    warn_of_autoscaler(context, spec, old);
    let lacks_overwrites = old.is_erasure_coded() && !old.has_flag("ec_overwrites");
    let is_whole = old.is_initialised() && !lacks_overwrites && !old.is_draft();
    // Without a declared rule, a pool that is in sync needs no map.
    if is_whole
        && spec.crush_rule.is_none()
        && Difference::between(old, spec, &Crush::default())?.changes().0.is_empty()
    {
        return Ok(Verdict::InSync);
    }

    let (client, crush) = (context.client, Crush::read(context.client).await?);
    let difference = Difference::between(old, spec, &crush)?;
    let (new, mut changes) = (&difference.new, difference.changes().0);
    if is_whole && changes.is_empty() {
        return Ok(Verdict::InSync);
    }
    if let Some(profile) = Some(old.profile()).filter(|it| !it.is_empty()) {
        creation::check_chunks(client, profile, spec.min_size).await?;
    }
    // Any call on the objects of a pool that can't serve would hang.
    let serves = crush.shortage(old.crush_rule, old.min_size).is_none();
    let is_new = match (old.is_initialised(), serves) {
        (true, _) => false,
        (false, true) => is_blank(client, name).await?,
        (false, false) => old.is_draft(),
    };
    let mut losses = match is_new && old.is_draft() {
        // Ceph takes no `min_size` at creation.
        true => {
            let mut created = old.clone();
            created.min_size = new.min_size;
            Difference::between(&created, spec, &crush)?.lost_redundancy()
        }
        false => difference.lost_redundancy(),
    };
    if !serves && !is_new && !old.is_initialised() {
        losses.push(Loss::unseen(
            "it may hold another application's objects, and can't serve to show them",
        ));
    }
    if serves && !is_new {
        losses.extend(quota::losses(client, old, new).await);
    }
    let shortage = crush.shortage(new.crush_rule, new.min_size);
    if let Some(why) = &shortage {
        if serves && !is_new && objects::list(client, name).await?.iter().any(Object::is_content) {
            let clause = format!("every volume in it would hang, as {why}");
            losses.push(Loss::in_use(clause).hint("Add OSDs first, or declare a lower min_size"));
        }
        context
            .warnings
            .add(format!("the pool '{name}' can't serve until it has more OSDs: {why}"));
    }

    let mut calls = difference.calls();
    if lacks_overwrites {
        changes.push(Change::new(OVERWRITES, false, true));
        calls.push(settings::set(old, OVERWRITES, true));
    }
    if !old.is_initialised() {
        changes.push(Change::new("application", (), RBD));
        // `rbd pool init` also writes objects. Where it can't, the first image does.
        calls.push(match shortage.is_some() || old.is_erasure_coded() || old.has_flag("full") {
            true => Call::on_pool("osd pool application enable", name).option("app", RBD),
            false => Call::rbd("pool init").within(&Place::new(name, "")),
        });
    }
    if old.is_draft() {
        changes.push(Change::resumption("creation", "begun", "finished"));
        calls.push(settings::set(old, DRAFT_MARK.0, 0));
    }
    calls.extend(quota::calls(old, new));
    let projection = Some(quota::projection(spec, Some(old)));
    Ok(Plan { projection, ..Plan::new(calls, losses) }.changing(changes))
}

/// Whether nothing has used a pool that no application has tagged. One that holds others' objects is refused.
async fn is_blank(client: &Client, pool: &str) -> Result<bool> {
    if objects::has_served_rbd(client, pool).await? {
        return Ok(false);
    }
    let all = objects::list(client, pool).await?;
    let names = Vec::from_iter(all.iter().filter(|it| it.is_content()).map(Object::to_string));
    let Some(clause) = enumerate("holds the object", names.iter().map(String::as_str)) else {
        return Ok(true);
    };
    Err(Error::refused(format!("the pool '{pool}' has never been used for RBD, and {clause}"))
        .hint("Choose another name. To share that pool, run `rbd pool init` on it yourself"))
}

fn warn_of_autoscaler(context: &Context<'_>, spec: &Spec, pool: &Pool) {
    if pool.pg_autoscale_mode == AutoscaleMode::On
        && spec.pg_autoscale_mode.is_none()
        && spec.pg_num.is_some_and(|count| count != pool.pg_num_target)
    {
        context.warnings.add(format!(
            "the autoscaler keeps pg_num of the pool '{}' at {}. Declare pg_autoscale_mode: off to set it, or on to leave it",
            pool.name, pool.pg_num_target
        ));
    }
}
