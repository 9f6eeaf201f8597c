//! Sends requests through kube, and renews credentials that expire during a run.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use kube::Config;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Mutex;

use super::plugin;
use crate::http::{Failure, MAX_REPLY_BYTES, Request, Transport, without_echoes};
use crate::input::read_text;
use crate::resource::{Error, Result};

/// A connection pool, with what it takes to sign in again.
pub struct KubeTransport {
    config: Config,
    deadline: Duration,
    signed_in: Mutex<SignedIn>,
}

#[derive(Clone)]
struct SignedIn {
    client: kube::Client,
    token: Option<SecretString>,
    generation: u64,
    /// Whether the server ever accepted these credentials. If not, new ones would be no better.
    worked: bool,
}

impl KubeTransport {
    pub async fn new(mut config: Config, deadline: Duration) -> Result<Self> {
        // Its retries would repeat writes.
        config.default_retry = false;
        let signed_in = Mutex::new(sign_in(config.clone(), deadline, 0).await?);
        Ok(Self { config, deadline, signed_in })
    }

    /// The client to try again with after `used` got 401, if there is any point.
    async fn renew(&self, used: &SignedIn) -> Result<Option<SignedIn>> {
        let user = &self.config.auth_info;
        let mut current = self.signed_in.lock().await;
        if current.generation == used.generation {
            if !current.worked || (user.exec.is_none() && user.token_file.is_none()) {
                return Ok(None);
            }
            current.worked = false;
            *current = sign_in(self.config.clone(), self.deadline, used.generation + 1).await?;
        }
        Ok(Some(current.clone()))
    }
}

#[async_trait]
impl Transport for KubeTransport {
    async fn send(&self, request: &Request) -> std::result::Result<http::Response<Bytes>, Failure> {
        let mut used = self.signed_in.lock().await.clone();
        let mut response = send(&used, request).await?;
        if response.status() == 401
            && let Some(renewed) = self.renew(&used).await.map_err(Failure::Fatal)?
        {
            used = renewed;
            response = send(&used, request).await?;
        }
        if !used.worked && response.status() != 401 {
            self.signed_in.lock().await.worked = true;
        }
        Ok(response)
    }
}

async fn sign_in(mut config: Config, deadline: Duration, generation: u64) -> Result<SignedIn> {
    let user = &mut config.auth_info;
    if let Some(path) = user.token_file.take().filter(|_| user.token.is_none()) {
        let token = read_text(path.as_ref()).map_err(|error| Error::settings(error.message))?;
        user.token = Some(token.trim().into());
    }
    if let Some(exec) = user.exec.take().filter(|_| user.token.is_none()) {
        plugin::sign_in(&exec, user, deadline).await?;
    }
    let token = user.token.clone();
    let client = kube::Client::try_from(config).map_err(|error| match error {
        // These may quote what a helper program printed.
        kube::Error::Auth(_) => Error::settings("the token or auth provider can't be used"),
        other => Error::settings(format!("the settings can't be used: {other}")),
    })?;
    Ok(SignedIn { client, token, generation, worked: false })
}

async fn send(
    SignedIn { client, token, .. }: &SignedIn,
    request: &Request,
) -> std::result::Result<http::Response<Bytes>, Failure> {
    let built = http::Request::builder()
        .method(&request.method)
        .uri(request.path_and_query())
        .body(request.body.clone().into());
    let mut built = built.map_err(|error| Failure::Fatal(Error::invalid(error.to_string())))?;
    built.headers_mut().extend(request.headers.clone());
    built.headers_mut().insert(http::header::USER_AGENT, crate::http::USER_AGENT);

    let (head, body) = client.send(built).await.map_err(classify)?.into_parts();
    let body = Limited::new(body, MAX_REPLY_BYTES)
        .collect()
        .await
        .map_err(|error| Failure::from_error(&*error, false))?;
    Ok(without_echoes(
        http::Response::from_parts(head, body.to_bytes()),
        token.as_ref().map(ExposeSecret::expose_secret),
    ))
}

fn classify(error: kube::Error) -> Failure {
    match &error {
        kube::Error::Auth(_) => {
            Failure::Fatal(Error::settings("the auth provider can't renew its token"))
        }
        kube::Error::Service(cause) => {
            let connecting =
                cause.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect);
            Failure::from_error(&error, connecting)
        }
        _ => Failure::from_error(&error, false),
    }
}
