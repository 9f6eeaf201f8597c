//! The `oidc` auth provider. A refresh token may work only once, so its successor is saved to the
//! kubeconfig, where kubectl finds it too.

use std::fs::{File, TryLockError};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::{HeaderMap, Method, header};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::kubeconfig::{self, AuthProvider, Kubeconfigs, Text, pem};
use crate::model::{Error, Result, Secrets};
use crate::settings::Limits;
use crate::transport::http::{Endpoint, Reply, Request, Tls, WebTransport, basic};

/// A token that expires sooner than this many seconds from now counts as expired.
const MARGIN: f64 = 10.0;
const ROOM_FOR_TOKENS: usize = 32 << 10;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tokens {
    id_token: Text,
    refresh_token: Text,
    error: Text,
}

/// An ID token that hasn't expired.
pub async fn token(provider: &AuthProvider, deadline: Duration) -> Result<String> {
    if let Some(token) = unexpired(provider) {
        return Ok(token.into());
    }
    // A task of its own, so that a cancelled caller can't stop it between using a refresh token and saving
    // the next.
    let (path, user) = provider.home.clone();
    let renewed = tokio::spawn(async move { renew(&path, &user, deadline).await }).await;
    let renewed = renewed.unwrap_or_else(|error| Err(Error::settings(error.to_string())));
    renewed.map_err(|error| error.during("renewing the OIDC token"))
}

fn unexpired(provider: &AuthProvider) -> Option<&str> {
    let token = provider.get("id-token")?;
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let expiry = serde_json::from_slice::<Value>(&claims).ok()?.get("exp")?.as_f64()?;
    (expiry > Timestamp::now().as_duration().as_secs_f64() + MARGIN).then_some(token)
}

async fn renew(path: &Path, user: &str, deadline: Duration) -> Result<String> {
    let file = lock(path, deadline).await;
    // Another process may have renewed it since the file was read.
    let provider = Kubeconfigs::read(&[path.into()])?.auth_provider(user).unwrap_or_default();
    if let Some(token) = unexpired(&provider) {
        return Ok(token.into());
    }
    let file = file?;
    // Any reason why the new tokens can't be saved must come to light before the refresh token is used up.
    let needed = rewritten(path, user, &Tokens::default())?.len() + ROOM_FOR_TOKENS;
    let issuer = Issuer::of(&provider, path, deadline)?;
    let length = file.metadata().map_err(unsaved)?.len();
    let refreshed = async {
        // Blank lines reserve the disk space now, so that a full disk can't truncate the file later.
        file.write_all_at(&vec![b'\n'; needed], length).map_err(unsaved)?;
        file.sync_all().map_err(unsaved)?;
        let tokens = issuer.refresh().await?;
        Ok((rewritten(path, user, &tokens)?, tokens))
    };
    let (text, tokens) = refreshed.await.inspect_err(|_: &Error| _ = file.set_len(length))?;
    // In place, so that the file keeps its owner, its mode and any link to it.
    file.write_all_at(text.as_bytes(), 0).map_err(unsaved)?;
    file.set_len(text.len() as u64).and_then(|()| file.sync_all()).map_err(unsaved)?;
    let token = tokens.id_token.get().map(String::from);
    token.ok_or_else(|| Error::settings("the issuer sent no ID token").hint("Log in again"))
}

fn unsaved(error: impl std::fmt::Display) -> Error {
    Error::settings(format!("new tokens can't be saved to the kubeconfig: {error}"))
        .hint("Let this user write it and free some space, as the issuer may take a refresh token only once")
}

async fn lock(path: &Path, deadline: Duration) -> Result<File> {
    let file = File::options().write(true).open(path).map_err(unsaved)?;
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if began.elapsed() > deadline => {
                return Err(Error::settings("another process holds the kubeconfig's lock"));
            }
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(50)).await,
            outcome => return outcome.map(|()| file).map_err(unsaved),
        }
    }
}

/// The kubeconfig's text with these tokens. As when kubectl saves it, comments are lost.
fn rewritten(path: &Path, user: &str, tokens: &Tokens) -> Result<String> {
    let mut documents: Vec<Value> = kubeconfig::documents(path)?;
    let lists = documents.iter_mut().filter_map(|it| it.get_mut("users")?.as_array_mut());
    let entry = lists.flatten().find(|entry| entry["name"] == user);
    let config = entry
        .and_then(|entry| entry.pointer_mut("/user/auth-provider/config")?.as_object_mut())
        .ok_or_else(|| Error::settings(format!("the user '{user}' has no auth provider")))?;
    for (key, token) in [("id-token", &tokens.id_token), ("refresh-token", &tokens.refresh_token)] {
        config.extend(token.get().map(|token| (key.into(), token.into())));
    }
    serde_saphyr::to_string_multiple(&documents).map_err(unsaved)
}

struct Issuer<'a> {
    provider: &'a AuthProvider,
    tls: Tls,
    deadline: Duration,
}

impl<'a> Issuer<'a> {
    fn of(provider: &'a AuthProvider, kubeconfig: &Path, deadline: Duration) -> Result<Self> {
        const FIELD: &str = "idp-certificate-authority";
        let file = provider.get(FIELD).map(|path| kubeconfig::beside(kubeconfig, path.as_ref()));
        let file = file.as_deref().and_then(Path::to_str).into();
        let authority = pem(FIELD, &provider.get("idp-certificate-authority-data").into(), &file)?;
        let trusted = authority.map(|pem| pem.certificates()).transpose()?;
        Ok(Self { provider, tls: Tls { trusted, ..Tls::default() }, deadline })
    }

    fn setting(&self, key: &str) -> Result<&'a str> {
        let missing = || Error::settings(format!("the auth provider has no {key}"));
        self.provider.get(key).ok_or_else(|| missing().hint("Log in again"))
    }

    async fn send(&self, url: &str, headers: HeaderMap, request: Request) -> Result<Reply> {
        let transport =
            WebTransport::new(url, &self.tls, None)?.confidential()?.signed_with(headers);
        let limits = Limits { request_timeout: self.deadline, concurrency: 1 };
        Endpoint::new(transport.base.clone(), transport, limits).send(&request).await
    }

    async fn token_endpoint(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Discovery {
            token_endpoint: String,
        }
        let request = Request::get("/.well-known/openid-configuration");
        let reply = self.send(self.setting("idp-issuer-url")?, HeaderMap::new(), request).await?;
        if !reply.status.is_success() {
            return Err(reply.error("the issuer can't be discovered"));
        }
        reply.json().map(|discovery: Discovery| discovery.token_endpoint)
    }

    /// Issuers want the client's secret either in a header or in the form.
    async fn refresh(&self) -> Result<Tokens> {
        let (token, id) = (self.setting("refresh-token")?, self.setting("client-id")?);
        let secret = self.provider.get("client-secret");
        let endpoint = self.token_endpoint().await?;
        // The path goes as it is, with any final slash or query.
        let start = endpoint.match_indices('/').nth(2).map_or(endpoint.len(), |(index, _)| index);
        let (server, path) = endpoint.split_at(start);

        let escaped = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect();
        let [user, password]: [String; 2] = [id, secret.unwrap_or_default()].map(escaped);
        let login = HeaderMap::from_iter([(header::AUTHORIZATION, basic(&user, &password)?)]);
        let mut form = vec![("grant_type", "refresh_token"), ("refresh_token", token)];
        let post = |form: &[_]| Request::new(Method::POST, path).form(form);
        let mut reply = self.send(server, login, post(&form)).await?;
        if reply.status.is_client_error() {
            form.push(("client_id", id));
            form.extend(secret.map(|secret| ("client_secret", secret)));
            reply = self.send(server, HeaderMap::new(), post(&form)).await?;
        }
        if reply.status.is_success() {
            return reply.json();
        }
        let refusal = reply.json::<Tokens>().unwrap_or_default().error;
        let error = reply.error(refusal.get().unwrap_or("refused")).hint("Log in again");
        let secrets = Secrets::new([token].into_iter().chain(secret).map(String::from).collect());
        Err(secrets.scrubbed(error))
    }
}
