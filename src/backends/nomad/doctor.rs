//! What `tautline doctor` asks a Nomad agent.

use http::Method;
use serde_json::json;

use super::agent::Agent;
use super::errors::{error_of, is_denial};
use super::wire::NO_ID;
use super::{Client, host, namespace};
use crate::model::{Diagnosis, ErrorKind, Result};
use crate::transport::http::Request;

pub async fn examine(client: &Client, diagnosis: &mut Diagnosis) -> Result<()> {
    if !client.verifies_tls {
        diagnosis.findings.push("the server's certificate is not verified".into());
    }
    // This needs no token, so it tells a wrong address or region from a wrong token.
    client.call(Request::get("/v1/status/leader"), "nothing").await?.json::<String>()?;
    diagnosis.server = Some("Nomad".into());
    let token = client.send(Request::get("/v1/acl/token/self")).await?;
    if is_denial(&token) {
        return Err(error_of(&token, "a policy"));
    }

    match Agent::read(client).await {
        Ok(agent) => {
            diagnosis.server = Some(format!("Nomad {}", agent.version()));
            if agent.node_id().is_none() {
                let finding = "the agent runs no client, so host volume registrations need node_id";
                diagnosis.findings.push(finding.into());
            }
        }
        Err(error) if error.kind == ErrorKind::Denied => {
            diagnosis.missing_rights.push("agent read, to find the local node".into());
        }
        Err(error) => return Err(error),
    }
    for (right, purpose, request) in probes(namespace::or_default(client, None)) {
        if right.starts_with("host-volume")
            && diagnosis.findings.iter().any(|it| it == host::OLDEST_NOMAD)
        {
            continue;
        }
        let reply = client.send(request.read_only()).await?;
        if is_denial(&reply) {
            diagnosis.missing_rights.push(format!("{right}, {purpose}"));
        } else if right.starts_with("host-volume-read") && host::predates_host_volumes(&reply) {
            diagnosis.findings.push(host::OLDEST_NOMAD.into());
        } else if !matches!(reply.status.as_u16(), 200 | 400 | 404 | 500) {
            return Err(error_of(&reply, &right));
        }
    }
    Ok(())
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
    [
        ("node read".into(), "to find nodes", get(&format!("/v1/node/{NO_ID}"))),
        ("plugin read".into(), "to change CSI volumes", get("/v1/plugin/csi/-")),
        (right("host-volume-read"), "to read host volumes", get(&host_volume)),
        (right("host-volume-create"), "to create host volumes", put("/v1/volume/host/create")),
        (
            right("host-volume-register"),
            "to register host volumes",
            put("/v1/volume/host/register"),
        ),
        (
            right(host::REMOVAL_RIGHT),
            "to remove host volumes",
            request(Method::DELETE, &host_volume),
        ),
        (right("read-job"), "to see per_alloc claims", get("/v1/job/-")),
        (right("csi-read-volume"), "to read CSI volumes", get("/v1/volume/csi/-")),
        (right("csi-write-volume"), "to change CSI volumes", put("/v1/volume/csi/-")),
    ]
}
