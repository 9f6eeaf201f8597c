//! A VM's network interfaces.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Extent, Name, first_repeat};
use crate::resource::{Error, Result};

const INTERFACES: &str = "network.network_interfaces";

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Network {
    #[schemars(extend("x-needed" = true))]
    virtual_network_name: Option<Name>,
    #[schemars(extend("x-needed" = true, "x-wire" = "resourceGroupName"))]
    network_resource_group_name: Option<Name>,
    #[schemars(extend("x-needed" = true))]
    network_interfaces: Option<Vec<Interface>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-key" = ["is_primary"]))]
struct Interface {
    is_primary: bool,
    subnet_name: Name,
    assign_public_ip: Option<bool>,
    public_ip_sku: Option<PublicIpSku>,
    public_ips: Option<Vec<Reference>>,
    private_ip_addresses: Option<Vec<Name>>,
    additional_ip_configurations: Option<Vec<IpConfiguration>>,
    enable_ip_forwarding: Option<bool>,
    #[schemars(extend("x-wire" = "networkSecurityGroup"))]
    network_security_groups: Option<Reference>,
    application_security_groups: Option<Vec<Reference>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
enum PublicIpSku {
    Standard,
    Basic,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Reference {
    name: Name,
    #[schemars(extend("x-wire" = "resourceGroupName"))]
    network_resource_group_name: Name,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct IpConfiguration {
    name: Name,
    #[schemars(extend("default" = "IPv4"))]
    private_ip_address_version: Option<IpVersion>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
enum IpVersion {
    IPv4,
    IPv6,
}

impl Network {
    pub(super) fn check(&self, extent: Extent) -> Result<()> {
        let Some(interfaces) = &self.network_interfaces else { return Ok(()) };
        if interfaces.iter().filter(|interface| interface.is_primary).count() != 1 {
            return Err(Error::at(
                INTERFACES,
                "needs exactly one interface whose is_primary is true",
            ));
        }
        interfaces.iter().try_for_each(|interface| interface.check(extent))
    }
}

impl Interface {
    fn check(&self, extent: Extent) -> Result<()> {
        let mut addresses = self.private_ip_addresses.iter().flatten();
        let configurations = self.additional_ip_configurations.iter().flatten();
        let problem = if self.assign_public_ip == Some(true) && extent.lacks(&self.public_ip_sku) {
            "assign_public_ip needs public_ip_sku".into()
        } else if let Some(text) = addresses.find(|text| text.0.parse::<IpAddr>().is_err()) {
            format!("'{text}' in private_ip_addresses is not an IP address")
        } else if let Some(name) = first_repeat(configurations.map(|each| &each.name)) {
            format!("additional_ip_configurations has the name {name} twice")
        } else {
            return Ok(());
        };
        Err(Error::at(INTERFACES, format!("in subnet {}, {problem}", self.subnet_name)))
    }
}
