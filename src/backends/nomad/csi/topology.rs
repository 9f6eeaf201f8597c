//! Where a volume is accessible from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backends::nomad::wire::{Map, if_set};
use crate::model::Changes;

/// A request in a manifest. The order of `preferred` matters; that of `required` doesn't.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TopologyRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    required: Option<Topologies>,
    #[serde(skip_serializing_if = "Option::is_none")]
    preferred: Option<Topologies>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Topologies {
    topologies: Vec<Topology>,
}

/// One place, such as a zone or a rack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Topology {
    #[schemars(extend("minProperties" = 1))]
    segments: Map,
}

/// A request as Nomad holds it. An update must resend it exactly, order and nulls included.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Requested {
    required: Places,
    preferred: Places,
}

/// Topologies as Nomad holds them, with a null possible at every level.
pub type Places = Option<Vec<Option<Place>>>;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Place {
    segments: Option<Map>,
}

impl Topology {
    pub fn all(places: &Places) -> Vec<Self> {
        let segments = places.iter().flatten().flatten().filter_map(|place| place.segments.clone());
        segments.map(|segments| Self { segments }).collect()
    }
}

impl TopologyRequest {
    pub fn of(live: &Requested) -> Option<Self> {
        let listed = |places| if_set(&Topologies { topologies: Topology::all(places) });
        if_set(&Self { required: listed(&live.required), preferred: listed(&live.preferred) })
    }

    pub fn compare(&self, changes: &mut Changes, live: Option<&Requested>) {
        let live = live.cloned().unwrap_or_default();
        let [required, preferred] = [&live.required, &live.preferred].map(Topology::all);
        let declared = self.required.as_ref().map(|list| list.topologies.as_slice());
        changes.compare_sets("topology_request.required", Some(&required), declared);
        let declared = self.preferred.as_ref().map(|list| &list.topologies);
        changes.compare("topology_request.preferred", Some(&preferred), declared);
    }

    /// The declared lists, and those of `base` where they are omitted.
    pub fn over(&self, base: Option<Requested>) -> Requested {
        let base = base.unwrap_or_default();
        let places = |list: &Topologies| {
            let place = |each: &Topology| Some(Place { segments: Some(each.segments.clone()) });
            list.topologies.iter().map(place).collect()
        };
        Requested {
            required: self.required.as_ref().map(places).or(base.required),
            preferred: self.preferred.as_ref().map(places).or(base.preferred),
        }
    }
}
