//! Which VMs a node may have, and where.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Extent, Name, Zone};
use crate::model::{Error, Result};

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Compute {
    /// The VM's operating system. Needed at creation.
    #[schemars(extend("x-needed" = true))]
    pub os: Option<Os>,
    /// The sizes that the VM may have. Needed at creation, with `od_sizes` and either `spot_sizes` or
    /// `spot_size_attributes`, where memory and storage are in GiB. Only `preferred_spot_sizes` has an order.
    #[schemars(extend("x-needed" = true, "x-whole" = true))]
    vm_sizes: Option<VmSizes>,
    /// The availability zones that the VM may start in. With none, it is anywhere in the region.
    zones: Option<Vec<Zone>>,
    /// The one of `zones` that Spot tries first.
    preferred_zone: Option<Zone>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Os {
    Linux,
    Windows,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct VmSizes {
    #[schemars(length(min = 1), extend("x-needed" = true))]
    od_sizes: Option<Vec<Name>>,
    spot_sizes: Option<Vec<Name>>,
    #[schemars(extend("x-ordered" = true))]
    preferred_spot_sizes: Option<Vec<Name>>,
    excluded_vm_sizes: Option<Vec<Name>>,
    spot_size_attributes: Option<SizeAttributes>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SizeAttributes {
    min_cpu: Option<u64>,
    max_cpu: Option<u64>,
    min_memory: Option<u64>,
    max_memory: Option<u64>,
    min_storage: Option<u64>,
    max_storage: Option<u64>,
}

impl Compute {
    pub(super) fn check(&self, extent: Extent) -> Result<()> {
        let zone = match (&self.preferred_zone, extent.elements(&self.zones)) {
            (Some(preferred), Some(zones)) if !zones.contains(preferred) => {
                Err(Error::at("preferred_zone", format!("{} is not among zones", preferred.0))
                    .hint("Add it to zones, or prefer another"))
            }
            _ => Ok(()),
        };
        Error::all([zone, self.vm_sizes.iter().try_for_each(|sizes| sizes.check(extent))])
    }
}

impl VmSizes {
    fn check(&self, extent: Extent) -> Result<()> {
        let spot = match extent.elements(&self.spot_sizes) {
            Some([]) if extent.lacks(&self.spot_size_attributes) => {
                Err(Error::at("vm_sizes", "needs spot_sizes or spot_size_attributes"))
            }
            Some(allowed @ [_, ..]) => {
                let preferred = self.preferred_spot_sizes.iter().flatten();
                Error::all(preferred.filter(|size| !allowed.contains(size)).map(|size| {
                    let problem = format!("{size} is not among spot_sizes");
                    Err(Error::at("vm_sizes.preferred_spot_sizes", problem)
                        .hint("Add it to spot_sizes, or prefer another"))
                }))
            }
            _ => Ok(()),
        };
        Error::all([spot, self.spot_size_attributes.iter().try_for_each(SizeAttributes::check)])
    }
}

impl SizeAttributes {
    fn check(&self) -> Result<()> {
        let ranges = [
            ("cpu", self.min_cpu.zip(self.max_cpu)),
            ("memory", self.min_memory.zip(self.max_memory)),
            ("storage", self.min_storage.zip(self.max_storage)),
        ];
        let inverted = ranges.iter().filter(|(_, range)| range.is_some_and(|(min, max)| min > max));
        Error::all(inverted.map(|(name, _)| {
            let path = format!("vm_sizes.spot_size_attributes.min_{name}");
            Err(Error::at(&path, format!("is above max_{name}")))
        }))
    }
}
