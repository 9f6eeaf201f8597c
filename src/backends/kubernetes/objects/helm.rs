//! The hooks in what `helm template` prints. Helm runs each at a certain point of a release's life, but
//! Tautline would apply them all at once.

use serde_json::Value;

const HOOK: &str = "helm.sh/hook";

/// The warning for an object that must not be applied: a hook for tests, deletion or rollback. A
/// pre-delete Job, for one, would uninstall what the chart has just installed.
pub fn unfit_hook(object: &Value) -> Option<String> {
    let events = object["metadata"]["annotations"][HOOK].as_str()?;
    let is_due =
        |event: &str| event.trim().ends_with("install") || event.trim().ends_with("upgrade");
    let (kind, name) =
        (object["kind"].as_str()?, object["metadata"]["name"].as_str().unwrap_or_default());
    (!events.split(',').any(is_due))
        .then(|| format!("{kind} {name} is left out, as it is Helm's hook for {events}"))
}
