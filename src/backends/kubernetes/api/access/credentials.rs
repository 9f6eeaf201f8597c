//! Which of a user's credentials count, in kubectl's order.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::kubeconfig::{AuthProvider, Cluster, User, pem};
use super::{oidc, plugin};
use crate::model::{Error, Result};
use crate::settings::read_non_empty;
use crate::transport::http::{Identity, Pem, basic, bearer, segment};

/// The headers and the client certificate that authenticate a request.
pub struct Credentials {
    pub headers: HeaderMap,
    pub identity: Option<Identity>,
}

impl Credentials {
    /// A certificate goes along with any header. A plugin runs only if there is nothing else.
    pub async fn of(user: &User, cluster: &Cluster, deadline: Duration) -> Result<Self> {
        let key = || pem("client-key", &user.client_key_data, &user.client_key);
        let (data, file) = (&user.client_certificate_data, &user.client_certificate);
        let mut identity = match pem("client-certificate", data, file)? {
            None => None,
            certificate => Pem::identity(certificate, key()?)?,
        };
        let authorization = match (stored(user)?, &user.exec, &user.auth_provider) {
            (Some(header), ..) => Some(header),
            (None, Some(exec), _) if identity.is_none() => {
                let printed = plugin::run_exec(exec, cluster, deadline).await?;
                identity = printed.identity;
                printed.token.as_deref().map(bearer).transpose()?
            }
            (None, _, Some(provider)) => Some(bearer(&provided(provider, deadline).await?)?),
            (None, _, None) => None,
        };
        let mut headers = impersonation(user)?;
        headers.extend(authorization.map(|value| (header::AUTHORIZATION, value)));
        Ok(Self { headers, identity })
    }

    /// Whether the user has anything that would be sent in a header.
    pub fn exist(user: &User) -> bool {
        Self::may_change(user) || user.token.get().or(user.username.get()).is_some()
    }

    /// Whether loading the credentials again might give new ones.
    pub fn may_change(user: &User) -> bool {
        user.exec.is_some() || user.auth_provider.is_some() || user.token_file.get().is_some()
    }
}

fn stored(user: &User) -> Result<Option<HeaderValue>> {
    if let Some(name) = user.username.get() {
        return basic(name, user.password.get().unwrap_or_default()).map(Some);
    }
    match (user.token_file.path().map(read_non_empty), user.token.get()) {
        (Some(Ok(token)), _) => bearer(&token).map(Some),
        (Some(Err(error)), None) => Err(error),
        (_, token) => token.map(bearer).transpose(),
    }
}

async fn provided(provider: &AuthProvider, deadline: Duration) -> Result<String> {
    match provider.name.get().unwrap_or_default() {
        "oidc" => oidc::token(provider, deadline).await,
        "gcp" => plugin::gcp_token(provider, deadline).await,
        name => Err(Error::settings(format!("the auth provider '{name}' is not supported"))
            .hint("Use an exec plugin, such as kubelogin for Azure")),
    }
}

fn impersonation(user: &User) -> Result<HeaderMap> {
    let own = [("user", user.r#as.get()), ("uid", user.as_uid.get())];
    let own = own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    let groups = user.as_groups.iter().flatten().map(|group| ("group".into(), group.as_str()));
    let extras = user.as_user_extra.iter().flatten().flat_map(|(key, values)| {
        values.iter().map(move |value| (format!("extra-{}", segment(key)), value.as_str()))
    });
    let header = |(name, value): (String, &str)| {
        let name = HeaderName::try_from(format!("impersonate-{name}")).ok();
        name.zip(HeaderValue::from_bytes(value.as_bytes()).ok())
            .ok_or_else(|| Error::settings("a name to impersonate holds a control character"))
    };
    own.chain(groups).chain(extras).map(header).collect()
}
