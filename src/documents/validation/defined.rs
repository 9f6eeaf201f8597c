//! The module's defined types in Hiera data, where Puppet hasn't expanded them yet.
//!
//! The manifest's signature says which parameters there are. The types that it hands them to say which values work.

use std::sync::LazyLock;

use itertools::Itertools;
use json_patch::jsonptr::{Pointer, PointerBuf};
use serde_json::{Value, json};

use super::signature;
use super::site::Site;
use crate::engine::{Declaration, PLAIN_METAPARAMETERS, Registry};
use crate::model::{Attributes, Descriptor, Error, Result, did_you_mean};
use crate::support::input::Checker;

struct Defined {
    name: &'static str,
    manifest: &'static str,
    volume: Part,
}

/// A resource that a defined type declares. A parameter goes to the attribute of its name, unless it has a route.
struct Part {
    type_name: &'static str,
    /// From a parameter to an attribute, as JSON pointers.
    routes: &'static [(&'static str, &'static str)],
    /// Stands in for what the manifest fills in.
    defaults: fn() -> Value,
}

/// A valid name of anything.
const ANY: &str = "any";

const TYPES: [Defined; 2] = [
    Defined {
        name: "tautline::rbd_volume",
        manifest: include_str!("../../../manifests/rbd_volume.pp"),
        volume: Part {
            type_name: "kubernetes_rbd_volume_source",
            routes: &[
                ("/namespace", "/claim/namespace"),
                ("/claim", "/claim/name"),
                ("/secret_namespace", "/secret_ref/namespace"),
                ("/secret", "/secret_ref/name"),
            ],
            defaults: || {
                let reference = json!({ "namespace": "default", "name": ANY });
                json!({ "image": ANY, "claim": reference, "secret_ref": reference })
            },
        },
    },
    Defined {
        name: "tautline::nomad_rbd_volume",
        manifest: include_str!("../../../manifests/nomad_rbd_volume.pp"),
        volume: Part {
            type_name: "nomad_csi_volume_registration",
            routes: &[
                ("/image", "/external_id"),
                ("/capacity", "/capacity_min"),
                ("/fs_type", "/mount_options/fs_type"),
                ("/mount_options", "/mount_options/mount_flags"),
                ("/user", "/secrets/userID"),
                ("/key", "/secrets/userKey"),
                ("/pool", "/context/pool"),
            ],
            defaults: || {
                let context = json!({ "clusterID": ANY, "pool": ANY, "staticVolume": "true", "imageFeatures": "layering" });
                json!({ "external_id": ANY, "context": context })
            },
        },
    },
];

/// With `manage_image`.
const IMAGE: Part =
    Part { type_name: "ceph_rbd_image", routes: &[("/capacity", "/size")], defaults: || json!({}) };

const POLICY: Part = Part {
    type_name: "ceph_rbd_snapshot_policy",
    routes: &[("/snapshots/every", "/every"), ("/snapshots/keep", "/keep")],
    defaults: || json!({}),
};

static SIGNATURES: LazyLock<[Option<Checker>; 2]> =
    LazyLock::new(|| TYPES.map(|it| Checker::new(signature::schema(it.manifest)?).ok()));

pub fn exists(type_name: &str) -> bool {
    TYPES.iter().any(|it| it.name == type_name)
}

/// Whether only this module could define a type.
pub fn is_own(type_name: &str) -> bool {
    type_name.starts_with("tautline::")
        || TYPES.iter().any(|it| strsim::damerau_levenshtein(it.name, type_name) <= 1)
}

/// What is wrong with a resource, as far as its values are known.
pub fn errors(site: &Site, registry: &Registry, resource: &Declaration) -> Vec<Error> {
    let Declaration { type_name, title, attributes, .. } = resource;
    let Some((defined, signature)) =
        TYPES.iter().zip(&*SIGNATURES).find(|(it, _)| it.name == type_name)
    else {
        let hint = did_you_mean(type_name, TYPES.map(|it| it.name));
        return vec![Error {
            hint,
            ..Error::invalid(format!("unknown resource type '{type_name}'"))
        }];
    };
    let Some(signature) = signature else {
        return vec![Error::invalid("Tautline can't read its own manifest")];
    };
    let is_meta =
        |name: &str| name == "name" || (name != "provider" && PLAIN_METAPARAMETERS.contains(&name));
    let mut parameters = attributes.clone();
    parameters.retain(|name, _| !is_meta(name));
    let checked = parameters.iter().map(|(name, it)| check_parameter(site, signature, name, it));
    let mistakes = Vec::from_iter(checked.filter_map(Result::err));
    if !mistakes.is_empty() {
        return mistakes;
    }
    Vec::from_iter(check_parts(site, registry, defined, title, parameters.into()).err())
}

fn check_parts(
    site: &Site,
    registry: &Registry,
    defined: &Defined,
    title: &str,
    mut parameters: Value,
) -> Result<()> {
    defined.volume.check(site, registry, title, &parameters)?;
    // Another level may have `manage_image`, so the parameters that serve only the image are checked without it too.
    if parameters["manage_image"] != true {
        let of_volume = json!({ "capacity": null, "pool": null, "image": null });
        json_patch::merge(&mut parameters, &of_volume);
    }
    let text = |name: &str| parameters[name].as_str();
    let steps = [text("pool").or(Some(ANY)), text("rados_namespace"), text("image").or(Some(ANY))];
    let image = steps.into_iter().flatten().join("/");
    [IMAGE, POLICY].iter().try_for_each(|part| part.check(site, registry, &image, &parameters))
}

/// Puppet coerces nothing here, and takes null for the default.
fn check_parameter(site: &Site, signature: &Checker, name: &str, value: &Value) -> Result<()> {
    let one = Attributes::from_iter([(name.into(), value.clone())]);
    let Err(error) = signature.check_exactly(&one.clone().into(), &|name| name == "key") else {
        return Ok(());
    };
    let is_certain = match signature.has_field(name) {
        true => !value.is_null() && site.is_known(&one, &error.path),
        false => !(site.is_unknown)(name),
    };
    if is_certain { Err(error) } else { Ok(()) }
}

impl Part {
    /// The error's path leads to the parameter.
    fn check(
        &self,
        site: &Site,
        registry: &Registry,
        title: &str,
        parameters: &Value,
    ) -> Result<()> {
        let routes = self.routes_of(registry.find(self.type_name)?.descriptor(), parameters);
        let mut attributes = (self.defaults)();
        for (from, to) in &routes {
            let value = parameters.pointer(from).cloned().unwrap_or_default();
            json_patch::merge(&mut attributes, &patch(to, value));
        }
        json_patch::merge(&mut attributes, &json!({ "name": title }));
        let Value::Object(attributes) = attributes else { return Ok(()) };
        // As a partial resource, it is blamed only for the values that it has.
        let part =
            Declaration { partial: true, ..Declaration::new(self.type_name, title, attributes) };
        let Err(error) = site.check_alone(registry, &part) else { return Ok(()) };

        let at = PointerBuf::from_tokens(&error.path);
        let leads_there =
            |to: &str| Pointer::parse(to).is_ok_and(|to| at.starts_with(to) || to.starts_with(&at));
        let suspects = routes.iter().filter(|(_, to)| leads_there(to)).collect_vec();
        let path: Vec<String> = match suspects.as_slice() {
            [] if error.path != ["name"] => return Ok(()),
            [(from, _)] => from.split('/').skip(1).map(String::from).collect(),
            _ => Vec::new(),
        };
        let renamed = path.first().filter(|parameter| error.path.first() != Some(parameter));
        let error = renamed.into_iter().fold(error, Error::during);
        Err(Error { path, ..error })
    }

    /// The routes of the parameters that are given.
    fn routes_of(&self, descriptor: &Descriptor, parameters: &Value) -> Vec<(String, String)> {
        let namesakes = descriptor.attributes.iter().map(|it| format!("/{}", it.name));
        let listed = self.routes.iter().map(|(from, to)| ((*from).into(), (*to).into()));
        let all =
            listed.chain(namesakes.map(|it| (it.clone(), it))).unique_by(|(from, _)| from.clone());
        all.filter(|(from, _)| parameters.pointer(from).is_some_and(|it| !it.is_null())).collect()
    }
}

/// The merge patch that puts a value at a pointer.
fn patch(pointer: &str, value: Value) -> Value {
    let keys = Vec::from_iter(pointer.split('/').skip(1));
    match (keys.as_slice(), value) {
        // `claim => false` and `secret => false` take away the whole reference.
        ([reference, "name"], Value::Bool(false)) => json!({ *reference: null }),
        // The manifests turn the image's metadata into text.
        (["metadata"], Value::Object(entries)) => {
            let as_text = |it: Value| if it.is_string() { it } else { it.to_string().into() };
            json!({ "metadata": entries.into_iter().map(|(key, it)| (key, as_text(it))).collect::<Value>() })
        }
        (keys, value) => keys.iter().rfold(value, |inner, key| json!({ *key: inner })),
    }
}
