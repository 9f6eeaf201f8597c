//! Hashes of write-only values, which tell whether a value has changed and don't give it away.

use std::num::NonZeroU32;
use std::sync::OnceLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD as BASE64;
use ring::{hmac, pbkdf2};
use serde::{Deserialize, Serialize};

use crate::backends::nomad::wire::random_id;
use crate::model::Memo;
use crate::support::cache::{Age, CachedBy};

const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();

/// A salted, slow hash. The slow step has one salt for a whole run, so that many volumes with the same
/// credentials cost one. A nonce then keeps their fingerprints from looking alike.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Fingerprint {
    salt: String,
    nonce: String,
    pbkdf2_sha256: String,
}

#[derive(Default)]
struct Stretched {
    salt: OnceLock<String>,
    by_input: CachedBy<(String, Vec<u8>), [u8; 32]>,
}

impl Fingerprint {
    /// `value` must be spelled the same way each time, such as the JSON of a sorted map.
    pub async fn of(memo: &Memo, value: &str) -> Self {
        let salt = memo.get::<Stretched>().salt.get_or_init(random_id).clone();
        Self::with(memo, salt, random_id(), value).await
    }

    /// Has this run's new fingerprints take this one's salt. Otherwise each run that ever made a volume would
    /// cost every later run a slow step.
    pub fn share_salt(&self, memo: &Memo) {
        memo.get::<Stretched>().salt.get_or_init(|| self.salt.clone());
    }

    pub async fn matches(&self, memo: &Memo, value: &str) -> bool {
        *self == Self::with(memo, self.salt.clone(), self.nonce.clone(), value).await
    }

    async fn with(memo: &Memo, salt: String, nonce: String, value: &str) -> Self {
        let stretch = async {
            let (mut key, algorithm) = ([0; 32], pbkdf2::PBKDF2_HMAC_SHA256);
            pbkdf2::derive(algorithm, ROUNDS, salt.as_bytes(), value.as_bytes(), &mut key);
            Ok(key)
        };
        let cached = memo.get::<Stretched>().by_input.of((salt.clone(), value.into()));
        let key = cached.get(Age::Any, stretch).await.unwrap_or_default();
        let hash = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), nonce.as_bytes());
        Self { salt, nonce, pbkdf2_sha256: BASE64.encode(hash) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_same_value_matches_and_no_two_look_alike() {
        let (run, later) = (Memo::default(), Memo::default());
        let (one, two) = (Fingerprint::of(&run, "key").await, Fingerprint::of(&run, "key").await);
        assert_ne!(one.pbkdf2_sha256, two.pbkdf2_sha256);
        assert!(one.matches(&later, "key").await && two.matches(&later, "key").await);
        assert!(!one.matches(&later, "kez").await);
    }
}
