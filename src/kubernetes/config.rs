//! Finds a cluster's address and credentials.

use std::path::{Path, PathBuf};

use kube::Config;
use kube::config::{
    AuthInfo, Cluster, Context, KubeConfigOptions, Kubeconfig, KubeconfigError, NamedAuthInfo,
    NamedCluster, NamedContext,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::resource::{Error, Result, Secret};
use crate::settings::{Target, variable};

/// The `kubernetes` section of a target: a kubeconfig, a server with credentials, or `in_cluster`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Section {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
    in_cluster: bool,
    server: Option<String>,
    token: Option<Secret>,
    token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    client_cert: Option<PathBuf>,
    client_key: Option<PathBuf>,
    tls_server_name: Option<String>,
    skip_verify: Option<bool>,
}

/// A cluster's settings, and where they came from.
pub async fn find(target: &Target) -> Result<(Config, String)> {
    let section: Section = target.section()?.unwrap_or_default();
    let misfit = |problem: &str| Err(Error::settings(problem).during(&target.origin));
    if [section.kubeconfig.is_some(), section.server.is_some(), section.in_cluster]
        .iter()
        .filter(|given| **given)
        .count()
        > 1
    {
        return misfit("give only one of kubeconfig, server and in_cluster");
    }
    if let Some(server) = &section.server {
        return Ok((
            load(section.as_kubeconfig(server, target), None, &target.origin).await?,
            target.origin.clone(),
        ));
    }
    if section.has_connection_details() {
        return misfit("tokens and TLS settings need `server` beside them");
    }
    if section.in_cluster {
        return in_cluster();
    }
    let paths = match &section.kubeconfig {
        Some(path) => vec![target.path(path)],
        // A named target that says nothing must not quietly become the default cluster.
        None if section.context.is_none() && !target.is_default => {
            return misfit("give kubeconfig, context, server or in_cluster");
        }
        None => default_paths(target)?,
    };
    if paths.is_empty() {
        return in_cluster();
    }
    let origin = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(":");
    let mut merged = Kubeconfig::default();
    for path in &paths {
        let file = Kubeconfig::read_from(path)
            .map_err(|error| explain(error, &path.display().to_string()))?;
        merged = merged.merge(file).map_err(|error| explain(error, &origin))?;
    }
    Ok((load(merged, section.context, &origin).await?, origin))
}

/// Whether a kubeconfig or a service account is there to be used without a target.
pub fn has_defaults(target: &Target) -> bool {
    variable("KUBECONFIG").is_some() || default_paths(target).is_ok()
}

/// The kubeconfig files that kubectl would read, after Puppet's own. None means in-cluster.
fn default_paths(target: &Target) -> Result<Vec<PathBuf>> {
    let puppets = target.confdir.join("kubernetes.conf");
    if target.watch(&puppets) {
        return Ok(vec![puppets]);
    }
    if let Some(list) = variable("KUBECONFIG") {
        let paths: Vec<PathBuf> =
            std::env::split_paths(&list).filter(|path| target.watch(path)).collect();
        return if paths.is_empty() {
            Err(Error::settings(format!("KUBECONFIG names no file that exists: {list}")))
        } else {
            Ok(paths)
        };
    }
    match std::env::home_dir()
        .map(|home| home.join(".kube/config"))
        .filter(|path| target.watch(path))
    {
        Some(path) => Ok(vec![path]),
        None if variable("KUBERNETES_SERVICE_HOST").is_some() => Ok(Vec::new()),
        None => Err(Error::settings("no Kubernetes settings were found").hint(format!(
            "Put a kubeconfig at {} or ~/.kube/config, or set KUBECONFIG",
            puppets.display()
        ))),
    }
}

fn in_cluster() -> Result<(Config, String)> {
    let origin = "the pod's service account";
    let config =
        Config::incluster().map_err(|error| Error::settings(error.to_string()).during(origin))?;
    Ok((config, origin.into()))
}

async fn load(file: Kubeconfig, context: Option<String>, origin: &str) -> Result<Config> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let config = Config::from_custom_kubeconfig(file, &options)
        .await
        .map_err(|error| explain(error, origin))?;
    let url = &config.cluster_url;
    if !matches!(url.scheme_str(), Some("http" | "https"))
        || url.authority().is_none_or(|host| host.as_str().contains('@'))
    {
        return Err(Error::settings("the server must look like https://HOST:PORT").during(origin));
    }
    Ok(config)
}

fn explain(error: KubeconfigError, origin: &str) -> Error {
    let problem = match &error {
        // The parser's message quotes the lines around the fault, and so the credentials.
        KubeconfigError::Parse(fault) => match fault.location() {
            Some(location) => format!("is not a valid kubeconfig, at line {}", location.line()),
            None => "is not a valid kubeconfig".into(),
        },
        KubeconfigError::ReadConfig(cause, _) => format!("can't be read: {cause}"),
        KubeconfigError::LoadContext(name) => format!("has no context '{name}'"),
        KubeconfigError::CurrentContextNotSet => "has no current-context".into(),
        other => other.to_string(),
    };
    Error::settings(problem).during(origin)
}

impl Section {
    fn has_connection_details(&self) -> bool {
        let files = [&self.token_file, &self.ca_file, &self.client_cert, &self.client_key];
        self.token.is_some()
            || self.tls_server_name.is_some()
            || self.skip_verify.is_some()
            || files.iter().any(|file| file.is_some())
    }

    fn as_kubeconfig(&self, server: &str, target: &Target) -> Kubeconfig {
        let file = |path: &Option<PathBuf>| {
            path.as_deref().map(|path: &Path| target.path(path).display().to_string())
        };
        let cluster = Cluster {
            server: Some(server.into()),
            certificate_authority: file(&self.ca_file),
            tls_server_name: self.tls_server_name.clone(),
            insecure_skip_tls_verify: self.skip_verify,
            ..Cluster::default()
        };
        let user = AuthInfo {
            token: self.token.as_ref().map(|token| token.expose().trim().into()),
            token_file: file(&self.token_file),
            client_certificate: file(&self.client_cert),
            client_key: file(&self.client_key),
            ..AuthInfo::default()
        };
        let name = || "target".to_owned();
        let context = Context { cluster: name(), user: Some(name()), ..Context::default() };
        Kubeconfig {
            clusters: vec![NamedCluster {
                name: name(),
                cluster: Some(cluster),
                ..NamedCluster::default()
            }],
            auth_infos: vec![NamedAuthInfo {
                name: name(),
                auth_info: Some(user),
                ..NamedAuthInfo::default()
            }],
            contexts: vec![NamedContext {
                name: name(),
                context: Some(context),
                ..NamedContext::default()
            }],
            current_context: Some(name()),
            ..Kubeconfig::default()
        }
    }
}
