//! The load balancers that a VM joins.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Extent, Name};
use crate::model::{Error, Result};

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LoadBalancer {
    r#type: Kind,
    name: Name,
    resource_group_name: Name,
    #[schemars(extend("x-wire" = "loadBalancerSku"))]
    sku: Option<Name>,
    #[schemars(extend("default" = []))]
    backend_pool_names: Option<Vec<Name>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Kind {
    LoadBalancer,
    ApplicationGateway,
}

impl LoadBalancer {
    pub(super) fn check(&self, extent: Extent) -> Result<()> {
        match (&self.r#type, extent.elements(&self.backend_pool_names)) {
            (Kind::ApplicationGateway, Some([])) => Err(Error::at(
                "load_balancers",
                format!("the gateway {} needs backend_pool_names", self.name),
            )),
            _ => Ok(()),
        }
    }
}
