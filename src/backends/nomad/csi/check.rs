//! What `tautline check` finds within a Nomad cluster.

use super::volume::Volume;
use super::{ceph, mountable, usage};
use crate::backends::nomad::client::Context;
use crate::backends::nomad::record::{self, Subject};
use crate::backends::nomad::workflow::Kind;
use crate::backends::nomad::{Client, namespace};
use crate::engine::Backend;
use crate::model::{Code, Finding, Result, enumerate};
use crate::support::rbd::{DEREGISTER_ONLY, VolumeKind};

pub async fn findings(context: &Context<'_>) -> Result<Vec<Finding>> {
    let all = usage::survey(context).await?;
    let rbd = all.items.iter().filter(|it| ceph::is_rbd(&it.volume));
    let mut findings =
        Vec::from_iter(rbd.clone().filter_map(|it| of_plugin(&it.title, &it.volume)));
    findings.extend(rbd.clone().filter_map(|it| of_source(&it.title, &it.volume)));
    let clause = "Nomad shows no secrets, so no key was tried for the volume";
    let hint = "Declare their secrets, so that a run notices a key that differs";
    let untried = enumerate(clause, rbd.map(|it| &*it.title));
    findings.extend(untried.map(|it| Finding::new(Code::Unchecked, Client::NAME, it, hint)));
    let known = all.items.iter().map(|it| &it.record).collect();
    match record::unfinished(context, known).await {
        Ok(subjects) => findings.extend(subjects.iter().map(|it| interrupted(context, it))),
        Err(error) => findings.push(Finding::unseen(Client::NAME, error)),
    }
    Ok(findings)
}

fn of_plugin(title: &str, volume: &Volume) -> Option<Finding> {
    let plugin = &volume.plugin_id;
    let lack = match volume {
        Volume { nodes_expected: 0, nodes_healthy: 0, controllers_healthy: 0, .. } => {
            "isn't running"
        }
        Volume { nodes_healthy: 0, .. } => "is healthy on no node",
        Volume { controller_required: true, controllers_healthy: 0, .. } => {
            "has no healthy controller"
        }
        _ => return None,
    };
    Some(Finding::new(
        Code::DriverMissing,
        format!("{} {title}", VolumeKind::Nomad),
        format!("it can't be mounted: its plugin '{plugin}' {lack}"),
        "Look at `nomad plugin status`, and at the plugin's job",
    ))
}

fn of_source(title: &str, volume: &Volume) -> Option<Finding> {
    let error = mountable::check_live(volume).err()?.during("it can't be mounted");
    let subject = format!("{} {title}", VolumeKind::Nomad);
    let mut finding =
        Finding::of_error(Code::VolumeUnmountable, subject, error, "Correct its declaration");
    finding.hint = format!("{DEREGISTER_ONLY}. {}", finding.hint);
    Some(finding)
}

fn interrupted(context: &Context<'_>, Subject { kind, namespace, name }: &Subject) -> Finding {
    let title = namespace::title(context.client, namespace, name);
    let subject = match kind {
        Kind::Csi => format!("{} {title}", VolumeKind::Nomad),
        Kind::Host => format!("Nomad host volume {title}"),
    };
    let hint = "Apply its declaration again, which finishes the job";
    Finding::new(Code::Interrupted, subject, "its creation or replacement is unfinished", hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_needs_a_healthy_node_and_any_controller_that_its_plugin_has() {
        for (nodes_expected, nodes_healthy, controller_required, controllers_healthy, expected) in [
            (3, 1, true, 1, None),
            (1, 1, false, 0, None),
            (0, 0, false, 0, Some("isn't running")),
            (3, 0, true, 1, Some("is healthy on no node")),
            (3, 3, true, 0, Some("has no healthy controller")),
        ] {
            let volume = Volume {
                nodes_expected,
                nodes_healthy,
                controller_required,
                controllers_healthy,
                ..Volume::default()
            };
            let message = of_plugin("db", &volume).map(|it| it.message);
            assert_eq!(message.as_deref().and_then(|it| it.split("'' ").nth(1)), expected);
        }
    }

    #[test]
    fn finds_what_is_wrong_with_a_volume_that_was_registered_by_hand() {
        let made = "0001-0004-main-0000000000000002-b0285c97-a0ce-11eb-8c66-0242ac110002";
        let sound = "clusterID=main pool=kube staticVolume=true";
        for (id, context, access_mode, fs_type, is_found) in [
            ("db", sound, "single-node-writer", "xfs", false),
            ("db", sound, "single-node-writer", "xsf", true),
            ("db", sound, "multi-node-multi-writer", "", true),
            ("db", &format!("{sound} imageFeatures=layring"), "single-node-writer", "", true),
            ("db", "clusterID=main pool=kube", "single-node-writer", "", true),
            ("db", "clusterID=main staticVolume=true", "single-node-writer", "", true),
            (made, "", "single-node-writer", "", false),
            (made, "", "single-node-writer", "xsf", true),
        ] {
            let pairs = context.split(' ').filter_map(|pair| pair.split_once('='));
            let capability = serde_json::json!([{ "access_mode": access_mode, "attachment_mode": "file-system" }]);
            let mut volume = Volume {
                provider: crate::support::rbd::DRIVER.into(),
                external_id: id.into(),
                context: pairs.map(|(key, value)| (key.into(), value.into())).collect(),
                requested_capabilities: serde_json::from_value(capability).unwrap(),
                ..Volume::default()
            };
            volume.mount_options.fs_type = fs_type.into();
            assert_eq!(
                of_source("db", &volume).is_some(),
                is_found,
                "{id} {context} {access_mode} {fs_type}"
            );
        }
    }
}
