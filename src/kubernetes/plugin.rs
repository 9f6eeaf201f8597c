//! Runs a kubeconfig's credential plugin.
//!
//! kube would run it three times per client, with no deadline, on our stdin, and would quote its
//! output in errors.

use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::config::{AuthInfo, ExecConfig};
use serde::Deserialize;
use serde_json::json;

use crate::resource::{Error, Result};

#[derive(Deserialize)]
struct Credential {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

/// Puts the credentials that the plugin prints into `user`.
pub async fn sign_in(plugin: &ExecConfig, user: &mut AuthInfo, deadline: Duration) -> Result<()> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let failed =
        |problem: String| Error::settings(format!("the credential plugin '{program}' {problem}"));
    let cluster = plugin.cluster.as_ref().filter(|_| plugin.provide_cluster_info);
    let info = json!({ "apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": { "interactive": false, "cluster": cluster } });
    let variables = plugin
        .env
        .iter()
        .flatten()
        .filter_map(|entry| Some((entry.get("name")?, entry.get("value")?)));

    let mut command = tokio::process::Command::new(program);
    command
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", info.to_string());
    let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = match tokio::time::timeout(deadline, running).await {
        Ok(Ok(output)) if output.status.success() => output,
        Ok(Ok(output)) => {
            return Err(failed(format!("failed with {}", output.status)).hint(
                "Run it by hand as this user; its output is withheld, as it may hold credentials",
            ));
        }
        Ok(Err(error)) => {
            return Err(Error {
                hint: plugin.install_hint.clone(),
                ..failed(format!("can't be started: {error}"))
            });
        }
        Err(_) => {
            return Err(failed(format!("didn't finish within {} s", deadline.as_secs()))
                .hint("It must not wait for a person"));
        }
    };

    let printed =
        serde_json::from_slice(&output.stdout).ok().map(|credential: Credential| credential.status);
    let status =
        printed.filter(|status| status.token.is_some() || status.client_key_data.is_some());
    let status = status
        .ok_or_else(|| failed("printed no ExecCredential with a token or certificate".into()))?;
    user.token = status.token.map(Into::into);
    if let (Some(certificate), Some(key)) = (status.client_certificate_data, status.client_key_data)
    {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    Ok(())
}
