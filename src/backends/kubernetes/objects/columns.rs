//! What a table shows of an object.

use jiff::Timestamp;
use serde_json::Value;

use super::live::Live;
use super::readiness;
use crate::backends::kubernetes::api::kinds::{BuiltIn, KindName};
use crate::backends::kubernetes::api::tree;
use crate::backends::kubernetes::ownership::marks::Marks;

pub fn of(live: &Live) -> Vec<(&'static str, String)> {
    let (kind, object) =
        (KindName::of(&live.collection), live.object.parse::<Value>().unwrap_or_default());
    let (spec, status) = (&object["spec"], &object["status"]);
    let each = |list: &Value, show: &dyn Fn(&Value) -> String| {
        tree::items(list).iter().map(show).collect::<Vec<_>>().join(",")
    };
    let keys = || {
        tree::entries(&object["data"]).map(|(key, _)| key.as_str()).collect::<Vec<_>>().join(",")
    };
    let mut columns = match kind.built_in() {
        BuiltIn::ConfigMap => vec![("keys", keys())],
        BuiltIn::Secret => vec![("type", text(&object["type"])), ("keys", keys())],
        BuiltIn::Service => vec![
            ("type", text(&spec["type"])),
            ("address", text(&spec["clusterIP"])),
            (
                "ports",
                each(&spec["ports"], &|port| {
                    format!("{}/{}", port["port"], text(&port["protocol"]))
                }),
            ),
        ],
        BuiltIn::PersistentVolumeClaim => {
            vec![
                ("volume", text(&spec["volumeName"])),
                ("capacity", text(&status["capacity"]["storage"])),
            ]
        }
        BuiltIn::PersistentVolume => {
            let claim = spec
                .get("claimRef")
                .map(|it| format!("{}/{}", text(&it["namespace"]), text(&it["name"])));
            vec![
                ("capacity", text(&spec["capacity"]["storage"])),
                ("claim", claim.unwrap_or_default()),
            ]
        }
        BuiltIn::StorageClass => vec![("provisioner", text(&object["provisioner"]))],
        BuiltIn::Ingress => vec![("hosts", each(&spec["rules"], &|rule| text(&rule["host"])))],
        BuiltIn::CronJob => vec![("schedule", text(&spec["schedule"]))],
        BuiltIn::RoleBinding | BuiltIn::ClusterRoleBinding => {
            vec![("role", text(&object["roleRef"]["name"]))]
        }
        _ => vec![("replicas", text(&spec["replicas"]))],
    };
    if let Some(pod) = kind.rules().pod_spec.and_then(|path| tree::get(&object, path)) {
        columns.push(("images", each(&pod["containers"], &|container| text(&container["image"]))));
    }
    let marks = Marks::of(&live.collection, &live.object);
    columns.extend([
        ("status", readiness::summary(&kind, &object)),
        ("owner", Vec::from_iter(marks.ownership.owners()).join(",")),
        ("bundle", Vec::from_iter(marks.ownership.bundles()).join(",")),
        ("age", age(&object["metadata"]["creationTimestamp"]).unwrap_or_default()),
    ]);
    columns
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn age(created: &Value) -> Option<String> {
    let created: Timestamp = created.as_str()?.parse().ok()?;
    let seconds = Timestamp::now().duration_since(created).as_secs().max(0);
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "s"));
    Some(format!("{}{unit}", seconds / size))
}
