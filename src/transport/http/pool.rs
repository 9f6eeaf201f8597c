//! Connection pools: direct, through a proxy, or to a Unix socket.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::Uri;
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::TokioExecutor;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use super::endpoint::Sent;
use super::{Failure, Proxy, segment};
use crate::model::{Error, Result};

/// The most that is read of one reply.
const MAX_REPLY_BYTES: usize = 512 << 20;

/// Sends a request once, and reads its whole reply.
pub type Pool = Arc<dyn Fn(http::Request<Bytes>) -> BoxFuture<'static, Sent> + Send + Sync>;

pub fn open(tls: ClientConfig, proxy: Option<&Proxy>) -> Result<Pool> {
    let builder = reqwest::Client::builder().no_proxy();
    let Some(proxy) = proxy else { return of_reqwest(builder, tls) };
    // The proxy resolves the server's name, which may mean nothing here.
    let url = if proxy.is_socks() { proxy.url_as("socks5h") } else { proxy.to_string() };
    let mut through = reqwest::Proxy::all(url).map_err(unusable)?;
    if let Some((user, password)) = &proxy.0.login {
        // reqwest puts the login into a URL without encoding it, but later decodes it.
        let [user, password] = [user, password.expose()].map(|text| segment(text).to_string());
        through = through.basic_auth(&user, &password);
    }
    of_reqwest(builder.proxy(through), tls)
}

pub fn open_socket(tls: ClientConfig, socket: &Path) -> Result<Pool> {
    of_reqwest(reqwest::Client::builder().no_proxy().unix_socket(socket), tls)
}

/// A pool for a server whose TLS name differs from its host. reqwest has no setting for that, so this
/// uses hyper and rustls directly.
pub fn open_named(tls: ClientConfig, proxy: Option<&Proxy>, name: &str) -> Result<Pool> {
    let name = ServerName::try_from(name.to_owned())
        .map_err(|_| Error::settings("the TLS server name must be a DNS name or an IP address"))?;
    let builder = || HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
    let named = builder().with_server_name_resolver(FixedServerNameResolver::new(name));
    let named = named.enable_http1();
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_nodelay(true);

    let Some(proxy) = proxy else { return Ok(of_hyper(named.wrap_connector(direct))) };
    let uri: Uri = proxy.to_string().parse().map_err(unusable)?;
    if proxy.is_socks() {
        let mut socks = SocksV5::new(uri, direct);
        if let Some((user, password)) = &proxy.0.login {
            socks = socks.with_auth(user.clone(), password.expose().into());
        }
        return Ok(of_hyper(named.wrap_connector(socks)));
    }
    let mut tunnel = Tunnel::new(uri, builder().enable_http1().wrap_connector(direct));
    if let Some(login) = proxy.0.basic()? {
        tunnel = tunnel.with_auth(login);
    }
    Ok(of_hyper(named.wrap_connector(tunnel)))
}

fn of_reqwest(builder: reqwest::ClientBuilder, tls: ClientConfig) -> Result<Pool> {
    let builder =
        builder.redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never());
    let client = builder.tls_backend_preconfigured(tls).build().map_err(unusable)?;
    Ok(Arc::new(move |request| {
        let client = client.clone();
        Box::pin(async move {
            let sent = async { client.execute(request.try_into()?).await }.await;
            let response = sent.map_err(|error| Failure::from_error(&error, error.is_connect()))?;
            read(http::Response::from(response)).await
        })
    }))
}

fn of_hyper(connector: impl Connect + Clone + Send + Sync + 'static) -> Pool {
    let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector);
    Arc::new(move |request| {
        let sending = client.request(request.map(Full::new));
        Box::pin(async move {
            let sent = sending.await;
            read(sent.map_err(|error| Failure::from_error(&error, error.is_connect()))?).await
        })
    })
}

async fn read<B>(response: http::Response<B>) -> Sent
where
    B: BodyExt<Data: Send, Error: std::error::Error + Send + Sync + 'static> + Send + 'static,
{
    let (head, body) = response.into_parts();
    // As a task, it runs on the connection's thread, which saves waking this one for every chunk.
    // The task ends if its handle is dropped.
    let (task, handle) = Limited::new(body, MAX_REPLY_BYTES).collect().remote_handle();
    tokio::spawn(task);
    let body = handle.await.map_err(|error| Failure::from_error(&*error, false))?;
    Ok(http::Response::from_parts(head, body.to_bytes()))
}

fn unusable(error: impl std::fmt::Display) -> Error {
    Error::settings(format!("the connection can't be set up: {error}"))
}
