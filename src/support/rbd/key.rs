//! A cephx key.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use jiff::Timestamp;
use ring::rand::{SecureRandom, SystemRandom};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Error, Result, Secret};

/// The cipher of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KeyType {
    Aes,
    Aes256k,
}

impl std::fmt::Display for KeyType {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

impl KeyType {
    /// Ceph's number for it, and the least length of its secret.
    fn form(self) -> (u16, u16) {
        match self {
            Self::Aes => (1, 16),
            Self::Aes256k => (2, 32),
        }
    }

    /// `None` if the text is no key.
    pub fn of(text: &str) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(text).ok()?;
        // Two bytes name the cipher, eight hold a time, and two the length of the secret that follows.
        let (&[a, b, .., c, d], secret) = bytes.split_first_chunk::<12>()?;
        let (number, length) = (u16::from_le_bytes([a, b]), u16::from_le_bytes([c, d]));
        let fits = |it: &Self| it.form().0 == number && it.form().1 <= length;
        [Self::Aes, Self::Aes256k]
            .into_iter()
            .find(fits)
            .filter(|_| secret.len() == usize::from(length))
    }

    /// A new key. Older programs of Ceph can't be told which type to make.
    pub fn generate(self) -> Result<Secret> {
        let (number, length) = self.form();
        let mut secret = vec![0; length.into()];
        SystemRandom::new()
            .fill(&mut secret)
            .map_err(|_| Error::settings("the system gives no random bytes"))?;
        let time = u64::from(u32::try_from(Timestamp::now().as_second()).unwrap_or_default());
        let parts =
            [&number.to_le_bytes()[..], &time.to_le_bytes(), &length.to_le_bytes(), &secret];
        Ok(BASE64_STANDARD.encode(parts.concat()).into())
    }
}

/// Whether a key stands anywhere in a text, as in `secret=KEY`.
pub fn is_in(text: &str) -> bool {
    // The lengths of the two types' text.
    let is_key = |start: usize| {
        [40, 60].iter().any(|it| text.get(start..start + it).and_then(KeyType::of).is_some())
    };
    text.match_indices('A').any(|(start, _)| is_key(start))
}

/// Checks a key before Ceph's programs see it, since they print any key that they can't decode.
/// Whitespace around it, such as a file's last newline, is dropped.
pub fn check(attribute: &str, key: &Secret) -> Result<Secret> {
    let text = key.expose().trim();
    KeyType::of(text).map(|_| text.to_owned().into()).ok_or_else(|| {
        Error::at(attribute, "is not a Ceph key")
            .hint("Give the key alone, as `ceph-authtool --gen-print-key` prints one")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_key_has_its_type_and_is_new() {
        for kind in [KeyType::Aes, KeyType::Aes256k] {
            let [one, other] = [(); 2].map(|()| kind.generate().unwrap());
            assert_eq!(KeyType::of(one.expose()), Some(kind));
            assert!(is_in(&format!("ro,secret=/etc/{},b", one.expose())) && !is_in("secret=AQAA"));
            assert_ne!(one.expose(), other.expose());
        }
    }

    #[test]
    fn knows_a_key_from_other_text() {
        let encode = |length: u8, secret: &[u8]| {
            BASE64_STANDARD.encode([&[1, 0, 1, 2, 3, 4, 5, 6, 7, 8, length, 0], secret].concat())
        };
        let checked = |text: String| check("key", &text.into()).map(|it| it.expose().to_owned());
        let key = encode(16, &[9; 16]);
        assert_eq!(checked(format!(" {key}\r\n")).unwrap(), key);
        let twice = BASE64_STANDARD.encode(&key);
        for text in [encode(16, &[9; 15]), encode(0, &[]), twice, format!("key = {key}"), "".into()]
        {
            assert!(checked(text).is_err());
        }
    }
}
