//! The hooks in what `helm template` prints. Helm runs each at a certain point of a release's life, but
//! Tautline would apply them all at once.

use serde_json::Value;

const HOOK: &str = "helm.sh/hook";

/// `crd-install` is Helm 2's. Definitions still carry it in a chart's `crds/`, where Helm ignores hooks.
const DUE: [&str; 5] =
    ["pre-install", "post-install", "pre-upgrade", "post-upgrade", "crd-install"];
const NOT_DUE: [&str; 6] =
    ["pre-delete", "post-delete", "pre-rollback", "post-rollback", "test", "test-success"];

/// The warning for an object that must not be applied: a hook for tests, deletion or rollback, or one that Helm
/// would skip. A pre-delete Job, for one, would uninstall what the chart has just installed.
pub fn unfit_hook(object: &Value) -> Option<String> {
    let listed = object["metadata"]["annotations"][HOOK].as_str()?.to_lowercase();
    let mut events = listed.split(',').map(str::trim);
    // Helm skips one with a typo beside a due hook too, but here a prune would then delete it.
    if events.clone().any(|it| DUE.contains(&it)) {
        return None;
    }
    let reason = match events.find(|it| !NOT_DUE.contains(it)) {
        Some(unknown) => format!("Helm skips it for the unknown hook '{unknown}'"),
        None => format!("it is Helm's hook for {}", listed.trim()),
    };
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    Some(format!("{} {name} is left out, as {reason}", object["kind"].as_str()?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_hooks_as_helm_does() {
        for (events, reason) in [
            ("Pre-Install", None),
            (" test ,\tPOST-UPGRADE\n", None),
            ("crd-install", None),
            ("Pre-Delete, test-success", Some("it is Helm's hook for pre-delete, test-success")),
            ("pre-uninstall", Some("Helm skips it for the unknown hook 'pre-uninstall'")),
            ("pre-install,post-instal,", None),
        ] {
            let metadata = json!({ "name": "a", "annotations": { HOOK: events } });
            let warning = unfit_hook(&json!({ "kind": "Job", "metadata": metadata }));
            assert_eq!(warning, reason.map(|it| format!("Job a is left out, as {it}")));
        }
    }
}
