//! Whether a claim fits a volume, as Kubernetes' binder and the kubelet see it.

use serde_json::{Value, json};

use super::storage;
use crate::backends::kubernetes::api::Object;
use crate::backends::kubernetes::api::fields::{PersistentVolume, PersistentVolumeClaim};
use crate::model::Result;
use crate::support::quantity;

const FILESYSTEM: &str = "Filesystem";

/// What a volume has for a claim.
pub struct Offer {
    volume: String,
    capacity: Option<String>,
    access_modes: Vec<String>,
    volume_mode: String,
    storage_class: String,
    attributes_class: String,
}

impl Offer {
    pub fn of(volume: &Object) -> Result<Self> {
        let spec = volume.parse::<PersistentVolume>()?.spec.unwrap_or_default();
        Ok(Self {
            volume: volume.name().into(),
            capacity: spec.capacity.and_then(|it| it.storage).map(|it| it.to_string()),
            access_modes: spec.access_modes.unwrap_or_default(),
            volume_mode: spec.volume_mode.unwrap_or(FILESYSTEM.into()),
            storage_class: spec.storage_class_name.unwrap_or_default(),
            attributes_class: spec.volume_attributes_class_name.unwrap_or_default(),
        })
    }

    /// The spec of a claim that asks for just this.
    pub fn claim_spec(&self) -> Value {
        json!({
            "volumeName": self.volume,
            "accessModes": self.access_modes,
            "volumeMode": self.volume_mode,
            // Left out, it would become the cluster's default class.
            "storageClassName": self.storage_class,
            "resources": { "requests": { "storage": self.capacity } },
        })
    }

    /// Why a claim would stay Pending though the volume is reserved for it, or its pods couldn't mount it.
    pub fn misfit(&self, claim: &Object) -> Result<Option<String>> {
        let Self { volume, capacity, .. } = self;
        let mismatch = other_mode(claim, volume, &self.volume_mode)?;
        if mismatch.is_some() || storage::is_bound(claim)? {
            return Ok(mismatch);
        }
        let asked = claim.parse::<PersistentVolumeClaim>()?.spec.unwrap_or_default();
        let request = asked.resources.and_then(|it| it.requests?.storage).map(|it| it.to_string());
        let mut modes = asked.access_modes.iter().flatten();
        // A claim that names its volume is held to less.
        let lacking = modes
            .find(|it| !self.access_modes.contains(it))
            .filter(|_| asked.volume_name.is_none());
        Ok(match (request.zip(capacity.as_ref()), lacking) {
            (Some((asks, has)), _) if quantity::parse(&asks) > quantity::parse(has) => {
                Some(format!("it asks for {asks}, but volume '{volume}' has {has}"))
            }
            (_, Some(mode)) => Some(format!("it asks for {mode}, which volume '{volume}' lacks")),
            _ => (asked.volume_attributes_class_name.unwrap_or_default() != self.attributes_class)
                .then(|| {
                    format!("it asks for another class of attributes than volume '{volume}' has")
                }),
        })
    }
}

/// The one misfit that matters to a bound claim too, and that takes only the volume's declaration to see.
pub fn other_mode(claim: &Object, volume: &str, offered: &str) -> Result<Option<String>> {
    let asked = claim.parse::<PersistentVolumeClaim>()?.spec.and_then(|it| it.volume_mode);
    let asked = asked.as_deref().unwrap_or(FILESYSTEM);
    Ok((asked != offered)
        .then(|| format!("its volume mode is {asked}, but that of volume '{volume}' is {offered}")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backends::kubernetes::api::{CLAIMS, VOLUMES};

    #[test]
    fn a_claim_fits_unless_it_asks_for_more() {
        let spec = json!({ "capacity": { "storage": "1Gi" }, "accessModes": ["ReadWriteOnce"] });
        let volume = Object::new(&VOLUMES, &json!({ "metadata": { "name": "db" }, "spec": spec }));
        let offer = Offer::of(&volume.unwrap()).unwrap();
        let size = |it: &str| json!({ "resources": { "requests": { "storage": it } } });
        for (asked, phase, misfit) in [
            (json!({}), "Pending", None),
            (size("1024Mi"), "Pending", None),
            (size("1025Mi"), "Pending", Some("asks for 1025Mi")),
            (json!({ "resources": { "requests": { "storage": 2e9 } } }), "Pending", Some("asks")),
            (size("2Gi"), "Bound", None),
            (json!({ "volumeMode": "Block" }), "Bound", Some("mode is Block")),
            (json!({ "accessModes": ["ReadOnlyMany"] }), "Pending", None),
            (
                json!({ "accessModes": ["ReadOnlyMany"], "volumeName": null }),
                "Pending",
                Some("lacks"),
            ),
            (json!({ "volumeAttributesClassName": "gold" }), "Pending", Some("another class")),
        ] {
            let mut spec = offer.claim_spec();
            json_patch::merge(&mut spec, &asked);
            let claim =
                json!({ "metadata": { "name": "db" }, "spec": spec, "status": { "phase": phase } });
            match (offer.misfit(&Object::new(&CLAIMS, &claim).unwrap()).unwrap(), misfit) {
                (Some(found), Some(misfit)) => assert!(found.contains(misfit), "{found}"),
                (found, misfit) => assert_eq!(found.as_deref(), misfit, "{asked}"),
            }
        }
    }
}
