//! Shapes that the API had when garethr/kubernetes was written, in today's spelling.

use serde_json::{Value, json};

use crate::backends::kubernetes::api::{BuiltIn, KINDS, Kind, SELECTOR, tree};
use crate::model::{Error, Result};
use crate::support::input::parse_integer;

/// Versions that no cluster serves any more, and whose objects [`modernize`] can translate.
const RETIRED: [&str; 5] = [
    "extensions/v1beta1",
    "apps/v1beta1",
    "apps/v1beta2",
    "batch/v1beta1",
    "networking.k8s.io/v1beta1",
];

/// The version to use in place of a declared one.
pub fn current_version<'a>(api_version: &'a str, kind: &str) -> &'a str {
    match Kind::named(kind) {
        Some(known) if RETIRED.contains(&api_version) => &known.collection.api_version,
        _ => api_version,
    }
}

/// Respells the fields of a kind in the version that its alias uses.
pub fn modernize(kind: BuiltIn, fields: &mut Value) -> Result<()> {
    let Some(spec) = fields.get_mut("spec") else { return Ok(()) };
    match kind {
        BuiltIn::Ingress => ingress(spec)?,
        BuiltIn::HorizontalPodAutoscaler => autoscaler(spec)?,
        BuiltIn::DaemonSet => drop(tree::take(spec, &["templateGeneration"])),
        BuiltIn::Deployment if spec.get("rollbackTo").is_some() => {
            return Err(Error::at("spec.rollbackTo", "no longer exists")
                .hint("Declare the template that you want to go back to"));
        }
        _ => {}
    }
    Ok(())
}

/// The selector that old servers gave a workload that declared none: its template's labels.
pub fn derived_selector(kind: BuiltIn, fields: &Value) -> Option<Value> {
    let labels = fields.pointer("/spec/template/metadata/labels")?;
    let derives = KINDS.iter().any(|known| known.built_in == kind && known.rules.derives_selector);
    (derives && tree::get(fields, SELECTOR).is_none()).then(|| json!({ "matchLabels": labels }))
}

/// Gives a new workload its selector.
pub fn add_selector(kind: BuiltIn, fields: &mut Value) {
    if let Some(selector) = derived_selector(kind, fields) {
        tree::set(fields, SELECTOR, selector);
    }
}

/// Moves a value to the key that took over from `old`.
fn rename(spec: &mut Value, old: &str, new: &str, convert: impl Fn(Value) -> Value) -> Result<()> {
    let Some(value) = tree::take(spec, &[old]) else { return Ok(()) };
    if spec.get(new).is_some() {
        return Err(Error::at(&format!("spec.{old}"), format!("is the old form of spec.{new}"))
            .hint(format!("Keep only {new}")));
    }
    tree::set(spec, &[new], convert(value));
    Ok(())
}

fn ingress(spec: &mut Value) -> Result<()> {
    rename(spec, "backend", "defaultBackend", |backend| backend)?;
    spec.get_mut("defaultBackend").map(backend);
    for rule in tree::items_mut(spec, "/rules") {
        for path in tree::items_mut(rule, "/http/paths") {
            path.get_mut("backend").map(backend);
            if path.get("pathType").is_none() {
                tree::set(path, &["pathType"], "ImplementationSpecific".into());
            }
        }
    }
    Ok(())
}

fn backend(backend: &mut Value) {
    if let Some(name) = tree::take(backend, &["serviceName"]) {
        tree::set(backend, &["service", "name"], name);
    }
    if let Some(port) = tree::take(backend, &["servicePort"]) {
        let port = port.as_str().and_then(parse_integer).map_or(port, Value::from);
        let key = if port.is_string() { "name" } else { "number" };
        tree::set(backend, &["service", "port", key], port);
    }
}

fn autoscaler(spec: &mut Value) -> Result<()> {
    rename(spec, "scaleRef", "scaleTargetRef", |mut target| {
        tree::take(&mut target, &["subresource"]);
        let declared = target["apiVersion"].as_str().unwrap_or(RETIRED[0]);
        let current = json!(current_version(declared, target["kind"].as_str().unwrap_or_default()));
        tree::set(&mut target, &["apiVersion"], current);
        target
    })?;
    rename(spec, "targetCPUUtilizationPercentage", "metrics", |percent| cpu_metrics(&percent))?;
    rename(spec, "cpuUtilization", "metrics", |cpu| cpu_metrics(&cpu["targetPercentage"]))
}

fn cpu_metrics(percent: &Value) -> Value {
    let target = json!({ "type": "Utilization", "averageUtilization": percent });
    json!([{ "type": "Resource", "resource": { "name": "cpu", "target": target } }])
}
