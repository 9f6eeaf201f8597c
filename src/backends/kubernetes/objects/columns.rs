//! What a table shows of an object.

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::Value;

use super::readiness;
use crate::backends::kubernetes::api::tree::{self, text};
use crate::backends::kubernetes::api::{BuiltIn, Object};
use crate::backends::kubernetes::ownership::marks::Marks;

pub fn of(live: &Object) -> Vec<(&'static str, String)> {
    let (kind, object) = (live.kind(), live.value().unwrap_or_default());
    let (spec, status) = (&object["spec"], &object["status"]);
    let each =
        |list: &Value, show: fn(&Value) -> String| tree::items(list).iter().map(show).join(",");
    let keys = || tree::entries(&object["data"]).map(|(key, _)| key).join(",");
    let capacity = |holder: &Value| ("capacity", text(&holder["capacity"]["storage"]));
    let mut columns = match kind.built_in() {
        BuiltIn::ConfigMap => vec![("keys", keys())],
        BuiltIn::Secret => vec![("type", text(&object["type"])), ("keys", keys())],
        BuiltIn::Service => {
            let ports =
                each(&spec["ports"], |it| format!("{}/{}", it["port"], text(&it["protocol"])));
            let address = text(&spec["clusterIP"]);
            vec![("type", text(&spec["type"])), ("address", address), ("ports", ports)]
        }
        BuiltIn::PersistentVolumeClaim => {
            vec![("volume", text(&spec["volumeName"])), capacity(status)]
        }
        BuiltIn::PersistentVolume => {
            let path = |it: &Value| format!("{}/{}", text(&it["namespace"]), text(&it["name"]));
            vec![capacity(spec), ("claim", spec.get("claimRef").map(path).unwrap_or_default())]
        }
        BuiltIn::StorageClass => vec![("provisioner", text(&object["provisioner"]))],
        BuiltIn::Ingress => vec![("hosts", each(&spec["rules"], |rule| text(&rule["host"])))],
        BuiltIn::CronJob => vec![("schedule", text(&spec["schedule"]))],
        BuiltIn::RoleBinding | BuiltIn::ClusterRoleBinding => {
            vec![("role", text(&object["roleRef"]["name"]))]
        }
        _ => vec![("replicas", text(&spec["replicas"]))],
    };
    if let Some(pod) = kind.rules().pod_spec.and_then(|path| tree::get(&object, path)) {
        columns.push(("images", each(&pod["containers"], |container| text(&container["image"]))));
    }
    let marks = Marks::of(live);
    columns.extend([
        ("status", readiness::summary(&kind, &object)),
        ("owner", Vec::from_iter(marks.ownership.owners()).join(",")),
        ("bundle", Vec::from_iter(marks.ownership.bundles()).join(",")),
        ("age", age(&object["metadata"]["creationTimestamp"]).unwrap_or_default()),
    ]);
    columns
}

fn age(created: &Value) -> Option<String> {
    let created: Timestamp = created.as_str()?.parse().ok()?;
    let seconds = Timestamp::now().duration_since(created).as_secs().max(0);
    let units = [(86_400, "d"), (3600, "h"), (60, "m")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, "s"));
    Some(format!("{}{unit}", seconds / size))
}
