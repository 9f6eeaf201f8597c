//! What the engine asks of this back end as a whole: to connect, and to answer `tautline doctor`.

use async_trait::async_trait;
use http::Method;
use serde_json::{Value, json};

use super::agent::Agent;
use super::client::{Context, MAX_CONNECTIONS};
use super::config::{self, Config};
use super::errors::{error_of, is_denial};
use super::wire::{NO_ID, is_uuid};
use super::{Client, csi, host, namespace, variables};
use crate::engine::Backend;
use crate::model::{
    Attributes, Diagnosis, Finding, Inquiry, Listing, Result, ServerId, Usage, unless_denied,
};
use crate::settings::{Limits, Target};
use crate::support::rbd::CEPH;
use crate::transport::http::{Endpoint, Request, WebTransport};

#[async_trait(?Send)]
impl Backend for Client {
    const NAME: &'static str = "nomad";
    const ADDRESS_KEY: &'static str = "address";
    const VARIABLE: &'static str = "NOMAD_ADDR";
    const DEPENDS_ON: &'static [&'static str] = &[CEPH];

    async fn connect(target: &Target) -> Result<Self> {
        let (config, origin) = Config::find(target)?;
        let (transport, address) = config::open(&config).map_err(|error| error.during(&origin))?;
        let concurrency = target.limits.concurrency.min(MAX_CONNECTIONS);
        Ok(Self {
            confidential: config.guard(transport.clone(), WebTransport::confidential).map(drop),
            endpoint: Endpoint::new(address, transport, Limits { concurrency, ..target.limits }),
            origin,
            region: config.region.filter(|region| !region.is_empty()),
            namespace: config.namespace.filter(|name| !matches!(name.as_str(), "" | "*")),
        })
    }

    fn is_configured(target: &Target) -> bool {
        target.has_section() || !config::set_variables().is_empty()
    }

    fn recognizes(settings: &Attributes) -> bool {
        let text = |key| settings.get(key).and_then(Value::as_str).unwrap_or_default();
        let address = text(Self::ADDRESS_KEY).trim_end_matches('/');
        // No other back end takes such a token without TLS.
        address.ends_with(":4646") || (address.starts_with("http://") && is_uuid(text("token")))
    }

    async fn reaches_other_server(&self) -> bool {
        let reply = self.send(Request::get("/v1/status/leader")).await;
        // Nomad answers with a JSON string, and Kubernetes with a `Status` object.
        reply.and_then(|reply| reply.json::<Value>()).is_ok_and(|body| body["kind"] == "Status")
    }

    async fn usages(context: &Context<'_>, inquiry: Inquiry<'_>) -> Result<Listing<Usage>> {
        csi::usage::find(context, inquiry).await
    }

    async fn findings(context: &Context<'_>) -> Result<Vec<Finding>> {
        csi::check::findings(context).await
    }

    async fn identify(context: &Context<'_>) -> Option<ServerId> {
        let Self { endpoint, region, .. } = context.client;
        Some(ServerId { address: format!("{} {region:?}", endpoint.address), uid: None })
    }

    async fn diagnose(&self) -> Diagnosis {
        let mut diagnosis = self.endpoint.diagnosis(&self.origin);
        diagnosis.error = examine(self, &mut diagnosis).await.err();
        diagnosis
    }
}

async fn examine(client: &Client, diagnosis: &mut Diagnosis) -> Result<()> {
    // This needs no token, so it tells a wrong address or region from a wrong token.
    client.call(Request::get("/v1/status/leader"), "nothing").await?.json::<String>()?;
    diagnosis.server = Some("Nomad".into());
    let token = client.send(Request::get("/v1/acl/token/self")).await?;
    if is_denial(&token) {
        return Err(error_of(&token, "a policy"));
    }

    if let Some(agent) = unless_denied(Agent::read(client).await)? {
        diagnosis.server = Some(format!("Nomad {}", agent.version()));
        if agent.node_id().is_none() {
            let finding = "the agent runs no client, so host volume registrations need node_id";
            diagnosis.findings.push(finding.into());
        }
    } else {
        diagnosis.missing_rights.push("agent read, to find the local node".into());
    }
    let (name, mut is_too_old) = (namespace::or_default(client, None), false);
    for (right, purpose, request) in probes(name) {
        if is_too_old && right.starts_with("host-volume") {
            continue;
        }
        let reply = client.send(request.read_only()).await?;
        if is_denial(&reply) {
            diagnosis.missing_rights.push(format!("{right}, {purpose}"));
        } else if right.starts_with("host-volume-read") && host::predates_host_volumes(&reply) {
            is_too_old = true;
            diagnosis.findings.push(host::OLDEST_NOMAD.into());
        } else if !matches!(reply.status.as_u16(), 200 | 400 | 404 | 500) {
            return Err(error_of(&reply, &right));
        }
    }
    if !may_use_variables(client, name).await? {
        let right = variables::right(name);
        diagnosis.missing_rights.push(format!("{right}, to keep records and locks"));
    }
    Ok(())
}

/// The writes are conditional on an index that no variable has, and so can only fail.
async fn may_use_variables(client: &Client, namespace: &str) -> Result<bool> {
    for method in [Method::GET, Method::PUT, Method::DELETE] {
        let has_body = method == Method::PUT;
        let probe = variables::request(method, namespace, "tautline/-").query("cas", "1");
        let probe = if has_body { probe.json(&json!({ "Items": { "-": "-" } })) } else { probe };
        if is_denial(&client.send(probe.read_only()).await?) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Each right, what needs it, and a request that tests it. Nomad has no call that lists a token's
/// rights, but checks them before anything else. So the writes name no volume, and can only fail.
fn probes(name: &str) -> [(String, &'static str, Request); 9] {
    let right = |capability| namespace::right(capability, name);
    let request = |method, path: &str| Request::new(method, path).query("namespace", name);
    let get = |path: &str| request(Method::GET, path);
    let nameless = json!({ "Volume": { "Namespace": name }, "Volumes": [{ "Namespace": name }] });
    let put = |path| request(Method::PUT, path).json(&nameless);
    let host_volume = format!("/v1/volume/host/{NO_ID}");
    let register = put("/v1/volume/host/register");
    let remove = request(Method::DELETE, &host_volume);
    [
        ("node read".into(), "to find nodes", get(&format!("/v1/node/{NO_ID}"))),
        ("plugin read".into(), "to change CSI volumes", get("/v1/plugin/csi/-")),
        (right("host-volume-read"), "to read host volumes", get(&host_volume)),
        (right("host-volume-create"), "to create host volumes", put("/v1/volume/host/create")),
        (right("host-volume-register"), "to register host volumes", register),
        (right(host::REMOVAL_RIGHT), "to remove host volumes", remove),
        (right("read-job"), "to see which jobs name a volume", get("/v1/job/-")),
        (right("csi-read-volume"), "to read CSI volumes", get("/v1/volume/csi/-")),
        (right("csi-write-volume"), "to change CSI volumes", put("/v1/volume/csi/-")),
    ]
}
