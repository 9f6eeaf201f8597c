use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::documents::registry;
use crate::settings::{Limits, Settings};

fn findings(texts: &[&str]) -> Result<Findings> {
    let sources =
        texts.iter().zip(1..).map(|(text, it)| Source::new(format!("f{it}"), (*text).into()));
    let limits = Limits { request_timeout: Duration::ZERO, concurrency: 1 };
    let settings = Settings::new("/".into(), limits);
    Findings::of_sources(&Session::new(settings, registry()), sources.collect())
}

fn errors(texts: &[&str]) -> Vec<String> {
    let errors = findings(texts).unwrap().errors.into_iter();
    errors.map(|finding| format!("{}: {}", finding.title, finding.error.message)).collect()
}

#[track_caller]
fn assert_errors(texts: &[&str], starts: &[&str]) {
    let errors = errors(texts);
    let fit = errors.iter().zip(starts).all(|(error, start)| error.starts_with(start));
    assert!(fit && errors.len() == starts.len(), "{errors:#?}");
}

/// Hiera data with one volume, whose attributes start on line 4.
fn volume(attributes: &[&str]) -> String {
    let head = "tautline::resources:\n  kubernetes_rbd_volume_source:\n    db:";
    format!("{head}\n      {}", attributes.join("\n      "))
}

#[test]
fn reads_hiera_data_as_hiera_does() {
    assert_errors(&[&volume(&["image: no"])], &["db: f1:4: image: must be text"]);
    assert_errors(&[&volume(&["image: 'no'", "pool: n", "read_only: yes"])], &[]);
    let joined = "tautline::resources: {kubernetes_rbd_volume_source: {db: {pool:marker}}}";
    assert_errors(&[joined], &["db: f1:1: pool…: unknown"]);
}

#[test]
fn a_blank_place_in_a_file_is_not_the_default_one() {
    for (type_name, title, places) in [
        ("kubernetes_secret", "a", "name target namespace owner"),
        ("kubernetes_object", "Secret/a", "namespace kind"),
        ("kubernetes_rbd_volume_source", "a", "pool image monitors cluster_id secret_ref"),
        ("ceph_rbd_image", "p/a", "target data_pool clone_of moved_from"),
        ("nomad_dynamic_host_volume", "a", "namespace node_id node_pool"),
        ("nomad_csi_volume", "a", "namespace volume_id plugin_id"),
        ("spotinst_stateful_node_azure", "a", "id region resource_group_name"),
        ("tautline_bundle", "a", "namespace source"),
    ] {
        let removal = format!("{type_name}:\n  {title}:\n    ensure: absent\n");
        assert_errors(&[&removal], &[]);
        for place in places.split(' ') {
            for blank in ["", "null", "''", "'  '"] {
                let expected = format!("{title}: f1:4: {place}: must not be empty");
                assert_errors(&[&format!("{removal}    {place}: {blank}")], &[&expected]);
            }
        }
    }
    let one =
        |type_name: &str, entry: &str| errors(&[&format!("{type_name}: {{{entry}}}")]).join("");
    for (type_name, entry, expected) in [
        ("kubernetes_secret", "/a: {}", "'/a' is not a valid name"),
        ("kubernetes_secret", "a: {ensure: absent, metadata: {namespace: }}", "must not be empty"),
        ("kubernetes_rbd_volume_source", "a: {claim: }", "claim: must not be empty"),
        ("kubernetes_rbd_volume_source", "a: {claim: {name: a, namespace: }}", "claim: "),
        (
            "tautline_bundle",
            "a: {resources: {kubernetes_secret: {a: {target: }}}}",
            "target: must not",
        ),
        (
            "tautline_bundle",
            "a: {content: 'kubernetes_secret: {a: {target: }}'}",
            "target: must not",
        ),
    ] {
        assert!(one(type_name, entry).contains(expected), "{entry}: {}", one(type_name, entry));
    }
    for (type_name, entry) in [
        ("kubernetes_secret", "a: {metadata: {namespace: }, immutable: }"),
        ("kubernetes_secret", "a: {ensure: absent, namespace: a, metadata: {namespace: }}"),
        ("kubernetes_namespace", "a: {ensure: absent, metadata: {namespace: }}"),
        ("kubernetes_rbd_volume_source", "a: {claim: ''}"),
    ] {
        assert_eq!(one(type_name, entry), "");
    }
    assert_errors(&[&volume(&["pool:"])], &[]);
    assert_errors(&[&volume(&["ensure: absent", "target:"])], &["db: f1:5: target: must not"]);
    let defined =
        "tautline::resources: {tautline::rbd_volume: {db: {ensure: absent, secret_namespace: }}}";
    assert_errors(&[defined], &["db: f1:1: secret_namespace: must not"]);
}

#[test]
fn a_key_that_has_swallowed_its_value_is_not_omitted() {
    for (resources, path) in [
        ("kubernetes_config_map: {a: {data: {key:marker}}}", "data.key…"),
        ("kubernetes_secret: {a: {metadata: {labels: {key:marker}}}}", "metadata.labels.key…"),
        ("kubernetes_pod: {a: {spec: {containers: [{image=marker}]}}}", "containers.0.[redacted]"),
        (
            "{apiVersion: a.test/v1, kind: A, metadata: {name: a}, spec: {size:marker}}",
            "spec.size…",
        ),
    ] {
        let errors = errors(&[resources]).concat();
        assert!(errors.ends_with(&format!("{path}: has no value")), "{errors}");
    }
    assert_errors(&["kubernetes_config_map: {a: {data: {key: , 'a:b': c}}}"], &[]);
}

#[test]
fn a_command_that_has_printed_nothing_does_not_pass() {
    let limits = Limits { request_timeout: Duration::ZERO, concurrency: 1 };
    let session = Session::new(Settings::new("/".into(), limits), registry());
    let findings = Findings::of_sources(&session, vec![Source::new(STANDARD_INPUT, "\n".into())]);
    assert_eq!(findings.unwrap_err().message, "standard input is empty");
}

#[test]
fn says_what_it_passes_over() {
    let beside_hiera = findings(&[&volume(&[]), "kubernetes_rbd_volume: {db: {}}", "ntp: {a: 1}"]);
    let warning = "f2: kubernetes_rbd_volume isn't checked, as it is no type";
    assert_eq!(beside_hiera.unwrap().warnings, [warning]);
    let log = "Notice: Scope(Class[main]): {x}\nNotice: Compiled catalog for a\n";
    assert_errors(&[&format!("{log}{}", json!({"resources": [], "edges": []}))], &[]);
}

#[test]
fn names_the_line_of_a_mistake_in_hiera() {
    assert_errors(&[&volume(&["image: db", "ensure: presnet"])], &["db: f1:5: ensure"]);
    assert_errors(&[&volume(&["imgae: db"])], &["db: f1:4: imgae: unknown"]);
    assert_errors(&[&volume(&["require: db"])], &["db: f1:4: require"]);
    assert_errors(&["tautline::resources: {kubernetes_secrte: {a: }}"], &["a: f1:1: unknown"]);
    assert!(findings(&["tautline::resources: [a]"]).unwrap_err().message.starts_with("f1:1: "));
}

#[test]
fn passes_over_what_is_not_ours() {
    let mixed = "tautline::resources: {file: {/a: {mode: 7}}, Kubernetes_namespace: {a: }}";
    let found = findings(&[mixed, "role: web", "ntp::servers: []", "", "tautline::resource: {}"]);
    let Findings { resources, errors, warnings } = found.unwrap();
    assert_eq!((resources, errors.len(), warnings.len()), (1, 0, 2), "{warnings:?}");
    assert!(warnings[0].contains("file[/a]") && warnings[1].contains("Did you mean"));
    assert!(findings(&["role: web"]).is_err());
    assert_errors(&[mixed, "kubernetes_namespace: {b: {x: 1}}"], &["b: f2:1: x"]);
    assert_errors(&[&volume(&["require: ['Class[a]', 'File[/a]']", "schedule: daily"])], &[]);
}

#[test]
fn takes_files_for_levels_of_a_merge() {
    let (common, node) = (volume(&["capacity: 1Gi"]), volume(&["capacity: 2Gi"]));
    assert_errors(&[&common, &node], &[]);
    assert_errors(&[&volume(&["capacity: big"]), &node], &["db: f1:4: capacity"]);

    let bundle =
        |attributes| format!("tautline::resources: {{tautline_bundle: {{b: {attributes}}}}}");
    assert_errors(&[&bundle("{prune: true}")], &["b: f1:1: prune"]);
    assert_errors(&[&bundle("{prune: true}"), &bundle("{source: /on/the/node}")], &[]);
}

#[test]
fn checks_what_is_known_beside_what_is_not() {
    let unknown = [
        "ensure: '%{facts.state}'",
        "secret_ref: \"%{alias('ceph')}\"",
        "capacity: '%{facts.size}Gi'",
        "key: ENC[PKCS7,AAAA]",
        "labels: {'%{facts.key}': a}",
        "require: \"%{alias('first')}\"",
    ];
    assert_errors(&[&volume(&unknown)], &[]);
    for attribute in unknown {
        assert_errors(&[&volume(&[attribute])], &[]);
        assert_errors(&[&volume(&[attribute, "driver: cis"])], &["db: f1:5: driver"]);
    }
    assert_errors(&[&volume(&["image: '%{a}'", "capacity: big"])], &["db: f1:5: capacity"]);
    for resources in [
        "\"%{alias('all')}\"",
        "{kubernetes_secret: \"%{alias('all')}\"}",
        "{kubernetes_secret: {'%{a}': {data: {b: 'ENC[PKCS7,AAAA]'}}, '%{c}': \"%{alias('c')}\"}}",
    ] {
        assert_errors(&[&format!("tautline::resources: {resources}")], &[]);
    }
}

/// Hiera data with one resource of a defined type, whose parameters start on line 4.
fn defined(type_name: &str, parameters: &[&str]) -> String {
    volume(parameters).replace("kubernetes_rbd_volume_source", &format!("tautline::{type_name}"))
}

#[test]
fn checks_the_names_and_values_of_both_defined_types() {
    for type_name in ["rbd_volume", "nomad_rbd_volume"] {
        let check = |parameters: &[&str], starts: &[&str]| {
            assert_errors(&[&defined(type_name, parameters)], starts)
        };
        check(
            &["capacty: 1Gi", "ensure: presnet"],
            &["db: f1:4: capacty: unknown", "db: f1:5: ensure"],
        );
        for (parameter, start) in [
            ("capacity: big", "capacity"),
            ("force: 'true'", "force: must be true or false"),
            ("access_modes: ReadWriteOnce", "access_modes: must be a list"),
            ("access_modes: [ReadWriteOnc]", "access_modes[0]: must be one of"),
            ("features: [layring]", "features"),
            ("snapshots: {every: often}", "snapshots: every"),
            ("snapshots: {every: 1d, keep: {dayly: 1}}", "snapshots.keep.dayly: unknown"),
            ("snapshots: {keep: 1}", "snapshots: needs the key"),
            ("snapshots: true", "snapshots"),
            ("namespace: A B", "namespace"),
            ("require: db", "require"),
            ("imgae: '%{a}'", "imgae: unknown"),
            ("{key:marker}", "key…"),
        ] {
            check(&[parameter], &[&format!("db: f1:4: {start}")]);
        }
        let unknown =
            ["capacity: '%{a}Gi'", "snapshots: \"%{alias('a')}\"", "key: ENC[PKCS7,AAAA]"];
        check(&unknown, &[]);
        check(&["ensure: absent", "target:"], &["db: f1:5: target"]);
        check(&["ensure: absent", "namespace:"], &["db: f1:5: namespace"]);
        check(&[&unknown[..], &["mounter: nbd"]].concat(), &["db: f1:7: mounter"]);
        check(&["pool:", "tag: a", "noop: true", "metadata: {a: 1}", "snapshots: false"], &[]);
        let levels =
            ["snapshots: {keep: 1}", "snapshots: {every: 1d}"].map(|it| defined(type_name, &[it]));
        assert_errors(&[&levels[0], &levels[1]], &[]);
    }
    assert_errors(&[&defined("rbd_volum", &[])], &["db: f1:3: unknown resource type"]);

    let bare = findings(&["tautline::rbd_volume: {db: {imgae: a}}"]).unwrap();
    assert_eq!((bare.resources, bare.errors.len(), bare.warnings.len()), (1, 1, 1));
}

#[test]
fn checks_the_members_of_a_bundle() {
    for value in ["YQ==", "'ENC[PKCS7,AAAA]'"] {
        let data = |more| {
            let members = format!("{{kubernetes_secret: {{s: {{data: {{a: {value}}}{more}}}}}}}");
            format!("tautline::resources: {{tautline_bundle: {{b: {{resources: {members}}}}}}}")
        };
        assert_errors(&[&data("")], &[]);
        assert!(errors(&[&data(", tyep: x")]).concat().contains("tyep: unknown"));
    }
}

/// Each resource is its reference, its container and its parameters.
fn catalog(resources: &[(&str, &str, Value)]) -> String {
    let edges = resources.iter().map(|(own, outer, _)| json!({ "source": outer, "target": own }));
    let listed = resources.iter().zip(1..).map(|((reference, _, parameters), line)| {
        let (kind, title) = reference.trim_end_matches(']').split_once('[').unwrap();
        json!({
            "type": kind, "title": title, "file": "site.pp", "line": line, "parameters": parameters,
            "sensitive_parameters": ["capacity"],
        })
    });
    json!({ "resources": listed.collect::<Value>(), "edges": edges.collect::<Value>() }).to_string()
}

#[test]
fn checks_each_catalog_alone() {
    let of = |parameters| catalog(&[("Kubernetes_rbd_volume_source[db]", "Class[A]", parameters)]);
    let deferred = json!({ "__ptype": "Deferred", "name": "file" });
    let valid = of(json!({ "key": deferred, "ensure": deferred, "secret_ref": deferred }));
    assert_errors(&[&valid, &format!("Notice: Compiled catalog for a in 1 s\n{valid}")], &[]);
    assert_errors(&[&of(json!({ "key": deferred, "monitors": {} }))], &["db: site.pp:1: monitors"]);
    let secret = errors(&[&of(json!({ "capacity": "marker" }))]).concat();
    assert!(secret.contains("capacity") && !secret.contains("marker"), "{secret}");

    let twins = ["Kubernetes_secret[a]", "Kubernetes_secret[default/a]"];
    let twins = twins.map(|it| (it, "Class[A]", json!({ "metadata": { "namespace": "default" } })));
    assert!(errors(&[&catalog(&twins)]).concat().contains("declared twice"));
}

#[test]
fn finds_cycles_as_puppet_does() {
    let cycle = |order: Value, own: Value, other: (&str, Value)| {
        let class = ("Class[Profile::A]", "Stage[main]", order);
        let secret = ("Kubernetes_secret[team/s]", "Class[Profile::A]", own);
        errors(&[&catalog(&[class, secret, (other.0, "Class[B]", other.1)])]).concat()
    };
    let (none, namespace) = (json!({}), "Kubernetes_namespace[team]");
    let before = json!({ "before": [["Class[b]"]] });
    assert_eq!(
        cycle(before.clone(), none.clone(), (namespace, none.clone())),
        "team/s: site.pp:2: it is part of a dependency cycle: kubernetes_secret[team/s], \
         class[profile::a], class[b], kubernetes_namespace[team]"
    );
    let after = json!({ "require": "Class[B]" });
    assert_eq!(cycle(after, none.clone(), (namespace, none.clone())), "");
    // An explicit `before` overrides the autorequire.
    assert_eq!(cycle(none.clone(), json!({ "before": namespace }), (namespace, none.clone())), "");
    assert_eq!(cycle(before.clone(), none.clone(), ("File[/a]", none.clone())), "");
    for settings in ["File[/etc/tautline.yaml]", "File[/etc/kubernetes.conf]"] {
        assert!(cycle(before.clone(), none.clone(), (settings, none.clone())).contains("cycle"));
    }
    let with_bundle = |file: &str, attributes: Value| {
        let bundle = ("Tautline_bundle[b]", "Class[A]", json!({ "source": "/srv/rook" }));
        let exec =
            ("Exec[x]", "Class[A]", json!({ "require": "Tautline_bundle[b]", "before": file }));
        errors(&[&catalog(&[bundle, exec, (file, "Class[A]", attributes)])]).concat()
    };
    assert!(with_bundle("File[/srv/rook/a.yaml]", none.clone()).contains("cycle"));
    let tree = json!({ "source": "/a", "recurse": true });
    assert!(with_bundle("File[/srv]", tree).contains("cycle"));
    assert_eq!(with_bundle("File[/srv]", none.clone()), "");
    let back = ("Exec[x]", json!({ "subscribe": "Class[Profile::A]" }));
    assert!(cycle(none, json!({ "require": "Exec[x]" }), back).contains("exec[x]"));

    let through_file = volume(&["require: File[/a]", "notify: File[/a]"]);
    assert_errors(&[&through_file], &["db: f1:3: it is part of a dependency cycle"]);
}
