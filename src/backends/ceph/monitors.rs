//! What the monitors know: their addresses, the keys that they allow, and who is signed in.

use std::sync::Arc;

use serde::Deserialize;

use super::call::Call;
use super::client::{Client, Context};
use super::key::KeyType;
use crate::model::Result;
use crate::support::cache::{Age, Cached};
use crate::support::rbd::{Mount, monitor};

/// What `ceph mon dump` prints.
#[derive(Deserialize)]
pub struct Monitors {
    mons: Vec<Monitor>,
    /// The ranks of those that are up.
    quorum: Vec<u32>,
    /// Missing before there were two types of key.
    auth_allowed_ciphers: Option<Vec<Cipher>>,
    auth_preferred_cipher: Option<Cipher>,
}

#[derive(Deserialize)]
struct Monitor {
    rank: u32,
    name: String,
    public_addrs: Addresses,
}

#[derive(Deserialize)]
struct Addresses {
    addrvec: Vec<Address>,
}

#[derive(Deserialize)]
struct Address {
    addr: String,
}

#[derive(Deserialize)]
struct Cipher {
    name: String,
}

impl Monitors {
    pub async fn read(client: &Client) -> Result<Self> {
        client.fetch(Call::ceph("mon dump")).await
    }

    /// As [`read`](Self::read), but once for a run.
    pub async fn of(context: &Context<'_>) -> Result<Arc<Self>> {
        let read = async { Self::read(context.client).await.map(Arc::new) };
        context.memo.get::<Cached<Arc<Self>>>().get(Age::Any, read).await
    }

    pub fn addresses(&self) -> Vec<String> {
        self.mons.iter().flat_map(|it| &it.public_addrs.addrvec).map(|it| it.addr.clone()).collect()
    }

    /// False only if the volume names other monitors by address. A host's name proves nothing.
    pub fn may_serve(&self, Mount { image, .. }: &Mount) -> bool {
        !monitor::are_apart(&self.addresses(), &image.monitors)
    }

    /// The types of key that can sign in. `None` for a Ceph that knows only `aes`.
    pub fn allowed_keys(&self) -> Option<Vec<&str>> {
        Some(self.auth_allowed_ciphers.as_ref()?.iter().map(|it| it.name.as_str()).collect())
    }

    pub fn allows(&self, kind: KeyType) -> bool {
        self.allowed_keys().map_or(kind == KeyType::Aes, |all| all.contains(&&*kind.to_string()))
    }

    /// Whether Ceph gives a new user that type of key.
    pub fn prefers(&self, kind: KeyType) -> bool {
        self.auth_preferred_cipher.as_ref().is_some_and(|it| it.name == kind.to_string())
    }

    /// The addresses from which a user is signed in. Each client has a session with one monitor.
    pub async fn sessions(&self, client: &Client, entity: &str) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Session {
            entity_name: String,
            socket_addr: Address,
        }
        let mut addresses = Vec::new();
        for Monitor { name, .. } in self.mons.iter().filter(|it| self.quorum.contains(&it.rank)) {
            let call = Call::ceph("tell").operand(format!("mon.{name}")).operand("sessions");
            let own = client
                .fetch::<Vec<Session>>(call)
                .await?
                .into_iter()
                .filter(|it| it.entity_name == entity);
            addresses.extend(own.map(|it| it.socket_addr.addr.trim_end_matches(":0").into()));
        }
        Ok(addresses)
    }
}
