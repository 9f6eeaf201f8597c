//! The kubeconfig format, and how kubectl merges several files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::{Error, ErrorKind, Result};
use crate::settings::read_file;
use crate::support::input::Source;
use crate::transport::http::Pem;

/// A field that is unset when it is missing, null or empty.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "Option<String>")]
pub struct Text(String);

impl Text {
    pub fn get(&self) -> Option<&str> {
        Some(self.0.as_str()).filter(|text| !text.is_empty())
    }

    pub fn path(&self) -> Option<&Path> {
        self.get().map(Path::new)
    }
}

impl<T: Into<String>> From<Option<T>> for Text {
    fn from(text: Option<T>) -> Self {
        Self(text.map(Into::into).unwrap_or_default())
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Cluster {
    pub server: Text,
    pub certificate_authority: Text,
    pub certificate_authority_data: Text,
    pub tls_server_name: Text,
    pub insecure_skip_tls_verify: Option<bool>,
    pub proxy_url: Text,
    pub extensions: Option<Vec<Named<Value>>>,
}

impl Cluster {
    pub fn authority(&self) -> Result<Option<Pem>> {
        pem("certificate-authority", &self.certificate_authority_data, &self.certificate_authority)
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct User {
    pub client_certificate: Text,
    pub client_certificate_data: Text,
    pub client_key: Text,
    pub client_key_data: Text,
    pub token: Text,
    #[serde(rename = "tokenFile")]
    pub token_file: Text,
    pub username: Text,
    pub password: Text,
    pub r#as: Text,
    pub as_uid: Text,
    pub as_groups: Option<Vec<String>>,
    pub as_user_extra: Option<BTreeMap<String, Vec<String>>>,
    pub auth_provider: Option<AuthProvider>,
    pub exec: Option<Exec>,
}

impl User {
    pub fn without_credentials(self) -> Self {
        let Self { r#as, as_uid, as_groups, as_user_extra, .. } = self;
        Self { r#as, as_uid, as_groups, as_user_extra, ..Self::default() }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct AuthProvider {
    pub name: Text,
    config: Option<BTreeMap<String, Text>>,
    /// The kubeconfig file and the user entry that it came from. Renewed tokens are saved there.
    #[serde(skip)]
    pub home: (PathBuf, String),
}

impl AuthProvider {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.config.as_ref()?.get(key)?.get()
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exec {
    pub api_version: Text,
    pub command: Text,
    pub args: Option<Vec<Text>>,
    pub env: Option<Vec<Named<Text>>>,
    pub install_hint: Text,
    pub provide_cluster_info: Option<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Context {
    cluster: Text,
    user: Text,
}

/// An entry of one of the format's lists.
#[derive(Clone, Deserialize)]
pub struct Named<T> {
    #[serde(default)]
    pub name: Text,
    #[serde(alias = "cluster", alias = "user", alias = "context", alias = "extension")]
    pub value: Option<T>,
}

/// The first entry of that name, which is the one that counts across files.
pub fn entry<T: Clone + Default>(list: &Option<Vec<Named<T>>>, name: &str) -> Option<T> {
    let found = list.iter().flatten().find(|entry| entry.name.0 == name)?;
    Some(found.value.clone().unwrap_or_default())
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Document {
    current_context: Text,
    contexts: Option<Vec<Named<Context>>>,
    clusters: Option<Vec<Named<Cluster>>>,
    users: Option<Vec<Named<User>>>,
}

/// Kubeconfigs in the order of their precedence, each with its file.
pub struct Kubeconfigs(Vec<(PathBuf, Document)>);

impl Kubeconfigs {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let (mut firsts, mut others) = (Vec::new(), Vec::new());
        for path in paths {
            let mut found = documents(path)?.into_iter().map(|document| (path.clone(), document));
            firsts.extend(found.next());
            others.extend(found);
        }
        // kubectl reads only each file's first document, so the others may only fill its gaps.
        Ok(Self(firsts.into_iter().chain(others).collect()))
    }

    /// The cluster and the user of a context, or of the current one. `watch` is called with each file that
    /// they name.
    pub fn select(&self, name: Option<&str>, watch: impl Fn(&Path)) -> Result<(Cluster, User)> {
        let current = || self.0.iter().find_map(|(_, file)| file.current_context.get());
        let name =
            name.or_else(current).ok_or_else(|| Error::settings("has no current-context"))?;
        let missing = |what, name| Error::settings(format!("has no {what} '{name}'"));
        let (_, context) =
            self.first(|file| &file.contexts, name).ok_or_else(|| missing("context", name))?;
        let locate = |kubeconfig: &Path, file: &mut Text| {
            if let Some(path) = file.path().map(|path| beside(kubeconfig, path)) {
                watch(&path);
                file.0 = path.display().to_string();
            }
        };

        let name = context.cluster.0.as_str();
        let (path, mut cluster) =
            self.first(|file| &file.clusters, name).ok_or_else(|| missing("cluster", name))?;
        locate(path, &mut cluster.certificate_authority);

        let Some((path, mut user)) = self.first(|file| &file.users, &context.user.0) else {
            return Ok((cluster, User::default()));
        };
        for file in [&mut user.client_certificate, &mut user.client_key, &mut user.token_file] {
            locate(path, file);
        }
        // A bare name is looked for on PATH.
        if let Some(exec) = user.exec.as_mut().filter(|exec| exec.command.0.contains('/')) {
            locate(path, &mut exec.command);
        }
        if let Some(provider) = &mut user.auth_provider {
            provider.home = (path.into(), context.user.0);
        }
        Ok((cluster, user))
    }

    /// The addresses of all its clusters.
    pub fn servers(&self) -> BTreeSet<&str> {
        let clusters = self.0.iter().flat_map(|(_, file)| file.clusters.iter().flatten());
        clusters.filter_map(|cluster| cluster.value.as_ref()?.server.get()).collect()
    }

    /// The auth provider of a user, as the files have it.
    pub fn auth_provider(&self, user: &str) -> Option<AuthProvider> {
        self.first(|file| &file.users, user)?.1.auth_provider
    }

    fn first<T: Clone + Default>(
        &self,
        list: fn(&Document) -> &Option<Vec<Named<T>>>,
        name: &str,
    ) -> Option<(&Path, T)> {
        self.0.iter().find_map(|(path, file)| Some((path.as_path(), entry(list(file), name)?)))
    }
}

/// Resolves a path from a kubeconfig against that file's directory.
pub fn beside(kubeconfig: &Path, path: &Path) -> PathBuf {
    kubeconfig.parent().unwrap_or(kubeconfig).join(path)
}

/// A file's documents, read as kubectl reads YAML.
pub fn documents<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let source = Source::new(path.display().to_string(), read_file(path)?);
    source.as_kubectl_reads().map_err(|error| error.with_kind(ErrorKind::Settings))
}

/// What a field gives as `FIELD-data`, or else as a file.
pub fn pem(field: &str, data: &Text, file: &Text) -> Result<Option<Pem>> {
    let Some(data) = data.get() else { return file.path().map(Pem::read).transpose() };
    let name = format!("{field}-data");
    let bytes = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
    let bytes = bytes.map_err(|_| Error::settings(format!("{name} is not base64")))?;
    Ok(Some(Pem::new(name, String::from_utf8_lossy(&bytes).into())))
}
