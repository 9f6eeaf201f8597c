//! Runs the programs that a kubeconfig gets credentials from.

use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use super::kubeconfig::{AuthProvider, Cluster, Exec, Text, entry};
use crate::model::{Error, Result};
use crate::support::input::{Limit, MAX_BYTES, Source};
use crate::transport::http::{Identity, Pem};

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    token: Text,
    client_certificate_data: Text,
    client_key_data: Text,
}

/// What an exec plugin printed: one of these, or both.
pub struct Printed {
    pub token: Option<String>,
    pub identity: Option<Identity>,
}

pub async fn run_exec(exec: &Exec, cluster: &Cluster, deadline: Duration) -> Result<Printed> {
    let mut info = json!({
        "apiVersion": exec.api_version.get(), "kind": "ExecCredential", "spec": { "interactive": false }
    });
    if exec.provide_cluster_info == Some(true) {
        info["spec"]["cluster"] = describe(cluster)?;
    }
    let variables = exec.env.iter().flatten().filter_map(|variable| {
        Some((variable.name.get()?, variable.value.as_ref().and_then(Text::get).unwrap_or("")))
    });
    let program = exec.command.get().unwrap_or_default();
    let mut command = Command::new(program);
    command.args(exec.args.iter().flatten().map(|argument| argument.get().unwrap_or_default()));
    command.envs(variables).env("KUBERNETES_EXEC_INFO", info.to_string());

    let printed = async {
        let output = run(&mut command, exec.install_hint.get(), deadline).await?;
        let output = Source::new("", String::from_utf8_lossy(&output).into());
        let credentials = output.as_kubectl_reads::<ExecCredential>().unwrap_or_default();
        let status = credentials.into_iter().next().map(|it| it.status).unwrap_or_default();
        let pem = |name, text: &Text| text.get().map(|text| Pem::new(name, text.into()));
        let certificate = pem("clientCertificateData", &status.client_certificate_data);
        let identity = Pem::identity(certificate, pem("clientKeyData", &status.client_key_data))?;
        let token = status.token.get().map(String::from);
        if token.is_none() && identity.is_none() {
            return Err(Error::settings("printed no ExecCredential with a token or certificate"));
        }
        Ok(Printed { token, identity })
    };
    printed.await.map_err(|error| error.during(format!("the credential plugin '{program}'")))
}

fn describe(cluster: &Cluster) -> Result<Value> {
    let authority = cluster.authority()?.map(|pem| BASE64_STANDARD.encode(pem.text()));
    let mut described = json!({
        "server": cluster.server.get(),
        "tls-server-name": cluster.tls_server_name.get(),
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify.filter(|skips| *skips),
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy_url.get(),
        "config": entry(&cluster.extensions, "client.authentication.k8s.io/exec"),
    });
    if let Some(fields) = described.as_object_mut() {
        fields.retain(|key, value| key == "config" || !value.is_null());
    }
    Ok(described)
}

/// The token of the `gcp` auth provider, which kubectl dropped in 1.26.
pub async fn gcp_token(provider: &AuthProvider, deadline: Duration) -> Result<String> {
    let expiry = provider.get("expiry").and_then(|time| time.parse::<Timestamp>().ok());
    let is_fresh = expiry
        .is_some_and(|time| time.duration_since(Timestamp::now()) > SignedDuration::from_mins(1));
    let cached = provider.get("access-token").filter(|_| is_fresh);
    if let Some(token) = provider.get("id-token").or(cached) {
        return Ok(token.into());
    }
    let failed = |error: Error| error.during("the auth provider 'gcp'");
    let missing = Error::settings("has no cmd-path").hint("Use gke-gcloud-auth-plugin instead");
    let program = provider.get("cmd-path").ok_or_else(|| failed(missing))?;
    let mut command = Command::new(program);
    let words = |key| provider.get(key).unwrap_or_default().split_whitespace();
    words("cmd-drop-env").fold(command.args(words("cmd-args")), Command::env_remove);
    let output = run(&mut command, None, deadline).await.map_err(failed)?;

    let Some(key) = provider.get("token-key") else {
        return Ok(String::from_utf8_lossy(&output).into());
    };
    // `token-key` is a JSONPath such as `{.credential.access_token}`.
    let pointer = format!("/{}", key.trim_matches(['"', '{', '}', '$', '.']).replace('.', "/"));
    let printed = Source::new("", String::from_utf8_lossy(&output).into()).documents();
    let (_, printed) = printed.unwrap_or_default().pop().unwrap_or_default();
    let token = printed.pointer(&pointer).and_then(Value::as_str);
    token.map(String::from).ok_or_else(|| failed(Error::settings("printed no token at token-key")))
}

/// What the program prints. No error quotes any of it.
async fn run(command: &mut Command, install: Option<&str>, deadline: Duration) -> Result<Vec<u8>> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let running = async {
        let (mut child, mut output) = (command.spawn()?, Vec::new());
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MAX_BYTES as u64 + 1).read_to_end(&mut output).await?;
        }
        let status = if output.len() > MAX_BYTES { None } else { Some(child.wait().await?) };
        std::io::Result::Ok((status, output))
    };
    match tokio::time::timeout(deadline, running).await {
        Ok(Ok((None, _))) => Err(Error::settings(format!("its output {}", Limit::Size))),
        Ok(Ok((Some(status), output))) if status.success() => Ok(output),
        Ok(Ok((Some(status), _))) => Err(Error::settings(format!("failed with {status}")).hint(
            "Run it by hand as this user; its output is withheld, as it may hold credentials",
        )),
        Ok(Err(error)) => Err(Error {
            hint: install.map(String::from),
            ..Error::settings(format!("can't be started: {error}"))
        }),
        Err(_) => Err(Error::settings(format!("didn't finish within {} s", deadline.as_secs()))
            .hint("It must not wait for a person")),
    }
}
