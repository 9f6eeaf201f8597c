//! A cephx key.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::model::{Error, Result, Secret};

/// Checks a key before Ceph's programs see it, since they print any key that they can't decode.
/// Whitespace around it, such as a file's last newline, is dropped.
pub fn check(attribute: &str, key: &Secret) -> Result<Secret> {
    let text = key.expose().trim();
    let bytes = BASE64_STANDARD.decode(text).unwrap_or_default();
    // Two bytes name the cipher, eight hold a time, and two the length of the secret that follows.
    if let Some([low, high, secret @ ..]) = bytes.get(10..)
        && secret.len() >= 16
        && secret.len() == usize::from(u16::from_le_bytes([*low, *high]))
    {
        return Ok(text.to_owned().into());
    }
    Err(Error::at(attribute, "is not a Ceph key")
        .hint("Give the key alone, as `ceph-authtool --gen-print-key` prints one"))
}

#[cfg(test)]
mod tests {
    use super::*;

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
