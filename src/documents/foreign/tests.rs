use itertools::Itertools;
use serde_json::json;

use super::*;
use crate::documents::registry;

const SIGNATURE: &str = "4dabf18193072939515e22adb298388d";

fn terraform(resources: &[(&str, Value)]) -> Translation {
    let resources = resources.iter().zip(0..).map(|((type_name, values), index)| {
        let instances = [json!({ "attributes": values })];
        json!({ "mode": "managed", "type": type_name, "name": format!("r{index}"), "instances": instances })
    });
    let document = json!({ "version": 4, "lineage": "l", "resources": resources.collect_vec() });
    state(&registry(), document).unwrap()
}

fn pulumi(type_name: &str, inputs: Value) -> Translation {
    let resource = json!({ "urn": "u", "custom": true, "type": type_name, "inputs": inputs });
    state(&registry(), json!({ "version": 3, "deployment": { "resources": [resource] } })).unwrap()
}

fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

#[track_caller]
fn assert_left_out(Translation { declarations, omissions }: Translation, reason: &str) {
    let is_named = matches!(&omissions[..], [only] if only.contains(reason));
    assert!(declarations.is_empty() && is_named, "{reason}: {omissions:?}");
}

#[test]
fn leaves_out_an_object_whose_values_the_state_does_not_hold() {
    let named = json!({ "metadata": [{ "name": "a", "namespace": "n" }] });
    for (values, reason) in [
        (json!({ "data": null, "data_wo": null, "data_wo_revision": 1 }), "data is write-only"),
        (
            json!({ "data": { "a": "old" }, "binary_data_wo_revision": 2 }),
            "binary_data is write-only",
        ),
        (json!({ "data": { "a": "b", "k": "\u{fffd}\u{1}" } }), "the value of 'k' is binary"),
        (json!({ "data": { "k": null } }), "the value of 'k' is missing"),
        (
            json!({ "data": { "k": "REDACTED_SENSITIVE" } }),
            "the value of 'k' has only a placeholder",
        ),
        (json!({ "data": "(sensitive value)" }), "a value has only a placeholder"),
        (json!({ "data": {}, "binary_data": null }), "its data is missing"),
        (json!({ "binary_data": { "k": "%" } }), "is not base64"),
    ] {
        let values = with(named.clone(), values);
        assert_left_out(terraform(&[("kubernetes_secret_v1", values)]), reason);
    }
    let damaged = with(named.clone(), json!({ "data": { "k": "\u{fffd}" } }));
    assert_left_out(
        terraform(&[("kubernetes_config_map", damaged)]),
        "kubernetes_object ConfigMap/n/a",
    );

    let secret =
        |plain: &str| json!({ SIGNATURE: "1b47061264138c4ac30d75fd1eb44270", "plaintext": plain });
    let object = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "a" } });
    for (value, reason) in [
        (secret("null"), "is missing"),
        (secret("\"[secret]\""), "placeholder"),
        (secret("[secret]"), "is encrypted"),
        (json!("04da6b54-80e4-46f7-96ec-b56ff0331ba9"), "placeholder"),
        (json!({ SIGNATURE: "c44067f5952c0a294b673a41bacd8c17", "path": "a" }), "placeholder"),
    ] {
        let inputs = with(object.clone(), json!({ "stringData": { "k": value } }));
        assert_left_out(pulumi("kubernetes:core/v1:Secret", inputs), reason);
    }
    let emptied = with(object, json!({ "stringData": secret("null") }));
    assert_left_out(pulumi("kubernetes:core/v1:Secret", emptied), "is missing");

    let both = json!({ "data": { "k": "\u{fffd}", "e": "" }, "binary_data": { "k": "/w==" }, "data_wo_revision": 0 });
    let Translation { declarations, omissions } =
        terraform(&[("kubernetes_secret", with(named, both))]);
    let values = ["data", "string_data"].map(|it| &declarations[0].attributes[it]["__pvalue"]);
    assert_eq!((values, omissions), ([&json!({ "k": "/w==" }), &json!({ "e": "" })], vec![]));
}

#[test]
fn leaves_out_an_attribute_that_the_state_does_not_hold() {
    let volume = json!({ "name": "db", "volume_id": "db" });
    for (values, note) in [
        (json!({ "secrets_wo_version": 1 }), "secrets, which is write-only"),
        (
            json!({ "mount_options": [{ "mount_flags": [], "mount_flags_wo_version": 1 }] }),
            "mount_flags, which is write-only",
        ),
        (json!({ "secrets": { "a": "b", "k": null } }), "secrets, which is missing"),
        (
            json!({ "secrets": { "k": "(sensitive value)" } }),
            "secrets, which has only a placeholder",
        ),
    ] {
        let Translation { declarations, omissions } =
            terraform(&[("nomad_csi_volume", with(volume.clone(), values))]);
        assert_eq!(declarations[0].attributes.keys().collect_vec(), ["display_name"]);
        assert!(matches!(&omissions[..], [only] if only.contains(note)), "{omissions:?}");
    }
    let unset = json!({ SIGNATURE: "1b47061264138c4ac30d75fd1eb44270", "plaintext": "null" });
    let inputs = with(volume.clone(), json!({ "secrets": unset }));
    assert_eq!(pulumi("nomad:index/csiVolume:CsiVolume", inputs).omissions, [""; 0]);

    let elsewhere = with(volume, json!({ "namespace": "(sensitive value)" }));
    assert_left_out(
        terraform(&[("nomad_csi_volume", elsewhere)]),
        "namespace has only a placeholder",
    );
}

#[test]
fn says_each_reason_once() {
    let volume = |id| ("nomad_csi_volume", json!({ "name": id, "volume_id": id, "future": 1 }));
    let mut resources = vec![volume("a"), volume("b"), ("nomad_job", json!({}))];
    resources.extend(["aws_vpc", "aws_subnet"].repeat(20).into_iter().map(|it| (it, json!({}))));
    assert_eq!(
        terraform(&resources).omissions,
        [
            "left out 41 resources (40 aws, 1 nomad_job): Tautline has no such type",
            "nomad_csi_volume.r0, nomad_csi_volume.r1: left out future, which Tautline lacks",
        ]
    );
}

#[test]
fn takes_the_modes_of_an_older_volume_specification_for_a_capability() {
    let modes = |access| json!({ "access_mode": access, "attachment_mode": "file-system" });
    let older = with(json!({ "type": "csi", "id": "db" }), modes("single-node-writer"));
    let mixed = with(older.clone(), json!({ "capability": modes("multi-node-reader-only") }));
    for (spec, access, warnings) in
        [(older, "single-node-writer", 0), (mixed, "multi-node-reader-only", 1)]
    {
        let Translation { declarations, omissions } = volume_spec(&registry(), spec).unwrap();
        assert_eq!(declarations[0].attributes["capabilities"], json!([modes(access)]));
        assert_eq!(omissions.len(), warnings);
    }
}

#[test]
fn leaves_out_a_secret_whose_value_on_the_server_is_another() {
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "a" } });
    let inputs = with(secret, json!({ "stringData": { "k": "first" } }));
    let both = |encoded: &str| {
        let outputs = json!({ "data": { "k": encoded } });
        let values = json!({ "manifest": { "value": inputs }, "object": { "value": outputs } });
        let resource = json!({ "urn": "u", "custom": true, "type": "kubernetes:core/v1:Secret" });
        let resources = [with(resource, json!({ "inputs": inputs, "outputs": outputs }))];
        let export = json!({ "version": 3, "deployment": { "resources": resources } });
        [terraform(&[("kubernetes_manifest", values)]), state(&registry(), export).unwrap()]
    };
    assert!(both("Zmlyc3Q=").iter().all(|it| it.declarations.len() == 1));
    both("cmVhbA==").into_iter().for_each(|it| assert_left_out(it, "the value of 'k' differs"));
}

#[test]
fn refuses_a_blank_place_in_a_volume_specification() {
    for (kind, key, place) in [
        ("host", "namespace", "namespace"),
        ("host", "NodeID", "node_id"),
        ("host", "node_pool", "node_pool"),
        ("host", "host_path", "host_path"),
        ("host", "plugin_id", "plugin_id"),
        ("csi", "external_id", "external_id"),
    ] {
        for blank in [json!(""), Value::Null] {
            let spec = json!({ "type": kind, "id": "a", "name": "a", key: blank });
            let error = volume_spec(&registry(), spec).err().unwrap();
            assert_eq!(error.message, format!("{place}: must not be empty"));
        }
    }
    for spec in [
        json!({ "type": "host", "id": "", "name": "a", "host_path": "/a", "plugin_id": "" }),
        json!({ "type": "csi", "id": "a", "snapshot_id": "" }),
    ] {
        assert!(volume_spec(&registry(), spec.clone()).is_ok(), "{spec}");
    }
}

#[test]
fn reads_repeated_blocks_of_a_volume_specification_as_nomad_does() {
    let modes = |access| json!({ "access_mode": access, "attachment_mode": "file-system" });
    let [one, other] = ["single-node-writer", "multi-node-reader-only"].map(modes);
    let options = json!([{ "fs_type": "ext4" }, { "fs_type": "xfs" }]);
    let spec = json!({
        "type": "csi", "id": "db", "capability": one, "Capability": other, "mount_options": options
    });
    let attributes = &volume_spec(&registry(), spec).unwrap().declarations[0].attributes;
    assert_eq!(attributes["capabilities"], json!([one, other]));
    assert_eq!(attributes["mount_options"], json!({ "fs_type": "ext4" }));
}
