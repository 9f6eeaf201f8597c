//! The files that `nomad volume create` and `nomad volume register` take.

use serde_json::{Value, json};

use super::Translation;
use super::fit::{self, blocks, take, take_text};
use crate::engine::{Declaration, Registry};
use crate::model::{Attributes, Descriptor, Error, Result, Role};
use crate::support::input::places;

/// The keys that stand for a constraint's operator and value together.
const SHORTHANDS: [&str; 4] = ["version", "semver", "regexp", "set_contains"];

/// The keys that Nomad reads: for any volume, for a CSI volume, and for a host volume.
const KEYS: &str = "id name namespace plugin_id capability capacity_min capacity_max parameters";
const CSI_KEYS: &str =
    "external_id snapshot_id clone_id secrets context mount_options topology_request";
const HOST_KEYS: &str = "host_path node_id node_pool capacity constraint";

pub const MODES: [&str; 2] = ["access_mode", "attachment_mode"];

pub fn is_volume_spec(document: &Value) -> bool {
    let is_kind = |kind: &str| ["csi", "host"].contains(&kind.to_lowercase().as_str());
    let mut entries = document.as_object().into_iter().flatten();
    entries.any(|(key, it)| key.eq_ignore_ascii_case("type") && it.as_str().is_some_and(is_kind))
        && document.get("kind").is_none()
}

/// Translates a volume specification. The file doesn't say whether to create or to register, so one
/// that points at existing storage becomes a registration, which can't destroy anything.
pub fn volume_spec(registry: &Registry, document: Value) -> Result<Translation> {
    if !is_volume_spec(&document) {
        let problem = "is no Nomad volume specification, whose type is \"csi\" or \"host\"";
        return Err(Error::invalid(problem));
    }
    let mut spec: Attributes = blocks(Some(document)).into_iter().flatten().collect();
    let is_csi = take_text(&mut spec, "type").is_some_and(|it| it.eq_ignore_ascii_case("csi"));
    let mut blanks = spec.clone();
    blanks.retain(|_, value| value.is_null() || *value == "");
    modes_as_capability(&mut spec);
    let own = if is_csi { CSI_KEYS } else { HOST_KEYS };
    let known = || KEYS.split_whitespace().chain(own.split_whitespace());
    let is_read = |key: &str| known().any(|it| it.eq_ignore_ascii_case(key));
    let mut unused = Vec::from_iter(spec.keys().filter(|key| !is_read(key)).cloned());
    spec.retain(|key, _| is_read(key));
    for name in ["parameters", "secrets", "context"] {
        let entries = blocks(take(&mut spec, name)).into_iter().flatten();
        let filled = entries.map(|(key, it)| (key, if it.is_null() { "".into() } else { it }));
        spec.insert(name.into(), filled.collect::<Attributes>().into());
    }
    let (base, storage, name) = match is_csi {
        true => ("nomad_csi_volume", "external_id", csi(&mut spec, &mut unused)?),
        false => ("nomad_dynamic_host_volume", "host_path", host(&mut spec, &mut unused)?),
    };
    // To leave it out would mean new storage in place of the existing.
    if blanks.keys().any(|key| fit::is_same_name(key, storage)) {
        return Err(places::blank(storage));
    }
    let storage = take(&mut spec, storage).map(|value| (storage.to_owned(), value));
    let (type_name, verb) = match storage {
        Some(_) => (format!("{base}_registration"), "register"),
        None => (base.to_owned(), "create"),
    };
    spec.extend(storage);

    let descriptor = registry.find(&type_name)?.descriptor();
    check_blanks(descriptor, &blanks)?;
    let outputs = descriptor.attributes.iter().filter(|it| it.role == Role::ReadOnly);
    unused.extend(outputs.filter_map(|it| take(&mut spec, &it.name).map(|_| it.name.clone())));
    let (attributes, unknown) = fit::attributes(descriptor, spec);
    unused.extend(unknown);
    let title = title(&name, &attributes, is_csi)?;
    let omission = (!unused.is_empty())
        .then(|| format!("left out {}, of no use to {verb} volume '{name}'", unused.join(", ")));
    let declarations = vec![Declaration::new(&type_name, title, attributes)];
    Ok(Translation { declarations, omissions: Vec::from_iter(omission) })
}

/// To Nomad a blank is unset, which would mean the default place.
fn check_blanks(descriptor: &Descriptor, blanks: &Attributes) -> Result<()> {
    let declared = descriptor.attributes.iter().filter_map(|it| {
        let (_, value) = blanks.iter().find(|(key, _)| fit::is_same_name(key, &it.name))?;
        Some((it.name.clone(), value.clone()))
    });
    let mut declared = declared.collect();
    places::keep_blanks(Some(descriptor), &mut declared);
    places::check_places(descriptor, &declared)
}

/// Before Nomad 1.1, a volume had one capability, whose modes stood at the top. Beside a block, Nomad ignores them.
pub fn modes_as_capability(spec: &mut Attributes) {
    // Blocks whose names differ in case are under keys of their own.
    let given = std::iter::from_fn(|| take(spec, "capability")).flat_map(|it| blocks(Some(it)));
    let capability = match Vec::from_iter(given) {
        none if none.is_empty() => {
            MODES.into_iter().filter_map(|name| Some((name, take(spec, name)?))).collect()
        }
        all => Value::from_iter(all),
    };
    spec.insert("capability".into(), capability);
}

/// A title that no other volume has.
pub fn title(name: &str, attributes: &Attributes, is_csi: bool) -> Result<String> {
    let text = |key| attributes.get(key).and_then(Value::as_str);
    let has_slash = name.contains('/');
    let namespace = text("namespace").or(has_slash.then_some("default"));
    let namespace = namespace.filter(|it| *it != "default" || has_slash).map(|it| format!("{it}/"));
    let node = text("node_id").map(|node| format!("@{node}"));
    if !is_csi && node.is_none() && name.contains('@') {
        return Err(Error::at("node_id", "is needed for a name that holds '@'"));
    }
    Ok(format!("{}{name}{}", namespace.unwrap_or_default(), node.unwrap_or_default()))
}

/// Returns the volume's ID.
fn csi(spec: &mut Attributes, unused: &mut Vec<String>) -> Result<String> {
    let id = take_text(spec, "id").ok_or_else(|| Error::at("id", "is needed"))?;
    let name = take(spec, "name");
    spec.extend(name.map(|name| ("display_name".into(), name)));
    // Nomad reads only the first.
    let mut options = blocks(take(spec, "mount_options")).into_iter();
    spec.extend(options.next().map(|first| ("mount_options".into(), first.into())));
    unused.extend(options.next().map(|_| "mount_options after the first".into()));
    let mut request = Attributes::new();
    for mut block in blocks(take(spec, "topology_request")) {
        for side in ["required", "preferred"] {
            let mut lists = blocks(take(&mut block, side)).into_iter().map(topologies);
            request.extend(lists.next().map(|first| (side.into(), json!({ "topologies": first }))));
            // Nomad reads only the first.
            unused.extend(lists.next().map(|_| format!("topology_request.{side} after the first")));
        }
        unused.extend(block.keys().map(|key| format!("topology_request.{key}")));
    }
    spec.insert("topology_request".into(), request.into());
    Ok(id)
}

fn topologies(mut side: Attributes) -> Vec<Value> {
    let listed = blocks(take(&mut side, "topology")).into_iter();
    let segments = listed.flat_map(|mut topology| blocks(take(&mut topology, "segments")));
    // In segments Nomad reads a boolean as "true" or "false". Elsewhere it reads "1" or "0".
    let spell = |it: Value| if it.is_boolean() { it.to_string().into() } else { it };
    let spelled =
        |all: Attributes| Value::from_iter(all.into_iter().map(|(key, it)| (key, spell(it))));
    segments.map(|all| json!({ "segments": spelled(all) })).collect()
}

/// Returns the volume's name.
fn host(spec: &mut Attributes, unused: &mut Vec<String>) -> Result<String> {
    let name = take_text(spec, "name").ok_or_else(|| Error::at("name", "is needed"))?;
    unused.extend(take(spec, "id").map(|_| "id".into()));
    let constraints = blocks(take(spec, "constraint")).into_iter().map(|mut constraint| {
        for operator in SHORTHANDS {
            if let Some(value) = constraint.shift_remove(operator) {
                constraint.extend([("operator".into(), operator.into()), ("value".into(), value)]);
            }
        }
        // Numbers become text here, so that a constraint's value of 0 isn't dropped as unset.
        let value = constraint.get_mut("value").filter(|it| it.is_number());
        value.into_iter().for_each(|value| *value = value.to_string().into());
        Value::from(constraint)
    });
    let constraints = constraints.collect();
    spec.insert("constraint".into(), constraints);
    Ok(name)
}
