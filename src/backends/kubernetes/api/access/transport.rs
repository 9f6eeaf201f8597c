//! Sends requests to the API server, and renews credentials that expire during a run.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::Mutex;

use super::credentials::Credentials;
use super::kubeconfig::{Cluster, User};
use crate::model::{Error, Result};
use crate::transport::http::{Failure, Proxy, Request, Tls, Transport, WebTransport, is_exposed};

/// A connection pool, with what it takes to sign in again.
pub struct KubeTransport {
    /// The server's URL, without credentials.
    pub address: String,
    proxy: Option<Proxy>,
    weakness: Option<&'static str>,
    cluster: Cluster,
    user: User,
    /// Whether the user has credentials that are held back, as they would travel in clear text.
    withholds: bool,
    deadline: Duration,
    signed_in: Mutex<SignedIn>,
}

#[derive(Clone)]
struct SignedIn {
    web: WebTransport,
    generation: u64,
    /// Whether the server ever accepted these credentials. If not, new ones would be no better.
    worked: bool,
}

impl KubeTransport {
    pub async fn new(cluster: Cluster, user: User, deadline: Duration) -> Result<Self> {
        let server = cluster.server.get().unwrap_or_default();
        let withholds =
            is_exposed(server, proxy_of(&cluster)?.as_ref()) && Credentials::exist(&user);
        // Like kubectl, go on without them: the server may be a `kubectl proxy`, which needs none.
        let user = if withholds { user.without_credentials() } else { user };
        let web = sign_in(&cluster, &user, deadline).await?;
        let (address, proxy, weakness) = (web.base.clone(), web.proxy.clone(), web.weakness());
        let signed_in = Mutex::new(SignedIn { web, generation: 0, worked: false });
        Ok(Self { address, proxy, weakness, cluster, user, withholds, deadline, signed_in })
    }

    /// The connection pool to retry with after `used` got a 401. `None` if signing in again wouldn't help.
    async fn renew(&self, used: &SignedIn) -> Result<Option<SignedIn>> {
        let mut current = self.signed_in.lock().await;
        if current.generation == used.generation {
            if !current.worked || !Credentials::may_change(&self.user) {
                return Ok(None);
            }
            current.worked = false;
            current.web = sign_in(&self.cluster, &self.user, self.deadline).await?;
            current.generation += 1;
        }
        Ok(Some(current.clone()))
    }
}

#[async_trait]
impl Transport for KubeTransport {
    async fn send(&self, request: &Request) -> std::result::Result<http::Response<Bytes>, Failure> {
        let mut used = self.signed_in.lock().await.clone();
        let mut response = used.web.send(request).await?;
        if self.withholds && wants_credentials(&response) {
            let problem = "the server wants credentials, and they are never sent in clear text";
            let hint = "Use https://. Only loopback gets them over http://";
            return Err(Failure::Fatal(Error::settings(problem).hint(hint)));
        }
        if response.status() == 401
            && let Some(renewed) = self.renew(&used).await.map_err(Failure::Fatal)?
        {
            used = renewed;
            response = used.web.send(request).await?;
        }
        if !used.worked && response.status() != 401 {
            self.signed_in.lock().await.worked = true;
        }
        Ok(response)
    }

    fn proxy(&self) -> Option<&Proxy> {
        self.proxy.as_ref()
    }

    fn weakness(&self) -> Option<&'static str> {
        self.weakness
    }
}

fn wants_credentials(response: &http::Response<Bytes>) -> bool {
    let is_anonymous = || String::from_utf8_lossy(response.body()).contains("system:anonymous");
    response.status() == 401 || (response.status() == 403 && is_anonymous())
}

fn proxy_of(cluster: &Cluster) -> Result<Option<Proxy>> {
    cluster.proxy_url.get().map(|url| Proxy::parse("proxy-url", url)).transpose()
}

async fn sign_in(cluster: &Cluster, user: &User, deadline: Duration) -> Result<WebTransport> {
    let server =
        cluster.server.get().ok_or_else(|| Error::settings("the cluster has no server"))?;
    let proxy = proxy_of(cluster)?;
    let trusted = cluster.authority()?.map(|pem| pem.certificates()).transpose()?;
    let Credentials { headers, identity } = Credentials::of(user, cluster, deadline).await?;
    let tls = Tls {
        trusted,
        identity,
        server_name: cluster.tls_server_name.get().map(String::from),
        skip_verify: cluster.insecure_skip_tls_verify.unwrap_or_default(),
    };
    WebTransport::new(server, &tls, proxy)?.signed_with(headers).confidential_if_signed()
}
