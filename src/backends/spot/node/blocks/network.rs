//! A VM's network interfaces, and the load balancers that it joins.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Extent, Name, first_repeat};
use crate::model::{Error, Result};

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
        let primary = match interfaces.iter().filter(|interface| interface.is_primary).count() {
            1 => Ok(()),
            _ => Err(Error::at(INTERFACES, "needs exactly one interface whose is_primary is true")),
        };
        Error::all([primary].into_iter().chain(interfaces.iter().map(|it| it.check(extent))))
    }
}

impl Interface {
    fn check(&self, extent: Extent) -> Result<()> {
        let mut problems = Vec::new();
        if self.assign_public_ip == Some(true) && extent.lacks(&self.public_ip_sku) {
            problems.push("assign_public_ip needs public_ip_sku".into());
        }
        let addresses = self.private_ip_addresses.iter().flatten();
        for text in addresses.filter(|text| text.0.parse::<IpAddr>().is_err()) {
            problems.push(format!("'{text}' in private_ip_addresses is not an IP address"));
        }
        let names = self.additional_ip_configurations.iter().flatten().map(|each| &each.name);
        if let Some(name) = first_repeat(names) {
            problems.push(format!("additional_ip_configurations has the name {name} twice"));
        }
        let subnet = &self.subnet_name;
        let error = |problem| Error::at(INTERFACES, format!("in subnet {subnet}, {problem}"));
        Error::all(problems.into_iter().map(error).map(Err))
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LoadBalancer {
    r#type: BalancerType,
    name: Name,
    resource_group_name: Name,
    #[schemars(extend("x-wire" = "loadBalancerSku"))]
    sku: Option<Name>,
    #[schemars(extend("default" = []))]
    backend_pool_names: Option<Vec<Name>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum BalancerType {
    LoadBalancer,
    ApplicationGateway,
}

impl LoadBalancer {
    pub(super) fn check(&self, extent: Extent) -> Result<()> {
        let pools = extent.elements(&self.backend_pool_names);
        if let (BalancerType::ApplicationGateway, Some([])) = (&self.r#type, pools) {
            let problem = format!("the gateway {} needs backend_pool_names", self.name);
            return Err(Error::at("load_balancers", problem));
        }
        Ok(())
    }
}
