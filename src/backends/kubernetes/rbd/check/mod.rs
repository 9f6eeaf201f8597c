//! What `tautline check` finds within a cluster. `survey` and this file gather the facts, and the others judge them.

mod claims;
mod volumes;

use std::collections::BTreeSet;

use itertools::Itertools;

use self::claims::Claim;
use self::volumes::Support;
use super::csi::Csi;
use super::csi_config::{self, CsiDriver, Entry, Installation};
use super::survey::{Content, Survey};
use crate::backends::kubernetes::api::{
    CLAIMS, CONFIG_MAPS, Context, Filter, KUBERNETES, Object, SECRETS,
};
use crate::backends::kubernetes::cluster::view;
use crate::backends::kubernetes::lifecycle::replacement::journal;
use crate::backends::kubernetes::lifecycle::restoration;
use crate::model::{Code, ErrorKind, Finding, Result, enumerate, unless_denied};
use crate::support::cache::Age;
use crate::support::rbd::monitor;

/// The ConfigMaps that map the IDs of a cluster that has failed over, and the key in each.
const MAPPINGS: [(&str, &str); 2] = [
    ("ceph-csi-config", "cluster-mapping.json"),
    ("rook-ceph-csi-mapping-config", "csi-mapping-config-json"),
];

pub async fn findings(context: &Context<'_>) -> Result<Vec<Finding>> {
    let (survey, mut findings) = (Survey::of(context).await?, Vec::new());
    let in_tree = match csi_config::lacks_in_tree(context).await? {
        true => Support::Removed,
        false => Support::Deprecated,
    };
    let (mut drivers, mut lists) = (None, None);
    if survey.persistent.iter().any(|it| it.volume.backing.csi.is_some()) {
        drivers = seen(csi_config::drivers(context, Age::Any).await, &mut findings)?;
        lists = seen(csi_config::lists(context, Age::Any).await, &mut findings)?;
    }
    let persistent = Vec::from_iter(survey.persistent.iter().map(|it| &it.volume));
    for surveyed in &survey.persistent {
        let support = match (&surveyed.volume.backing.csi, &drivers) {
            (None, _) => in_tree.clone(),
            (Some(_), None) => Support::Ready,
            (Some(csi), Some(drivers)) => match support(csi, drivers, lists.as_deref()) {
                Support::UnknownCluster { .. }
                    if !csi.is_static && is_mapped(context, &csi.cluster_id).await? =>
                {
                    Support::Ready
                }
                support => support,
            },
        };
        findings.extend(volumes::of_persistent(surveyed, &support, &persistent));
    }
    findings.extend(survey.inline.iter().flat_map(|it| volumes::of_inline(it, &in_tree)));
    findings.extend(volumes::sharing_handles(&persistent));
    findings.extend(hidden_secrets(&survey));
    findings.extend(keyrings(&survey));

    let listed = context.client.list(CLAIMS.select(None, Filter::Bulk)).await;
    let listed = seen(listed, &mut findings)?.unwrap_or_default();
    findings.extend(listed.iter().filter_map(restoration::finding));
    let claims: Vec<Claim> = listed.iter().map(Claim::of).try_collect()?;
    let names = BTreeSet::from_iter(survey.objects.iter().map(Object::name));
    findings.extend(claims::judge(&claims, &persistent, &names));
    findings.extend(other_replacements(context, &survey).await?);
    Ok(findings)
}

/// Notes a list that is denied, so that the rest is still checked.
fn seen<T>(listed: Result<T>, findings: &mut Vec<Finding>) -> Result<Option<T>> {
    match listed {
        Err(error) if error.kind == ErrorKind::Denied => {
            findings.push(Finding::unseen(KUBERNETES, error));
            Ok(None)
        }
        listed => listed.map(Some),
    }
}

/// `lists` are those of ceph-csi's ConfigMaps. One that is denied or malformed has a finding of its own.
fn support(
    Csi { driver, cluster_id: id, .. }: &Csi,
    drivers: &[CsiDriver],
    lists: Option<&[Option<Vec<Entry>>]>,
) -> Support {
    if !drivers.iter().any(|installed| installed.name == *driver) {
        return Support::NotInstalled(driver.clone());
    }
    let Some(lists) = lists else { return Support::Ready };
    let entries = Vec::from_iter(lists.iter().flatten().flatten().cloned());
    let installation = Installation::new(drivers, &entries, Some(driver));
    let (own, known) = (installation.entries_for(driver, id), installation.ids_of(driver));
    if own.iter().any(|it| it.monitors.iter().any(|entry| monitor::is_address(entry))) {
        Support::Ready
    } else if !own.is_empty() {
        Support::NoMonitors(id.clone())
    } else if !known.is_empty() {
        Support::UnknownCluster { id: id.clone(), known: known.join(", ") }
    } else if lists.iter().any(Option::is_none) {
        Support::Ready
    } else if !lists.is_empty() && entries.is_empty() && installation.has_one_driver() {
        Support::UnknownCluster { id: id.clone(), known: "an empty list".into() }
    } else {
        Support::NoConfig(driver.clone())
    }
}

async fn is_mapped(context: &Context<'_>, id: &str) -> Result<bool> {
    for (name, key) in MAPPINGS {
        let listed = view::list(context, CONFIG_MAPS.select(None, Filter::Named(name)), Age::Any);
        for config in unless_denied(listed.await)?.iter().flat_map(view::Table::all) {
            if config.value()?["data"][key]
                .as_str()
                .is_some_and(|it| it.contains(&format!("\"{id}\"")))
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn hidden_secrets(Survey { persistent, inline, .. }: &Survey) -> Option<Finding> {
    let secrets = persistent.iter().map(|it| &it.secret).chain(inline.iter().map(|it| &it.secret));
    let hidden = secrets.flatten().filter(|(_, content)| matches!(content, Content::Hidden));
    let names = BTreeSet::from_iter(hidden.map(|(name, _)| name.to_string()));
    let clause = "keys can't be tried, as the credentials may not read the Secret";
    let message = enumerate(clause, names.iter().map(String::as_str))?;
    Some(Finding::new(
        Code::Unseen,
        SECRETS.plural.clone(),
        message,
        "Grant get on the volumes' Secrets",
    ))
}

fn keyrings(Survey { persistent, inline, .. }: &Survey) -> Option<Finding> {
    let persistent =
        persistent.iter().filter(|it| it.secret.is_none() && it.volume.backing.csi.is_none());
    let inline =
        inline.iter().filter(|it| it.secret.is_none()).map(|it| it.volume.address.to_string());
    let names = Vec::from_iter(persistent.map(|it| it.volume.name().to_owned()).chain(inline));
    let clause = "a keyring on the nodes, which can't be tried, serves the volume";
    let message = enumerate(clause, names.iter().map(String::as_str))?;
    Some(Finding::new(
        Code::Unchecked,
        KUBERNETES,
        message,
        "To have their keys tried, give them secret_ref",
    ))
}

/// The unfinished replacements of all but RBD volumes. Those of other objects than volumes are recorded in
/// Secrets, and the right to list all Secrets is too much to ask for the sake of these.
async fn other_replacements(context: &Context<'_>, survey: &Survey) -> Result<Vec<Finding>> {
    let is_rbd = |name: &&str| survey.persistent.iter().any(|it| it.volume.name() == *name);
    let volumes = survey.objects.iter().filter_map(journal::subject).filter(|name| !is_rbd(name));
    let objects = unless_denied(journal::recorded_in_secrets(context).await)?.unwrap_or_default();
    Ok(volumes
        .map(|name| format!("volume {name}"))
        .chain(objects)
        .map(volumes::interrupted)
        .collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::csi_config::tests::{driver, plain};
    use super::volumes::tests::{csi, volume};
    use super::*;
    use crate::support::rbd::DRIVER;

    #[test]
    fn a_driver_is_ready_only_with_monitors_for_the_volumes_cluster() {
        let csi = volume(csi("db", DRIVER)).backing.csi.unwrap();
        let list = |id, monitors: &[&str]| {
            Some(plain("csi", json!([{ "clusterID": id, "monitors": monitors }])))
        };
        for (lists, expected) in [
            (vec![list("main", &["a"])], "Ready"),
            (vec![list("main", &[])], "NoMonitors"),
            (vec![list("other", &["a"])], "UnknownCluster"),
            (vec![Some(Vec::new())], "UnknownCluster"),
            (vec![], "NoConfig"),
        ] {
            let found = format!("{:?}", support(&csi, &[driver(DRIVER)], Some(&lists)));
            assert!(found.starts_with(expected), "{lists:?}: {found}");
        }
    }
}
