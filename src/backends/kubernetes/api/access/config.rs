//! Finds a cluster's address and credentials.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::kubeconfig::{Cluster, Kubeconfigs, Text, User};
use crate::model::{Error, Result, Secret};
use crate::settings::{Target, variable};

const PUPPETS: &str = "kubernetes.conf";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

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

/// A cluster and a user.
pub struct Access {
    pub cluster: Cluster,
    pub user: User,
    /// Where they came from.
    pub origin: String,
    /// Why they must not be used to write.
    pub ambiguity: Option<Error>,
}

pub fn find(target: &Target) -> Result<Access> {
    let places = ["kubeconfig", "context", "server", "in_cluster"];
    let section: Section = target.section(&places)?.unwrap_or_default();
    let invalid = |problem: &str| Err(Error::settings(problem).during(&target.origin));
    let sources = [section.kubeconfig.is_some(), section.server.is_some(), section.in_cluster];
    if sources.into_iter().filter(|given| *given).count() > 1 {
        return invalid("give only one of kubeconfig, server and in_cluster");
    }
    if section.token.is_some() && section.token_file.is_some() {
        return invalid("give only one of token and token_file");
    }
    if section.server.is_some() {
        let (cluster, user) = section.into_entries(target);
        return Ok(Access { cluster, user, origin: target.origin.clone(), ambiguity: None });
    }
    if section.has_connection_details() {
        return invalid("tokens and TLS settings need `server` beside them");
    }
    if section.in_cluster {
        return in_cluster();
    }
    let paths = match &section.kubeconfig {
        Some(path) => vec![target.path(path)],
        // A named target that says nothing must not quietly become the default cluster.
        None if section.context.is_none() && !target.is_default => {
            return invalid("give kubeconfig, context, server or in_cluster");
        }
        None => default_paths(target)?,
    };
    if paths.is_empty() {
        return in_cluster();
    }
    let origin = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(":");
    let files = Kubeconfigs::read(&paths)?;
    // Whoever runs `kubectl config use-context` would move an agent to another cluster. Nobody does that to
    // Puppet's own file.
    let is_puppets = |path: &PathBuf| *path == target.confdir.join(PUPPETS) && !path.is_symlink();
    let is_open =
        target.is_unattended && section.context.is_none() && !paths.iter().all(is_puppets);
    let ambiguity = (is_open && files.servers().len() > 1).then(|| {
        Error::refused(format!("refusing to write: {origin} has several clusters, and anyone may switch its current context"))
            .hint("Name the context in tautline.yaml, as targets: {default: {kubernetes: {context: NAME}}}")
    });
    let selected = files.select(section.context.as_deref(), |path| _ = target.watch(path));
    let (mut cluster, mut user) = selected.map_err(|error| error.during(&origin))?;
    // To kubectl, a bare HOST:PORT is plain HTTP, which gets no credentials.
    if let Some(host) = cluster.server.get().filter(|server| !server.contains("://")) {
        (cluster.server, user) =
            (Some(format!("http://{host}")).into(), user.without_credentials());
    }
    Ok(Access { cluster, user, origin, ambiguity })
}

/// Whether a kubeconfig or a service account is there to be used without a target.
pub fn has_defaults(target: &Target) -> bool {
    variable("KUBECONFIG").is_some() || default_paths(target).is_ok()
}

/// Puppet's `kubernetes.conf`, or else the files that kubectl would read. An empty list means in-cluster.
fn default_paths(target: &Target) -> Result<Vec<PathBuf>> {
    let puppets = target.confdir.join(PUPPETS);
    if target.watch(&puppets) {
        return Ok(vec![puppets]);
    }
    if let Some(list) = variable("KUBECONFIG") {
        let paths = Vec::from_iter(std::env::split_paths(&list).filter(|path| target.watch(path)));
        if paths.is_empty() {
            return Err(Error::settings(format!("KUBECONFIG names no file that exists: {list}")));
        }
        return Ok(paths);
    }
    let in_home = std::env::home_dir().map(|home| home.join(".kube/config"));
    let puppets = puppets.display();
    let hint = format!("Put a kubeconfig at {puppets} or ~/.kube/config, or set KUBECONFIG");
    match in_home.filter(|path| target.watch(path)) {
        Some(path) => Ok(vec![path]),
        None if variable("KUBERNETES_SERVICE_HOST").is_some() => Ok(Vec::new()),
        None => Err(Error::settings("no Kubernetes settings were found").hint(hint)),
    }
}

fn in_cluster() -> Result<Access> {
    let origin = "the pod's service account";
    let [host, port] = ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"].map(|name| {
        variable(name).ok_or_else(|| Error::settings(format!("{name} is not set")).during(origin))
    });
    let host = host.map(|host| if host.contains(':') { format!("[{host}]") } else { host });
    let file = |name| Text::from(Some(format!("{SERVICE_ACCOUNT}/{name}")));
    let cluster = Cluster {
        server: Some(format!("https://{}:{}", host?, port?)).into(),
        certificate_authority: file("ca.crt"),
        ..Cluster::default()
    };
    let user = User { token_file: file("token"), ..User::default() };
    Ok(Access { cluster, user, origin: origin.into(), ambiguity: None })
}

impl Section {
    fn has_connection_details(&self) -> bool {
        let files = [&self.token_file, &self.ca_file, &self.client_cert, &self.client_key];
        let has_tls = self.tls_server_name.is_some() || self.skip_verify.is_some();
        self.token.is_some() || has_tls || files.iter().any(|file| file.is_some())
    }

    fn into_entries(self, target: &Target) -> (Cluster, User) {
        let shown = |path: PathBuf| target.path(&path).display().to_string();
        let file = |path: Option<PathBuf>| path.map(shown).into();
        let cluster = Cluster {
            server: self.server.into(),
            certificate_authority: file(self.ca_file),
            tls_server_name: self.tls_server_name.into(),
            insecure_skip_tls_verify: self.skip_verify,
            ..Cluster::default()
        };
        let user = User {
            token: self.token.as_ref().map(Secret::expose).into(),
            token_file: file(self.token_file),
            client_certificate: file(self.client_cert),
            client_key: file(self.client_key),
            ..User::default()
        };
        (cluster, user)
    }
}
